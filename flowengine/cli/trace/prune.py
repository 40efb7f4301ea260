from typing import Any

import click

from flowengine.cli import options
from flowengine.cli.trace import filters

_WHY_KEPT = {
    "running": "still running",
    "waiting": "waiting for a person (--status waiting deletes those)",
    "queued": "that a server or worker is yet to finish (--status queued deletes those)",
    "batch": "of a batch that is not finished (--label batch=ID deletes those)",
    "forked": "needed by a fork that can be resumed",
}


@click.command("prune")
@click.option("--older-than", metavar="WHEN", help="Only runs idle since: 30d, 2026-03-01.")
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep the last N matching runs.")
@filters.by_kind
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@options.as_json
def command(
    older_than: str | None, keep: int | None, dry_run: bool, as_json: bool, **given: Any
) -> None:
    """Delete old runs.

    It never deletes a running run. A waiting or queued run is deleted only with its --status.
    """
    from collections import Counter

    from flowengine.batch.pruning import prune
    from flowengine.cli.trace import output
    from flowengine.errors import Invalid
    from flowengine.text import counted
    from flowengine.trace.locate import default_store
    from flowengine.trace.selection import moment
    from flowengine.views.listing import run_table

    if older_than is None and keep is None and not any(given.values()):
        raise Invalid("Say which runs to delete, such as --older-than 30d or --keep 100.")
    idle_since = None if older_than is None else moment(older_than, "--older-than")
    selection = filters.selection(**given)
    done = prune(default_store(), selection, idle_since=idle_since, keep=keep or 0, dry_run=dry_run)
    if as_json:
        deleted = [run.run for run in done.deleted]
        output.print_json({"dry_run": dry_run, "deleted": deleted, "spared": done.spared})
        return
    if dry_run and done.deleted:
        output.print_lines([*run_table(done.deleted, output.width()), []])
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(done.deleted), 'run')}.")
    for why, number in Counter(done.spared.values()).items():
        click.echo(f"Kept {counted(number, 'run')} {_WHY_KEPT[why]}.")
