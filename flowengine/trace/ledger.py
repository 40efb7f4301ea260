"""The ledger of a store: what its processes have spent and reserved of the budgets that they share.

It is apart from the traces, so pruning them frees nothing.
"""

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

#: A process that has not renewed its share for so long is paused, and nobody waits for its calls.
LEASE_SECONDS = 30
#: After its period, for the calls that were in flight at the end.
KEPT_SECONDS = 86_400


class Pool(NamedTuple):
    """A batch's budget, or a quota for one value of `by` in one period. Its texts are ASCII."""

    id: str
    most: float
    ends: float | None = None  # in seconds since the epoch
    quota: str = ""  # the same for all of a quota's pools
    about: str = ""  # JSON, for a listing

    @property
    def ceiling(self) -> float:
        """Rounding must not refuse what a process has worked out to fit exactly."""
        return self.most * (1 + 1e-12)


class Amounts(NamedTuple):
    spent: float = 0.0
    reserved: float = 0.0  # by calls in flight
    held: float = 0.0  # for wrap-ups


class Ledger(ABC):
    """Each holder has a share in a pool, and states it whole, so a write may be repeated.

    What is told of the other holders counts a reservation that nobody is left to settle as spent.
    Methods raise TraceError, and all but `fullest` are called through `submit`.
    """

    def __init__(self) -> None:
        self._process = 0  # names the lock that shows this process to be alive
        self._holders: set[str] = set()
        self._guard = threading.Lock()
        self._queue: list[tuple[Callable[[], Any], Future[Any]]] | None = None

    def submit(self, work: Callable[[], T]) -> "Future[T]":
        """Do it in the ledger's thread, in order. What comes together shares a transaction."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # A caller that leaves must not take a write along.
        with self._guard:
            if self._queue is None:
                threading.Thread(target=self._drain, daemon=True).start()
                self._queue = []
            self._queue.append((work, future))
        return future

    def _drain(self) -> None:
        while True:
            with self._guard:
                jobs, self._queue = self._queue, [] if self._queue else None
            if not jobs:
                return
            try:
                with self._transaction():
                    results = [work() for work, _ in jobs]
            except Exception as error:
                for _, future in jobs:
                    future.set_exception(error)
            else:
                for (_, future), result in zip(jobs, results, strict=True):
                    future.set_result(result)

    def put(self, pool: Pool, holder: str, own: Amounts) -> tuple[bool, Amounts]:
        """Whether all shares fit into the pool, and the others'. If not, `reserved` cannot rise."""
        if not self._holders:
            self._process = secrets.randbits(63)
            self._lock_process()
        self._holders.add(holder)
        return self._put(pool, holder, own)

    def leave(self, pool: Pool, holder: str, own: Amounts) -> None:
        """The last word of a holder. Its spending stays in the pool's sum."""
        try:
            self.put(pool, holder, own)
            if not own.reserved:
                self._delete_share(pool, holder)
        finally:
            if self._holders == {holder}:
                self._unlock_process()
            self._holders.discard(holder)

    @abstractmethod
    def others(self, pool: Pool, holder: str) -> Amounts: ...

    @abstractmethod
    def count_at_least(self, pool: Pool, spent: float) -> None:
        """For what was spent while the budget was not in force."""

    @abstractmethod
    def fullest(self, now: float, quota: str | None, limit: int) -> list[tuple[Pool, float]]:
        """The pools of this period, of one quota or of all, with what is spent and reserved."""

    def _transaction(self) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def _put(self, pool: Pool, holder: str, own: Amounts) -> tuple[bool, Amounts]: ...

    @abstractmethod
    def _delete_share(self, pool: Pool, holder: str) -> None: ...

    @abstractmethod
    def _lock_process(self) -> None:
        """Take a lock that ends with this process, however that ends."""

    @abstractmethod
    def _unlock_process(self) -> None: ...
