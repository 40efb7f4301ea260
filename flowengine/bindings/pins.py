"""Applies the pins of an `openapi` or `mcp` binding at every depth of a call's arguments."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from flowengine.bindings import pin_schemas
from flowengine.bindings.base import Binding, Definition, ToolError
from flowengine.bindings.pin_schemas import field_names, field_of, pin_of, without_pins
from flowengine.schemas import invalid_keyword
from flowengine.text import suggest
from flowengine.values import Json, encode

_JSON_START = re.compile(r"[\s\ufeff]*(?=[{\[])")


def unknown(
    pins: Collection[str], tools: list[Definition], real_names: Callable[[Definition], Json]
) -> list[tuple[str, str]]:
    """The pins that no tool takes, each with a hint. `real_names` gives the server's names."""
    known: Json = {}
    for tool in tools:
        known |= dict.fromkeys(field_names(tool.input_schema))
        known |= dict.fromkeys(map(field_of, real_names(tool).values()))
    return [(pin, suggest(pin, known, "arguments")) for pin in pins if pin not in known]


def with_pins(
    tool: Definition, pins: Collection[str], real_names: Mapping[str, str], has_body: bool = False
) -> Definition:
    """Adds a top-level argument for each pin that may apply: the runtime passes only those."""
    if not pins:
        return tool
    schema, arguments = tool.input_schema, tool.input_schema["properties"]
    real = {argument: real_names.get(argument, argument) for argument in arguments}
    names = {pin: pin for pin in pins}  # from a field's name to the argument that has its value
    for pin in pins:
        if pin in real and list(real.values()).count(real[pin]) == 1:
            names.setdefault(real[pin], pin)
    # Such as `filter[id]`, or an `id` in the query beside the one in the path.
    twins = {
        argument: names[name]
        for argument in arguments
        if argument not in pins and (name := pin_of(real[argument], names))
    }
    is_open = has_body or any(pin_schemas.may_hold_object(a, schema) for a in arguments.values())
    used = {*field_names(schema), *twins.values()}
    added = [pin for pin in pins if pin not in arguments and (is_open or pin in used)]

    def changed(*, hide: bool) -> Json:
        found: Json = without_pins(schema, names, hide=hide)
        # The runtime hides the pinned arguments, once it has checked them against these.
        own = {pin: arguments.get(pin, {}) for pin in pins if pin in arguments or pin in added}
        others = {key: about for key, about in found["properties"].items() if key not in twins}
        found["properties"] = others | own | ({} if hide else {twin: {} for twin in twins})
        if "required" in schema:
            found["required"] = [key for key in schema["required"] if key not in twins]
        return found

    shown, checked = changed(hide=True), changed(hide=False)
    if invalid_keyword(checked):  # A reference points into a pinned field.
        checked = schema | {"properties": arguments | {pin: {} for pin in added}}
    if invalid_keyword(shown):
        shown = checked
    details = tool.details | {"pins": {"names": names, "twins": twins, "added": added}}
    if checked != shown:
        details["schema"] = checked
    return replace(tool, input_schema=shown, details=details)


@dataclass
class _Pins:
    names: Collection[str]
    values: Json  # by name; a tool that takes no such field gets no value
    root: Json
    found: int = 0

    def value_for(self, name: str) -> Any:
        if name not in self.values:
            raise _refusal(name)
        self.found += 1
        return self.values[name]

    def in_value(self, value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, dict | list | str):
            return value
        if isinstance(value, str) and not _JSON_START.match(value):
            return value
        schemas = pin_schemas.applying(schemas, self.root, value)
        if isinstance(value, str):
            return self.in_text(value, [schema.get("contentSchema") for schema in schemas])
        if isinstance(value, list):
            return [self.in_value(v, pin_schemas.of_item(schemas, n)) for n, v in enumerate(value)]
        pinned = {key: self.in_field(key, child, schemas) for key, child in value.items()}
        for key in pin_schemas.fields(schemas):
            if name := pin_of(key, self.values):
                pinned[key] = self.value_for(name)
        return pinned

    def in_field(self, key: str, value: Any, schemas: list[Json]) -> Any:
        if name := pin_of(key, self.names):
            return self.value_for(name)
        if key not in pin_schemas.fields(schemas):
            for word in re.split(r"[\[\]]", key):
                if word in self.names:  # `id[ne]` reaches into the pinned field.
                    raise _refusal(word)
        return self.in_value(value, pin_schemas.of_field(schemas, key))

    def in_text(self, text: str, schemas: list[Any]) -> str:
        """JSON as lenient servers read it: several values, and anything after them."""
        decoder, pieces, at = json.JSONDecoder(strict=False), [], 0
        while start := _JSON_START.match(text, at):
            try:
                value, end = decoder.raw_decode(text, start.end())
            except ValueError:
                break
            before = self.found
            pinned = self.in_value(value, schemas)
            is_changed = self.found != before
            pieces.append(start[0] + encode(pinned).decode() if is_changed else text[at:end])
            at = end
        return "".join(pieces) + text[at:]


def _refusal(name: str) -> ToolError:
    return ToolError(f"`{name}` cannot be chosen. Nothing was sent. Call it again without it.")


def _pinned(tool: Definition, arguments: Json) -> Json:
    if (how := tool.details.get("pins")) is None:
        return arguments
    names, root = how["names"], tool.checked_schema
    given = {pin: arguments[pin] for pin in names.values() if pin in root["properties"]}
    pins = _Pins(names, {name: given[pin] for name, pin in names.items() if pin in given}, root)
    try:
        chosen = {
            key: value if key in given else pins.in_field(key, value, [root])
            for key, value in arguments.items()
        }
    except (RecursionError, ValueError) as error:
        problem = f"The JSON in an argument cannot be read: {error}. Nothing was sent."
        raise ToolError(problem) from None
    return chosen | {twin: given[pin] for twin, pin in how["twins"].items()}


def as_sent(tool: Definition, arguments: Json) -> Json:
    """With the pins in place, and without the arguments that only brought their values."""
    added = tool.details.get("pins", {}).get("added", ())
    return {key: value for key, value in _pinned(tool, arguments).items() if key not in added}


def check_xml(tool: Definition, text: str) -> None:
    """XML is not rewritten, so it may hold no element or attribute with a pinned name."""
    for name in tool.details.get("pins", {}).get("names", ()):
        escaped = re.escape(name)
        if re.search(rf"<([\w.-]+:)?{escaped}[\s/>]|[\s:]{escaped}\s*=\s*[\"']", text):
            raise _refusal(name)


class PinnedBinding(Binding):
    """Puts the pins in place early, so that an `approval` condition reads what will be sent."""

    times = "any"  # The schema is the server's, and only the server knows what it reads.

    def accept(self, tool: Definition, arguments: Json) -> Json:
        return _pinned(tool, super().accept(tool, arguments))
