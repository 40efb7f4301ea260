"""A workflow in its own terms: a tree of parts with their keys, however the files spell them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowengine.spec.source import Place

#: What makes a part the same in two versions: its noun, then its kind or its name.
Identity = tuple[str, ...]


class Edit(NamedTuple):
    """One key that differs, with the part that holds it before and after."""

    old: Any
    new: Any
    before: "Part"
    after: "Part"


#: Whether an edit widens what the workflow may do.
Rule = Callable[[Edit], bool]


class Key(NamedTuple):
    value: Any
    place: Place
    rule: Rule
    #: For a text that is too long to show: where it is written, to find the line that differs.
    text: tuple[Place, ...] = ()


@dataclass(eq=False)
class Part:
    noun: str
    label: str
    place: Place
    keys: dict[str, Key] = field(default_factory=dict)
    parts: dict[Identity, "Part"] = field(default_factory=dict)
    grants: bool = False  # adding it widens
    restricts: bool = False  # removing it widens
    uses: frozenset[str] = frozenset()  # adding it widens unless the base used these too
    is_implied: bool = False  # another key already tells that it came or went
    acts: bool = False  # a step that may call a tool
    is_gate: bool = False  # a step that may hold back one that acts
    decides: bool = False  # its value is read by a condition or a tool call
    interface: str = ""  # of a file: a digest of what a tool's definition may come from
    bypassed: frozenset[str] = frozenset()  # a step's siblings that it does not wait for

    def add(self, part: "Part", *identity: str) -> None:
        self.parts[part.noun, *identity] = part

    def value(self, key: str) -> Any:
        return self.keys[key].value if key in self.keys else None

    def walk(self) -> Iterator["Part"]:
        found, due = {self}, [self]
        for part in due:
            yield part
            inner = [child for child in dict.fromkeys(part.parts.values()) if child not in found]
            found.update(inner)
            due += inner
