"""A review as a comment on a pull request. It holds nothing of a stored run but a count."""

import re
from collections.abc import Sequence

from flowengine.diff import report
from flowengine.diff.review import Review
from flowengine.text import counted, one_line

#: In bytes, for each list. Together they stay under GitHub's 65,536 characters.
_WIDENING, _OTHERS, _RUNS, _NOTES = 36_000, 12_000, 5_000, 4_000
_MAX_LINE = 700


def _code(text: str) -> str:
    """In a code span, GitHub makes no link, image, mention or HTML of it."""
    return f"`{one_line(text, _MAX_LINE).replace('`', chr(39))}`"


def _text(sentence: str) -> str:
    """Names stand between backticks. One that holds a backtick itself must not get out of them."""
    pieces = one_line(sentence, _MAX_LINE).split("`")
    prose, names = pieces[::2], pieces[1::2]
    is_plain = all(re.fullmatch(r"[A-Za-z0-9 ,.:;()$'…-]*", piece) for piece in prose)
    is_linked = any(re.search(r"(?i)www\.|GH-\d|:\w+:", piece) for piece in prose)
    if is_plain and not is_linked and len(pieces) % 2 and all(names) and all(prose[1:-1]):
        return "`".join(pieces)
    return _code(sentence)


def _list(items: Sequence[str], room: int) -> list[str]:
    kept: list[str] = []
    for item in items:
        if (room := room - len(item.encode()) - 3) < 0:
            return [*kept, f"- And {len(items) - len(kept):,} more. `flow diff` lists them all."]
        kept.append(f"- {item}")
    return kept


def markdown(review: Review) -> str:
    base = f"{_code(review.revision)} ({review.commit[:7]})"
    lines = [f"### {_code(review.file)} against {base}", "", f"**{report.verdict(review)}**"]
    if review.notes:
        lines += ["", *_list([_text(note) for note in review.notes], _NOTES)]
    for heading, widens, room in (("Widens", True, _WIDENING), ("Does not widen", False, _OTHERS)):
        changes = (change for change in review.changes if change.widens == widens)
        if items := [f"{_code(f'{c.file}:{c.line}')} {_text(c.message)}" for c in changes]:
            lines += ["", f"#### {heading}", "", *_list(items, room)]
    lines += ["", "#### Worst case", ""]
    lines += [f"- {name.title()}: {_text(worst)}" for name, worst in report.worst_cases(review)]
    if review.runs.count:
        lines += ["", "#### Stored runs", "", report.runs_summary(review.runs)]
    if groups := report.by_line(review.runs):
        items = [f"{_code(place)} {counted(len(runs), 'run')}" for place, runs in groups]
        lines += ["", *_list(items, _RUNS)]
    return "\n".join(lines)
