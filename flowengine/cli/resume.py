from typing import Any

import click

from flowengine.cli import options


@click.command("resume")
@options.run_reference
@click.option("--approve", is_flag=True, help="Let the call that waits for approval run.")
@click.option(
    "--with", "arguments", multiple=True, metavar="NAME=VALUE", help="Approve with this argument."
)
@click.option("--deny", metavar="WHY", help="Refuse that call, and tell the model why.")
@click.option("--answer", metavar="TEXT", help="Answer the question that waits.")
@click.option("--rerun", is_flag=True, help="Run the calls that are in doubt again.")
@click.option("--skip", is_flag=True, help="Go on without the calls that are in doubt.")
@click.option("--at", metavar="ADDRESS", help="Which of several waiting things is meant.")
@click.option("--all", is_flag=True, help="Decide all that wait in the same way.")
@click.option("--say", metavar="TEXT", help="Send a single agent one more message.")
@options.overrides
@options.env_file
@options.temporal
@options.as_json
@options.quiet
def command(
    run: str,
    say: str | None,
    overrides: tuple[str, ...],
    env_files: tuple[str, ...],
    temporal: str | None,
    as_json: bool,
    quiet: bool,
    **decisions: Any,
) -> None:
    """Go on with a run, repeating nothing that it recorded.

    RUN is an id, the start of one, `last`, or a trace file.
    """
    import shlex

    from flowengine.cli import running
    from flowengine.runs import launch, remote
    from flowengine.runs.decisions import Flags
    from flowengine.runs.run import Run
    from flowengine.text import listed
    from flowengine.trace.locate import default_store

    async def begin(setup: launch.Setup) -> Run | remote.Followed:
        if temporal:
            remote.check_for_workers(run, setup.store)
        workers = await running.open_executor(default_store(), temporal) if temporal else None
        resumed = await remote.resume(run, setup, Flags(**decisions), overrides, say, workers)
        if isinstance(resumed, Run) and resumed.edited_files:
            fork = ["flow", "fork", resumed.reference, "--workflow", resumed.plan.root.file]
            running.say(
                f"note: {listed(resumed.edited_files)} changed after this run began, and a resume "
                "keeps to the recorded text, except for new approvals and quotas.\n"
                f"To go on with the edit, use: {shlex.join(fork)}"
            )
        return resumed

    running.drive(begin, as_json=as_json, quiet=quiet, env_files=env_files)
