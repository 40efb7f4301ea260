"""The long prefixes that this process has sent lately, and who is writing each to the cache.

An entry can be read only once the reply that wrote it has begun. So of the calls that share a
prefix, one goes first.
"""

import asyncio
import time
from collections.abc import Hashable, Sequence
from functools import lru_cache

MAX_WAIT_SECONDS = 15.0
_LIFE_SECONDS = 280.0  # A little under the cache's five minutes.


class Prefix:
    def __init__(self) -> None:
        self._sender: object = None
        self._sent_until = self._cached_until = 0.0
        self._is_shared = False
        self._writing: asyncio.Future[None] | None = None

    def is_shared_by(self, sender: object) -> bool:
        """Note that a conversation sends it. Gives whether another has lately done so too."""
        now = time.monotonic()
        is_recent = now < self._sent_until
        self._is_shared = is_recent and (self._is_shared or sender is not self._sender)
        self._sender, self._sent_until = sender, now + _LIFE_SECONDS
        return self._is_shared


@lru_cache(maxsize=8192)
def prefix_named(name: Hashable) -> Prefix:
    return Prefix()


class Lead:
    """One call's hold on the prefixes that it writes. End it, whatever becomes of the call."""

    def __init__(self, prefixes: Sequence[Prefix]) -> None:
        self._prefixes = prefixes
        self._own: asyncio.Future[None] | None = None

    async def take(self) -> None:
        """Wait while another call writes one. If that call fails, the next that waits writes it."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + MAX_WAIT_SECONDS
        while True:
            writers = (prefix._writing for prefix in self._prefixes if prefix._writing)
            others = [each for each in writers if not each.done() and each.get_loop() is loop]
            if not others:
                break
            if loop.time() >= deadline:
                return
            await asyncio.wait(others, timeout=deadline - loop.time())
        self._own = loop.create_future()
        for prefix in self._prefixes:
            if prefix._cached_until <= time.monotonic():
                prefix._writing = self._own

    def reply_began(self) -> None:
        for prefix in self._prefixes:
            prefix._cached_until = time.monotonic() + _LIFE_SECONDS
        self.end()

    def end(self) -> None:
        if self._own:
            self._own.cancel()
        for prefix in self._prefixes:
            if prefix._writing is self._own:
                prefix._writing = None
