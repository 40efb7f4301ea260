"""Two runs' differences as the page's data."""

from flowengine.values import Json
from flowengine.views.comparison import Change, compare
from flowengine.views.tree import Tree

_MAX_LINES = 60
_MAX_LINE_LENGTH = 600


def comparison_data(a: Tree, b: Tree) -> Json:
    comparison = compare(a, b)
    first = comparison.first
    return {
        "first": first and _change_data(first),
        "focus": first.at if first else "",
        "setup": [_change_data(change) for change in comparison.setup],
        "rows": [
            {"at": row.at, "state": row.state, "changes": [_change_data(c) for c in row.changes]}
            for row in comparison.rows
        ],
    }


def _change_data(change: Change) -> Json:
    data: Json = {"at": change.at, "what": change.what}
    if change.what == "presence":
        return data | {"only": "A" if change.a else "B", "lines": []}
    lines = change.lines()
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = ["@"]
    removed, added = (next((line for line in lines if line[0] == s), "") for s in "-+")
    # Two long lines may differ only far in, so changed lines are shown from just before there.
    pairs = enumerate(zip(removed[1:], added[1:], strict=False))
    shared = next((n for n, (x, y) in pairs if x != y), min(len(removed), len(added)))
    skip = shared - 40 if shared > _MAX_LINE_LENGTH // 3 else 0
    windows = [_window(line, skip if line in (removed, added) else 0) for line in lines]
    return data | {"lines": windows}


def _window(line: str, skip: int) -> str:
    text, end = line[1:], skip + _MAX_LINE_LENGTH
    return line[0] + ("…" if skip else "") + text[skip:end] + ("…" if len(text) > end else "")
