"""When a call that failed is tried again."""

import random

from flowengine.providers.base import ProviderError

MOST_RETRIES = 5


class Pacer:
    """Paces the calls to one endpoint. Everything in a process that calls it shares one."""

    async def admit(self) -> None:
        """Wait for this call's turn. It is followed by one `done`."""

    def done(self, error: ProviderError | None) -> None:
        """The call that was admitted has ended, or was never sent."""

    def delay(self, error: ProviderError, failures: int) -> float | None:
        """Seconds until the next try of a call that has failed this often; None to give up."""
        if not error.passing or failures > MOST_RETRIES:
            return None
        return error.retry_after or min(0.5 * 2.0 ** (failures - 1), 8) * random.uniform(0.75, 1)
