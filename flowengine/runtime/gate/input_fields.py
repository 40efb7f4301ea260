"""The texts inside an input, each under a dotted name such as `account.token`."""

from collections.abc import Callable, Iterator
from typing import Any


def named_texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from named_texts(f"{name}.{key}", child)


def texts_under(name: str, values: Any) -> dict[str, str]:
    """The text of that name among `values`, or those inside the object of that name."""
    head = name.partition(".")[0]
    found = named_texts(head, values.get(head))
    return {inner: text for inner, text in found if overlap(inner, name)}


def overlap(one: str, other: str) -> bool:
    """Whether they name the same thing, or one names a part of the other."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def with_texts(name: str, value: Any, change: Callable[[str, str], str]) -> Any:
    if isinstance(value, dict):
        return {key: with_texts(f"{name}.{key}", child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [with_texts(f"{name}.{at}", child, change) for at, child in enumerate(value)]
    return change(name, value) if isinstance(value, str) else value
