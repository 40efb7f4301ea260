"""A run as server-sent events, for one caller."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

from flowengine.serving.deltas import Deltas
from flowengine.serving.errors import RequestError
from flowengine.serving.runs import Runs, store_errors
from flowengine.serving.visibility import EventFilter
from flowengine.threads import in_thread
from flowengine.trace.codec import from_line
from flowengine.trace.events import Event
from flowengine.values import Json, encode

_QUIET_SECONDS = 15


def _one_line(data: Json) -> bytes:
    """Some clients break a line at these too."""
    line = encode(data)
    for separator in "" if line.isascii() else "\x85\u2028\u2029":
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


class EventStream:
    """It reads on only once the caller has taken what it gave, so a slow one costs no memory."""

    def __init__(self, runs: Runs, run: str, shown: EventFilter, has_deltas: bool) -> None:
        self._runs, self._run, self._shown = runs, run, shown
        self._deltas = Deltas() if has_deltas else None

    async def frames(self, after: int) -> AsyncGenerator[bytes]:
        last_sent = time.monotonic()
        with suppress(RequestError):  # A caller who reconnects gets the cause.
            async for frames in self._news(after):
                if frames or time.monotonic() > last_sent + _QUIET_SECONDS:
                    yield frames or b": still here\n\n"
                    last_sent = time.monotonic()

    async def _news(self, after: int) -> AsyncGenerator[bytes]:
        feed, updates = self._runs.feed(self._run), self._runs.follow(self._run, after)
        if (deltas := self._deltas) is None:
            async for update in updates:
                yield b"".join(map(self._event_frames, update.lines))
            return
        if after:
            with store_errors():
                yield self._text_frames(await in_thread(self._resume, deltas, after))
        woken = asyncio.Event()
        while True:
            reading = asyncio.ensure_future(anext(updates, None))
            reading.add_done_callback(lambda _: woken.set())
            feed.on_text.add(woken.set)
            try:
                while not reading.done():
                    woken.clear()
                    if frames := self._text_frames(deltas.arrived(feed.replies)):
                        yield frames
                    await woken.wait()
            finally:
                feed.on_text.discard(woken.set)
                reading.cancel()
            if (found := reading.result()) is None:
                return
            yield b"".join(map(self._event_frames, found.lines))

    def _resume(self, deltas: Deltas, after: int) -> list[Json]:
        def is_sent(event: Event) -> bool:
            return self._shown.has(event.type, event.at)

        return deltas.resume(self._runs.archive.store.read(self._run).events, after, is_sent)

    def _event_frames(self, line: bytes) -> bytes:
        event, text = json.loads(line), b""
        if self._deltas:
            with suppress(ValueError):  # The status reports the damage.
                text = self._text_frames(self._deltas.before(from_line(line)))
        if (shown := self._shown.event(event)) is None:
            return text
        data = line.rstrip() if shown is event else _one_line(shown)
        return b"%sid: %d\nevent: %s\ndata: %s\n\n" % (
            (text, event["seq"], event["type"].encode(), data)
        )

    def _text_frames(self, items: Iterable[Json]) -> bytes:
        return b"".join(
            b"event: %s\ndata: %s\n\n" % (item["type"].encode(), _one_line(item))
            for item in items
            if self._shown.has(item["type"], item["at"])
        )
