"""Runs an evaluation's batches one after another, under the same budgets."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial

from flowengine.batch.progress import BatchProgress
from flowengine.batch.work import Batch
from flowengine.errors import Invalid
from flowengine.evals.batches import Part
from flowengine.runs.executor import Executor
from flowengine.runs.local import LocalExecutor


class Work:
    def __init__(
        self,
        pool: str,
        concurrency: int,
        workers: Callable[[Batch], Awaitable[Executor]],
        quiet: bool,
    ) -> None:
        self._pool, self._concurrency, self._workers, self._quiet = (
            pool,
            concurrency,
            workers,
            quiet,
        )
        self._current: Batch | None = None
        self._exhausted: str | None = None
        self.error: Invalid | None = None  # why no further run can start
        self.was_interrupted = False

    def interrupt(self) -> None:
        self.was_interrupted = True
        if self._current:
            self._current.interrupt()

    def wind_down(self) -> bool:
        """Gives whether the calls in flight get some time to finish."""
        self.was_interrupted = True
        return self._current is not None and self._current.wind_down()

    async def run(self, parts: Sequence[Part], noun: str) -> None:
        """Afterwards every row has a result, however far it came."""
        progress = BatchProgress([part.batch for part in parts], noun)
        is_shown = not self._quiet and any(part.batch.due for part in parts)
        with progress.shown() if is_shown else nullcontext():
            for part in parts:
                batch = part.batch
                if batch.due and not (self._exhausted or self.error or self.was_interrupted):
                    await self._run(part, progress)
                    self._exhausted, self.error = batch.exhausted, batch.error
                else:
                    batch.exhausted = self._exhausted
                    batch.close_rows()
                part.save()

    async def _run(self, part: Part, progress: BatchProgress) -> None:
        batch = self._current = part.batch
        executor: Executor = LocalExecutor(batch.store, batch.connections, part.setup)
        if not part.is_local:
            executor = await self._workers(batch)
        on_result = None if self._quiet else partial(progress.row_ended, prefix=f"{part.title}, ")
        try:
            await batch.run(executor, self._concurrency, on_result, self._pool)
        finally:
            self._current = None
            await executor.aclose()
