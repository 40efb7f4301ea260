"""Two texts compared by line, and each changed line with its counterpart by word."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal, NamedTuple

from flowengine.text import common_length

_WORD = re.compile(r"\s*(?:\w+|\S)|\s+")
_MAX_CELLS = 40_000  # difflib's time grows at least with the product of the lengths
_MAX_OFFSET = 40  # between a changed line and its counterpart
_MIN_LIKENESS = 0.3

_Pair = tuple[int, int]


class DiffLine(NamedTuple):
    sign: Literal[" ", "-", "+"]
    #: Its text. Those at odd positions are where it differs from its counterpart.
    pieces: list[str]


def diff_lines(a: Sequence[str], b: Sequence[str]) -> Iterator[DiffLine]:
    """Every line of both. A changed line is followed at once by its counterpart."""
    for removed, added, shared in _between(_matches(a, b), a, b):
        for gone, new, pair in _between(_counterparts(removed, added), removed, added):
            yield from (DiffLine("-", [line]) for line in gone)
            yield from (DiffLine("+", [line]) for line in new)
            if pair:
                before, after = _stressed(*pair)
                yield from (DiffLine("-", before), DiffLine("+", after))
        if shared:
            yield DiffLine(" ", [shared[0]])


def _between(
    pairs: list[_Pair], a: Sequence[str], b: Sequence[str]
) -> Iterator[tuple[Sequence[str], Sequence[str], tuple[str, str] | None]]:
    """What each side has before a pair, and the pair. Last, what is left of each."""
    i = j = 0
    for x, y in pairs:
        yield a[i:x], b[j:y], (a[x], b[y])
        i, j = x + 1, y + 1
    yield a[i:], b[j:], None


def _matches(a: Sequence[str], b: Sequence[str]) -> list[_Pair]:
    """The positions of equal elements, rising on both sides."""
    found: list[_Pair] = []
    ranges = [(0, len(a), 0, len(b))]
    while ranges:
        i, end_a, j, end_b = ranges.pop()
        while i < end_a and j < end_b and a[i] == b[j]:
            found.append((i, j))
            i, j = i + 1, j + 1
        while i < end_a and j < end_b and a[end_a - 1] == b[end_b - 1]:
            end_a, end_b = end_a - 1, end_b - 1
            found.append((end_a, end_b))
        ours, theirs = a[i:end_a], b[j:end_b]
        if set(ours).isdisjoint(theirs):
            continue
        if len(ours) * len(theirs) <= _MAX_CELLS:
            blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
            found += [(i + x + n, j + y + n) for x, y, size in blocks for n in range(size)]
            continue
        cuts = _anchors(ours, theirs)
        if cuts in ([], [(0, 0)]):
            cuts = [(len(ours) // 2, len(theirs) // 2)]
        edges = [(i, j), *((i + x, j + y) for x, y in cuts), (end_a, end_b)]
        ranges += [(x, next_x, y, next_y) for (x, y), (next_x, next_y) in pairwise(edges)]
    return sorted(found)


def _anchors(a: Sequence[str], b: Sequence[str]) -> list[_Pair]:
    """As in patience diff: the most elements that each side has once, in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    where = {element: j for j, element in enumerate(b) if in_a[element] == in_b[element] == 1}
    ends: list[_Pair] = []  # of the rising chain of each length
    previous: dict[_Pair, _Pair | None] = {}
    for pair in ((i, where[element]) for i, element in enumerate(a) if element in where):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    chain = ends[-1:]
    while chain and (before := previous[chain[-1]]):
        chain.append(before)
    return chain[::-1]


def _counterparts(removed: Sequence[str], added: Sequence[str]) -> list[_Pair]:
    """Which removed line became which added one. The most alike are paired first."""
    if not (removed and added):
        return []
    if len(removed) == len(added) == 1:
        return [(0, 0)]
    ours, theirs = ([set(re.findall(r"\w+", x)) for x in side] for side in (removed, added))
    reach, growth = max(1, min(_MAX_OFFSET, _MAX_CELLS // len(ours))), len(theirs) - len(ours)
    ranked = []
    for i, words in enumerate(ours):
        for j in {i + shift + n for shift in (0, growth) for n in range(-reach, reach + 1)}:
            if 0 <= j < len(theirs) and (shared := len(words & theirs[j])):
                ranked.append((-2 * shared / (len(words) + len(theirs[j])), abs(i - j), i, j))
    pairs = [(-1, -1), (len(ours), len(theirs))]
    for unlikeness, _, i, j in sorted(ranked):
        at = bisect_left(pairs, (i, j))
        (x, y), (next_x, next_y) = pairs[at - 1], pairs[at]
        if -unlikeness >= _MIN_LIKENESS and x < i < next_x and y < j < next_y:
            pairs.insert(at, (i, j))
    return pairs[1:-1]


def _stressed(one: str, other: str) -> tuple[list[str], list[str]]:
    a, b = _WORD.findall(one), _WORD.findall(other)
    before: list[str] = []
    after: list[str] = []
    shared: list[str] = []
    for gone, new, pair in _between(_matches(a, b), a, b):
        if gone or new:
            old, young = "".join(gone), "".join(new)
            common = _common_start(old, young)
            same = "".join(shared) + common
            before += [same, old[len(common) :]]
            after += [same, young[len(common) :]]
            shared = []
        if pair:
            shared.append(pair[0])
    return [*before, "".join(shared)], [*after, "".join(shared)]


def _common_start(one: str, other: str) -> str:
    """Words are stressed whole, unless they are so long that the change would be lost in them."""
    common = one[: common_length([one, other])]
    return common if len(common) > 40 else common[: len(common) - len(common.lstrip())]
