"""A folder of Agent Skills as a tool.

The files are not read through `Files`, so the trace holds only the list and what a call loaded.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from flowengine.bindings.base import (
    BindContext,
    Binding,
    Definition,
    ToolContext,
    ToolError,
    ToolResult,
)
from flowengine.bindings.skills_file import Broken, SkillFile, parse_skill
from flowengine.spec.local_tools import SkillsTool
from flowengine.spec.source import Place, Source, Unreadable, decode_text, read_bytes
from flowengine.text import one_line, suggest
from flowengine.threads import in_thread
from flowengine.values import Json

_MAX_BYTES = 1_000_000
_MAX_DESCRIPTION = 1_024
_MAX_NAME = 64
_MAX_LISTED_FILES = 100
_MAX_DEPTH = 3
_ABOUT = (
    "Load a skill: instructions for one kind of task. "
    "If a task matches a skill's description, load that skill first, and follow it."
)


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in ("node_modules", "__pycache__")


def skill_files(folder: Path, depth: int = 0) -> Iterator[Path]:
    """The SKILL.md of the folder, or else those of the folders below it. Raises OSError."""
    entries = [path for path in sorted(folder.iterdir()) if not _is_skipped(path.name)]
    own = [path for path in entries if path.name.lower() == "skill.md"]
    yield from own[:1]
    if not own and depth < _MAX_DEPTH:
        for path in entries:
            if path.is_dir() and os.access(path, os.R_OK | os.X_OK):
                yield from skill_files(path, depth + 1)


def _inside(folder: Path, file: str) -> Path:
    """The real path of a regular file in a skill's folder. Raises Unreadable."""
    try:
        root, path = (Path(os.path.realpath(found)) for found in (folder, folder / file))
    except ValueError:
        raise Unreadable("it is not a path") from None
    if Path(file).anchor or not path.is_relative_to(root):
        raise Unreadable("the path must be relative, and stay inside the skill's folder")
    if any(part.startswith(".") for part in path.relative_to(root).parts):
        raise Unreadable("it is hidden")
    # What follows a loop of links is left unresolved, so the path as given must lead to a file too.
    if not (os.path.isfile(path) and os.path.isfile(folder / file)):
        raise Unreadable("it is a folder" if os.path.isdir(path) else "there is no such file")
    return path


def _read(folder: Path, file: str) -> str:
    data = read_bytes(_inside(folder, file), _MAX_BYTES)
    if b"\0" in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Unreadable("it is binary, and only text can be loaded")
    return decode_text(data)


def _further_files(main: Path) -> Iterator[str]:
    for folder, below, names in os.walk(main.parent):
        below[:] = sorted(name for name in below if not _is_skipped(name))
        for path in (Path(folder, name) for name in sorted(names)):
            file = path.relative_to(main.parent).as_posix()
            try:
                _inside(main.parent, file)
            except Unreadable:
                continue
            if path != main:
                yield file


@dataclass(frozen=True)
class _Skill:
    path: Path  # of its SKILL.md
    shown: str  # that path in messages

    def parse(self) -> SkillFile:
        """Raises Broken."""
        try:
            return parse_skill(Source(self.shown, _read(self.path.parent, self.path.name)))
        except Unreadable as cause:
            place = Place(Source(self.shown, ""), 0, 0)
            hint = "keep it as a UTF-8 text file of at most 1 MB, in the skill's own folder"
            raise Broken(place, f"the file cannot be read: {cause}", hint) from None

    def _listing(self) -> str:
        files = list(islice(_further_files(self.path), _MAX_LISTED_FILES + 1))
        lines = [f"- {file}" for file in files[:_MAX_LISTED_FILES]]
        if len(files) > _MAX_LISTED_FILES:
            lines.append("There are more, which are not listed.")
        head = "\n\nThis skill has further files. To load one, give its path as `file`:\n"
        return head + "\n".join(lines) if lines else ""

    def load(self, name: str, file: str | None) -> str:
        try:
            body = self.parse().body
        except Broken as error:
            problem = one_line(str(error), 500)
            raise ToolError(f"The skill `{name}` is broken: {problem}. Go on without it.") from None
        if not file:
            return (body or "This skill has no instructions.") + self._listing()
        try:
            return _read(self.path.parent, file.replace("\\", "/"))
        except Unreadable as cause:
            problem = f"Cannot load `{one_line(file)}` of `{name}`: {cause}."
            raise ToolError(problem + self._listing()) from None


@dataclass
class SkillsBinding(Binding):
    skills: dict[str, _Skill]  # by name in lower case, the broken ones too
    usable: list[str]

    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        name = one_line(arguments["name"])
        if (skill := self.skills.get(name.lower())) is None:
            raise ToolError(f"There is no skill `{name}`: {suggest(name, self.usable, 'skills')}.")
        return ToolResult(await in_thread(skill.load, name, arguments.get("file")))


def _checked_name(parsed: SkillFile, folder: str, context: BindContext) -> str:
    name, place = one_line(parsed.name or folder, _MAX_NAME), parsed.name_place
    if not parsed.name:
        message = "the skill has no `name`, so it goes by its folder's"
        context.problems.warn(place, message, f"add `name: {folder}`")
    elif name.lower() != folder.lower():
        message = f"the skill is named `{name}`, but its folder `{folder}`"
        context.problems.warn(place, message, "give both the same name")
    elif not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        hint = "use lowercase letters, digits and single hyphens"
        context.problems.warn(place, f"other programs may refuse `{name}` as a skill's name", hint)
    return name


def _catalog(paths: list[Path], context: BindContext) -> tuple[dict[str, _Skill], dict[str, str]]:
    """Every skill by the names that it answers to, and the description of each usable one."""
    by_folder: dict[str, _Skill] = {}
    by_name: dict[str, _Skill] = {}
    descriptions: dict[str, str] = {}
    for path in paths:
        skill, folder = _Skill(path, context.files.name_of(path)), path.parent.name
        by_folder.setdefault(folder.lower(), skill)
        try:
            parsed = skill.parse()
        except Broken as error:
            message = f"the skill `{folder}` is left out: {error.cause}"
            context.problems.warn(error.place, message, error.hint)
            continue
        name = _checked_name(parsed, folder, context)
        if (first := by_name.setdefault(name.lower(), skill)) is not skill:
            message = f"this skill is left out: `{first.shown}` is named `{name}` too"
            context.problems.warn(parsed.name_place, message, "rename one of them")
            continue
        if len(parsed.description) > _MAX_DESCRIPTION:
            message = f"`description` is cut to the limit of {_MAX_DESCRIPTION:,} characters"
            context.problems.warn(parsed.description_place, message, "move details to the body")
        descriptions[name] = parsed.description[:_MAX_DESCRIPTION]
    return by_folder | by_name, descriptions


def _definition(spec: SkillsTool, name: str, descriptions: dict[str, str]) -> Definition:
    catalog = "The skills:\n" + "\n".join(f"- {n}: {text}" for n, text in descriptions.items())
    # The binding's `description` replaces the tool's, and the model still needs the list.
    about_name = f"The skill's name. {catalog}" if spec.description else "The skill's name."
    about_file = "A further file of the skill, by its relative path. Leave it out at first."
    schema = {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": about_name},
            "file": {"type": ["string", "null"], "description": about_file},
        },
        "required": ["name"],
        "additionalProperties": False,
    }
    return Definition(name, f"{_ABOUT}\n\n{catalog}", schema, {"type": "string"}, only_reads=True)


def bind(spec: SkillsTool, context: BindContext) -> SkillsBinding | None:
    files, place = context.files, (context.node / "skills").place
    name = files.beside(context.file, os.path.expanduser(spec.skills))
    layout = "give the path, from this file, of a folder that holds `NAME/SKILL.md` for each skill"
    try:
        paths = list(skill_files(files.path(name)))
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).lower()
        hint = files.hint_for_missing(name) or layout
        context.problems.error(place, f"cannot read the folder `{name}`: {cause}", hint)
        return None
    if not paths:
        context.problems.error(place, f"the folder `{name}` holds no skill", layout)
        return None
    skills, descriptions = _catalog(paths, context)
    binding = SkillsBinding(skills, list(descriptions))
    binding.definitions = [_definition(spec, context.name, descriptions)]
    return binding
