"""The keys of an eval file, and its limits."""

from typing import Annotated, Any

from pydantic import Field

from flowengine.spec.fields import Model, key
from flowengine.values import Json

MAX_VARIANTS, MAX_SCORES = 20, 20
#: Of variants times repeats, each of which is a batch, and of those times rows.
MAX_BATCHES, MAX_RUNS = 200, 1_000_000

Share = Annotated[float, Field(ge=0, le=1)]


class EvalSpec(Model):
    description: str | None = key("What it measures.")
    workflow: str | None = key("The workflow; by default this file's name without `.eval`.")
    data: str = key("The rows, as CSV or JSON Lines.", ...)
    scores: Json = key("Name to a template, `{python: FILE:FUNCTION}` or `{judge: TEXT}`.", ...)
    variants: Json = key("Name to what it changes. The others are compared with the first.", {})
    expect: dict[str, Share] = key("A score's name to the mean that each variant must reach.", {})
    max_drop: Share = key("A larger drop from the baseline fails, however few the rows.", 0.05)
    tools: Json = key("Each tool's stub, or `real`.", {})
    approvals: Json = key("A tool's name to `approve`, `deny` or `{deny: WHY}`.", {})
    answers: dict[str, str] = key("The path of an `ask` step to its answer.", {})


class VariantSpec(Model):
    description: str | None = key("What it tries.")
    model: Any = key("As `--model`: a model, NAME=MODEL, or a mapping of names to models.")
    set: Json = key("As `--set`: a key's path to its value.", {})


class PythonScoreSpec(Model):
    python: str = key("`FILE.py:FUNCTION`, which is given the output and the row.", ...)


class JudgeSpec(Model):
    judge: str = key("What must be true of the answer. It may read `row`.", ...)
    model: Any = key("The judge's model; by default the workflow's.")
