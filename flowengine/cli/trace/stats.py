from typing import Any

import click

from flowengine.cli import options
from flowengine.cli.trace import filters


@click.command("stats")
@filters.by_kind_and_time
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Add up cost, time, cache hits and errors over many runs."""
    from flowengine.cli.trace import output
    from flowengine.text import printable
    from flowengine.trace.locate import default_store
    from flowengine.views.stats import Stats

    store = default_store()
    runs = list(filters.selection(**given).of(store.summaries()))
    if as_json:
        output.print_json(Stats(store, runs).as_json())
    elif runs:
        output.print_lines(Stats(store, runs).lines(output.width()))
    else:
        click.echo(printable(f"There are no runs in {store} to add up."), err=True)
