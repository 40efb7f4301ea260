"""The latest result of each row, kept on disk so that memory does not grow with the outputs."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from flowengine.runs.results import Result
from flowengine.trace.tally import Tally
from flowengine.values import Json


class Results:
    def __init__(self, rows: int, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets = [-1] * rows
        self.statuses: Counter[str] = Counter()
        self.turns, self.usage = 0, Tally().usage
        self.priced = 0.0  # dollars, of the rows whose cost is known
        self._unpriced = 0
        self._saved, self._unknown_savings = 0.0, 0

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Result]:
        return filter(None, map(self.get, range(len(self))))

    def get(self, index: int) -> Result | None:
        if self._offsets[index] < 0:
            return None
        self._file.seek(self._offsets[index])
        return Result(**json.loads(self._file.readline()))

    def put(self, index: int, result: Result) -> None:
        if earlier := self.get(index):
            self._count(earlier, -1)
        self._count(result, 1)
        self._offsets[index] = self._file.seek(0, 2)
        self._file.write(json.dumps(vars(result)).encode() + b"\n")

    def append(self, result: Result) -> None:
        self._offsets.append(-1)
        self.put(len(self) - 1, result)

    def close(self) -> None:
        self._file.close()

    def _count(self, result: Result, sign: int) -> None:
        self.statuses[result.status] += sign
        self.turns += sign * result.turns
        self.priced += sign * (result.cost_usd or 0.0)
        self._unpriced += sign * (result.cost_usd is None)
        self._saved += sign * (result.cache_saved_usd or 0.0)
        self._unknown_savings += sign * (result.cache_saved_usd is None and result.turns > 0)
        for counter in self.usage:
            self.usage[counter] += sign * result.usage.get(counter, 0)

    @property
    def cost_usd(self) -> float | None:
        return None if self._unpriced else abs(round(self.priced, 10))

    @property
    def cache_saved_usd(self) -> float | None:
        return None if self._unknown_savings else round(self._saved, 10) + 0.0

    def totals(self) -> Json:
        statuses = dict(+self.statuses)
        used = {"turns": self.turns, "usage": self.usage, "cost_usd": self.cost_usd}
        return {
            "rows": len(self),
            "statuses": statuses,
            **used,
            "cache_saved_usd": self.cache_saved_usd,
        }
