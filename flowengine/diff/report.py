"""A review for a terminal and as JSON, and the sentences that every form shares."""

from collections.abc import Iterator

from flowengine.diff.replays import Different, Replays
from flowengine.diff.review import Review
from flowengine.text import counted
from flowengine.values import Json
from flowengine.views.styled import Line, block, wrapped

_MAX_RUNS_NAMED = 3


def as_json(review: Review) -> Json:
    found = review.runs
    fields = ("run", "at", "file", "line")
    different = [{name: getattr(run, name) for name in fields} for run in found.different]
    others = {"already_different": found.already_different, "skipped": found.skipped}
    runs = {"same": found.same, "different": different} | {k: n for k, n in others.items() if n}
    before = review.before.as_json() if review.before else None
    return {
        "changes": [change._asdict() for change in review.changes],
        "worst_case": {"before": before, "after": review.after.as_json()},
        "runs": runs,
    } | ({"notes": review.notes} if review.notes else {})


def verdict(review: Review) -> str:
    if not review.changes:
        return "No change."
    count, changes = len(review.widening), counted(len(review.changes), "change")
    if count == len(review.changes) == 1:
        return "1 change, which widens what it may do."
    if not count:
        return f"{changes}. Nothing widens what it may do."
    return f"{changes}, of which {count:,} {'widens' if count == 1 else 'widen'} what it may do."


def worst_cases(review: Review) -> list[tuple[str, str]]:
    if review.before is None:
        return [("now", str(review.after))]
    if str(review.before) == str(review.after):
        return [("unchanged", str(review.after))]
    return [("before", str(review.before)), ("after", str(review.after))]


def runs_summary(runs: Replays) -> str:
    if not runs.count:
        return "None was replayed."
    counts = {
        "the same": runs.same,
        "would have gone otherwise": len(runs.different),
        "already differed from the base": runs.already_different,
        "could not be replayed": runs.skipped,
    }
    told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"Of the latest {runs.count:,}: {told}."


def by_line(runs: Replays) -> list[tuple[str, list[Different]]]:
    """The line with the most runs first."""
    groups: dict[str, list[Different]] = {}
    for run in runs.different:
        groups.setdefault(f"{run.file}:{run.line}", []).append(run)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _rows(rows: list[tuple[str, str]], width: int | None, style: str) -> Iterator[Line]:
    size = max(len(label) for label, _ in rows) + 2
    for label, text in rows:
        if width and size > width // 3:
            yield [("  ", ""), (label, style)]
            yield from block(text, width, "    ")
            continue
        for number, line in enumerate(wrapped(text, width and width - size - 2)):
            yield [("  ", ""), (("" if number else label).ljust(size), style), (line, "")]


def lines(review: Review, width: int | None) -> Iterator[Line]:
    title = f"{review.file} against {review.revision} ({review.commit[:7]})"
    yield from block(title, width, "", "bold")
    yield from block(verdict(review), width, "", "red" if review.widening else "green")
    for note in review.notes:
        yield from block(note, width, "", "yellow")
    for heading, widens, style in (("Widens", True, "red"), ("Does not widen", False, "dim")):
        if rows := [
            (f"{c.file}:{c.line}", c.message) for c in review.changes if c.widens == widens
        ]:
            yield from ([], [(heading, "bold")])
            yield from _rows(rows, width, style)
    yield from ([], [("Worst case", "bold")])
    yield from _rows(worst_cases(review), width, "dim")
    yield from ([], [("Stored runs", "bold")])
    yield from block(runs_summary(review.runs), width)
    rows = []
    for place, runs in by_line(review.runs):
        first, rest = runs[0], len(runs) - _MAX_RUNS_NAMED
        names = ", ".join(run.run for run in runs[:_MAX_RUNS_NAMED])
        at, more = f" at `{first.at}`" if first.at else "", f" and {rest} more" if rest > 0 else ""
        rows.append((place, f"{counted(len(runs), 'run')}{at}: {first.message}\n{names}{more}"))
    if rows:
        yield from _rows(rows, width, "yellow")
        command = f"flow replay {review.runs.different[0].run} --workflow {review.file}"
        yield from block(f"See one with: {command}", None, style="dim")
