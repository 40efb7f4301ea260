"""Watching a run that another process writes."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from flowengine.trace.codec import from_line
from flowengine.trace.events import Event
from flowengine.trace.store import TraceStore, locate
from flowengine.views.progress import addressed_line, can_redraw

_POLL_SECONDS = 0.2


def _lines(store: TraceStore, run: str) -> Iterator[bytes]:
    """From the first, until the run's process has let go of it."""
    seen = 0
    while True:
        is_running = store.is_running(run)  # Before the read, or its last lines could be missed.
        began = time.process_time()
        for line in store.lines(run, seen):
            seen += 1
            yield line
        if not is_running:
            return
        time.sleep(min(2.0, max(_POLL_SECONDS, 5 * (time.process_time() - began))))


def _events(store: TraceStore, run: str) -> Iterator[Event]:
    for line in _lines(store, run):
        with suppress(ValueError):  # The report that follows names the damage.
            yield from_line(line)


def follow_as_json(reference: str, show: Callable[[Any], None]) -> None:
    for number, line in enumerate(_lines(*locate(reference)), 1):
        try:
            show(json.loads(line))
        except (ValueError, RecursionError):
            print(f"Line {number} is damaged, and is left out.", file=sys.stderr)


def follow_as_progress(reference: str, quiet: bool) -> str:
    """Gives the run's id, since `last` may name another by then."""
    store, run = locate(reference)
    if not store.is_running(run):
        return run
    if quiet or not can_redraw(sys.stdout):
        for event in _events(store, run):
            if not quiet and (line := addressed_line(event)):
                print(line, flush=True)
        return run
    from flowengine.views.live import LiveProgress
    from flowengine.views.screen import Screen

    progress = LiveProgress(Screen(1), stays=False)
    with progress.shown():
        for event in _events(store, run):
            progress.event(event)
    return run
