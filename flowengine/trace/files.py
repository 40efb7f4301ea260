"""Traces as files: `HOME/runs/ID/trace.jsonl`."""

import json
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

from flowengine.errors import Invalid, TraceError
from flowengine.trace.codec import Trace, read_lines
from flowengine.trace.file_index import FileIndex
from flowengine.trace.journal import timestamp
from flowengine.trace.selection import Selection
from flowengine.trace.status import Holder, RunSummary, summarize
from flowengine.trace.store import Log, RunBusy, RunExists, TraceStore, TraceWriter, busy
from flowengine.values import Json

if TYPE_CHECKING:
    from filelock import BaseFileLock
_probing = threading.Lock()
_TIME_PREFIX = b'{"seq":1,"time":"'


def _lock(trace: Path, patience: float) -> "BaseFileLock":
    """The operating system holds the lock, so it ends with its process."""
    from filelock import FileLock, Timeout

    lock = FileLock(f"{trace}.lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=patience, poll_interval=0.002)
    except Timeout:
        raise busy(str(trace)) from None
    return lock


def _last_line(file: BinaryIO) -> bytes:
    size, span = file.seek(0, os.SEEK_END), 4096
    while True:
        file.seek(max(0, size - span))
        tail = file.read(span)
        start = tail.rfind(b"\n", 0, -1) + 1
        if start or span >= size:
            return tail[start:]
        span *= 8


class FileWriter(TraceWriter):
    def __init__(self, path: Path, patience: float = 0.5) -> None:
        self.location = str(path)
        self._lock = _lock(path, patience)  # `holder` holds it for an instant
        try:
            self.file = open(  # noqa: SIM115
                path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
            )
        except OSError:
            self._lock.release()
            raise

    def _failure(self, error: OSError) -> TraceError:
        return TraceError(f"cannot write {self.location}: {error.strerror}")

    def append(self, seq: int, line: bytes) -> None:
        try:
            while line:
                line = line[self.file.write(line) :]
        except OSError as error:
            raise self._failure(error) from None

    def sync(self) -> None:
        try:
            os.fsync(self.file.fileno())
        except OSError as error:
            raise self._failure(error) from None

    def close(self) -> None:
        self.file.close()
        self._lock.release()

    def end_last_line(self, torn: bool) -> None:
        last = _last_line(self.file)
        if torn:
            self.file.truncate(self.file.seek(0, os.SEEK_END) - len(last))
        elif not last.endswith(b"\n"):
            self.file.write(b"\n")


class FileStore(TraceStore):
    def __init__(self, home: Path) -> None:
        # A tool may change the working directory.
        self.home, self._shown = home.absolute(), home
        self._runs = self.home / "runs"
        self._index = FileIndex(str(self._runs), self._started, self._summary)

    def __str__(self) -> str:
        return str(self._shown)

    def path(self, run: str) -> Path:
        return self._runs / run / "trace.jsonl"

    def location(self, run: str) -> str:
        return str(self._shown / "runs" / run / "trace.jsonl")

    def _writer(self, run: str) -> FileWriter:
        writer = FileWriter(self.path(run))
        writer.location = self.location(run)
        return writer

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Invalid(
                f"Cannot {doing} in {self}: {error.strerror}. "
                "Fix its permissions, or set FLOW_HOME to a folder that you may write to."
            ) from None

    def _make(self, folder: Path) -> None:
        if not folder.exists():
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError), open(self.home / ".gitignore", "x") as file:
                file.write("*\n")

    def create(self, run: str) -> TraceWriter:
        with self._reporting("write a trace"):
            self._make(self._runs)
            self.path(run).parent.mkdir(mode=0o700, exist_ok=True)
            writer = self._writer(run)
            if writer.file.tell():
                if self.read(run).events:
                    writer.close()
                    raise RunExists(f"The run {run} exists already.")
                writer.file.truncate(0)  # An earlier start died within its first line.
            return writer

    def reopen(self, run: str) -> tuple[Trace, TraceWriter]:
        with self._reporting("write the trace"):
            writer = self._writer(run)
            try:
                trace = self.read(run).whole()
                writer.end_last_line(trace.torn)
            except BaseException:
                writer.close()
                raise
            return trace, writer

    def read(self, run: str) -> Trace:
        with self._reporting(f"read the run {run}"), self.path(run).open("rb") as file:
            return read_lines(file, self.location(run))

    def lines(self, run: str, after: int = 0) -> Iterator[bytes]:
        with self._reporting(f"read the run {run}"), self.path(run).open("rb") as file:
            yield from (line for line in islice(file, after, None) if line.endswith(b"\n"))

    def last_line(self, run: str) -> bytes:
        with self._reporting(f"read the run {run}"), self.path(run).open("rb") as file:
            return _last_line(file)

    def exists(self, run: str) -> bool:
        with self._reporting(f"read the run {run}"):
            return self.path(run).exists()

    def _log(self, log: Log, name: str) -> Path:
        return self.home / log / f"{quote(name, safe='')}.jsonl"

    def log_lines(self, log: Log, name: str) -> Iterator[bytes]:
        reading = self._reporting(f"read `{log}`")
        with reading, suppress(FileNotFoundError), self._log(log, name).open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))

    def add_log_lines(self, log: Log, name: str, lines: Sequence[bytes]) -> None:
        with self._reporting(f"write to `{log}`"):
            self._make(self.home / log)
            with closing(FileWriter(self._log(log, name), patience=10)) as writer:
                writer.end_last_line(torn=not _last_line(writer.file).endswith(b"\n"))
                try:
                    writer.append(0, b"".join(lines))
                    writer.sync()
                except TraceError as error:
                    raise Invalid(f"{error}. Free some space, and try again.") from None

    def find(self, reference: str) -> str:
        """An exact id needs no listing, which a server would pay for with every run."""
        is_id = reference != "last" and re.fullmatch("[0-9a-z-]+", reference)
        is_stored = is_id and os.path.isfile(self.path(reference))
        return reference if is_stored else super().find(reference)

    def ids(self, prefix: str = "") -> list[str]:
        with self._reporting("list the runs"):
            names = os.listdir(self._runs) if self._runs.is_dir() else []
        return [name for name in names if name.startswith(prefix)]

    def summaries(self) -> Iterator[RunSummary]:
        started = sorted(((self._started(run), run) for run in self.ids()), reverse=True)
        for time, run in started:
            if time:
                with suppress(FileNotFoundError):
                    yield self._summary(run, time)

    def select(self, selection: Selection, before: str | None = None) -> Iterator[RunSummary]:
        with self._reporting("list the runs"):
            yield from self._index.select(self.ids(), selection, before)

    def versions(self) -> Mapping[str, object]:
        found = {}
        for run in self.ids():
            with suppress(OSError):
                if (file := os.stat(f"{self._runs}/{run}/trace.jsonl")).st_size:
                    found[run] = file.st_size, file.st_mtime_ns
        return found

    def remember(self, run: str) -> None:
        with suppress(OSError):
            self._index.look_at(run)

    def _started(self, run: str) -> str:
        """When a run began, from the first bytes alone; empty if it never did."""
        try:
            with open(f"{self._runs}/{run}/trace.jsonl", "rb", buffering=0) as file:
                head = file.read(64)
                if not head or head.startswith(_TIME_PREFIX):
                    return head[len(_TIME_PREFIX) :].partition(b'"')[0].decode(errors="replace")
                return timestamp(os.fstat(file.fileno()).st_mtime)
        except OSError:
            return ""

    def summary(self, run: str) -> RunSummary:
        with self._reporting(f"read the run {run}"):
            return self._summary(run, "")

    def _summary(self, run: str, started: str) -> RunSummary:
        def ends() -> tuple[Json, Json]:
            with open(self.path(run), "rb") as file:
                first, last = file.readline(), _last_line(file)
            return json.loads(first), json.loads(last if last.endswith(b"\n") else first)

        return summarize(run, started, ends, lambda: self.holder(run))

    def holder(self, run: str) -> Holder:
        try:
            with _probing:  # Else two threads that look would take each other for the writer.
                _lock(self.path(run), patience=0).release()
        except RunBusy:
            return "process"
        except OSError:
            pass
        return None

    def delete(self, run: str) -> None:
        with self._reporting(f"delete the run {run}"):
            lock = _lock(self.path(run), patience=0)
            self.path(run).unlink(missing_ok=True)
            lock.release()
            shutil.rmtree(self.path(run).parent)
            for path in (inbox := self._log("inbox", run), Path(f"{inbox}.lock")):
                path.unlink(missing_ok=True)


class LooseFile(FileStore):
    """One trace file, named by its path."""

    def __init__(self, file: Path) -> None:
        in_home = file.absolute().parent.parent.name == "runs"
        super().__init__(file.absolute().parents[2] if in_home else file.parent)
        self._file, self._name = file.absolute(), str(file)

    def path(self, run: str) -> Path:
        return self._file

    def location(self, run: str) -> str:
        return self._name

    def holder(self, run: str) -> Holder:
        return super().holder(run) if os.path.exists(f"{self._file}.lock") else None
