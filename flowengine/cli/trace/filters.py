"""The options that choose runs, which `list`, `stats` and `prune` share."""

from typing import TYPE_CHECKING, Any

import click

from flowengine.cli.options import F

if TYPE_CHECKING:
    from flowengine.trace.selection import Selection

_STATUSES = ("completed", "failed", "stopped", "waiting", "interrupted", "diverged")
_STATUSES_WITHOUT_END = ("queued", "running", "unfinished", "damaged")

_BY_KIND = [
    click.option(
        "--status",
        "statuses",
        multiple=True,
        metavar="STATUS",
        type=click.Choice([*_STATUSES, *_STATUSES_WITHOUT_END], case_sensitive=False),
        help="Only runs with this status, such as failed, stopped, waiting or running.",
    ),
    click.option(
        "--reason",
        "reasons",
        multiple=True,
        metavar="REASON",
        help="Only runs that ended for this reason, such as max_turns.",
    ),
    click.option(
        "--workflow",
        "workflows",
        multiple=True,
        metavar="NAME",
        help="Only runs of the workflow with this name or file.",
    ),
    click.option(
        "--label", "labels", multiple=True, metavar="NAME=VALUE", help="Only runs with this label."
    ),
]
_BY_TIME = [
    click.option("--since", metavar="WHEN", help="Only runs started since: 12h, 7d, 2026-03-01."),
    click.option("--until", metavar="WHEN", help="Only runs started before this age or date."),
]


def by_kind(command: F) -> F:
    for option in reversed(_BY_KIND):
        command = option(command)
    return command


def by_kind_and_time(command: F) -> F:
    for option in reversed(_BY_TIME):
        command = option(command)
    return by_kind(command)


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
