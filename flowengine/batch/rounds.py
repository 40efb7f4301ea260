"""Batches whose rows may wait for a provider: each round runs the rows, then gets their replies."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from flowengine.batch.work import Batch
from flowengine.errors import Invalid

if TYPE_CHECKING:
    from flowengine.batch.provider_batches import ProviderBatches


class Rounds:
    """With no provider's batch, there is one round."""

    def __init__(self, batches: Sequence[Batch], submits: bool, retries: bool) -> None:
        """Without `submits` it still collects what an earlier start has sent. Raises Invalid."""
        self.batches = batches
        self._delivery: asyncio.Task[None] | None = None
        self.dispatcher: ProviderBatches | None = None
        self.was_interrupted = False
        self.error: Invalid | None = None  # why no further row can start
        self._exhausted: str | None = None
        has_tickets = any(row.has_tickets for batch in batches for row in batch.due.values())
        waits = any(row.waits_for_provider for batch in batches for row in batch.due.values())
        if batches and (submits or waits):
            from flowengine.batch import provider_batches

            self.dispatcher = provider_batches.ProviderBatches(batches[0].store, submits, retries)
            self.dispatcher.expects_tickets = has_tickets
        for batch in batches:
            batch.dispatcher = self.dispatcher

    def followed_by(self, later: "Rounds") -> "Rounds":
        """What has ended these keeps the later ones from starting."""
        later.was_interrupted, later.error = self.was_interrupted, self.error
        later._exhausted = self._exhausted
        return later

    def interrupt(self) -> None:
        self.was_interrupted = True
        for batch in self.batches:
            batch.interrupt()
        if self._delivery:
            self._delivery.cancel()

    def wind_down(self) -> bool:
        """Start nothing new. Gives whether the calls in flight get some time to finish."""
        self.was_interrupted = True
        if self._delivery:
            self._delivery.cancel()
        patient = [batch.wind_down() for batch in self.batches]
        return any(patient)

    async def run(self, run_rows: Callable[[Batch], Awaitable[None]]) -> None:
        """Afterwards every row has a result, however far it came."""
        try:
            while True:
                for batch in self.batches:
                    if self._has_work(batch):
                        await run_rows(batch)
                        self._exhausted, self.error = batch.exhausted, batch.error
                has_work = [self._has_work(batch) for batch in self.batches]
                if not (self.dispatcher and any(has_work)):
                    break
                await self._deliver(self.dispatcher)
        finally:
            if self.dispatcher:
                await self.dispatcher.aclose()
        for batch in self.batches:
            batch.close_rows()

    def _has_work(self, batch: Batch) -> bool:
        """The batch is first told of what has ended the others."""
        batch.exhausted, batch.error = self._exhausted, self.error
        return not (self.error or self.was_interrupted) and any(map(batch.may_run, batch.due))

    async def _deliver(self, dispatcher: "ProviderBatches") -> None:
        self._delivery = asyncio.ensure_future(dispatcher.deliver())
        try:
            await self._delivery
        except Invalid as error:
            self.error = error
        except asyncio.CancelledError:
            if not self.was_interrupted:
                raise
