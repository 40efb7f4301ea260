"""The keys of a part, from a model of the file format. A key that is new there is not missed."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from flowengine.diff.decisions import ITS_KEYS, Through, decision, rule
from flowengine.diff.parts import Key
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse

_UNORDERED = ("needs", "betas", "only", "hosts", "mounts", "ok_exit_codes", "scopes", "choices")
_BY_ENTRY = ("with", "headers", "env", "query", "params", "server")


def key_of(model: type[BaseModel], name: str, value: Any, node: YamlNode) -> Key:
    """`node` is that of the key itself."""
    if name in _UNORDERED and isinstance(value, list):
        value = frozenset(value)
    return Key(value, node.key, rule(model, name))


def entries_of(
    model: type[BaseModel], name: str, entries: Mapping[str, Any], node: YamlNode
) -> dict[str, Key]:
    def value_of(value: Any) -> Any:
        return Null() if value is None else value

    return {
        f"{name}.{entry}": Key(value_of(value), (node / entry).key, rule(model, name, entry))
        for entry, value in entries.items()
    }


class Null(str):
    """An entry that is null, which is not one that is left out."""

    def __new__(cls) -> "Null":
        return super().__new__(cls, "null")


def keys_of(spec: BaseModel, node: YamlNode, without: Collection[str] = ()) -> dict[str, Key]:
    """With their defaults. The keys of an inner model have dotted names."""
    found: dict[str, Key] = {}
    model = type(spec)
    for attribute, about in model.model_fields.items():
        name, value = about.alias or attribute, getattr(spec, attribute)
        decided = decision(model, name)
        if name in without or (isinstance(decided, Through) and decided is not ITS_KEYS):
            continue
        if isinstance(value, BaseModel):
            inner = keys_of(value, node / name)
            found |= {f"{name}.{key}": given for key, given in inner.items()}
            if decided is not ITS_KEYS:  # That it is there matters too.
                found[name] = key_of(model, name, True, node / name)
        elif name in _BY_ENTRY:
            found |= entries_of(model, name, value, node / name)
        else:
            found[name] = key_of(model, name, value, node / name)
    return found


def keys_at(
    model: type[BaseModel], node: YamlNode, without: Collection[str] = ()
) -> dict[str, Key]:
    """Of a node that the compiler has accepted."""
    spec = parse(model, node, Diagnostics())
    assert spec
    return keys_of(spec, node, without)
