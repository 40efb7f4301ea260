"""The batches of an evaluation: one for each variant and repeat, and one for each judge of those.

A batch is named by what it runs, not by its variant's name. So an edit starts a new batch, and
undoing the edit or renaming a variant finds the old one.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from flowengine.batch.identity import id_of, limit_overrides, todays_version
from flowengine.batch.out import Out
from flowengine.batch.rows import Row
from flowengine.batch.survey import Survey
from flowengine.batch.work import Batch
from flowengine.compiler.plan import Plan
from flowengine.evals.judges import judge_row, judged_afresh
from flowengine.evals.reading import Evaluation, Variant
from flowengine.open_files import allow_open_files
from flowengine.runs.budgets import count_earlier_starts
from flowengine.runs.launch import Setup
from flowengine.runs.opening import check_environment
from flowengine.settings import flow_home
from flowengine.spec.overrides import parse_override
from flowengine.spec.source import seen_from
from flowengine.trace.batches import BatchRecord
from flowengine.trace.locate import default_store
from flowengine.trace.state import Spend
from flowengine.values import Json

_SPARE_FILES = 256


@dataclass
class Part:
    """A batch, with what its runs are given."""

    title: str
    batch: Batch
    survey: Survey
    out: Out
    setup: Setup
    is_local: bool
    #: Of a judge: by the index of a row that completed, the index of its judgement.
    indexes: Mapping[int, int] = field(default_factory=dict)

    def save(self) -> None:
        """OUT keeps the results of pruned traces, also for rows that this start left out."""
        kept = self.survey.in_out
        at = {result.run: index for index, result in enumerate(kept)}
        for result in self.batch.results:
            if result.run in at:
                kept.put(at[result.run], result)
            elif result.run:
                kept.append(result)
        self.out.write([], kept)
        self.batch.end()


@dataclass
class Repeat:
    """All rows of a variant, once."""

    runs: Part
    judges: dict[str, Part] = field(default_factory=dict)


class Batches:
    """Methods raise Invalid or OSError."""

    def __init__(self, evaluation: Evaluation, limits: Mapping[str, float], retry: bool) -> None:
        self._evaluation, self._limits, self._retry = evaluation, limits, retry
        self.store = default_store()
        self._id = id_of("eval", seen_from(self.store.home, Path(evaluation.file)))
        self._folder = flow_home().absolute() / "evals" / self._id
        self._equals: Counter[str] = Counter()
        self._judge_ids: dict[tuple[str, str], str] = {}
        self.repeats: dict[str, list[Repeat]] = {}  # by the variant
        self.pool = ""

    @property
    def runs(self) -> list[Part]:
        """The first repeat of every variant comes first."""
        return [each.runs for turn in zip(*self.repeats.values(), strict=True) for each in turn]

    @property
    def judges(self) -> list[Part]:
        repeats = (repeat for each in self.repeats.values() for repeat in each)
        return [part for repeat in repeats for part in repeat.judges.values()]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        other = f"Another `flow eval` is still running for {self._evaluation.file}"
        with self._out("eval").claimed(other):
            yield

    def begin(self, repeats: int, is_local: bool) -> None:
        """Find what is due, check its keys, and count what earlier starts have spent."""
        evaluation, judges = self._evaluation, self._evaluation.judges
        allow_open_files(2 * repeats * len(evaluation.variants) * (1 + len(judges)) + _SPARE_FILES)
        for variant in evaluation.variants:
            numbers = range(1, repeats + 1)
            self.repeats[variant.name] = [Repeat(self._runs(variant, n, is_local)) for n in numbers]
        surveys = [part.survey for part in self.runs]
        for name, judge in judges.items():
            version = todays_version(judge.plan, self._out("eval").path, {}).id
            for part in self.runs:
                judged = part.batch.record.id
                batch = self._name(judged, version, judge.criterion.source)
                self._judge_ids[judged, name] = batch
                if self._limits:
                    surveys.append(self._survey(batch, judge.plan, {}))
                    list(surveys[-1].row_states([], ()))
                    surveys[-1].in_out.close()
            if any(part.batch.due for part in self.runs):
                check_environment(judge.plan)
        self.pool = id_of(sorted(survey.record.id for survey in surveys))
        spent = reduce(Spend.plus, (survey.total_spent for survey in surveys))
        count_earlier_starts(BatchRecord(self.store, self.pool), self._limits, spent)

    def begin_judges(self) -> None:
        """For the rows that have completed."""
        for variant in self._evaluation.variants:
            for repeat in self.repeats[variant.name]:
                judged = repeat.runs.batch
                for name, judge in self._evaluation.judges.items():
                    rows, indexes = list[Row](), {}
                    for index, result in enumerate(judged.results):
                        if result.status == "completed":
                            indexes[index] = len(rows)
                            row = variant.rows[index]
                            rows.append(judge_row(judge, variant.plan, row, result.output))
                    survey = self._survey(self._judge_ids[judged.record.id, name], judge.plan, {})
                    labels = {"variant": variant.name, "judge": name}
                    title = f"{repeat.runs.title}, judge `{name}`"
                    repeat.judges[name] = self._part(title, survey, rows, {}, labels, Setup(), True)
                    repeat.judges[name].indexes = indexes

    def _runs(self, variant: Variant, repeat: int, is_local: bool) -> Part:
        plan, doubles = variant.plan, self._evaluation.doubles
        version = todays_version(plan, self._out("eval").path, variant.shared).id
        # A batch takes a limit for no change, but it can change a score.
        stops = [
            t for t in limit_overrides(plan.overrides) if parse_override(t).path[0] != "quotas"
        ]
        tools = doubles.identity, doubles.tool_versions(plan)
        batch = self._name(self._id, version, stops, tools, repeat)
        setup, labels = doubles.setup(plan), {"variant": variant.name, "repeat": str(repeat)}
        if setup.stubs:  # This keeps anything else from going on with the run, with real tools.
            labels["test"] = self._evaluation.file
        title = f"`{variant.name}`" + (f", repeat {repeat}" if repeat > 1 else "")
        survey = self._survey(batch, plan, variant.shared)
        return self._part(title, survey, variant.rows, variant.shared, labels, setup, is_local)

    def _name(self, *content: object) -> str:
        """Equal variants each get their own runs, which shows how much of a change is noise."""
        self._equals[name := id_of(*content)] += 1
        return id_of(name, self._equals[name])

    def _out(self, name: str) -> Out:
        return Out(str(self._folder / f"{name}.jsonl"), ())

    def _survey(self, batch: str, plan: Plan, shared: Json) -> Survey:
        out, record = self._out(batch), BatchRecord(self.store, batch)
        today = todays_version(plan, out.path, shared)
        survey = Survey(plan, record, today, out.results(), self._retry, "rerun")
        if any(plan is judge.plan for judge in self._evaluation.judges.values()):
            survey.is_void = judged_afresh(plan, self._retry)
        return survey

    def _part(
        self,
        title: str,
        survey: Survey,
        rows: Sequence[Row],
        shared: Json,
        labels: dict[str, str],
        setup: Setup,
        is_local: bool,
    ) -> Part:
        out, labels = self._out(survey.record.id), {"eval": self._evaluation.file, **labels}
        batch = Batch(survey.plan, survey.record, rows, out, labels, setup.stubs)
        batch.begin(survey, shared, self._limits, is_local)
        return Part(title, batch, survey, out, setup, is_local)
