from typing import Any

import click

from flowengine.cli import options


@click.command("fork")
@options.run_reference
@options.edited_workflow
@click.option("--at", metavar="ADDRESS", help="Go live at this address, even if it matches.")
@options.run_options
def command(
    run: str,
    workflow: str | None,
    at: str | None,
    pairs: tuple[str, ...],
    inputs_file: str | None,
    model: str | None,
    overrides: tuple[str, ...],
    **shown: Any,
) -> None:
    """Start a new run that reuses what still matches of RUN."""
    from functools import partial

    from flowengine.cli.running import drive, say
    from flowengine.compiler.given_inputs import read_inputs
    from flowengine.runs import forking, launch
    from flowengine.runs.run import Run
    from flowengine.text import counted

    def begin(setup: launch.Setup) -> Run:
        inputs = partial(read_inputs, pairs=pairs, file=inputs_file)
        forked = forking.fork(run, setup, workflow, at, inputs, model, overrides)
        if changes := forked.reused_changes:
            say(
                f"note: this fork can reuse {counted(len(changes), 'write')} to a workspace, from "
                f"`{changes[0]}` on. The folder is not part of the trace, so a reused write is not "
                "made again, and new calls see the folder as it is now."
            )
        return forked

    drive(begin, **shown)
