"""What the scores come to: means, changes and the verdict."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flowengine.evals.baseline import Baseline
from flowengine.evals.intervals import Estimate, change_of, mean_of
from flowengine.evals.reading import Evaluation
from flowengine.evals.scoring import VariantScores, used_by
from flowengine.runs import QUOTA
from flowengine.text import counted
from flowengine.values import Json

_ROUNDING = 1e-9


def span(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.low:{sign}.3f} to {estimate.high:{sign}.3f}"


def drop_of(change: Estimate, max_drop: float) -> str | None:
    """A change from the baseline in words, if it fails."""
    drop = f"{-change.mean:.3f} from the baseline, which is more than"
    if change.high < 0:
        return f"{drop} noise ({span(change, '+')})"
    return f"{drop} `max_drop`, {max_drop:g}" if -change.mean > max_drop + _ROUNDING else None


class Figures(NamedTuple):
    """One score of one variant."""

    mean: Estimate
    change: Estimate | None  # from the first variant
    since: Estimate | None  # the change from the baseline
    paired: int  # the rows that the baseline has too
    failures: list[str]


@dataclass
class Outcome:
    evaluation: Evaluation
    variants: Sequence[VariantScores]
    baseline: Baseline | None
    was_interrupted: bool = False
    gaps: list[str] = field(default_factory=list)  # why the scores are not whole
    notes: list[str] = field(default_factory=list)
    figures: dict[tuple[str, str], Figures] = field(default_factory=dict)  # by variant and score
    has_dropped = False

    def __post_init__(self) -> None:
        self.gaps += self._cut_short()
        for each in self.variants:
            self._note_errors(each)
        for each in self.variants:
            for score in self.evaluation.scores:
                self.figures[each.variant.name, score] = self._figures(each, score)
        if self.is_whole:
            self._note_too_few_rows()

    @property
    def is_whole(self) -> bool:
        return not (self.gaps or self.was_interrupted)

    @property
    def failures(self) -> list[str]:
        return [failure for figures in self.figures.values() for failure in figures.failures]

    @property
    def status(self) -> str:
        if not self.is_whole:
            return "interrupted" if self.was_interrupted else "incomplete"
        return "failed" if self.failures else "passed"

    @property
    def reasons(self) -> list[str]:
        """What follows the verdict."""
        if self.status != "passed":
            return [*self.gaps, *self.failures]
        met = ["Every mean reaches its `expect`."] if self.evaluation.spec.expect else []
        if self.baseline:
            met.append("No score has clearly dropped from the baseline.")
        return met or ["Nothing could fail: there is no `expect` and no baseline."]

    def _figures(self, each: VariantScores, score: str) -> Figures:
        name, first, values = each.variant.name, self.variants[0], each.by_row(score)
        change = None if each is first else change_of(zip(first.by_row(score), values, strict=True))
        then = self.baseline.scores.get((name, score), {}) if self.baseline else {}
        since = change_of((then[index], values[index]) for index in then) if then else None
        figures = Figures(mean_of(values), change, since, len(then), [])
        if self.is_whole:  # Else the rows that did not run would be read as a drop.
            self._check(f"`{score}` of `{name}`", self.evaluation.spec.expect.get(score), figures)
        return figures

    def _check(self, subject: str, expected: float | None, figures: Figures) -> None:
        mean, since, max_drop = figures.mean.mean, figures.since, self.evaluation.spec.max_drop
        if expected is not None and mean < expected - _ROUNDING:
            shown = f"{mean:.3f}" if round(mean, 3) < expected else f"{mean:g}"
            figures.failures.append(f"{subject} is {shown}, under the expected {expected:g}.")
        if since and (drop := drop_of(since, max_drop)):
            self.has_dropped = True
            figures.failures.append(f"{subject} has dropped by {drop}.")

    def _note_too_few_rows(self) -> None:
        """Where an interval holds both no change and a drop that matters."""
        max_drop = self.evaluation.spec.max_drop
        unsure = [
            (since.low, f"`{score}` of `{variant}`", since, figures.paired)
            for (variant, score), figures in self.figures.items()
            if (since := figures.since) and since.low < -max_drop < 0 <= since.high
        ]
        if unsure:
            _, subject, widest, rows = min(unsure)
            others = f" The same goes for {len(unsure) - 1} more." if unsure[1:] else ""
            self.notes.append(
                f"The rows are too few to tell whether {subject} has dropped: on "
                f"{counted(rows, 'row')}, its change may be anything from {span(widest, '+')}."
                f"{others} Add rows, or use --repeat."
            )

    def _note_errors(self, each: VariantScores) -> None:
        name = each.variant.name
        lost = {s: n for s, n in each.statuses.items() if s in ("failed", "stopped")}
        if lost and not each.cut_short:
            counts = " and ".join(f"{count:,} {status}" for status, count in lost.items())
            runs = counted(each.statuses.total(), "run")
            retry = " --retry-failed goes on with them." if "failed" in lost else ""
            # A variant whose limit stops every row has been measured, if another has not stopped.
            compared = [each] if "failed" in lost else self.variants
            if any(variant.statuses["completed"] for variant in compared):
                self.notes.append(f"Of {runs} of `{name}`, {counts}, and scored 0.{retry}")
            else:
                self.gaps.append(f"No run of `{name}` completed: {counts}.{retry}")
        for score, errors in each.errors.items():
            runs = counted(errors.count, "run")
            text = f"`{score}` could not score {runs} of `{name}`: {errors.first.rstrip('.')}."
            if not errors.is_broken:
                self.notes.append(f"{text} Each counts as 0.")
            elif score in self.evaluation.judges:
                self.gaps.append(f"{text} Fix that, and add --retry-failed.")
            else:
                place = self.evaluation.scores[score].node.place
                self.gaps.append(f"{text} Fix the score at {place}; that costs no run.")

    def _cut_short(self) -> list[str]:
        causes = sum((each.cut_short for each in self.variants), Counter[str]())
        lines = []
        for cause, count in causes.items():
            runs = counted(count, "run")
            if cause == "interrupted":
                lines.append(f"{runs} did not finish. The same command goes on.")
            elif cause == "waiting":
                lines.append(f"{runs} had to wait for a person. {self._how_to_decide()}")
            elif cause == QUOTA:
                lines.append(f"A quota cut {runs} short. When it has room, the command goes on.")
            else:
                lines.append(f"{cause} cut {runs} short. The command goes on with a higher one.")
        return lines

    def _how_to_decide(self) -> str:
        each = next(each for each in self.variants if each.waiting)
        assert each.waiting
        if not each.repeats[0].runs.setup.stubs:
            resume = f"Decide each, starting with `flow resume {each.waiting.run}`, and start again"
            return f"{resume}; or decide for all rows under `approvals` and `answers`."
        if each.waiting.reason == "in_doubt":
            return (
                f"A real tool was cut off: see `flow trace show {each.waiting.run}`. If it may "
                "run twice, mark it `idempotent`, which runs all rows again."
            )
        return "Decide for all rows under `approvals` and `answers`."

    def variant_json(self, each: VariantScores) -> Json:
        used = used_by([repeat.runs for repeat in each.repeats])
        judges = [part for repeat in each.repeats for part in repeat.judges.values()]
        cost, seconds = used["cost_usd"], each.seconds
        return {
            "rows": len(each.variant.rows),
            "statuses": dict(each.statuses),
            **used,
            "cost_usd_per_row": cost and round(cost / each.statuses.total(), 10),
            "seconds_per_row": round(math.fsum(seconds) / len(seconds), 3) if seconds else None,
            "judges": used_by(judges),
            "scores": {name: self._score_json(each, name) for name in self.evaluation.scores},
        }

    def _score_json(self, each: VariantScores, score: str) -> Json:
        mean, change, since, paired, failures = self.figures[each.variant.name, score]
        return {
            **mean._asdict(),
            "change": change and change._asdict(),
            "baseline": since and {**since._asdict(), "rows": paired},
            "expect": self.evaluation.spec.expect.get(score),
            "errors": each.errors[score].count if score in each.errors else 0,
            "failures": failures,
        }

    def as_json(self) -> Json:
        variants = {each.variant.name: self.variant_json(each) for each in self.variants}
        about = {"status": self.status, "reasons": self.reasons, "notes": self.notes}
        return {**about, "repeat": len(self.variants[0].repeats), "variants": variants}
