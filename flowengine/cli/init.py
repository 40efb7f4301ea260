import click

from flowengine.errors import Invalid

_STARTER = ("workflow.yaml", "tools.py", "workflow.test.yaml")


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False))
def command(folder: str) -> None:
    """Write a working starter: a workflow, its tool and its test."""
    import shlex
    from importlib.resources import files
    from pathlib import Path

    targets = [Path(folder, name) for name in _STARTER]
    if taken := next((target for target in targets if target.exists()), None):
        raise Invalid(f"{taken} exists, and nothing was written. Name a folder: `flow init NAME`.")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for target in targets:
            target.write_bytes((files("flowengine") / "starter" / target.name).read_bytes())
    except OSError as error:
        raise Invalid(f"Cannot write to {folder}: {error.strerror}.") from None
    click.echo(f"Wrote {', '.join(map(str, targets))}. Set ANTHROPIC_API_KEY, then:")
    click.echo(f"  flow run {shlex.quote(targets[0].as_posix())}")
    click.echo("With no key, run `flow test`, or add `--model local` (the extra `local`).")
