from typing import Any

import click

from flowengine.cli import options
from flowengine.cli.run import start


@click.command("chat")
@options.workflow_file
@options.run_options
def command(file: str, **given: Any) -> None:
    """Talk with a single agent, in one trace and under one budget.

    Each line is a message. End with Ctrl-D or /exit, and go on later with `flow resume --say`.
    """
    start(file, chat=True, **given)
