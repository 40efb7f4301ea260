import click

from flowengine.cli import options


@click.command("replay")
@options.run_reference
@options.edited_workflow
@options.as_json
@options.quiet
def command(run: str, workflow: str | None, as_json: bool, quiet: bool) -> None:
    """Run a trace again offline, with no model and no tool.

    With --workflow, it names the first request that an edit changes, and exits with 5.
    """
    from flowengine.cli.running import drive
    from flowengine.runs import forking

    drive(lambda setup: forking.replay(run, setup, workflow), as_json=as_json, quiet=quiet)
