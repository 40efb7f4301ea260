"""A script for the stand-in that enforces a rate limit, as a bucket that refills evenly."""

import math
import threading
import time

from support.standin import Error, say


class RateLimit:
    """`advice` is the header of a 429: `retry-after`, `retry-after-ms`, or None for neither."""

    def __init__(self, per_second, burst, advice="retry-after-ms", delay=0.0):
        self.per_second, self.burst, self.advice, self.delay = per_second, burst, advice, delay
        self.accepted = self.refused = 0
        self._level, self._time, self._lock = burst, time.monotonic(), threading.Lock()

    def __call__(self, request):
        with self._lock:
            now = time.monotonic()
            self._level = min(self.burst, self._level + (now - self._time) * self.per_second)
            self._time = now
            if self._level >= 1:
                self._level -= 1
                self.accepted += 1
                return say("done", delay=self.delay)
            self.refused += 1
            seconds = (1 - self._level) / self.per_second
        wait = math.ceil(seconds * 1000 if self.advice == "retry-after-ms" else seconds)
        headers = {self.advice: str(wait)} if self.advice else {}
        return Error(429, "rate_limit_error", "too many requests", headers)
