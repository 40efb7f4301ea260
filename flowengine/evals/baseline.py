"""A baseline: each row's scores under a digest of its inputs, a line a row, for version control."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from flowengine.batch.identity import id_of
from flowengine.compiler.given_inputs import MAX_INPUT_BYTES
from flowengine.errors import Invalid
from flowengine.evals.data import row_keys
from flowengine.evals.reading import Evaluation
from flowengine.evals.scores import Score
from flowengine.evals.scoring import VariantScores
from flowengine.spec.source import Unreadable, read_text
from flowengine.text import counted, listed
from flowengine.values import int_if_whole

KIND = "flow_eval_baseline"


class _Column(BaseModel):
    variant: str
    score: str
    definition: str


class _File(BaseModel):
    flow_eval_baseline: Literal[1]
    columns: list[_Column]
    rows: dict[str, list[Annotated[float, Field(ge=0, le=1)]]]


@dataclass
class Baseline:
    #: By today's variant and score, what each of today's rows scored then, by its index.
    scores: dict[tuple[str, str], dict[int, float]]
    notes: list[str]


def _definition(score: Score) -> str:
    return id_of(score.node.value)[:8]


def baseline_text(evaluation: Evaluation, variants: Sequence[VariantScores]) -> str:
    columns, values = [], []
    for each in variants:
        for name, score in evaluation.scores.items():
            values.append(each.by_row(name))
            about = {"variant": each.variant.name, "score": name, "definition": _definition(score)}
            columns.append(about | {"mean": round(sum(values[-1]) / len(values[-1]), 4)})
    rows = sorted(zip(row_keys(evaluation.rows), zip(*values, strict=True), strict=True))
    head = ",\n".join(json.dumps(column, ensure_ascii=False) for column in columns)
    body = ",\n".join(f'"{key}": {json.dumps(list(map(int_if_whole, row)))}' for key, row in rows)
    return f'{{"{KIND}": 1,\n"columns": [\n{head}\n],\n"rows": {{\n{body}\n}}}}\n'


def read_baseline(file: str, evaluation: Evaluation) -> Baseline:
    """Raises Invalid if it is none, or if nothing in it can be compared."""
    saved, keys = _read(file), row_keys(evaluation.rows)
    paired = {index: saved.rows[key] for index, key in enumerate(keys) if key in saved.rows}
    names = _names_then([v.name for v in evaluation.variants], [c.variant for c in saved.columns])
    found, edited = Baseline({}, []), dict[str, None]()
    for at, column in enumerate(saved.columns):
        if column.variant in names and (score := evaluation.scores.get(column.score)):
            values = {index: row[at] for index, row in paired.items()}
            found.scores[names[column.variant], column.score] = values
            if column.definition != _definition(score):
                edited[column.score] = None
    if not (paired and found.scores):
        lacking = "a score of one of these variants" if paired else "one of these rows"
        raise Invalid(
            f"--baseline {file} does not hold {lacking}, so nothing could be compared. "
            "Name this evaluation's baseline, or write a new one with --save."
        )
    if new := len(keys) - len(paired):
        found.notes.append(f"{file} lacks {counted(new, 'row')}, left out of the comparison.")
    today = [(v.name, score) for v in evaluation.variants for score in evaluation.scores]
    if lacks := [f"{name}: {score}" for name, score in today if (name, score) not in found.scores]:
        found.notes.append(f"{file} has nothing to compare with {listed(lacks)}.")
    if edited:
        found.notes.append(f"{listed(edited)} has been edited since {file} was saved.")
    return found


def _names_then(now: Sequence[str], then: Sequence[str]) -> Mapping[str, str]:
    """Today's name of each saved variant. The first may have been renamed, as `default` is."""
    names = {name: name for name in then if name in now}
    if then and then[0] not in now and now[0] not in then:
        names[then[0]] = now[0]
    return names


def _read(file: str) -> _File:
    hint = "Write one with --save, or restore it from version control."
    try:
        saved = _File.model_validate_json(read_text(Path(file), MAX_INPUT_BYTES))
    except Unreadable as cause:
        raise Invalid(f"Cannot read {file} for --baseline: {cause}. {hint}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = f"`{'.'.join(map(str, first['loc']))}`: " if first["loc"] else ""
        raise Invalid(f"{file} is not a baseline ({where}{first['msg']}). {hint}") from None
    for key, row in saved.rows.items():
        if len(row) != len(saved.columns):
            raise Invalid(f"{file} is damaged: `{key}` has not one score for each column. {hint}")
    return saved
