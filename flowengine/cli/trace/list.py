from typing import Any

import click

from flowengine.cli import options
from flowengine.cli.trace import filters

_ROWS = 20


@click.command("list")
@filters.by_kind_and_time
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help=f"At most this many; 0 for all. By default {_ROWS}, and all with --json.",
)
@options.as_json
def command(limit: int | None, as_json: bool, **given: Any) -> None:
    """List runs, the last started first."""
    from itertools import islice

    from flowengine.cli.trace import output
    from flowengine.text import printable
    from flowengine.trace.locate import default_store
    from flowengine.views.listing import run_table

    store = default_store()
    found = filters.selection(**given).of(store.summaries())
    by_default = None if as_json else _ROWS
    runs = list(islice(found, by_default if limit is None else limit or None))
    if as_json:
        output.print_json([vars(run) for run in runs])
    elif runs:
        output.print_lines(run_table(runs, output.width()))
        if limit is None and next(found, None):
            click.echo(f"These are the last {_ROWS}; -n 0 lists all.", err=True)
    elif any(given.values()):
        click.echo(printable(f"No run in {store} matches."), err=True)
    else:
        click.echo(printable(f"There are no runs in {store} yet."), err=True)
