"""Which answer belongs to a message, in a conversation that others may go on with meanwhile."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from flowengine.runs.messages import Message
from flowengine.serving.runs import Runs, store_errors
from flowengine.serving.visibility import is_of_chat
from flowengine.threads import in_thread
from flowengine.trace.codec import from_line
from flowengine.trace.events import Answered, Event, MessageQueued, UserSaid
from flowengine.values import Json

_OF_INTEREST = re.compile(rb'\{[^{]*?"type":"(message_queued|user_said|answered)"')


class _Search:
    def __init__(self, key: str) -> None:
        self._key = key
        self._unread: set[str | None] = set()
        self._unanswered: dict[str, str | None] = {}  # the key of each, by its address
        self.answer: Answered | None = None
        self.seen = 0

    @property
    def is_overtaken(self) -> bool:
        """It has its answer, and the run goes on for later messages."""
        return self.answer is not None and bool(self._unread or self._unanswered)

    def read(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self.seen += 1
            with suppress(ValueError):  # The status reports the damage.
                if _OF_INTEREST.match(line, 0, 120):
                    self._add(from_line(line))

    def _add(self, event: Event) -> None:
        match event:
            case MessageQueued():
                self._unread.add(event.key)
            case UserSaid():
                self._unread.discard(event.key)
                self._unanswered[event.at] = event.key
            case Answered() if is_of_chat(event.at):
                # A guard answers the message that it blocks, and the agent all that it has read.
                answered = [event.at] if event.at in self._unanswered else list(self._unanswered)
                if self._key in [self._unanswered.pop(at) for at in answered]:
                    self.answer = event


async def status_and_answer(
    runs: Runs, run: str, message: Message, wait: float
) -> tuple[Json, Answered | None]:
    """`wait`: the most seconds to wait for the answer, or for the run to end or need a person."""
    search = _Search(message.event().key)
    if wait:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                async for update in runs.follow(run, 0):
                    search.read(update.lines)
                    if search.is_overtaken:
                        break
    status = await runs.status(run)
    if search.answer is None and (unread := status["seq"] - search.seen) > 0:
        with store_errors():
            await in_thread(search.read, islice(runs.archive.store.lines(run, search.seen), unread))
    return status, search.answer


def with_answer(status: Json, answer: Answered | None) -> Json:
    """The status as the reply to a message: `output` is that message's answer, or else null."""
    if answer is None:
        return status | {"answered": False, "output": None}
    is_halted = status["status"] not in ("completed", "running", "queued")
    reason = status["reason"] if is_halted else answer.reason
    return status | {"answered": True, "output": answer.output, "reason": reason}
