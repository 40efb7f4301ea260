"""`--set [FILE:]PATH=VALUE`, applied to a document before it is checked."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from flowengine.errors import Invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import plain_value, read_document
from flowengine.spec.nodes import Key, Parsed, YamlNode
from flowengine.spec.source import Files, Place, Source, Unreadable


class Override(NamedTuple):
    file: str | None  # a sub-workflow's name; None for the workflow that is run
    path: list[str]
    value: Parsed
    place: Place


def typed_value(text: str, place: Place) -> Parsed:
    """A value typed on a command line: YAML if it looks like data, and else the text itself."""
    if re.match(r"""\[|\{(?![{%])|["']""", text):
        problems = Diagnostics()
        parsed = read_document(Source(place.source.name, text), problems)
        if parsed and not problems.errors:
            return parsed
    return Parsed(plain_value(text), place, text)


def parse_override(text: str) -> Override:
    target, equals, value = text.partition("=")
    file, _, dotted = target.rpartition(":")
    path = dotted.strip().split(".")
    if not equals or not all(path):
        raise Invalid(f"--set {text}: write PATH=VALUE, such as `--set stop.max_turns=30`.")
    source = Source("--set", text)
    parsed = typed_value(value, Place(source, len(target) + 1, len(text)))
    return Override(file or None, path, parsed, Place(source, 0, len(target)))


def apply_override(root: Parsed, override: Override, problems: Diagnostics) -> Parsed:
    def with_value(parsed: Parsed | None, path: list[str]) -> Parsed:
        if not path:
            return override.value
        if parsed is None or not isinstance(parsed.value, dict | list):
            parsed = Parsed({}, override.place)
        key: Key = path[0]
        if isinstance(parsed.value, list):
            if not (path[0].isdecimal() and int(key) < len(parsed.value)):
                message = f"`{key}` is not an index of a list of {len(parsed.value)}"
                problems.error(override.place, message, "count from 0, or set the whole list")
                return parsed
            key = int(key)
        copy = Parsed(type(parsed.value)(), parsed.place)
        for name, child in parsed.children.items():
            copy.put(name, child, parsed.key_places.get(name))
        kept = parsed.key_places.get(key) if path[1:] else None
        copy.put(key, with_value(parsed.children.get(key), path[1:]), kept or override.place)
        return copy

    return with_value(root, override.path)


def is_outdated(text: str, recorded: Mapping[str, str], root: str, files: Files, name: str) -> bool:
    """Whether the key that a recorded --set names has since been edited, so that the file wins.

    `root` and `name` are the recorded and the current name of the workflow file.
    """
    override = parse_override(text)

    def written(source: Source) -> Any:
        parsed = read_document(source, Diagnostics())
        path = tuple(int(key) if key.isdecimal() else key for key in override.path)
        return parsed and YamlNode.root(parsed).down(path).value

    try:
        now = written(files.read(override.file or name))
    except Unreadable:
        return True
    return bool(now != written(Source(root, recorded.get(override.file or root, ""))))
