"""How fast callers may send messages."""

import math
import time

from flowengine.serving.access import Caller
from flowengine.serving.errors import RequestError
from flowengine.text import counted

DEFAULT_RATE = 60
#: A back end sends for many people, so its token may send this many times as much.
USERS_A_TOKEN = 100
_MINUTE = 60.0


class MessageRates:
    """A minute's messages may come at once, and then they come evenly."""

    def __init__(self, a_minute: int) -> None:
        self._a_minute = a_minute
        self._clear_at: dict[tuple[str, str, str], float] = {}  # when what each sent stops counting
        self._swept = 0.0

    def admit(self, caller: Caller, run: str | None) -> None:
        """Count a message to that run, or the first of a new one. Raises RequestError."""
        now = time.monotonic()
        if now > self._swept + _MINUTE:
            self._clear_at = {key: at for key, at in self._clear_at.items() if at > now}
            self._swept = now
        limits = {("token", caller.name, ""): self._a_minute * USERS_A_TOKEN}
        if caller.user is not None:
            limits["user", caller.name, caller.user] = self._a_minute
        elif run is not None:
            limits["run", caller.name, run] = self._a_minute
        after = {}
        for key, limit in limits.items():
            after[key] = max(self._clear_at.get(key, now), now) + _MINUTE / limit
            if (early := after[key] - now - _MINUTE) > 1e-6:
                raise RequestError(
                    "rate_limited",
                    f"The limit is {counted(limit, 'message')} a minute for each {key[0]}. "
                    f"This one was not recorded. Send it again in {math.ceil(early)} s.",
                    headers={"Retry-After": str(math.ceil(early))},
                )
        self._clear_at |= after
