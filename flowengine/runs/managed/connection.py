"""A session's events, each once and in order, however often its stream breaks."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

from flowengine.net.sse import EventStream
from flowengine.providers.base import ProviderError
from flowengine.providers.rest import Rest
from flowengine.runs.managed.resources import list_all
from flowengine.values import Json, decode

_FIRST_DELAY, _MAX_DELAY = 0.05, 5.0


class SessionConnection:
    """Its methods raise ProviderError. After that, `open` reads the history again."""

    def __init__(self, rest: Rest, session: str) -> None:
        self.rest, self.path = rest, f"/sessions/{quote(session, safe='')}"
        self.events: list[Json] = []
        self._seen: set[str] = set()
        self._changed = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None
        self._is_current = False

    async def open(self) -> None:
        if self._reader is None or self._reader.done():
            await self.aclose()
            self._reader = asyncio.create_task(self._read())
            self._reader.add_done_callback(lambda _: self._changed.set())
        while not self._is_current:
            await self.wait()

    async def wait(self, seconds: float | None = None) -> bool:
        """False if nothing has happened in that time."""
        assert self._reader
        if not self._reader.done():
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), seconds)
            except TimeoutError:
                return False
        if self._reader.done():
            self._reader.result()
        return True

    async def send(self, events: list[Json]) -> None:
        position = len(self.events)  # What they cause may arrive before the answer does.
        try:
            answer = await self.rest.json("POST", f"{self.path}/events", {"events": events})
        except BaseException:  # They may have arrived, and only the history can tell.
            await self.aclose()
            raise
        if not (sent := answer.get("data")):
            await self.aclose()
            await self.open()
        self.events[position:position] = [event for event in sent or () if self._is_new(event)]

    async def aclose(self) -> None:
        reader, self._reader, self._is_current = self._reader, None, False
        if reader:
            reader.cancel()
            await asyncio.gather(reader, return_exceptions=True)

    def _is_new(self, event: object) -> bool:
        if not (isinstance(event, dict) and event.get("id") and event.get("type")):
            return False
        is_new = event["id"] not in self._seen
        self._seen.add(event["id"])
        return is_new

    async def _read(self) -> None:
        delay = _FIRST_DELAY
        while True:
            known = len(self.events)
            try:
                await self._follow()
            except ProviderError as error:
                if not (self._is_current and error.retryable):
                    raise
            self._is_current = False
            delay = _FIRST_DELAY if len(self.events) > known else min(delay * 2, _MAX_DELAY)
            await asyncio.sleep(delay)

    async def _follow(self) -> None:
        """A stream has no replay, so it is opened before the history is listed."""
        async with self.rest.response("GET", f"{self.path}/events/stream") as response:
            history = await list_all(self.rest, f"{self.path}/events")
            known, self._seen = self.events, set()
            self.events = [event for event in (*history, *known) if self._is_new(event)]
            self._is_current, decoder = True, EventStream()
            self._changed.set()
            async for chunk in response.aiter_bytes():
                for data in decoder.feed(chunk):
                    event = None
                    with suppress(ValueError):
                        event = decode(data)
                    if isinstance(event, dict) and event.get("type") == "error":
                        return
                    if event and self._is_new(event):
                        self.events.append(event)
                        self._changed.set()
