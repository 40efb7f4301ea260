"""Two runs, for `flow trace diff`: the first difference, the totals, and then the rest."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from os.path import commonprefix

from flowengine.text import counted
from flowengine.values import Json, as_text
from flowengine.views import wording
from flowengine.views.comparison import Change, compare
from flowengine.views.report import Report, gap_lines
from flowengine.views.styled import Line, Span, fitted, plain, table, wrapped
from flowengine.views.tree_rows import PIPED_WIDTH, title

_MAX_CHANGES, _MAX_LINES, _MAX_ROWS_A_LINE = 20, 24, 4
_STYLES = {"-": "red", "+": "green"}


class DiffReport:
    def __init__(self, a: Report, b: Report) -> None:
        self._sides = {"a": a, "b": b}
        self._found = compare(a.tree, b.tree)

    def as_json(self) -> Json:
        found = self._found
        return {
            "same": found.first is None,
            "first": found.first and asdict(found.first),
            **{name: side.summary() | {"gaps": side.gaps()} for name, side in self._sides.items()},
            "setup": [asdict(change) for change in found.setup],
            "differences": [asdict(change) for change in found.changes],
        }

    def lines(self, width: int | None, unfold: bool = False) -> Iterator[Line]:
        found = self._found
        if found.first:
            yield [("First difference  ", "bold yellow"), *_place(found.first)]
            yield from _diff_lines(found.first, width, unfold)
            if found.first.what == "presence":
                yield self._one_sided_row(found.first, width)
        else:
            same = f"  in what was asked, said or done, at {len(found.rows) - 1:,} addresses"
            yield [("No difference", "bold green"), (same, "dim")]
        yield []
        yield from self._totals(width)
        gaps = [f"{n.upper()}: {gap}" for n, side in self._sides.items() for gap in side.gaps()]
        yield from gap_lines(gaps, width)
        for change in found.setup:
            yield from ([], [("Different setup  ", "bold"), (change.what, "cyan")])
            yield from _diff_lines(change, width, unfold)
        if later := found.changes[1:]:
            yield from ([], [(counted(len(later), "later difference"), "bold")])
        for change in later if unfold else later[:_MAX_CHANGES]:
            yield [("  ", ""), *_place(change)]
            if unfold:
                yield from _diff_lines(change, width, unfold, "    ")
            elif change.what != "presence":
                for line in _sides_in_brief(change):
                    yield fitted(line, width or PIPED_WIDTH)
        if len(later) > _MAX_CHANGES and not unfold:
            yield [(f"  and {len(later) - _MAX_CHANGES:,} more, which --all shows", "dim")]

    def _one_sided_row(self, change: Change, width: int | None) -> Line:
        side, sign = ("b", "+") if change.a is None else ("a", "-")
        node = self._sides[side].tree.nodes[change.at]
        return fitted([(f"  {sign} ", _STYLES[sign]), *title(node)], width or PIPED_WIDTH)

    def _totals(self, width: int | None) -> list[Line]:
        def row(label: Span, run: Json) -> list[Span]:
            time, cost = wording.duration(run["seconds"]), wording.cost(run["cost_usd"])
            turns, tokens = f"{run['turns']:,}", f"{run['usage'].get('total_tokens', 0):,}"
            status = wording.outcome(run["status"], run["reason"])
            return [label, (run["run"], ""), status, *plain(time, turns, tokens, cost)]

        a, b = (side.summary() for side in self._sides.values())
        head = ("", "run", "status~", ">time?", ">turns?", ">tokens?", ">cost")
        return table(head, [row(("- A", "red"), a), row(("+ B", "green"), b)], width)


def _place(change: Change) -> Line:
    what = change.what.replace("_", " ")
    if change.what == "presence":
        what = "only in B" if change.a is None else "only in A"
    return [(change.at or "the run", "bold"), (f"  {what}", "cyan")]


def _from_difference(a: str, b: str, before: int = 20) -> tuple[str, str]:
    """Two texts without most of the beginning that they share."""
    skip = len(commonprefix([a, b])) - before  # noqa: RUF071 (texts, not paths)
    return (f"…{a[skip:]}", f"…{b[skip:]}") if skip > before else (a, b)


def _sides_in_brief(change: Change) -> Iterator[Line]:
    a, b = ("(none)" if side is None else as_text(side) for side in (change.a, change.b))
    for sign, text in zip("-+", _from_difference(a, b), strict=True):
        yield [(f"    {sign} {wording.brief(text)}", _STYLES[sign])]


def _diff_lines(change: Change, width: int | None, unfold: bool, indent: str = "  ") -> list[Line]:
    if change.what == "presence":
        return []
    diff, room = change.lines(), max(10, (width or PIPED_WIDTH) - len(indent) - 2)
    removed, added = ([n for n, line in enumerate(diff) if line[0] == sign] for sign in "-+")
    for old, new in zip(removed, added, strict=False):
        if not unfold and max(len(diff[old]), len(diff[new])) > room * _MAX_ROWS_A_LINE:
            a, b = _from_difference(diff[old][1:], diff[new][1:], room // 2)
            diff[old], diff[new] = f"-{a}", f"+{b}"
    lines: list[Line] = []
    is_cut = len(diff) > _MAX_LINES and not unfold
    for line in diff[:_MAX_LINES] if is_cut else diff:
        sign, style = line[0].replace("@", "⋮"), _STYLES.get(line[0], "dim")
        rows = wrapped(line[1:], room)
        for row in islice(rows, None if unfold else _MAX_ROWS_A_LINE):
            lines.append([(f"{indent}{sign} {row}", style)])
        is_cut |= next(rows, None) is not None
    if is_cut:
        lines.append([(f"{indent}… --all shows the rest.", "dim")])
    return lines
