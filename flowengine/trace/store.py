"""Where traces are kept: the interface, and the choice of a store."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.extras import require_extra
from flowengine.settings import flow_home
from flowengine.text import listed
from flowengine.trace.codec import Trace

#: The label of a served run. Its value is the protocol: `http` or `mcp`.
SERVED = "served"


class RunBusy(Invalid):
    """Another process is writing the run."""


class RunExists(Invalid):
    """A run with that id was already started."""


@dataclass
class RunSummary:
    """A run as its first and last events describe it."""

    run: str
    name: str
    workflow: str
    started: str
    updated: str
    status: str  # a RunStatus, or `running`, `unfinished` (its process is gone) or `damaged`
    reason: str | None
    turns: int | None
    total_tokens: int | None
    cost_usd: float | None
    labels: dict[str, str]

    @property
    def is_queued(self) -> bool:
        """Whether a server has accepted it, and will go on with it unasked."""
        is_cut_off = (self.status, self.reason) in (("unfinished", None), ("interrupted", None))
        return is_cut_off and SERVED in self.labels


class TraceWriter(ABC):
    """The one writer of a run. Its methods raise TraceError."""

    location: str

    @abstractmethod
    def append(self, seq: int, line: bytes) -> None:
        """On return, the line outlives this process."""

    @abstractmethod
    def sync(self) -> None:
        """On return, the lines so far outlive this machine. Called from a thread."""

    @abstractmethod
    def close(self) -> None: ...


class TraceStore(ABC):
    """`run` is an id that `find` returned. Methods raise Invalid with a message for the user."""

    #: What `RunStarted.directory` is relative to.
    home: Path

    @abstractmethod
    def create(self, run: str) -> TraceWriter:
        """Start a trace. Raises RunExists or RunBusy."""

    @abstractmethod
    def reopen(self, run: str) -> tuple[Trace, TraceWriter]:
        """Become the run's writer, then read it whole. Raises RunBusy."""

    @abstractmethod
    def read(self, run: str) -> Trace: ...

    @abstractmethod
    def lines(self, run: str, after: int = 0) -> Iterator[bytes]:
        """The complete lines that follow the first `after`, as stored."""

    @abstractmethod
    def exists(self, run: str) -> bool: ...

    @abstractmethod
    def batch_lines(self, batch: str) -> Iterator[bytes]:
        """The lines of a batch's record; none if there is no such batch."""

    @abstractmethod
    def add_batch_lines(self, batch: str, lines: Sequence[bytes]) -> None:
        """On return, they outlive this machine."""

    @abstractmethod
    def ids(self, prefix: str = "") -> list[str]: ...

    @abstractmethod
    def summaries(self) -> Iterator[RunSummary]:
        """Every run, the last started first."""

    @abstractmethod
    def is_running(self, run: str) -> bool: ...

    @abstractmethod
    def delete(self, run: str) -> None:
        """Raises RunBusy."""

    def find(self, reference: str) -> str:
        """The id for an id, a unique prefix, or `last`."""
        if reference == "last":
            for summary in self.summaries():
                return summary.run
            raise Invalid(f"There are no runs in {self} yet. Start one with `flow run FILE`.")
        matches = self.ids(reference) if reference else []
        if reference in matches or len(matches) == 1:
            return min(matches)
        if matches:
            raise Invalid(f"`{reference}` begins several runs: {listed(matches)}. Type more of it.")
        raise Invalid(
            f"There is no run or trace file `{reference}` in {self}. "
            "`flow trace list` shows the runs."
        )


def default_store() -> TraceStore:
    if url := os.environ.get("FLOW_DATABASE_URL"):
        require_extra("postgres", "psycopg", "FLOW_DATABASE_URL")
        from flowengine.trace.postgres import open_store

        return open_store(url)
    from flowengine.trace.files import FileStore

    return FileStore(flow_home())


def locate(reference: str, store: TraceStore | None = None) -> tuple[TraceStore, str]:
    """The store and id for a RUN argument, which may also be a trace file's path."""
    if os.path.isfile(reference):
        from flowengine.trace.files import LooseFile

        return LooseFile(Path(reference)), reference
    store = store or default_store()
    return store, store.find(reference)
