"""Validates nodes into models, and rewords pydantic's errors for the file's author."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Key, YamlNode
from flowengine.spec.plugins import without_plugins
from flowengine.text import listed, nearest, one_line, suggest
from flowengine.values import as_text

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "string_type": "be text",
    "int_type": "be a whole number",
    "float_type": "be a number",
    "bool_type": "be `true` or `false`",
    "list_type": "be a list",
    "dict_type": "be a mapping",
    "model_type": "be a mapping",
    "too_short": "hold something",
}
_HINTS = {
    "int_type": "write digits alone, without quotes, such as `20000`",
    "float_type": "write digits alone, without quotes or a unit, such as `1.50`",
    "list_type": "write `[first, second]`, or one `- item` a line",
    "dict_type": "write `key: value` lines, indented below it",
    "model_type": "write `key: value` lines, indented below it",
}
#: What other workflow formats call a key.
_KNOWN_ELSEWHERE = {"depends_on": "needs", "if": "when", "args": "with", "instructions": "system"}


def keys_of(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _inner_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_inner_model, get_args(annotation))), None)


def _unknown_key_hint(model: type[BaseModel], path: tuple[Key, ...]) -> str:
    for name in path[:-1]:
        model = _inner_model(keys_of(model).get(str(name))) or model
    keys, name = keys_of(model), str(path[-1])
    if _KNOWN_ELSEWHERE.get(name) in keys:
        return f"did you mean `{_KNOWN_ELSEWHERE[name]}`?"
    if not nearest(name, keys, cutoff=0.85):
        for outer, annotation in keys.items():
            inner = _inner_model(annotation)
            if close := inner and nearest(name, keys_of(inner), cutoff=0.85):
                return f"put {'it' if close == name else f'`{close}`'} under `{outer}`"
    if name in ("temperature", "top_p", "top_k", "thinking", "stop_sequences") and "params" in keys:
        return "put it under `params`"
    close = nearest(name, keys)
    return f"did you mean `{close}`?" if close else f"the keys here are {listed(keys)}"


def _report(
    model: type[BaseModel], error: ErrorDetails, root: YamlNode, problems: Diagnostics
) -> None:
    kind, path = error["type"], error["loc"]
    node = root.down(path)
    name = next((key for key in reversed(node.path) if isinstance(key, str)), "the file")
    if kind == "extra_forbidden":
        problems.error(node.key, f"unknown key `{name}`", _unknown_key_hint(model, path))
    elif kind == "missing":
        problems.error(node.place, f"`{name}` is missing", f"add `{name}:` here")
    else:
        wanted = _EXPECTED.get(kind) or error["msg"].removeprefix("Value error, ")
        wanted = wanted.removeprefix("Input should ").replace("'", "`")
        given = "empty" if node.value is None else f"`{one_line(as_text(node.value), 40)}`"
        hint = _HINTS.get(kind)
        if kind == "literal_error":
            hint = suggest(as_text(node.value), wanted.split("`")[1::2], "choices")
        place = node.key if node.value is None else node.place
        problems.error(place, f"`{name}` must {wanted}, but is {given}", hint)


def _changed(data: Any, path: tuple[Key, ...], value: Any) -> Any:
    """A copy with one value replaced, or without its key if the value is `...`."""
    copy = data.copy()
    if path[1:]:
        copy[path[0]] = _changed(data[path[0]], path[1:], value)
    elif value is ...:
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy


def parse(model: type[M], node: YamlNode, problems: Diagnostics) -> M | None:
    """The model without its invalid keys, so that checking continues. None if one is required."""
    if not isinstance(node.value, dict):
        name = f"`{node.path[-1]}`" if node.path else "the file"
        place = node.key if node.value is None else node.place
        problems.error(place, f"{name} must be a mapping of keys to values", _HINTS["dict_type"])
        return None
    data, dropped = node.value, set[Key]()
    while True:
        try:
            with without_plugins():
                return model.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors()
        unknown = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
        is_fatal = False
        for error in errors:
            kind, path = error["type"], error["loc"]
            inner = node.down(path)
            if kind == "string_type" and inner.exists and inner.parsed.written:
                data = _changed(data, path, inner.parsed.written)  # `[sleep, 1.50]` means the text
            elif kind == "extra_forbidden":
                data = _changed(data, path, ...)
                if not str(path[-1]).startswith("x-"):
                    _report(model, error, node, problems)
            elif not path or (kind == "missing" and len(path) == 1):
                is_fatal = True
                if not (path and (path[0] in dropped or _is_misspelt(path, unknown))):
                    _report(model, error, node, problems)
            else:
                dropped.add(path[0])
                is_reported = kind == "missing" and _is_misspelt(path, unknown)
                if not (is_reported or _is_empty_section(model, error)):
                    _report(model, error, node, problems)
        if is_fatal:
            return None
        data = {name: value for name, value in data.items() if name not in dropped}


def _is_misspelt(path: tuple[Key, ...], unknown: list[tuple[Key, ...]]) -> bool:
    """Whether an unknown sibling key, which has been reported, is a typo for this one."""
    siblings = [str(other[-1]) for other in unknown if other[:-1] == path[:-1]]
    return nearest(str(path[-1]), siblings, cutoff=0.75) is not None


def _is_empty_section(model: type[BaseModel], error: ErrorDetails) -> bool:
    """`tools:` with all of its entries commented out is the same as no `tools`."""
    if error["input"] is not None or error["type"] not in ("dict_type", "list_type"):
        return False
    optional = [(f.alias or name,) for name, f in model.model_fields.items() if not f.is_required()]
    return error["loc"] in optional


def parse_by_kind(
    kinds: Mapping[str, type[M]], node: YamlNode, problems: Diagnostics, noun: str
) -> tuple[str, M] | None:
    """Parse with the model that the mapping's one kind key chooses."""
    name = node.path[-1]
    wanted = f"give it one of {listed(kinds)}"
    if not isinstance(node.value, dict):
        problems.error(node.key, f"the {noun} `{name}` must be a mapping", wanted)
        return None
    given = [key for key in node.value if key in kinds]
    if other := next((key for key in given if kinds[key] is not kinds[given[0]]), None):
        message = f"the {noun} `{name}` has both `{given[0]}` and `{other}`"
        problems.error((node / other).key, message, f"keep one, or make two {noun}s")
        return None
    if given:
        parsed = parse(kinds[given[0]], node, problems)
        return (given[0], parsed) if parsed else None
    known = {key for model in kinds.values() for key in keys_of(model)}
    for key in node.value:
        if key not in known and (close := nearest(key, kinds)):
            problems.error((node / key).key, f"unknown key `{key}`", f"did you mean `{close}`?")
            return None
    if node.key.source.name == "--set":
        problems.error(node.key, f"the file has no {noun} `{name}`", "check the path's spelling")
    else:
        problems.error(node.key, f"the {noun} `{name}` does not say what it does", wanted)
    return None
