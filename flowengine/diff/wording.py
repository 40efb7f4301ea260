"""One edit of a key, in words."""

from collections.abc import Iterator
from typing import Any

from flowengine.diff.expressions import meaning
from flowengine.diff.masking import is_hidden, masked
from flowengine.diff.rules import Budget
from flowengine.values import as_text, int_if_whole

_MAX_VALUE, _MAX_DETAILS, _MAX_ITEMS = 100, 3, 10


def _shown(value: Any) -> str | None:
    """None if it is too long. It is never cut, since half a credential could not be found."""
    if isinstance(value, Budget):
        return f"{_shown(value.amount)} (the default)" if value.is_default else _shown(value.amount)
    if isinstance(value, frozenset):
        value = sorted(value, key=as_text)
    if value is None or value == []:
        return "none"
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        value = " ".join(value)
    text = " ".join(masked(as_text(int_if_whole(value))).split()).replace("`", "'")
    return None if len(text) > _MAX_VALUE else f"`{text}`" if text else "empty"


def _items(verb: str, items: frozenset[Any], others: frozenset[Any]) -> Iterator[str]:
    known = meaning(others)
    shown = sorted(_shown(item) or "…" for item in items if meaning(item) not in known)
    if shown:
        rest = len(shown) - _MAX_ITEMS
        yield f"{verb} {', '.join(shown[:_MAX_ITEMS])}" + (f" and {rest} more" if rest > 0 else "")


def _leaves(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _leaves(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif meaning(old) != meaning(new):
        yield path, old, new


def worded(name: str, old: Any, new: Any, is_text: bool = False) -> str:
    """`name` is a key of the file, or else a phrase."""
    subject = name if " " in name else f"`{name}`"
    if isinstance(old, frozenset) and isinstance(new, frozenset):
        told = [*_items("gains", new, old), *_items("loses", old, new)]
        return f"{subject} {', and '.join(told)}"
    is_shown = not (is_text or is_hidden(name))
    leaves = list(_leaves(old, new))
    if is_shown and isinstance(old, dict) and isinstance(new, dict) and leaves:
        details = "; ".join(worded(*leaf) for leaf in leaves[:_MAX_DETAILS])
        return f"in {subject}, {details}" + ("; and more" if leaves[_MAX_DETAILS:] else "")
    before, after = (_shown(value) if is_shown else None for value in (old, new))
    if new is None or after == "none":
        return f"{subject} is gone" + (f" (it was {before})" if before else "")
    if old is None or before == "none":
        return f"{subject} is now {after}" if after else f"{subject} is new"
    if before and after and before != after:
        return f"{subject} was {before}, and is now {after}"
    return f"{subject} is different"
