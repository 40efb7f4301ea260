"""A SKILL.md: YAML front matter, then Markdown."""

import re
from typing import NamedTuple

from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Place, Source

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.MULTILINE)
#: A key at the top level, and a value without quotes, with the indented lines that continue it.
_UNQUOTED = re.compile(
    r"""^([\w-]+ *:[ \t]+)((?:[^\s"'|>\[{&#]|\[[^\]\n]*\] +[^\s#]).*(?:\n+ +[^\s#].*)*)""",
    re.MULTILINE,
)
#: What YAML would refuse in such a value, or drop as a comment, as in `issue #12`.
_NEEDS_QUOTES = re.compile(r":(\s|$)|\s#\S|^[\[`@*%]")
_FORM = "begin the file with four lines: `---`, `name: NAME`, `description: TEXT` and `---`"


class Broken(Exception):
    def __init__(self, place: Place, cause: str, hint: str | None) -> None:
        super().__init__(f"{place}: {cause}")
        self.place, self.cause, self.hint = place, cause, hint


class SkillFile(NamedTuple):
    name: str  # empty if it is left out
    description: str
    body: str
    name_place: Place
    description_place: Place


def _quoted(entry: re.Match[str]) -> str:
    key, value = entry.groups()
    if not _NEEDS_QUOTES.search(value):
        return entry[0]
    return key + "'" + value.replace("'", "''") + "'"


def _front_matter(source: Source) -> YamlNode:
    problems = Diagnostics()
    try:
        parsed = read_document(source, problems)
        problems.raise_errors()
    except InvalidFile as error:
        first = error.diagnostics[0]
        raise Broken(first.place, first.message, first.hint) from None
    if parsed is None or not isinstance(parsed.value, dict):
        raise Broken(Place(source, 0, 3), "the front matter has no `name` and `description`", _FORM)
    return YamlNode.root(parsed)


def _text(root: YamlNode, key: str) -> tuple[str, Place]:
    node = next((node for name, node in root.entries() if name.lower() == key), root / key)
    if isinstance(node.value, dict | list):
        raise Broken(node.place, f"`{key}` must be text", "put it in quotes")
    text = "" if node.value is None else node.parsed.written or str(node.value)
    return " ".join(text.split()), node.place


def parse_skill(source: Source) -> SkillFile:
    """Raises Broken."""
    if (opening := _OPENING.match(source.text)) is None:
        raise Broken(Place(source, 0, 1), "the file has no front matter", _FORM)
    if (closing := _CLOSING.search(source.text, opening.end())) is None:
        hint = "put a line of `---` between it and the instructions"
        raise Broken(Place(source, 0, 3), "the front matter never ends", hint)
    blank = re.sub(".", "", opening[0])  # so that lines keep their numbers
    head = source.text[opening.end() : closing.start()].replace("\xa0", " ")
    root = _front_matter(Source(source.name, blank + _UNQUOTED.sub(_quoted, head)))
    name, name_place = _text(root, "name")
    description, description_place = _text(root, "description")
    if not description:
        hint = "add `description:`, with what the skill does and when to use it"
        raise Broken(description_place, "it has no `description`", hint)
    body = source.text[closing.end() :].strip("\n")
    return SkillFile(name, description, body, name_place, description_place)
