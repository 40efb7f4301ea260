"""A batch's progress on standard error: a bar on a terminal, and else a line now and then."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from flowengine.batch.rounds import Rounds
from flowengine.batch.rows import Row
from flowengine.runs.results import Result
from flowengine.text import counted, dollars, one_line, utc_time

if TYPE_CHECKING:
    from flowengine.batch.submission import Submission

_BAR_SECONDS, _LINE_SECONDS = 0.2, 10.0
_MAX_ROWS_NAMED = 20


class BatchProgress:
    def __init__(self, rounds: Rounds, noun: str = "row", out: str | None = None) -> None:
        """Several batches are shown as one. `out` is where all their results will be."""
        self._batches, self._noun, self._out = rounds.batches, noun, out
        self._dispatcher, self._last_line = rounds.dispatcher, ""
        self._total = sum(len(batch.rows) for batch in rounds.batches)
        self._began, self._named = time.monotonic(), 0

    @property
    def _left(self) -> int:
        return sum(len(batch.due) for batch in self._batches)

    def row_ended(self, row: Row, result: Result, prefix: str = "") -> None:
        if result.status == "completed":
            return
        self._named += 1
        if self._named <= _MAX_ROWS_NAMED:
            cause = (result.error or result.reason or "").partition("\n")[0]
            line = f"{prefix}row {row.number} {result.status}: {one_line(cause, 300)}"
            print(line, file=sys.stderr)
        elif self._named == _MAX_ROWS_NAMED + 1:
            where = f"in {self._out}" if self._out else "only counted"
            print(f"Further rows that do not complete are {where}.", file=sys.stderr)

    def line(self) -> str:
        batches, left = self._batches, self._left
        tokens, costs = zip(*(batch.used_so_far() for batch in batches), strict=True)
        used = counted(sum(tokens), "token") if None in costs else f"{dollars(sum(costs))} so far"
        parts = [f"{self._total - left:,}/{counted(self._total, self._noun)}", used]
        advanced = sum(batch.advanced for batch in batches)
        if advanced and not self._dispatcher:  # Nobody knows how long a provider will take.
            seconds = (time.monotonic() - self._began) / advanced * left
            parts.append(f"{timedelta(seconds=round(seconds))} left")
        if self._named:
            parts.append(f"{self._named:,} not completed")
        limiters = (each for batch in batches for each in batch.connections.limiters.values())
        if held := max((limiter.held_for for limiter in limiters), default=0):
            parts.append(f"rate limit: waiting {max(1, round(held))} s")
        return ", ".join(parts)

    def _at_provider(self) -> Iterator[str]:
        submissions = self._dispatcher.awaited if self._dispatcher else ()
        awaited = [each for each in submissions if not each.is_over]
        if calls := sum(each.calls for each in awaited if each.sent_at):
            since = min(each.sent_at for each in awaited if each.sent_at)
            yield f"{counted(calls, 'call')} at the provider since {utc_time(since)}"
        if trouble := next((each.trouble for each in awaited if each.trouble), None):
            yield f"trying again: {one_line(trouble, 200)}"

    @staticmethod
    def _note_wait(submission: "Submission") -> None:
        calls, sent = counted(submission.calls, "call"), utc_time(submission.sent_at or 0)
        batch = one_line(submission.batch or "")
        print(f"Waiting for {batch}: {calls}, sent at {sent}.", file=sys.stderr)

    def _print_line(self) -> None:
        """A wait for the provider may take a day, so it is told only when it changes."""
        line = ", ".join([self.line(), *self._at_provider()])
        if line != self._last_line or not self._dispatcher:
            print(line, file=sys.stderr)
        self._last_line = line

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._dispatcher:
            self._dispatcher.on_wait = self._note_wait
        if sys.stderr.isatty():
            with self._bar() as draw, _repeating(draw, _BAR_SECONDS):
                yield
        else:
            with _repeating(self._print_line, _LINE_SECONDS):
                yield

    @contextmanager
    def _bar(self) -> Iterator[Callable[[], None]]:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        console, total = Console(file=sys.stderr), self._total

        def draw() -> None:
            text = Text(self.line(), no_wrap=True, overflow="ellipsis")
            width = max(5, min(30, console.width - len(text) - 2))
            grid = Table.grid(padding=(0, 1))
            grid.add_row(ProgressBar(total, total - self._left, width), text)
            live.update(Group(grid, *map(Text, self._at_provider())), refresh=True)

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
