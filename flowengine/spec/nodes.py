"""JSON values that know where they were written."""

from functools import reduce
from typing import Any, NamedTuple

from flowengine.spec.source import Place

Key = str | int


class Parsed:
    """An alias shares its anchor's node, so a node is never changed once it is built."""

    __slots__ = ("children", "depth", "key_places", "place", "size", "value", "written")

    def __init__(self, value: Any, place: Place, written: str | None = None) -> None:
        self.value, self.place = value, place
        self.written = written  # how an unquoted scalar was spelt
        self.children: dict[Key, Parsed] = {}
        self.key_places: dict[Key, Place] = {}
        self.size = 1 + (len(value) // 100 if isinstance(value, str) else 0)
        self.depth = 0

    def put(self, key: Key, child: "Parsed", key_place: Place | None = None) -> None:
        if isinstance(self.value, list) and key == len(self.value):
            self.value.append(child.value)
        else:
            self.value[key] = child.value
        self.children[key] = child
        if key_place:
            self.key_places[key] = key_place
        self.size += child.size
        self.depth = max(self.depth, child.depth + 1)


class YamlNode(NamedTuple):
    """A node and its path. If `node / key` is missing, it has the place of its nearest parent."""

    parsed: Parsed
    key: Place
    path: tuple[Key, ...] = ()
    exists: bool = True

    @classmethod
    def root(cls, parsed: Parsed) -> "YamlNode":
        return cls(parsed, parsed.place._replace(end=parsed.place.start + 1))

    def __truediv__(self, key: Key) -> "YamlNode":
        child = self.parsed.children.get(key) if self.exists else None
        if child is None:
            return YamlNode(self.parsed, self.key, (*self.path, key), exists=False)
        return YamlNode(child, self.parsed.key_places.get(key, child.place), (*self.path, key))

    def down(self, path: tuple[Key, ...]) -> "YamlNode":
        return reduce(YamlNode.__truediv__, path, self)

    def children(self) -> list["YamlNode"]:
        return [self / key for key in self.parsed.children] if self.exists else []

    def entries(self) -> list[tuple[str, "YamlNode"]]:
        """The entries of a mapping, without `x-` keys. Empty if this is not a mapping."""
        names = self.value if isinstance(self.value, dict) else ()
        return [(name, self / name) for name in names if not name.startswith("x-")]

    @property
    def value(self) -> Any:
        return self.parsed.value if self.exists else None

    @property
    def place(self) -> Place:
        """The value, or the key of the nearest mapping if it was left out."""
        return self.parsed.place if self.exists else self.key

    @property
    def dotted(self) -> str:
        return ".".join(map(str, self.path))
