"""When a call that failed is tried again, and how all callers back off from a rate limit."""

import asyncio
import heapq
import itertools
import random
import time
from weakref import WeakKeyDictionary

from flowengine.providers.base import ProviderError

MAX_RETRIES = 5
MAX_RATE_LIMITED_SECONDS = 3600.0
_FIRST_GAP, _MIN_GAP, _MAX_GAP = 0.05, 0.001, 2.0
_GAP_DECAY = 0.96  # for each call that is admitted
_LAST = 1  # the rank behind calls that were never refused


def _backoff(error: ProviderError, failures: int) -> float:
    return error.retry_after or 0.5 * 2.0 ** min(failures - 1, 4) * random.uniform(0.75, 1)


class RateLimiter:
    """Paces the calls to one model at one endpoint, for everything in a process that calls it.

    A 429 holds every call for as long as the server asks. After it calls leave one by one, with a
    gap that doubles at each further 429 and shrinks with each call. The gap is in time, and not
    a number of calls in flight, because a refusal comes at once and a reply may take minutes.
    """

    def __init__(self) -> None:
        self._held_until = self._next_turn = self._gap = self._longest_hold = 0.0
        self._admitted = 0  # since the last hold
        self._queue: list[tuple[int, int, bool, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        # A task makes one call at a time, so it stands for that call over all its tries.
        self._refusals: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    @property
    def held_for(self) -> float:
        """Seconds until calls may leave again."""
        return max(0.0, self._held_until - time.monotonic())

    async def admit(self) -> None:
        """Wait for this call's turn. It is followed by one `done`."""
        if self._gap or self._queue:
            # The most refused goes first, so that none runs out of tries. One that is refused
            # even so may never fit the limit, and must not keep the others out.
            refusals = self._refusals.get(asyncio.current_task(), 0)
            await self._wait(-refusals if refusals <= MAX_RETRIES else _LAST, is_call=True)

    async def has_room(self) -> None:
        """Wait until no call is queued, before starting more work."""
        if self._gap or self._queue:
            await self._wait(_LAST, is_call=False)

    def done(self, error: ProviderError | None) -> None:
        """The call that was admitted has ended, or was never sent."""
        if error is None and self._refusals:
            self._refusals.pop(asyncio.current_task(), None)

    def delay(
        self, error: ProviderError, failures: int, max_retries: int | None = None
    ) -> float | None:
        """Seconds until the next try of a call that has failed this often; None to give up."""
        task = asyncio.current_task() or self
        refusals = self._refusals.pop(task, 0) + (error.status == 429)
        if not error.retryable or (max_retries is None and self._gives_up(failures, refusals)):
            return None
        seconds = _backoff(error, refusals if error.status == 429 else failures - refusals)
        if error.status == 429:  # also for the calls that follow one that gives up
            self._hold(seconds)
        if max_retries is not None and failures > max_retries:
            return None
        self._refusals[task] = refusals
        return seconds

    def _gives_up(self, failures: int, refusals: int) -> bool:
        return failures > MAX_RETRIES

    def _hold(self, seconds: float) -> None:
        self._longest_hold = max(seconds, self._longest_hold if self._gap else 0)
        if not self._gap:
            self._gap = min(_FIRST_GAP, seconds)
        elif self._admitted > 1:  # Else it is the same burst, or the pace was not the cause.
            self._gap = min(self._gap * 2, self._longest_hold * 1.25, _MAX_GAP)
        self._admitted = 0
        self._held_until = max(self._held_until, time.monotonic() + seconds)
        # A little longer, so that the calls that sleep through the hold are in the queue by then.
        self._next_turn = max(self._next_turn, self._held_until + 0.01 + min(seconds * 0.02, 1))

    async def _wait(self, rank: int, is_call: bool) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (rank, next(self._arrivals), is_call, turn))
        if self._timer is None or is_call:
            self._release()
        await turn

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, now, pause = None, time.monotonic(), 0.0
        while self._queue and now >= self._next_turn and not pause:
            *_, is_call, turn = heapq.heappop(self._queue)
            if turn.cancelled():
                continue
            turn.set_result(None)
            pause = self._gap
            if is_call:
                self._admitted += 1
                self._next_turn = now + self._gap
                self._gap = self._gap * _GAP_DECAY if self._gap > _MIN_GAP else 0.0
        if self._queue:
            wait = max(pause, self._next_turn - now)
            self._timer = asyncio.get_running_loop().call_later(wait, self._release)


class PatientRateLimiter(RateLimiter):
    """For a batch: a 429 uses up no try, until the server has sent nothing else for an hour."""

    def __init__(self) -> None:
        super().__init__()
        self._refused_since: float | None = None

    def done(self, error: ProviderError | None) -> None:
        super().done(error)
        if error is None:
            self._refused_since = None
        elif error.status == 429 and self._refused_since is None:
            self._refused_since = time.monotonic()

    def _gives_up(self, failures: int, refusals: int) -> bool:
        since = self._refused_since
        is_patient = since is None or time.monotonic() - since < MAX_RATE_LIMITED_SECONDS
        return (failures - refusals if is_patient else failures) > MAX_RETRIES
