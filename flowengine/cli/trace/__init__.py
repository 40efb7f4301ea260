"""`flow trace`. A subcommand's file is imported only when it is named."""

import click

from flowengine.cli import LazyGroup

_COMMANDS = ("list", "show", "view", "diff", "stats", "export", "prune")


@click.group("trace", cls=LazyGroup, package=__name__, names=_COMMANDS)
def command() -> None:
    """See what runs did.

    RUN is an id, the beginning of one, `last`, or the path of a trace file.
    """
