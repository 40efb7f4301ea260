"""Two runs, for `flow trace diff`: the first difference, the totals, and then the rest."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby, islice

from flowengine.text import common_length, counted
from flowengine.trace.events import parent_of
from flowengine.values import Json, as_text
from flowengine.views import wording
from flowengine.views.comparison import Change, compare
from flowengine.views.line_diff import DiffLine
from flowengine.views.report import Report, gap_lines
from flowengine.views.styled import Line, Span, block, fitted, plain, table, wrapped
from flowengine.views.tree_rows import PIPED_WIDTH, title
from flowengine.views.tries import cost_sum

_MAX_CHANGES, _MAX_LINES, _MAX_ROWS_A_LINE = 20, 24, 4
_CONTEXT = 2  # unchanged lines around a change
_FIGURES = ("total_tokens", "cost_usd")
_MAX_RUN = 8  # of lines that only one side has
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
            **{name: _side_json(side) for name, side in self._sides.items()},
            "setup": [asdict(change) for change in found.setup],
            "differences": [asdict(change) for change in found.changes],
            "items": [
                {"at": at, **item._asdict()} for at, item in found.items.items() if item.a != item.b
            ],
        }

    def lines(self, width: int | None, unfold: bool = False) -> Iterator[Line]:
        found = self._found
        named: set[str] = set()
        if found.first:
            yield [("First difference  ", "bold yellow"), *_place(found.first)]
            yield from self._item_line(found.first, named, width, "  ")
            yield from _diff_lines(found.first, width, unfold)
            if found.first.what == "presence":
                yield self._one_sided_row(found.first, width)
        else:
            same = f"  in what was asked, said or done, at {len(found.rows) - 1:,} addresses"
            yield [("No difference", "bold green"), (same, "dim")]
        yield []
        yield from self._totals(width)
        yield from self._like_for_like(width)
        gaps = [f"{n.upper()}: {gap}" for n, side in self._sides.items() for gap in side.gaps()]
        yield from gap_lines(gaps, width)
        for change in found.setup:
            yield from ([], [("Different setup  ", "bold"), (change.what, "cyan")])
            yield from _diff_lines(change, width, unfold)
        if later := found.changes[1:]:
            yield from ([], [(counted(len(later), "later difference"), "bold")])
        for change in later if unfold else later[:_MAX_CHANGES]:
            yield [("  ", ""), *_place(change)]
            yield from self._item_line(change, named, width, "    ")
            if unfold:
                yield from _diff_lines(change, width, unfold, "    ")
            elif change.what != "presence":
                for line in _sides_in_brief(change):
                    yield fitted(line, width or PIPED_WIDTH)
        if len(later) > _MAX_CHANGES and not unfold:
            yield [(f"  and {len(later) - _MAX_CHANGES:,} more, which --all shows", "dim")]

    def _item_line(
        self, change: Change, named: set[str], width: int | None, indent: str
    ) -> Iterator[Line]:
        """Names the item around a change, once."""
        at = change.at
        while at and at not in self._found.items:
            at = parent_of(at)
        if at not in named and (item := self._found.items.get(at)):
            named.add(at)
            sides = [f"{name} in {side}" for side, name in zip("AB", item[:2], strict=True) if name]
            text = f"{at} is {item.a if item.a == item.b else ' and '.join(sides)}"
            text += f", which A has at {item.moved_from}" if item.moved_from else ""
            yield fitted([(indent + text, "dim")], width or PIPED_WIDTH)

    def _like_for_like(self, width: int | None) -> Iterator[Line]:
        reused = [
            f"{name.upper()} reused {counted(side.unpaid.reused_turns, 'turn')}"
            for name, side in self._sides.items()
            if side.unpaid.reused_turns
        ]
        if not reused:
            return
        a, b = map(_side_json, self._sides.values())
        note = "Like for like counts those at what they used when they were recorded."
        yield from ([], *block(f"{' and '.join(reused)}, unpaid. {note}", width, "", "dim"))
        rows = []
        for label, key in (("paid", "paid"), ("like for like", "like_for_like")):
            tokens, costs = ([run[key][figure] for run in (a, b)] for figure in _FIGURES)
            cells = [f"{tokens[0]:,}", f"{tokens[1]:,}", _growth(*tokens)]
            rows.append(plain(label, *cells, *map(wording.cost, costs), _growth(*costs)))
        head = ("", ">tokens A?", ">tokens B?", ">change?", ">cost A", ">cost B", ">change")
        yield from table(head, rows, width)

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


def _side_json(side: Report) -> Json:
    summary, unpaid = side.summary(), side.unpaid
    tokens, cost = summary["usage"].get("total_tokens", 0), summary["cost_usd"]
    whole = tokens + unpaid.reused_tokens, cost_sum(cost, unpaid.reused_cost)
    return summary | {
        "gaps": side.gaps(),
        "reused_turns": unpaid.reused_turns,
        "paid": dict(zip(_FIGURES, (tokens, cost), strict=True)),
        "like_for_like": dict(zip(_FIGURES, whole, strict=True)),
    }


def _growth(a: float | None, b: float | None) -> str:
    return f"{(b - a) / a:+.0%}" if a and b is not None else ""


def _place(change: Change) -> Line:
    what = change.what.replace("_", " ")
    if change.what == "presence":
        what = "only in B" if change.a is None else "only in A"
    return [(change.at or "the run", "bold"), (f"  {what}", "cyan")]


def _from_difference(a: str, b: str, before: int = 20) -> tuple[str, str]:
    """Two texts without most of the beginning that they share."""
    skip = common_length([a, b]) - before
    return (f"…{a[skip:]}", f"…{b[skip:]}") if skip > before else (a, b)


def _sides_in_brief(change: Change) -> Iterator[Line]:
    a, b = ("(none)" if side is None else as_text(side) for side in (change.a, change.b))
    for sign, text in zip("-+", _from_difference(a, b), strict=True):
        yield [(f"    {sign} {wording.brief(text)}", _STYLES[sign])]


def _shortened(line: DiffLine, kept: int) -> str:
    """Without most of what it shares with its counterpart."""
    if len(line.pieces) == 1:
        return line.pieces[0]
    pieces = list(line.pieces)
    for n in range(0, len(pieces), 2):
        if len(piece := pieces[n]) > 2 * kept + 1:
            head, tail = piece[:kept] if n else "", piece[-kept:] if n < len(pieces) - 1 else ""
            pieces[n] = f"{head}…{tail}"
    return "".join(pieces)


def _excerpt(diff: list[DiffLine], room: int, unfold: bool) -> Iterator[tuple[str, str]]:
    """Each changed line and its neighbours, with its sign. `⋮` stands for what is left out."""
    passed = lines_of_a = 0
    for sign, group in groupby(diff, key=lambda line: line.sign):
        run = list(group)
        head, tail = (len(run), 0) if unfold else (_MAX_RUN - 1, 1)
        is_last = passed + len(run) == len(diff)
        if sign == " ":
            head, tail = _CONTEXT if passed else 0, 0 if is_last else _CONTEXT
        passed, lines_of_a = passed + len(run), lines_of_a + (0 if sign == "+" else len(run))
        left_out = range(head, len(run) - tail)
        for n, line in enumerate(run):
            if n not in left_out:
                is_long = not unfold and sum(map(len, line.pieces)) > room * _MAX_ROWS_A_LINE
                yield sign, _shortened(line, room // 4) if is_long else "".join(line.pieces)
            elif n == head and sign != " ":
                yield "⋮", f"{counted(len(left_out), 'more line')}, which --all shows"
            elif n == head and not is_last:
                yield "⋮", f"line {lines_of_a - tail + 1:,}"


def _diff_lines(change: Change, width: int | None, unfold: bool, indent: str = "  ") -> list[Line]:
    if change.what == "presence":
        return []
    room = max(10, (width or PIPED_WIDTH) - len(indent) - 2)
    diff = list(_excerpt(change.diff(), room, unfold))
    lines: list[Line] = []
    is_cut = len(diff) > _MAX_LINES and not unfold
    for sign, text in diff[:_MAX_LINES] if is_cut else diff:
        style, rows = _STYLES.get(sign, "dim"), wrapped(text, room)
        for row in islice(rows, None if unfold else _MAX_ROWS_A_LINE):
            lines.append([(f"{indent}{sign} {row}", style)])
        is_cut |= next(rows, None) is not None
    if is_cut:
        lines.append([(f"{indent}… --all shows the rest.", "dim")])
    return lines
