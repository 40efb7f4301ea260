"""Confusion tables, for the scores that compare an answer with a label."""

from collections import Counter

from flowengine.evals.outcome import Outcome
from flowengine.values import Json

MAX_LABELS, _MAX_STRAYS, _MAX_PAIRS = 30, 4, 15


def confusion_data(outcome: Outcome) -> list[Json]:
    return [
        {"variant": each.variant.name, "score": score, **_table(counts)}
        for score in outcome.evaluation.scores
        for each in outcome.variants
        if (counts := each.confusion.get(score))
    ]


def _table(counts: Counter[tuple[str, str | None]]) -> Json:
    """With too many labels for a table, it gives the pairs that are most often confused."""
    labels = sorted({label for label, _ in counts})
    if len(labels) > MAX_LABELS:
        wrong = Counter({pair: n for pair, n in counts.items() if pair[0] != pair[1]})
        return {"pairs": [[*pair, n] for pair, n in wrong.most_common(_MAX_PAIRS)]}
    strays: Counter[str] = Counter()
    for (_, answer), count in counts.items():
        if answer is not None and answer not in labels:
            strays[answer] += count
    named = [*labels, *(answer for answer, _ in strays.most_common(_MAX_STRAYS))]
    other, none = len(named), len(named) + 1
    cells = {label: [0] * (len(named) + 2) for label in labels}
    for (label, answer), count in counts.items():
        column = none if answer is None else named.index(answer) if answer in named else other
        cells[label][column] += count
    return {"labels": labels, "answers": named, "cells": list(cells.values())}
