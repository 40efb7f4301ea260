"""Calls that go to the provider as one batch, and the log that keeps them from going twice.

The API has no idempotency key. So the store is told before each try to create the batch, and
after one whose answer was lost, the batch is looked for among those that have come since.
"""

import asyncio
import json
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import IO, TypeVar

from flowengine.providers import message_batches as api
from flowengine.providers.base import ProviderError
from flowengine.providers.message_batches import MessageBatch
from flowengine.providers.rest import NeverSent, Rest, Upload
from flowengine.trace.store import TraceStore
from flowengine.values import Json, encode

T = TypeVar("T")
#: Polls in a row that may fail: an hour of them, by default.
_MAX_FAILURES = 120
#: A new batch may take a moment to be listed.
_SEARCHES = 4
_CHUNK_BYTES = 1 << 20
_SHORTEST_KEY = 16


class Submission:
    """A call's ticket is this id and a number, and is its `custom_id` too."""

    def __init__(self, id: str, store: TraceStore, rest: Rest, poll_seconds: float) -> None:
        self.id, self.rest, self._store, self._poll_seconds = id, rest, store, poll_seconds
        self.calls = 0
        self.batch: str | None = None
        self.sent_at: float | None = None
        self.trouble: str | None = None  # the last error, while it is tried again
        self.is_over = False  # Its results are here, or it is known never to have been sent.
        self.is_lost = False  # The provider no longer knows its batch.
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (requests, then results)
        self._spans: dict[str, tuple[int, int]] = {}  # by ticket, where its line is
        self._size = len(api.OPENING + api.CLOSING)
        self._tickets = 0

    @property
    def is_open(self) -> bool:
        """Whether it holds calls that have not left this process."""
        return bool(self._tickets) and self.sent_at is None and not self.is_over

    def new_ticket(self, params: bytes) -> str | None:
        """None if the call does not fit. It is not sent unless it is also added."""
        ticket = f"{self.id}-{self._tickets}"
        size = self._size + len(api.entry_of(ticket, params) + api.SEPARATOR)
        if self._tickets and (self._tickets >= api.MAX_REQUESTS or size > api.MAX_BYTES):
            return None
        self._tickets, self._size = self._tickets + 1, size
        return ticket

    def add(self, ticket: str, params: bytes) -> None:
        self._write(ticket, api.entry_of(ticket, params))
        self.calls += 1

    def remove(self, ticket: str) -> None:
        self.calls -= self._spans.pop(ticket, None) is not None

    def line_of(self, ticket: str) -> bytes | None:
        if ticket not in self._spans:
            return None
        offset, size = self._spans[ticket]
        self._file.seek(offset)
        return self._file.read(size)

    def _write(self, ticket: str, line: bytes) -> None:
        self._spans[ticket] = self._file.seek(0, 2), len(line)
        self._file.write(line)

    def _clear(self) -> None:
        self._spans.clear()
        self._file.truncate(0)

    def close(self) -> None:
        self._file.close()

    def _log(self, *lines: Json) -> list[Json]:
        """Add the lines, and give all that there are."""
        name = f"provider-{self.id}"
        if lines:
            self._store.add_log_lines("batches", name, [encode(each) + b"\n" for each in lines])
        return [json.loads(line) for line in self._store.log_lines("batches", name)]

    def take_up(self) -> None:
        """For one that an earlier start made. If it was not sent, it now never will be."""
        log = self._log() or self._log({"type": "abandoned"})
        if tries := [line for line in log if line["type"] == "sending"]:
            self.calls, self.sent_at = tries[-1]["calls"], tries[-1]["time"]
        self.batch = next((line["batch"] for line in log if line["type"] == "sent"), None)
        is_unsent = log[0]["type"] == "abandoned" or log[-1]["type"] == "unsent"
        self.is_over = is_unsent and not self.batch

    async def finish(self, on_wait: Callable[["Submission"], None]) -> None:
        """Send it if it is open, wait for its batch, and fetch the results."""
        if self.is_open:
            if self.calls:
                await self._patiently(self._send)
        elif self.batch is None:
            await self._search([line for line in self._log() if line["type"] == "sending"][-1])
        self._clear()
        if batch := self.batch:
            on_wait(self)
            await self._fetch(batch)
        self.is_over = True

    async def _send(self) -> None:
        async with aclosing(api.newest_first(self.rest, 1)) as batches:
            newest = await anext(batches, None)
        after = {"after": newest.id, "after_time": newest.created} if newest else {}
        sending = {"type": "sending", "calls": self.calls, "time": time.time(), **after}
        if self._log(sending)[0]["type"] == "abandoned":  # Another machine has the same rows.
            return
        self.sent_at = time.time()
        try:
            self._note_sent(await api.create(self.rest, self._upload()))
        except ProviderError as error:
            is_refused = error.status is not None and (error.status < 500 or error.status == 529)
            if is_refused or isinstance(error, NeverSent):
                self._log({"type": "unsent"})
            else:
                await self._search(sending)
            if self.batch is None:
                self.sent_at = None
                raise

    def _note_sent(self, batch: MessageBatch) -> None:
        self._log({"type": "sent", "batch": batch.id})
        self.batch = batch.id

    def _upload(self) -> Upload:
        async def chunks() -> AsyncIterator[bytes]:
            chunk = bytearray(api.OPENING)
            for number, ticket in enumerate(self._spans):
                chunk += api.SEPARATOR * bool(number) + (self.line_of(ticket) or b"")
                if len(chunk) > _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
            yield bytes(chunk + api.CLOSING)

        entries = sum(size for _, size in self._spans.values()) + len(self._spans) - 1
        return Upload(chunks(), entries + len(api.OPENING + api.CLOSING))

    async def _search(self, sending: Json) -> None:
        """Only its results tell whose a batch is, so each candidate is waited for."""
        seen: set[str] = set()

        async def candidates() -> list[MessageBatch]:
            found = []
            async with aclosing(api.newest_first(self.rest, 100)) as batches:
                async for batch in batches:
                    is_older = batch.created < sending.get("after_time", 0)
                    if is_older or batch.id == sending.get("after"):
                        break
                    found.append(batch)
            return [b for b in found if b.requests == sending["calls"] and b.id not in seen]

        async def is_ours(batch: MessageBatch) -> bool:
            async with aclosing(api.results(self.rest, batch.id)) as lines:
                ticket, _ = await anext(lines, ("", b""))
            return ticket.startswith(f"{self.id}-")

        empty_searches = 0
        while empty_searches < _SEARCHES:
            found = await self._patiently(candidates)
            for batch in (batch for batch in found if batch.has_ended):
                if await self._patiently(partial(is_ours, batch)):
                    return self._note_sent(batch)
                seen.add(batch.id)
            empty_searches += not found
            await asyncio.sleep(self._poll_seconds)
        self._log({"type": "unsent"})
        return None

    async def _fetch(self, batch: str) -> None:
        async def download() -> None:
            self._clear()
            async for ticket, line in api.results(self.rest, batch):
                self._write(ticket, line)
            if len(self._spans) < self.calls:
                raise ProviderError("the batch's results came incomplete", retryable=True)

        while not (await self._patiently(lambda: api.retrieve(self.rest, batch))).has_ended:
            await asyncio.sleep(self._poll_seconds)
        await self._patiently(download)

    async def _patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                answer = await request()
            except ProviderError as error:
                failures, self.trouble = failures + 1, self._without_key(str(error))
                if not error.retryable or failures > _MAX_FAILURES:
                    error.retryable = False  # so that a try around this one is not repeated
                    raise
                await asyncio.sleep(max(self._poll_seconds, error.retry_after or 0))
            else:
                self.trouble = None
                return answer

    def _without_key(self, text: str) -> str:
        endpoint = self.rest.provider.endpoint
        for secret in (endpoint.api_key or "", *endpoint.headers.values()):
            text = text.replace(secret, "[secret]") if len(secret) >= _SHORTEST_KEY else text
        return text
