"""How a request differs from the recorded one, and which line of the workflow made it so."""

import difflib
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent
from flowengine.spec.source import Place
from flowengine.templates import Template
from flowengine.values import Json, as_text

_MAX_LINES, _WIDTH = 40, 160


class Difference(NamedTuple):
    at: str
    seq: float  # of the recorded event, so that the first difference is the same every time
    place: Place
    message: str
    diff: str = ""
    is_gap: bool = False  # one run makes a call that the other does not

    @property
    def headline(self) -> str:
        return f"at `{self.at}`: {self.message}" if self.at else f"in its outcome: {self.message}"

    def __str__(self) -> str:
        return f"the run diverges {self.headline}\n{self.diff}".rstrip()


def _lines(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, child in value.items():
            yield from _lines(child, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for at, child in enumerate(value):
            yield from _lines(child, f"{path}[{at}]")
    else:
        for line in as_text(value).split("\n"):
            for start in range(0, len(line) or 1, _WIDTH):
                yield (f"{path}: " if path else "") + line[start : start + _WIDTH]


def diff(recorded: Any, now: Any) -> str:
    old, new = list(_lines(recorded)), list(_lines(now))
    same = next((at for at, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    window = slice(max(0, same - 1), same + _MAX_LINES * 10)
    found = difflib.unified_diff(old[window], new[window], "recorded", "now", n=1, lineterm="")
    lines = list(islice((line for line in found if not line.startswith("@@")), _MAX_LINES + 1))
    return "\n".join([*lines[:_MAX_LINES], *(["…"] if lines[_MAX_LINES:] else [])])


def _edited_line(template: Template, recorded: str | None) -> Place | None:
    """The first line of a template that the recorded file does not hold."""
    source, start, end = template.place
    known = set((recorded or "").split("\n"))
    line_start = source.text.rfind("\n", 0, start) + 1
    while recorded is not None and line_start < end:
        line_end = (source.text + "\n").index("\n", line_start)
        if source.text[line_start:line_end] not in known:
            return Place(source, max(start, line_start), line_end)
        line_start = line_end + 1
    return None


def request_difference(
    at: str, seq: int, recorded: Json, now: Json, agent: Agent, sources: dict[str, str]
) -> Difference:
    """`sources` are the recorded run's files."""
    changed = (key for key in {**now, **recorded} if recorded.get(key) != now.get(key))
    key = next(changed, "messages")
    nodes = agent.nodes
    node = nodes.get(key) or nodes.get("params", nodes[""]) / key
    place, what = node.key, f"`{key}` differs"
    if key == "model":
        place = agent.model.place
    elif key == "tools":
        pairs = zip_longest(recorded.get(key, ()), now.get(key, ()))
        name = next((new or old).get("name", "") for old, new in pairs if old != new)
        owners = (use.tool for use in agent.tools if f"{name}__".startswith(f"{use.tool.name}__"))
        place, what = next((tool.node.key for tool in owners), place), f"the tool `{name}` differs"
    elif key in ("system", "messages"):
        template = agent.system if key == "system" else agent.prompt
        what = "the system prompt differs" if key == "system" else "the prompt differs"
        if key == "messages" and recorded.get(key, [])[:1] == now[key][:1]:
            template, what = None, "a later message, such as a tool's result, differs"
        place = template.place if template else nodes.get("tools", nodes[""]).key
        for part in reversed(template.parts if template else ()):
            file = part.place.source.name
            root = next(iter(sources.values())) if file == agent.file else None
            place = _edited_line(part, sources.get(file) or root) or place
    return Difference(at, seq, place, what, diff(recorded, now))
