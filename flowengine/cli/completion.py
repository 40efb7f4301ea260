"""What a shell offers for a RUN argument. Click completes commands, options and files."""

import os
from contextlib import suppress
from itertools import islice

import click
from click.shell_completion import CompletionItem

from flowengine.errors import Invalid
from flowengine.text import one_line

_MAX_RUNS = 50


def runs(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    """The latest runs that begin with what is typed, or else files."""
    from flowengine.settings import flow_home
    from flowengine.trace.files import FileStore

    found = [CompletionItem("last", help="the latest run")] if "last".startswith(typed) else []
    with suppress(Invalid):
        store = FileStore(flow_home())
        # A key press must not wait for a database, nor read every trace when no id matches.
        if not os.environ.get("FLOW_DATABASE_URL") and store.ids(typed):
            latest = (run for run in store.summaries() if run.run.startswith(typed))
            for run in islice(latest, _MAX_RUNS):
                about = one_line(f"{run.name}: {run.status}", 60)  # fish cuts at a comma
                found.append(CompletionItem(run.run, help=about))
    return found or [CompletionItem(typed, type="file")]
