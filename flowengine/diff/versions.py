"""A workflow as one tree holds it, compiled without importing its code."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.diff.trees import Revision, Tree
from flowengine.spec.source import MAX_FILE_BYTES, Files, decode_text

#: Binding these reads the disk, and may run code. A replay takes them from its trace instead.
UNBOUND_KINDS = ("python", "skills")


class TreeFiles(Files):
    is_managed = True  # A diff runs nothing, here or there.

    def __init__(self, tree: Tree, directory: Path, bound: Collection[str] = ()) -> None:
        """`bound` names the tools of `UNBOUND_KINDS` that are bound all the same."""
        super().__init__(directory)
        self.tree, self._bound = tree, bound
        self._is_past = isinstance(tree, Revision)

    def text_of(self, name: str, limit: int = MAX_FILE_BYTES) -> str:
        if self._is_past:
            return decode_text(self.tree.read(self.path(name)))
        return super().text_of(name, limit)

    def may_bind(self, kind: str, tool: str) -> bool:
        return kind not in UNBOUND_KINDS or tool in self._bound

    def is_recorded(self, name: str) -> bool:
        return self._is_past

    def hint_for_missing(self, name: str) -> str | None:
        return None if self._is_past else super().hint_for_missing(name)

    def name_from_here(self, path: Path) -> str:
        try:
            return Path(os.path.relpath(path, self.directory)).as_posix()
        except ValueError:  # There is no relative path to another drive.
            return path.as_posix()


@dataclass(frozen=True)
class Version:
    tree: Tree
    path: Path

    def plan(
        self,
        directory: Path,
        model: str | None = None,
        overrides: Sequence[str] = (),
        bound: Collection[str] = (),
    ) -> Plan:
        """With the names of its files as seen from `directory`. Raises Invalid."""
        files = TreeFiles(self.tree, directory, bound)
        return compile_plan(files, files.name_from_here(self.path), model, overrides)


def files_of(plan: Plan) -> TreeFiles:
    assert isinstance(plan.files, TreeFiles)
    return plan.files
