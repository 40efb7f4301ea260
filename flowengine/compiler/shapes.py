"""What the compiler knows of a value: as much of JSON Schema as references need."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from flowengine.schema_drafts import as_draft_2020
from flowengine.schemas import pointed_at
from flowengine.text import listed
from flowengine.values import Json, type_name

_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "a boolean",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_MAX_DEPTH = 24


class NullIf(NamedTuple):
    """How a run can put null in a value's place."""

    how: str
    guard: str = ""  # what rules that out; see `guarded_by`


class Shape(NamedTuple):
    kinds: frozenset[str] = frozenset()  # JSON Schema's types; none means any
    fields: Mapping[str, "Shape"] = {}
    others: "Shape | None" = None  # of the keys that `fields` lacks; None if there are none
    required: frozenset[str] = frozenset()
    element: "Shape | None" = None
    max_items: int | None = None
    choices: tuple[Any, ...] | None = None
    null_if: NullIf | None = None

    def may_be(self, *kinds: str) -> bool:
        if "number" in kinds or "integer" in kinds:
            kinds = (*kinds, "number", "integer")
        return not self.kinds or not self.kinds.isdisjoint(kinds)

    @property
    def item(self) -> "Shape":
        return self.element or ANY

    def field(self, name: str) -> "Shape | None":
        if not self.kinds:
            return ANY
        return self.fields.get(name, self.others) if "object" in self.kinds else None

    def __str__(self) -> str:
        return " or ".join(word for kind, word in _WORDS.items() if kind in self.kinds)


def scalar(*kinds: str) -> Shape:
    return Shape(frozenset(kinds))


ANY = Shape()
TEXT, BOOLEAN = scalar("string"), scalar("boolean")
INTEGER, NUMBER = scalar("integer"), scalar("number")


def list_of(item: Shape, max_items: int | None = None) -> Shape:
    return Shape(frozenset(["array"]), element=item, max_items=max_items)


def object_of(fields: Mapping[str, Shape], others: Shape | None = None) -> Shape:
    return Shape(frozenset(["object"]), fields, others)


def literal(value: Any) -> Shape:
    return scalar(type_name(value))


def union(shapes: Iterable[Shape], depth: int = 0) -> Shape:
    options = list({id(shape): shape for shape in shapes}.values())
    if len(options) == 1:
        return options[0]
    if not options or depth > _MAX_DEPTH or not all(option.kinds for option in options):
        return ANY
    by_name: dict[str, list[Shape]] = {}
    for option in options:
        for name, shape in option.fields.items():
            by_name.setdefault(name, []).append(shape)
    lists = [option for option in options if "array" in option.kinds]
    sizes = [option.max_items for option in lists if option.max_items is not None]
    others = [option.others for option in options if option.others is not None]
    filled = [option.item for option in lists if option.max_items != 0]
    return Shape(
        kinds=frozenset().union(*(option.kinds for option in options)),
        fields={name: union(found, depth + 1) for name, found in by_name.items()},
        others=union(others, depth + 1) if others else None,
        element=union(filled, depth + 1) if filled else None,
        max_items=max(sizes) if sizes and len(sizes) == len(lists) else None,
    )


def shape_of(schema: Json) -> Shape:
    schema = as_draft_2020(schema)
    references: dict[str, Shape] = {}

    def follow(reference: str) -> Shape:
        if reference not in references:
            references[reference] = ANY  # what a recursive reference finds
            references[reference] = convert(pointed_at(schema, reference))
        return references[reference]

    def convert(part: Any) -> Shape:
        if not isinstance(part, dict):
            return ANY
        combined = [*part.get("anyOf", ()), *part.get("oneOf", ()), *part.get("allOf", ())]
        options = [convert(option) for option in combined]
        if isinstance(part.get("$ref"), str):
            options.append(follow(part["$ref"]))
        choices = tuple(part["enum"]) if "enum" in part else None
        kinds = part.get("type") or (
            ["object"] if "properties" in part else [type_name(value) for value in choices or ()]
        )
        if not kinds:
            return union(options)
        fields = {name: convert(value) for name, value in part.get("properties", {}).items()}
        for option in options:
            fields = {**option.fields, **fields}
        # An author who lists properties means those, so a name outside them is taken as a typo.
        extra = "patternProperties" in part or part.get("additionalProperties", not fields)
        return Shape(
            kinds=frozenset([kinds] if isinstance(kinds, str) else kinds),
            fields=fields,
            others=None if extra is False else convert(extra),
            required=frozenset(part.get("required", ())),
            element=None if "prefixItems" in part else convert(part.get("items")),
            max_items=part.get("maxItems"),
            choices=choices,
        )

    return convert(schema)


def mismatch(given: Shape, wanted: Shape, depth: int = 0) -> str | None:
    """Why `given` can never match `wanted`. None if it might."""
    if not given.kinds or not wanted.kinds or depth > _MAX_DEPTH:
        return None
    if not given.may_be(*wanted.kinds):
        return f"it takes {wanted}, but gets {given}"
    if given.kinds == {"array"} and (found := mismatch(given.item, wanted.item, depth + 1)):
        return f"for each item, {found}"
    if given.kinds == {"object"}:
        if given.others is None and (missing := wanted.required - given.fields.keys()):
            return f"it needs {listed(sorted(missing))}"
        for name, shape in given.fields.items():
            if found := mismatch(shape, wanted.fields.get(name, ANY), depth + 1):
                return f"for `{name}`, {found}"
    return None
