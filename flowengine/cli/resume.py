from typing import Any

import click

from flowengine.cli import options


@click.command("resume")
@click.argument("run")
@click.option("--approve", is_flag=True, help="Let the call that waits for approval run.")
@click.option("--deny", metavar="WHY", help="Refuse that call, and tell the model why.")
@click.option("--answer", metavar="TEXT", help="Answer the question that waits.")
@click.option("--rerun", is_flag=True, help="Run the calls that are in doubt again.")
@click.option("--skip", is_flag=True, help="Go on without the calls that are in doubt.")
@click.option("--at", metavar="ADDRESS", help="Which of several waiting things is meant.")
@click.option("--all", is_flag=True, help="Decide all that wait in the same way.")
@click.option("--say", metavar="TEXT", help="Send a single agent one more message.")
@options.overrides
@options.env_file
@options.as_json
@options.quiet
def command(
    run: str,
    say: str | None,
    overrides: tuple[str, ...],
    env_files: tuple[str, ...],
    as_json: bool,
    quiet: bool,
    **decisions: Any,
) -> None:
    """Go on with a run, repeating nothing that it recorded.

    RUN is an id, the start of one, `last`, or a trace file.
    """
    from flowengine.cli.running import drive
    from flowengine.runtime import launch
    from flowengine.runtime.decisions import Decisions

    drive(
        lambda setup: launch.resume(run, setup, Decisions(**decisions), overrides, say),
        as_json=as_json,
        quiet=quiet,
        env_files=env_files,
    )
