"""A batch's progress on standard error: a bar on a terminal, and else a line now and then."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from flowengine.batch.rows import Row
from flowengine.batch.work import Batch
from flowengine.runs.results import Result
from flowengine.text import counted, dollars, one_line

_BAR_SECONDS, _LINE_SECONDS = 0.2, 10.0
_MAX_ROWS_NAMED = 20


class BatchProgress:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._began = batch, time.monotonic()
        self._named = 0

    def row_ended(self, row: Row, result: Result) -> None:
        if result.status == "completed":
            return
        self._named += 1
        if self._named <= _MAX_ROWS_NAMED:
            cause = (result.error or result.reason or "").partition("\n")[0]
            print(f"row {row.number} {result.status}: {one_line(cause, 300)}", file=sys.stderr)
        elif self._named == _MAX_ROWS_NAMED + 1:
            print(f"Further rows that do not complete are in {self._batch.out}.", file=sys.stderr)

    def line(self) -> str:
        batch, left = self._batch, len(self._batch.due)
        tokens, cost = batch.used_so_far()
        parts = [f"{len(batch.rows) - left:,}/{counted(len(batch.rows), 'row')}"]
        parts.append(counted(tokens, "token") if cost is None else f"{dollars(cost)} so far")
        if batch.advanced:
            seconds = (time.monotonic() - self._began) / batch.advanced * left
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        if self._named:
            parts.append(f"{self._named:,} not completed")
        if held := max(
            (limiter.held_for for limiter in batch.connections.limiters.values()), default=0
        ):
            parts.append(f"rate limit: waiting {max(1, round(held))} s")
        return ", ".join(parts)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if sys.stderr.isatty():
            with self._bar() as draw, _repeating(draw, _BAR_SECONDS):
                yield
        else:
            with _repeating(lambda: print(self.line(), file=sys.stderr), _LINE_SECONDS):
                yield

    @contextmanager
    def _bar(self) -> Iterator[Callable[[], None]]:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        console, total = Console(file=sys.stderr), len(self._batch.rows)

        def draw() -> None:
            text = Text(self.line(), no_wrap=True, overflow="ellipsis")
            width = max(5, min(30, console.width - len(text) - 2))
            grid = Table.grid(padding=(0, 1))
            grid.add_row(ProgressBar(total, total - len(self._batch.due), width), text)
            live.update(grid, refresh=True)

        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield draw


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    async def repeat() -> None:
        while True:
            action()
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
