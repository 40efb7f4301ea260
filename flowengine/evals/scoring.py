"""The scores of a variant's rows. Memory holds numbers, and outputs stay on disk."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from flowengine.batch.survey import read_if_begun
from flowengine.compiler.plan import BUDGETS
from flowengine.evals.batches import Part, Repeat
from flowengine.evals.data import row_variable
from flowengine.evals.judges import verdict_of
from flowengine.evals.reading import Evaluation, Variant
from flowengine.evals.scores import JudgeScore, Score, Scored, TemplateScore
from flowengine.runs import QUOTA, flag_of
from flowengine.runs.results import Result
from flowengine.templates import RenderError
from flowengine.text import one_line
from flowengine.trace.codec import Trace
from flowengine.trace.events import PROVIDER
from flowengine.trace.journal import Clock
from flowengine.trace.tally import Tally
from flowengine.values import Json


@dataclass
class Errors:
    """Those of one score."""

    first: str
    is_broken: bool = False
    count: int = 0


@dataclass
class VariantScores:
    variant: Variant
    repeats: Sequence[Repeat]
    #: By the score, each repeat's value for each row.
    values: dict[str, list["array[float]"]] = field(default_factory=dict)
    #: By the score, how often each label met each answer. None is no answer.
    confusion: dict[str, Counter[tuple[str, str | None]]] = field(default_factory=dict)
    errors: dict[str, Errors] = field(default_factory=dict)
    statuses: Counter[str] = field(default_factory=Counter)
    cut_short: Counter[str] = field(default_factory=Counter)
    waiting: Result | None = None  # the first such row
    seconds: list[float] = field(default_factory=list)

    def by_row(self, score: str) -> list[float]:
        """A row's repeats are not independent, so they count as one value."""
        return [
            round(math.fsum(each) / len(each), 6) for each in zip(*self.values[score], strict=True)
        ]


def used_by(parts: Sequence[Part]) -> Json:
    results = [part.batch.results for part in parts]
    usage = {counter: sum(each.usage[counter] for each in results) for counter in Tally().usage}
    cost, saved = _sum(r.cost_usd for r in results), _sum(r.cache_saved_usd for r in results)
    return {"usage": usage, "cost_usd": cost, "cache_saved_usd": saved}


def _sum(amounts: Iterable[float | None]) -> float | None:
    found = list(amounts)
    return None if None in found else round(math.fsum(filter(None, found)), 10)


def trace_of(part: Part, result: Result) -> Trace | None:
    return read_if_begun(part.batch.store, result.run) if result.run else None


def judgement(repeat: Repeat, name: str, index: int) -> Result | None:
    judge = repeat.judges[name]
    return judge.batch.results.get(judge.indexes[index]) if index in judge.indexes else None


def score_variant(
    evaluation: Evaluation, variant: Variant, repeats: Sequence[Repeat]
) -> VariantScores:
    found = VariantScores(variant, repeats)
    for repeat in repeats:
        for name in evaluation.scores:
            found.values.setdefault(name, []).append(array("d"))
        for index, result in enumerate(repeat.runs.batch.results):
            _count_run(found, result, trace_of(repeat.runs, result))
            row = row_variable(variant.rows[index])
            for name, score in evaluation.scores.items():
                scored = _score(found, repeat, index, name, score, result, row)
                found.values[name][-1].append(scored.value)
                if scored.error:
                    _count_error(found, name, variant.rows[index].number, scored)
                if isinstance(score, TemplateScore) and (pair := _labels(score, result, row)):
                    found.confusion.setdefault(name, Counter())[pair] += 1
    return found


def status_of(result: Result) -> str:
    """A call of a tool that `tools` does not cover ends its run as `diverged`."""
    return "failed" if result.status == "diverged" else result.status


def cut_short_by(result: Result, trace: Trace | None) -> str | None:
    """`waiting`, `interrupted`, `quota` or a budget's flag. None if it ended on its own merits."""
    if result.reason == PROVIDER:
        return "interrupted"
    if result.status in ("waiting", "interrupted"):
        return result.status
    if result.status == "stopped" and result.reason == QUOTA:
        return QUOTA
    if result.status == "stopped" and result.reason in BUDGETS:
        is_own = result.run and not (trace and trace.ending and trace.ending.met_batch_budget)
        return None if is_own else flag_of(result.reason)
    return None


def _count_run(found: VariantScores, result: Result, trace: Trace | None) -> None:
    found.statuses[status_of(result)] += 1
    if cause := cut_short_by(result, trace):
        found.cut_short[cause] += 1
    if cause == "waiting":
        found.waiting = found.waiting or result
    if trace and trace.events:
        found.seconds.append(max(map(Clock().advance, trace.events)))


def _score(
    found: VariantScores,
    repeat: Repeat,
    index: int,
    name: str,
    score: Score,
    result: Result,
    row: Json,
) -> Scored:
    if result.status != "completed":
        return Scored()
    if not isinstance(score, JudgeScore):
        return score(result.output, row)
    judged = judgement(repeat, name, index)
    assert judged
    trace = None if judged.status == "completed" else trace_of(repeat.judges[name], judged)
    if cause := cut_short_by(judged, trace):
        found.cut_short[cause] += 1
        return Scored()
    return verdict_of(judged)


def _count_error(found: VariantScores, name: str, row: int, scored: Scored) -> None:
    text = f"in row {row}, {one_line(scored.error or '', 300)}"
    errors = found.errors.setdefault(name, Errors(text))
    if scored.is_broken and not errors.is_broken:
        errors.first, errors.is_broken = text, True
    errors.count += 1


def _labels(score: TemplateScore, result: Result, row: Json) -> tuple[str, str | None] | None:
    label = answer = None
    with suppress(RenderError):
        if score.sides:
            label = one_line(score.sides[0].text({"row": row}), 80)
            if result.status == "completed":
                answer = one_line(score.sides[1].text({"output": result.output}), 80)
    return None if label is None else (label, answer)
