"""The changes between two trees of parts."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from flowengine.diff.expressions import meaning
from flowengine.diff.parts import Edit, Identity, Key, Part
from flowengine.diff.rules import Budget
from flowengine.diff.wording import worded
from flowengine.spec.source import Place

_MAX_OWNERS, _MAX_PAIRS = 3, 2500
#: These are named with what holds them.
_DEPENDENT = ("file", "guard", "provider")


class Change(NamedTuple):
    message: str
    file: str
    line: int
    widens: bool


class _Found(NamedTuple):
    owner: str
    what: str
    place: Place
    widens: bool


def changes_between(before: Part, after: Part) -> list[Change]:
    """Those that widen come first. What several steps or tools share is one change."""
    owners: dict[Change, dict[str, None]] = {}
    for owner, what, place, widens in _Comparison(before).of(before, after, ""):
        owners.setdefault(Change(what, place.source.name, place.line, widens), {})[owner] = None
    changes = []
    for change, labels in owners.items():
        names, rest = ", ".join(list(labels)[:_MAX_OWNERS]), len(labels) - _MAX_OWNERS
        names += f" and {rest} more" if rest > 0 else ""
        changes.append(change._replace(message=f"{names}: {change.message}".removeprefix(": ")))
    return sorted(changes, key=lambda change: (not change.widens, change.file, change.line))


class _Comparison:
    def __init__(self, base: Part) -> None:
        self._base = base
        self._done: set[tuple[Part, Part]] = set()

    def of(self, before: Part, after: Part, holder: str) -> Iterator[_Found]:
        if (before, after) in self._done:
            return
        self._done.add((before, after))
        for key in after.keys | before.keys:
            if found := _of_key(key, before, after):
                if after.noun == "file":
                    found = found._replace(owner=holder, what=f"in {after.label}, {found.what}")
                yield found
        yield from self._of_parts(before, after)

    def _of_parts(self, before: Part, after: Part) -> Iterator[_Found]:
        def owner_of(part: Part) -> str:
            return after.label if part.noun in _DEPENDENT else ""

        gone = {name: part for name, part in before.parts.items() if name not in after.parts}
        renamed = _renamed_steps(before, after)
        for name, part in after.parts.items():
            if name in before.parts:
                yield from self.of(before.parts[name], part, after.label)
            elif old := renamed.get(name):
                yield _Found("", f"{part.label} replaces {gone[old].label}", part.place, False)
                yield from self.of(gone.pop(old), part, after.label)
            elif old := next((n for n in gone if part.noun == "guard" and n[:3] == name[:3]), None):
                yield from self.of(gone.pop(old), part, after.label)  # Its condition differs.
            elif old := next((n for n in gone if _is_of_another_kind(gone[n], part)), None):
                what = f"it was of the kind `{old[1]}`, and is now of the kind `{name[1]}`"
                widens = gone.pop(old).is_gate or part.decides or self._grants(part)
                yield _Found(part.label, what, part.place, widens)
            elif part.grants or not part.is_implied:
                # Another agent's provider is still a new one for an agent that was there before.
                widens = part.noun == "provider" or self._grants(part)
                how = "is lower than the listed one" if part.noun == "price" else "is new"
                yield _Found(owner_of(part), f"{part.label} {how}", part.place, widens)
        for part in (part for part in gone.values() if not part.is_implied):
            yield _Found(owner_of(part), f"{part.label} is gone", after.place, part.restricts)

    def _grants(self, new: Part) -> bool:
        used = {name for part in self._base.walk() for name in part.uses}
        return any(part.grants or part.uses - used for part in new.walk())


def _renamed_steps(before: Part, after: Part) -> dict[Identity, Identity]:
    """The old name by the new. A step that is also edited must not escape the comparison.

    Only a step's name means nothing: a model sees a tool's, and a quota's names its count.
    """

    def alone_in(part: Part, other: Part) -> list[Identity]:
        labels = {step.label for step in other.parts.values()}
        steps = (name for name, step in part.parts.items() if step.label not in labels)
        return [name for name in steps if name[0] == "step" and name not in other.parts]

    def distance(old: Identity, new: Identity) -> int:
        return sum(1 for _ in _Comparison(before).of(before.parts[old], after.parts[new], ""))

    gone, added = alone_in(before, after), alone_in(after, before)
    pairs = [(old, new) for old in gone for new in added if old[1] == new[1]]
    found: dict[Identity, Identity] = {}
    for old, new in sorted(pairs[:_MAX_PAIRS], key=lambda pair: distance(*pair)):
        if new not in found and old not in found.values():
            found[new] = old
    return found


def _is_of_another_kind(old: Part, new: Part) -> bool:
    return new.noun in ("step", "tool") and old.label == new.label


def _of_key(name: str, before: Part, after: Part) -> _Found | None:
    was, now = before.keys.get(name), after.keys.get(name)
    old, new = before.value(name), after.value(name)
    key = now or was
    assert key
    if isinstance(key.value, Budget):
        old, new = old or Budget(None), new or Budget(None)
    if meaning(old) == meaning(new) or (not (was and now) and key.value in (frozenset(), [])):
        return None
    widens = key.rule(Edit(old, new, before, after))
    if isinstance(old, Budget) and not widens and _is_replaced_default(old, new):
        return None
    place = now.place if now else after.place
    if was and now and now.text:
        place = _first_difference(was, now) or place
    return _Found(after.label, worded(name, old, new, bool(key.text)), place, widens)


def _is_replaced_default(old: Budget, new: Budget) -> bool:
    """The budget that takes its place, or made way for it, is a change of its own."""
    return any(
        one.is_default and other.amount is None and other.ceiling < math.inf
        for one, other in ((old, new), (new, old))
    )


def _lines(key: Key) -> list[tuple[str, Place]]:
    found = []
    for source, start, end in key.text:
        for line in source.text[start:end].split("\n"):
            found.append((line.strip(), Place(source, start, start + len(line))))
            start += len(line) + 1
    return [(line, place) for line, place in found if line]


def _first_difference(old: Key, new: Key) -> Place | None:
    before, after = _lines(old), _lines(new)
    for at, (line, place) in enumerate(after):
        if at >= len(before) or before[at][0] != line:
            return place
    return after[-1][1] if after else None
