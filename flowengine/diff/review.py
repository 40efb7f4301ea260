"""The procedure of `flow diff`."""

import asyncio
import os
from dataclasses import dataclass, field
from pathlib import Path

from flowengine.compiler.budgets import WorstCase, worst_case
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import check_library, root_name
from flowengine.diff.changes import Change, changes_between
from flowengine.diff.masking import errors_of, without_literals
from flowengine.diff.parts import Part
from flowengine.diff.replays import Replayer, Replays
from flowengine.diff.tools import check_function
from flowengine.diff.trees import Revision, Tree, open_revision
from flowengine.diff.versions import UNBOUND_KINDS, Version, files_of
from flowengine.diff.workflows import describe
from flowengine.errors import Invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Files, Unreadable, read_bytes, seen_from
from flowengine.text import listed, one_line
from flowengine.trace.locate import default_store


@dataclass
class Review:
    file: str
    revision: str  # as it was given
    commit: str
    after: WorstCase
    before: WorstCase | None = None  # None if the revision has no valid workflow
    changes: list[Change] = field(default_factory=list)
    runs: Replays = field(default_factory=Replays)
    notes: list[str] = field(default_factory=list)

    @property
    def widening(self) -> list[Change]:
        return [change for change in self.changes if change.widens]


def review(file: str, revision: str, runs: int) -> Review:
    """Raises Invalid."""
    here, path = Path.cwd().resolve(), _path_of(file)
    tree = open_revision(path, file, revision)
    edit = Version(Tree(tree.top), path)
    plan = _checked(edit, here, file)
    found = Review(plan.root.file, one_line(revision), tree.commit, worst_case(plan.root))
    after, sources = describe(plan), list(plan.files.sources.values())
    base, base_plan = _base(tree, path, here, found) or (None, None)
    if base_plan:
        before, found.before = describe(base_plan), worst_case(base_plan.root)
        sources += base_plan.files.sources.values()
        changes = changes_between(before, after)
    else:
        before = Part("workflow", after.label, after.place)
        kept = {name: part for name, part in after.parts.items() if part.noun != "price"}
        changes = changes_between(before, Part("workflow", after.label, after.place, parts=kept))
        changes.insert(0, Change(f"the workflow `{found.file}` is new", found.file, 1, True))
    found.changes = [c._replace(message=without_literals(c.message, sources)) for c in changes]
    if outside := [seen_from(here, path) for path in tree.outside]:
        found.notes.append(f"Not compared, since git does not hold it: {listed(outside)}.")
    if runs:
        # The verdict stands before any code is imported. A mere reordering changes no run.
        replayed = edit if changes or base is None else base
        edited = {name for name, *_ in _definitions(after) - _definitions(before) if changes}
        _replay(Replayer(replayed, base, edited), runs, found)
    return found


def _path_of(file: str) -> Path:
    files = Files(Path.cwd())
    name, path = root_name(files, file), Path(os.path.abspath(file))
    try:
        read_bytes(path)
    except Unreadable as cause:
        hint = files.hint_for_missing(name) or "name a workflow file of the work tree."
        raise Invalid(f"Cannot read {file}: {cause}. {hint[0].upper()}{hint[1:]}") from None
    return path.parent.resolve() / path.name


def _checked(edit: Version, here: Path, file: str) -> Plan:
    try:
        if not check_library(file):
            plan, problems = edit.plan(here), Diagnostics()
            for tool in plan.used_tools:
                check_function(tool, files_of(plan), problems)
            problems.raise_errors()
            return plan
    except Invalid as error:
        advice = f"The edit is not valid, so nothing was compared. See `flow validate {file}`."
        raise Invalid(f"{errors_of(error)}\n{advice}") from None
    raise Invalid(f"{file} is a library. Name a workflow that imports it, to see what changes.")


def _base(tree: Revision, path: Path, here: Path, found: Review) -> tuple[Version, Plan] | None:
    name, all_new = f"`{found.revision}`", "so all of it counts as new"
    if not tree.holds(path):
        if (earlier := tree.renamed_to(path)) is None:
            found.notes.append(f"`{found.file}` is not in {name}, {all_new}.")
            return None
        path = earlier
        found.notes.append(f"It was renamed, and is compared with `{seen_from(here, path)}`.")
    base = Version(tree, path)
    try:
        return base, base.plan(here)
    except Invalid as error:
        cause = one_line(errors_of(error).partition("\n")[0], 300)
        found.notes.append(f"The workflow is not valid in {name}, {all_new}: {cause}")
        return None


def _definitions(root: Part) -> set[tuple[str, ...]]:
    """Each tool whose definition comes from files, by its name and with all that may shape it."""

    def interfaces(tool: Part) -> list[str]:
        return sorted(file.interface for file in tool.parts.values())

    return {
        (name[2], tool.value(name[1]), tool.value("description"), *interfaces(tool))
        for owner in root.walk()
        for name, tool in owner.parts.items()
        if tool.noun == "tool" and name[1] in UNBOUND_KINDS
    }


def _replay(replayer: Replayer, runs: int, found: Review) -> None:
    try:
        found.runs = asyncio.run(replayer.replay(default_store(), runs))
    except Invalid as error:
        found.notes.append(f"No run was replayed: {one_line(errors_of(error), 300)}")
    if found.runs.not_imported:
        found.notes.append(
            "The edited tools could not be loaded, so the runs were replayed with their recorded "
            f"definitions. See `flow validate {found.file}`."
        )
