"""Runs an evaluation's batches one after another, under the same budgets."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from flowengine.batch.progress import BatchProgress
from flowengine.batch.rounds import Rounds
from flowengine.batch.work import Batch
from flowengine.errors import Invalid
from flowengine.evals.batches import Part
from flowengine.runs.executor import Executor
from flowengine.runs.local import LocalExecutor


@dataclass
class Work:
    pool: str
    concurrency: int
    workers: Callable[[Batch], Awaitable[Executor]]
    quiet: bool
    provider_batch: bool
    retry_failed: bool

    def __post_init__(self) -> None:
        self._rounds = Rounds([], False, False)

    @property
    def error(self) -> Invalid | None:
        """Why no further run can start."""
        return self._rounds.error

    @property
    def was_interrupted(self) -> bool:
        return self._rounds.was_interrupted

    def interrupt(self) -> None:
        self._rounds.interrupt()

    def wind_down(self) -> bool:
        """Gives whether the calls in flight get some time to finish."""
        return self._rounds.wind_down()

    async def run(self, parts: Sequence[Part], noun: str) -> None:
        """Afterwards every row has a result, however far it came."""
        part_of = {part.batch: part for part in parts}
        self._rounds = rounds = self._rounds.followed_by(
            Rounds(list(part_of), self.provider_batch, self.retry_failed)
        )
        progress = BatchProgress(rounds, noun)
        is_shown = not self.quiet and any(batch.due for batch in part_of)
        with progress.shown() if is_shown else nullcontext():
            await rounds.run(lambda batch: self._run(part_of[batch], progress))
        for part in parts:
            part.save()

    async def _run(self, part: Part, progress: BatchProgress) -> None:
        batch = part.batch
        executor: Executor = LocalExecutor(batch.store, batch.connections, part.setup)
        if not part.is_local:
            executor = await self.workers(batch)
        on_result = None if self.quiet else partial(progress.row_ended, prefix=f"{part.title}, ")
        try:
            await batch.run(executor, self.concurrency, on_result, self.pool)
        finally:
            await executor.aclose()
