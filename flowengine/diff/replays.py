"""The latest stored runs of a workflow, replayed against an edit and against its base."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from flowengine.compiler.plan import Plan
from flowengine.diff.versions import TreeFiles, Version
from flowengine.errors import Invalid
from flowengine.runs.comparing import Difference, first_difference, flags_of
from flowengine.runs.forking import directory_of
from flowengine.runs.stored import first_event_of
from flowengine.spec.source import seen_from
from flowengine.trace.codec import Trace
from flowengine.trace.selection import Selection
from flowengine.trace.store import TraceStore


class Different(NamedTuple):
    run: str
    at: str
    file: str
    line: int
    message: str  # It holds nothing of the run's content.


@dataclass
class Replays:
    same: int = 0
    different: list[Different] = field(default_factory=list)
    already_different: int = 0  # from the base too, and no later than from the edit
    skipped: int = 0  # damaged, unfinished, or with a flag that the edit refuses
    not_imported: bool = False  # The edit's code failed, so its tools stand as they were recorded.

    @property
    def count(self) -> int:
        return self.same + len(self.different) + self.already_different + self.skipped


def _runs_of(store: TraceStore, paths: Collection[Path]) -> Iterator[tuple[str, Path]]:
    """The last started first, each with the folder in which it was."""
    names = [path.name for path in paths]
    for summary in store.select(Selection(workflows=names)):
        with suppress(Invalid):
            if (started := first_event_of(store, summary.run)) and "test" not in started.labels:
                recorded = Path(os.path.normpath(store.home.resolve() / started.directory))
                directory = recorded if recorded.is_dir() else directory_of(started, store)
                path = directory / started.workflow
                if path.parent.resolve() / path.name in paths:
                    yield summary.run, directory.resolve()


class Replayer:
    def __init__(self, edit: Version, base: Version | None, edited_tools: Collection[str]) -> None:
        """`edited_tools` are read afresh for the edit, since a model may be told other things."""
        self._edit, self._base, self._edited_tools = edit, base, edited_tools
        self._found = Replays()
        self._plan = cache(self._compile)

    async def replay(self, store: TraceStore, limit: int) -> Replays:
        paths = {version.path for version in (self._edit, self._base) if version}
        for run, directory in islice(_runs_of(store, paths), limit):
            try:
                trace = store.read(run).whole()
                if trace.ending is None:
                    self._found.skipped += 1
                else:
                    await self._compare(run, trace, directory)
            except Exception:  # Damage can leave every line valid, and must not cost the verdict.
                self._found.skipped += 1
        return self._found

    async def _compare(self, run: str, trace: Trace, directory: Path) -> None:
        found = self._found
        if (now := await self._difference(self._edit, trace, directory)) is None:
            found.same += 1
            return
        before = self._base and await self._difference(self._base, trace, directory)
        if before and before.seq <= now.seq:
            found.already_different += 1
        else:
            file = seen_from(Path.cwd(), directory / now.place.source.name)
            found.different.append(Different(run, now.at, file, now.place.line, now.message))

    async def _difference(self, version: Version, trace: Trace, folder: Path) -> Difference | None:
        files = TreeFiles(version.tree, folder)
        flags = flags_of(trace, files, files.name_from_here(version.path))
        plan = self._plan(version, folder, *flags)
        return await first_difference(plan, trace, (folder / trace.start.workflow).parent)

    def _compile(
        self, version: Version, directory: Path, model: str | None, overrides: tuple[str, ...]
    ) -> Plan:
        if version is self._edit and self._edited_tools:
            sys.dont_write_bytecode = True
            with suppress(Invalid), redirect_stdout(sys.stderr):
                return version.plan(directory, model, overrides, self._edited_tools)
            self._found.not_imported = True
        return version.plan(directory, model, overrides)
