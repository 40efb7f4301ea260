"""An eval file with its workflow and its data, all checked."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flowengine.batch.rows import Row, read_rows
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import is_eval_file
from flowengine.errors import Invalid
from flowengine.evals.doubles import Doubles
from flowengine.evals.score_reading import ScoreReader
from flowengine.evals.scores import JudgeScore, Score
from flowengine.evals.spec import EvalSpec
from flowengine.evals.variants import Flags as Flags
from flowengine.evals.variants import compile_variants
from flowengine.spec.diagnostics import Diagnostic, Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.source import Files, Unreadable
from flowengine.testing.cases import workflow_of
from flowengine.text import counted, suggest
from flowengine.values import Json


class Variant(NamedTuple):
    name: str
    plan: Plan
    rows: list[Row]  # typed by its own inputs
    shared: Json  # the inputs of `-i`


@dataclass(frozen=True)
class Evaluation:
    file: str
    root: YamlNode
    spec: EvalSpec
    variants: list[Variant]
    scores: dict[str, Score]
    doubles: Doubles
    sources: list[str]  # the files that it reads
    warnings: list[Diagnostic]
    notes: list[str]  # what was passed over in the data

    @property
    def rows(self) -> list[Row]:
        return self.variants[0].rows

    @property
    def judges(self) -> dict[str, JudgeScore]:
        return {name: s for name, s in self.scores.items() if isinstance(s, JudgeScore)}

    @property
    def size(self) -> str:
        counts = {"row": len(self.rows), "variant": len(self.variants), "score": len(self.scores)}
        return ", ".join(counted(count, noun) for noun, count in counts.items())


def read_evaluation(path: str, flags: Flags) -> Evaluation:
    """`path` may also be the workflow beside it. Raises Invalid, or InvalidFile."""
    files, problems = Files(Path.cwd()), Diagnostics()
    file = files.name_of(_eval_file(path))
    root = _document(file, files, problems)
    spec = root and parse(EvalSpec, root, problems)
    if not (root and spec):
        raise InvalidFile(problems.sorted())
    workflow, data = (
        workflow_of(root, spec.workflow, files, problems),
        files.beside(file, spec.data),
    )
    plans = compile_variants(root / "variants", workflow, flags, problems) if workflow else {}
    names = dict((root / "scores").entries())
    for name in spec.expect:
        if name not in names:
            hint = suggest(name, names, "scores")
            problems.error((root / "expect" / name).key, f"unknown score `{name}`", hint)
    if not os.path.isfile(data):
        hint = files.hint_for_missing(data) or "name a CSV or JSON Lines file, as seen from here"
        problems.error((root / "data").place, f"there is no file `{data}`", hint)
    if not (plans and os.path.isfile(data)):
        raise InvalidFile(problems.sorted())
    doubles = Doubles(root, spec, list(plans.values()), problems)
    try:
        variants, notes = _with_rows(plans, data, flags)
    except Invalid as error:
        raise Invalid("\n\n".join(map(str, [*problems.sorted(), error]))) from None
    reader = ScoreReader(list(plans.values()), variants[0].rows, files, flags, problems)
    scores = reader.scores(root / "scores")
    problems.raise_errors()
    of_plans = {str(found): found for plan in plans.values() for found in plan.warnings}
    return Evaluation(
        file=file,
        root=root,
        spec=spec,
        variants=[variant._replace(rows=variant.rows[: flags.limit]) for variant in variants],
        scores=scores,
        doubles=doubles,
        sources=[file, data, *(name for plan in plans.values() for name in plan.files.sources)],
        warnings=[*of_plans.values(), *problems.sorted()],
        notes=notes,
    )


def _eval_file(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    if is_eval_file(path):
        return path
    if os.path.isfile(beside := f"{stem}.eval{suffix}"):
        return beside
    raise Invalid(
        f"{path} is not an eval file. The evaluation of NAME.yaml goes in NAME.eval.yaml beside "
        "it, with `data` and `scores`."
    )


def _document(file: str, files: Files, problems: Diagnostics) -> YamlNode | None:
    try:
        parsed = read_document(files.read(file), problems)
    except Unreadable as cause:
        hint = files.hint_for_missing(file) or ""
        raise Invalid(
            f"Cannot read {file}: {cause}. {hint[:1].upper()}{hint[1:]}".strip()
        ) from None
    if parsed and parsed.value is None:
        problems.error(parsed.place, "the file is empty", "add `data:` and `scores:`")
        return None
    return YamlNode.root(parsed) if parsed else None


def _with_rows(plans: dict[str, Plan], data: str, flags: Flags) -> tuple[list[Variant], list[str]]:
    """The data is read once for all variants that have the same inputs."""
    read: dict[str, tuple[list[Row], Json]] = {}
    variants, notes = [], list[str]()
    for name, plan in plans.items():
        declared = plan.root.inputs
        if (inputs := json.dumps(declared)) not in read:
            shared = read_inputs(declared, flags.pairs, flags.inputs_file)
            rows, notes = read_rows(data, declared, shared, has_other_columns=True)
            read[inputs] = rows, shared
        variants.append(Variant(name, plan, *read[inputs]))
    if len({len(variant.rows) for variant in variants}) > 1:
        raise Invalid(f"The variants find different rows in {data}. Give them the same inputs.")
    return variants, notes
