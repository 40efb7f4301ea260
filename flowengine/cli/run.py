from typing import Any

import click

from flowengine.cli import options


@click.command("run")
@options.workflow_file
@options.run_options
def command(file: str, **given: Any) -> None:
    """Check a workflow and run it.

    The result goes to standard output, and progress to standard error.
    """
    start(file, chat=False, **given)


def start(
    file: str,
    *,
    chat: bool,
    pairs: tuple[str, ...],
    inputs_file: str | None,
    model: str | None,
    overrides: tuple[str, ...],
    **shown: Any,
) -> None:
    from flowengine.cli.running import drive, show_warnings
    from flowengine.compiler.given_inputs import read_inputs
    from flowengine.compiler.workflows import compile_file
    from flowengine.runtime import launch
    from flowengine.runtime.run import Run

    def begin(setup: launch.Setup) -> Run:
        plan = compile_file(file, model, overrides)
        show_warnings(plan)
        return launch.start(
            plan, read_inputs(plan.root.inputs, pairs, inputs_file), setup, chat=chat
        )

    drive(begin, chat=chat, **shown)
