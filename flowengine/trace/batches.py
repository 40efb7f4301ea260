"""A batch's record: which run belongs to which row, and what all its starts have spent.

It is a log of JSON lines in the store. It holds digests of inputs and never their values, since
it outlives the traces that are pruned.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from flowengine.errors import Invalid
from flowengine.trace.store import TraceStore


@dataclass(frozen=True)
class Line:
    type: ClassVar[str]


@dataclass(frozen=True)
class Version(Line):
    """The workflow as some start had it."""

    type = "version"
    id: str
    parts: dict[str, str]  # a digest for each file, flag and variable, by its name
    fallbacks: dict[str, str]  # for each input, the digest of its `-i` or its default


@dataclass(frozen=True)
class RowRun(Line):
    """Written before the run begins, so it may never have begun."""

    type = "run"
    run: str
    row: str
    version: str
    inputs: dict[str, str]  # the digest of each input that the row itself gives


@dataclass(frozen=True)
class Spent(Line):
    """What stands for a run once its trace is gone."""

    type = "spent"
    run: str
    tokens: float
    dollars: float
    attachments: dict[str, list[str]] = field(default_factory=dict)  # part keys, by path


@dataclass(frozen=True)
class State(Line):
    """Written when a start begins, and when it ends."""

    type = "state"
    budgets: list[str]  # the keys of that start's budgets
    is_finished: bool  # every row has completed


@dataclass(frozen=True)
class Moved(Line):
    """The only line under the id that a format 1 batch had, once it is adopted."""

    type = "moved"
    batch: str


_TYPES: dict[str, type[Line]] = {kind.type: kind for kind in Line.__subclasses__()}


class BatchRecord:
    """Methods raise Invalid."""

    def __init__(self, store: TraceStore, batch: str) -> None:
        self.store, self.id = store, batch
        self.versions: dict[str, Version] = {}
        self.runs: dict[str, RowRun] = {}  # the oldest first
        self.spent: dict[str, Spent] = {}
        self.state: State | None = None
        self._read()

    def _read(self) -> None:
        for number, text in enumerate(self.store.log_lines("batches", self.id), 1):
            try:
                fields = json.loads(text)
                line = _TYPES[fields.pop("type")](**fields)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise Invalid(
                    f"Line {number} of the record of batch {self.id} in {self.store} is damaged, "
                    "or a later flowengine wrote it. Restore it from a copy, or upgrade."
                ) from None
            if isinstance(line, Moved):
                self.id = line.batch
                return self._read()
            self._add(line)
        return None

    def _add(self, line: Line) -> None:
        match line:
            case Version():
                self.versions[line.id] = line
            case RowRun():
                self.runs[line.run] = line
            case Spent():
                self.spent[line.run] = line
            case State():
                self.state = line

    def write(self, lines: Iterable[Line]) -> None:
        """On return, the lines outlive this machine."""
        added = list(lines)
        texts = [json.dumps({"type": line.type, **vars(line)}).encode() + b"\n" for line in added]
        self.store.add_log_lines("batches", self.id, texts)
        for line in added:
            self._add(line)
