"""The options that choose runs, which `list`, `stats` and `prune` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from flowengine.cli.options import combined

if TYPE_CHECKING:
    from flowengine.trace.selection import Selection

_STATUSES = ("completed", "failed", "stopped", "waiting", "interrupted", "diverged")
_STATUSES_WITHOUT_END = ("queued", "running", "unfinished", "damaged")


def _filter(flag: str, name: str, metavar: str, which: str, **more: Any) -> Callable[[Any], Any]:
    text = f"Only runs {which}."
    return click.option(flag, name, multiple=True, metavar=metavar, help=text, **more)


by_kind = combined(
    _filter(
        "--status",
        "statuses",
        "STATUS",
        "with this status, such as failed, stopped, waiting or running",
        type=click.Choice([*_STATUSES, *_STATUSES_WITHOUT_END], case_sensitive=False),
    ),
    _filter("--reason", "reasons", "REASON", "that ended for this reason, such as max_turns"),
    _filter("--workflow", "workflows", "NAME", "of the workflow with this name or file"),
    _filter("--label", "labels", "NAME=VALUE", "with this label"),
)
by_kind_and_time = combined(
    by_kind,
    click.option("--since", metavar="WHEN", help="Only runs started since: 12h, 7d, 2026-03-01."),
    click.option("--until", metavar="WHEN", help="Only runs started before this age or date."),
)


def selection(
    labels: tuple[str, ...], since: str | None = None, until: str | None = None, **rest: Any
) -> "Selection":
    from flowengine.errors import Invalid
    from flowengine.trace.selection import Selection, moment

    for label in labels:
        if "=" not in label:
            raise Invalid(f"--label takes NAME=VALUE, and `{label}` has no `=`.")
    return Selection(
        labels=dict(label.split("=", 1) for label in labels),
        since=None if since is None else moment(since, "--since"),
        until=None if until is None else moment(until, "--until"),
        **rest,
    )
