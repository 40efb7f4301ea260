"""Where a run's failure or limit was written: in a file, on the command line, or nowhere."""

import re
from typing import NamedTuple

from flowengine.trace.events import Cause, RunResumed, RunStarted
from flowengine.views.node import Node
from flowengine.views.tree import Tree
from flowengine.views.wording import file_and_line

_PLACE = re.compile(r"(.+):(\d+):(\d+)")
#: The reasons for a stop that are keys with a default.
_DEFAULTED = (
    *("max_turns", "max_repeats", "allowed_stop_reasons"),
    *("token_budget", "cost_budget", "timeout", "context"),
)


class Origin(NamedTuple):
    file: str | None = None
    line: int = 0
    note: str | None = None  # in place of a line


def sources_of(tree: Tree) -> dict[str, str]:
    openings = (event for event in tree.root.events if isinstance(event, RunStarted | RunResumed))
    return {name: text for event in openings for name, text in event.sources.items()}


def origin_of(tree: Tree) -> Origin:
    finished = tree.finished
    cause = finished and finished.cause
    if not (finished and cause) or finished.met_batch_budget:
        return Origin()
    key = finished.reason if finished.status == "stopped" else None
    default = Origin(note=f"No `{key}` is set for it, so the default applies.")
    if not (place := _PLACE.fullmatch(cause.place or "")):
        return default if key in _DEFAULTED else Origin()
    file, line, column = place[1], int(place[2]), int(place[3])
    if file == "--set":
        if not (settings := list(tree.given.settings)):
            return Origin(note="It comes from what the Python program gave.")
        given = " ".join(f"--set {pair}" for pair in _overrides_behind(cause, settings))
        return Origin(note=f"It comes from `{given or file}`.")
    if file == "--model" and tree.start:
        return Origin(note=f"It comes from `--model {tree.start.model}`.")
    if (text := sources_of(tree).get(file)) is None:
        return Origin(note=f"It comes from `{file}:{line}`, of which the trace holds no copy.")
    # An older trace gives a default the place of its step, where its key does not stand.
    written = "".join(text.split("\n")[line - 1 : line])[max(0, column - 1) :]
    if key in _DEFAULTED and not re.match(rf"\W{{0,2}}{key}\b", written):
        return default
    return Origin(file, line)


def _overrides_behind(cause: Cause, overrides: list[str]) -> list[str]:
    """The last one that sets the limit. A failure does not say which it was."""
    path = (cause.setting or "").partition("=")[0] + "."
    setting = [pair for pair in overrides if path.startswith(pair.partition("=")[0].strip() + ".")]
    return setting[-1:] or overrides


def error_without_place(tree: Tree) -> str:
    cause, error = tree.finished and tree.finished.cause, tree.root.error or ""
    return error.removeprefix(f"{cause.place}: ") if cause and cause.place else error


def written_at(place: str, tree: Tree) -> tuple[str, int, str] | None:
    """The file, the line's number and its text, if the trace holds a copy."""
    found = _PLACE.fullmatch(place)
    if not found or (text := sources_of(tree).get(found[1])) is None:
        return None
    line = int(found[2])
    return found[1], line, "".join(text.split("\n")[line - 1 : line]).strip()


def last_blocked(tree: Tree) -> Node | None:
    """The guard whose reply gave a run the reason `guard`."""
    if tree.root.reason != "guard":
        return None
    guards = [node for node in tree.nodes.values() if node.checked and node.checked.blocked]
    return guards[-1] if guards else None


def guard_note(tree: Tree) -> str | None:
    guard = last_blocked(tree)
    if not (guard and guard.checked and guard.parent):
        return None
    place = file_and_line(guard.checked.place)
    return f"The guard at {place} blocked `{guard.parent.at}`, and gave its own reply."
