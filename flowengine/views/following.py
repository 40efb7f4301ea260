"""Watching a run that another process writes."""

import json
import sys

from flowengine.trace.events import Event
from flowengine.trace.follow import Relay, follow
from flowengine.trace.journal import Observer
from flowengine.trace.locate import locate
from flowengine.trace.status import ACTIVE
from flowengine.views.live import LiveProgress
from flowengine.views.progress import addressed_line, can_redraw
from flowengine.views.screen import Screen


class _Lines(Observer):
    def event(self, event: Event) -> None:
        if line := addressed_line(event):
            print(line, flush=True)


async def follow_as_json(reference: str) -> None:
    number = 0
    async for update in follow(*locate(reference)):
        for line in update.lines:
            number += 1
            try:
                print(json.dumps(json.loads(line)), flush=True)
            except (ValueError, RecursionError):
                print(f"Line {number} is damaged, and is left out.", file=sys.stderr)
        if update.is_at_rest:
            return


async def follow_as_progress(reference: str, quiet: bool) -> str:
    """Returns the run's id, since `last` may name another run by then."""
    store, run = locate(reference)
    if store.summary(run).status not in ACTIVE:
        return run
    if quiet or not can_redraw(sys.stdout):
        await Relay(store, run, [] if quiet else [_Lines()]).until()
    else:
        progress = LiveProgress(Screen(1), stays=False)
        with progress.shown():
            await Relay(store, run, [progress]).until()
    return run
