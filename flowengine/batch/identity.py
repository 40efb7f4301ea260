"""Which run belongs to a row. The id says it all, so a batch keeps no state beside its traces.

An id is three digests in a row: of the batch (OUT and the workflow's name), of the row (its
inputs, and how many equal rows came before it), and of the workflow's version. A batch that one
release began must be found by the next, so what goes into them cannot change.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowengine.compiler.plan import Plan
from flowengine.spec.overrides import parse_override
from flowengine.spec.workflow import Stop
from flowengine.text import listed
from flowengine.trace.events import RunStarted
from flowengine.trace.store import TraceStore
from flowengine.values import Json, digest

_BATCH, _ROW, _VERSION = 8, 10, 6  # hexadecimal digits


def _digest(value: Any, digits: int) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())[:digits]


def batch_of(run: str) -> str:
    return run[:_BATCH]


def limit_overrides(overrides: Iterable[str]) -> list[str]:
    """Each `--set` of a `stop` key. These let a run go on, and make no other workflow."""
    limits = [["stop", key] for key in Stop.model_fields]
    return [text for text in overrides if parse_override(text).path[-2:] in limits]


def _other_overrides(overrides: Sequence[str]) -> list[str]:
    return [text for text in overrides if not limit_overrides([text])]


class RunIds:
    def __init__(self, plan: Plan, out: Path, store: TraceStore) -> None:
        self._plan = plan
        self._env = {name: os.environ[name] for name in plan.env if name in os.environ}
        place = out.resolve()
        with suppress(ValueError):  # Seen from the store, so that a project can move.
            place = Path(os.path.relpath(place, store.home.resolve()))
        self._batch = _digest([place.as_posix(), plan.root.name], _BATCH)
        texts = sorted(source.text for source in plan.files.sources.values())
        version = [texts, plan.model, _other_overrides(plan.overrides), self._env]
        self._version = _digest(version, _VERSION)
        self._stored: dict[str, list[str]] = {}
        for run in store.ids(self._batch):
            if len(run) == _BATCH + _ROW + _VERSION:
                self._stored.setdefault(run[:-_VERSION], []).append(run)

    def of(self, rows: Iterable[Json]) -> Iterator[str]:
        """The id of each row's run under today's workflow."""
        seen: Counter[str] = Counter()
        for inputs in rows:
            content = _digest(inputs, 24)
            seen[content] += 1
            yield self._batch + _digest([content, seen[content]], _ROW) + self._version

    def stored(self, run: str) -> list[str]:
        """The runs that exist of the same row, under any version of the workflow."""
        return self._stored.get(run[:-_VERSION], [])

    def changes_since(self, started: RunStarted) -> str:
        plan, before = self._plan, set(started.sources.values())
        changed = [name for name, found in plan.files.sources.items() if found.text not in before]
        changed += ["--model"] * (plan.model != started.model)
        if _other_overrides(plan.overrides) != _other_overrides(started.overrides):
            changed.append("--set")
        changed += [f"env.{n}" for n in plan.env if self._env.get(n) != started.env.get(n)]
        return listed(changed) or "the workflow"
