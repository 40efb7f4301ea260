from typing import TYPE_CHECKING, Any

import click

from flowengine.cli import options

if TYPE_CHECKING:
    from flowengine.runs.remote import Followed


@click.command("run")
@options.workflow_file
@options.run_options
@options.temporal
@click.option("--managed", is_flag=True, help="Run a single agent in Claude Managed Agents.")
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
    temporal: str | None = None,
    managed: bool = False,
    **shown: Any,
) -> None:
    from dataclasses import replace

    from flowengine.cli.running import drive, open_executor, show_warnings
    from flowengine.compiler.given_inputs import read_inputs
    from flowengine.compiler.workflows import compile_file
    from flowengine.errors import Invalid
    from flowengine.runs import launch
    from flowengine.runs.opening import MANAGED
    from flowengine.runs.run import Run
    from flowengine.trace.locate import default_store

    async def begin(setup: launch.Setup) -> "Run | Followed":
        if managed and temporal:
            raise Invalid("--managed runs its tools in this process. Leave --temporal out.")
        if managed:
            from flowengine.runs.managed.checks import compile_managed

            setup = replace(setup, labels={**setup.labels, MANAGED: "anthropic"})
        plan = (compile_managed if managed else compile_file)(file, model, overrides)
        show_warnings(plan)
        inputs = read_inputs(plan.root.inputs, pairs, inputs_file)
        if temporal is None:
            return launch.start(plan, inputs, setup, chat=chat)
        from flowengine.runs.remote import submit

        return submit(await open_executor(default_store(), temporal), plan, inputs, setup)

    drive(begin, chat=chat, **shown)
