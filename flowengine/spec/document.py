"""YAML 1.2 read into JSON values, from ruamel.yaml's events."""

import math
import re
from typing import Any

from ruamel.yaml import events as yaml
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.nodes import Parsed
from flowengine.spec.source import Place, Source
from flowengine.spec.yaml_events import yaml_events

MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_QUOTE = 'put the text in quotes, as in "{{ inputs.name }}": YAML reads a bare `{` as a mapping'
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,300}|0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_COLON = re.compile(r"\s*:")
_TAB_MARGIN = re.compile(r" *\t")
_CORE = "tag:yaml.org,2002:"
_CORE_TAGS = {_CORE + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}


def plain_value(text: str) -> Any:
    """What an unquoted scalar means. `no`, `on`, dates and `.inf` stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text, 0 if text[:2] in ("0o", "0x") else 10)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


class _Fatal(Exception):
    """Ends the parsing. Its arguments are those of `Diagnostics.error`."""


class _Builder:
    def __init__(self, source: Source, problems: Diagnostics) -> None:
        self.source, self.problems = source, problems
        self.events = yaml_events(source.text)
        self.anchors: dict[str, Parsed] = {}

    def place(self, event: Any) -> Place:
        return Place(self.source, event.start_mark.index, event.end_mark.index)

    def document(self) -> Parsed:
        found = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                parsed = self.parsed(next(self.events), 0)
                if parsed.value is not None:
                    found.append(parsed)
                if len(found) > 1:
                    hint = "keep one document per file"
                    raise _Fatal(self.place(event), "a second YAML document", hint)
        return found[0] if found else Parsed(None, Place(self.source, 0, 0))

    def parsed(self, event: Any, depth: int) -> Parsed:
        place = self.place(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                hint = f"define `&{event.anchor}` above it, or quote text that starts with `*`"
                raise _Fatal(place, f"`*{event.anchor}` names no finished anchor", hint)
            return self.anchors[event.anchor]
        if event.tag and event.tag not in _CORE_TAGS:
            hint = "remove it, or quote text that starts with `!`"
            self.problems.error(place, f"the tag `{event.tag}` has no meaning here", hint)
        if isinstance(event, yaml.ScalarEvent):
            parsed = self.scalar(event, place)
        else:
            parsed = self.collection(event, place, depth)
        if event.anchor:
            self.anchors[event.anchor] = parsed
        return parsed

    def scalar(self, event: Any, place: Place) -> Parsed:
        text = event.value
        if event.style == '"':  # JSON writes an emoji as two escapes.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        elif event.style == ">":  # ruamel marks where it folded.
            text = text.replace("\a", "")
        if event.style or event.tag == _CORE + "str":
            return Parsed(text, place)
        return Parsed(plain_value(text), place, text)

    def collection(self, start: Any, place: Place, depth: int) -> Parsed:
        is_list = isinstance(start, yaml.SequenceStartEvent)
        parsed = Parsed([] if is_list else {}, place)
        merged: list[Parsed] = []
        self.check_limits(parsed, depth, place)
        end = place.end
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            child = self.parsed(event, depth + 1)
            if is_list:
                parsed.put(len(parsed.value), child)
            else:
                key, event = child, next(self.events)
                child = self.parsed(event, depth + 1)
                if start.flow_style and self.is_cut_off(parsed, key, child):
                    cause = "is a key with no value: a comma ends the text before it"
                    hint = "put text that holds a comma in quotes"
                    self.problems.error(key.place, f"`{key.written}` {cause}", hint)
                else:
                    self.add_entry(parsed, key, child, merged)
            self.check_limits(parsed, depth, self.place(event))
            end = max(end, event.end_mark.index, child.place.end)
        for other in merged:
            for name, child in other.children.items():
                if name not in parsed.children:
                    parsed.put(name, child, other.key_places[name])
        parsed.place = place._replace(end=event.end_mark.index if start.flow_style else end)
        return parsed

    def is_cut_off(self, parsed: Parsed, key: Parsed, child: Parsed) -> bool:
        """Whether a comma split `key` off a value, as in `{default: Denver, Colorado}`."""
        if child.written != "" or not key.written or not parsed.children:
            return False
        has_colon = _COLON.match(self.source.text, key.place.end)
        return not has_colon and bool(next(reversed(parsed.children.values())).written)

    def add_entry(self, parsed: Parsed, key: Parsed, child: Parsed, merged: list[Parsed]) -> None:
        if isinstance(key.value, dict | list):
            message = "a template without quotes, or a key that is not text"
            raise _Fatal(parsed.place, message, _QUOTE)
        name = key.value if key.written is None else key.written
        if key.written == "<<":
            others = list(child.children.values()) if isinstance(child.value, list) else [child]
            if not all(isinstance(other.value, dict) for other in others):
                raise _Fatal(child.place, "`<<` merges mappings only", "write `<<: *anchor`")
            merged += others
        elif name in parsed.children:
            message = f"duplicate key `{name}`, first given on line {parsed.key_places[name].line}"
            self.problems.error(key.place, message, "remove or rename one of them")
        else:
            parsed.put(name, child, key.place)

    def check_limits(self, parsed: Parsed, depth: int, place: Place) -> None:
        if depth + parsed.depth > MAX_DEPTH:
            raise _Fatal(place, f"nested deeper than the limit of {MAX_DEPTH}", "flatten it")
        if parsed.size > MAX_VALUES:
            message = f"more values than the limit of {MAX_VALUES:,}, with aliases expanded"
            raise _Fatal(place, message, "use fewer aliases, or pass large data as an input")


def _syntax_error(source: Source, error: MarkedYAMLError) -> tuple[Place, str, str]:
    mark = error.problem_mark or error.context_mark
    problem = str(error.problem or error.context)
    if "quoted scalar" in str(error.context) or "end of stream" in problem or "<stream" in problem:
        mark = error.context_mark or mark
    place = Place(source, mark.index, mark.index + 1)
    line = source.text[mark.index - place.column + 1 :].partition("\n")[0]
    if (margin := _TAB_MARGIN.match(line)) and margin.end() <= place.column:
        if "not allowed here" in problem:  # The tab was taken to stand before a value.
            tab = mark.index - place.column + margin.end()
            place, problem = Place(source, tab, tab + 1), "a tab indents this line"
        hint = "indent with spaces: YAML allows no tabs there"
    elif line.startswith(("```", "//")) or source.text.startswith("//"):
        hint = "remove the code fence or the `//` comment; a comment begins with `#`"
    elif space := re.compile(r"(?m)(^ *|:)\xa0").search(source.text, 0, mark.index + len(line)):
        place = Place(source, space.end() - 1, space.end())
        hint = "this is a no-break space, as in text copied from a page; type a plain one"
    elif re.search(r"""^[^"']*\{[{%]""", line):
        hint = _QUOTE
    elif "escape" in problem:
        hint = "use single quotes around text with backslashes"
    elif "mapping values" in problem:
        hint = "quote text that holds `: `, or check this line's indentation"
    else:
        hint = "check the indentation, the quotes and the brackets here and on the line above"
    context = f" ({error.context})" if error.context and error.problem else ""
    return place, f"this is not valid YAML: {problem}{context}", hint


def read_document(source: Source, problems: Diagnostics) -> Parsed | None:
    """The file's one value, or None if it cannot be read at all."""
    try:
        return _Builder(source, problems).document()
    except _Fatal as error:
        problems.error(*error.args)
    except MarkedYAMLError as error:
        problems.error(*_syntax_error(source, error))
    except ReaderError as error:
        place = Place(source, error.position, error.position + 1)
        problems.error(place, "a control character, which YAML does not allow", "remove it")
    except InvalidFile:
        raise
    except (AssertionError, OverflowError, ValueError) as error:  # such as `%YAML 1.9`
        problems.error(Place(source, 0, 1), f"this is not valid YAML 1.2: {error}")
    return None
