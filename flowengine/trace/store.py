"""Where traces are kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from flowengine.errors import Invalid
from flowengine.text import listed
from flowengine.trace.codec import Trace
from flowengine.trace.selection import Selection
from flowengine.trace.status import Holder, RunSummary

#: Lines that are kept beside the traces: a batch's record, or the decisions sent to a running run.
Log = Literal["batches", "inbox"]


class RunBusy(Invalid):
    """Another process is writing the run."""


def busy(location: str) -> RunBusy:
    return RunBusy(
        f"Another process is still running {location}, and holds its lock. "
        "Wait for it to end, or end it."
    )


class RunExists(Invalid):
    """A run with that id was already started."""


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
    def last_line(self, run: str) -> bytes:
        """It lacks its line end if it is torn, and is empty if the run has not begun."""

    @abstractmethod
    def exists(self, run: str) -> bool: ...

    @abstractmethod
    def log_lines(self, log: Log, name: str) -> Iterator[bytes]: ...

    @abstractmethod
    def add_log_lines(self, log: Log, name: str, lines: Sequence[bytes]) -> None:
        """On return, they outlive this machine."""

    @abstractmethod
    def ids(self, prefix: str = "") -> list[str]: ...

    @abstractmethod
    def summaries(self) -> Iterator[RunSummary]:
        """Every run, the last started first."""

    @abstractmethod
    def select(self, selection: Selection, before: str | None = None) -> Iterator[RunSummary]:
        """The runs that fit, and started before that run. For a process that asks many times."""

    def versions(self) -> Mapping[str, object]:
        """For each run, a value that changes when its trace does."""
        return {run.run: (run.updated, run.status) for run in self.summaries()}

    def remember(self, run: str) -> None:  # noqa: B027
        """Do now what the next `select` would have to do for this run."""

    @abstractmethod
    def summary(self, run: str) -> RunSummary: ...

    @abstractmethod
    def holder(self, run: str) -> Holder: ...

    @abstractmethod
    def location(self, run: str) -> str: ...

    @abstractmethod
    def delete(self, run: str) -> None:
        """Raises RunBusy."""

    def inspect(self, run: str) -> Trace:
        """The trace, with its `status` as of now."""
        holder = self.holder(run)  # First, or a run that ends meanwhile would seem dead.
        trace = self.read(run)
        trace.holder = holder
        return trace

    def busy(self, run: str) -> RunBusy:
        return busy(self.location(run))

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
