"""Two runs' differences as the page's data."""

from flowengine.values import Json
from flowengine.views.comparison import Change, compare
from flowengine.views.page.content import bounded
from flowengine.views.tree import Tree


def comparison_data(a: Tree, b: Tree) -> Json:
    comparison = compare(a, b)
    # Every item of a `for_each` has the same change of a system prompt, so each diff is there once.
    numbers: dict[tuple[str, str], int] = {}
    diffs: list[list[str | list[str]]] = []

    def data_of(change: Change) -> Json:
        data: Json = {"at": change.at, "what": change.what}
        if change.what == "presence":
            return data | {"only": "A" if change.a else "B"}
        if (number := numbers.setdefault(change.texts(), len(diffs))) == len(diffs):
            diffs.append(_lines(change))
        return data | {"diff": number}

    first = comparison.first
    return {
        "first": first and data_of(first),
        "focus": first.at if first else "",
        "setup": [data_of(change) for change in comparison.setup],
        "rows": [
            {"at": row.at, "state": row.state, "changes": [data_of(c) for c in row.changes]}
            for row in comparison.rows
        ],
        "moved": {at: item.moved_from for at, item in comparison.items.items() if item.moved_from},
        "diffs": diffs,
    }


def _lines(change: Change) -> list[str | list[str]]:
    """An unchanged line is its text. A changed one is its sign, and then its pieces."""
    return [
        bounded(pieces[0]) if sign == " " else [sign, *map(bounded, pieces)]
        for sign, pieces in change.diff()
    ]
