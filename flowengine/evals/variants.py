"""Each variant, compiled as the workflow under its own `--model` and `--set`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.compiler.model_flags import ModelFlags, joined
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.evals.spec import MAX_VARIANTS, VariantSpec
from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.source import Files, Place
from flowengine.values import as_text


class Flags(NamedTuple):
    """What the command line gives every variant."""

    model: str | None = None
    overrides: Sequence[str] = ()
    pairs: Sequence[str] = ()
    inputs_file: str | None = None
    limit: int | None = None


def compile_variants(
    listing: YamlNode, workflow: str, flags: Flags, problems: Diagnostics
) -> dict[str, Plan]:
    """Those that have errors are left out."""
    entries = listing.entries() or [("default", listing / "default")]
    if len(entries) > MAX_VARIANTS:
        message = f"there are more variants than the limit of {MAX_VARIANTS}"
        problems.error(listing.key, message, "split them over several files")
        return {}
    plans = {name: _compile(node, workflow, flags, problems) for name, node in entries}
    return {name: plan for name, plan in plans.items() if plan}


def _compile(node: YamlNode, workflow: str, flags: Flags, problems: Diagnostics) -> Plan | None:
    errors = problems.errors
    spec = VariantSpec() if node.value is None else parse(VariantSpec, node, problems)
    if spec is None:
        return None
    models, overrides = _model_flags(spec.model), {}
    own, given = ModelFlags.of(joined(models)), ModelFlags.of(flags.model)
    if given.for_all is not None and own.for_all is None and (own.named or "model" in spec.set):
        message = f"`--model {given.for_all}` would undo this variant's choice of model"
        problems.error(node.key, message, "pass `--model NAME=MODEL`, or leave `--model` out")
    for path, value in (node / "set").entries():
        if "=" in path or not all(path.rpartition(":")[2].strip().split(".")):
            hint = "write `PATH: VALUE`, such as `stop.max_turns: 30`"
            problems.error(value.key, f"`{path}` is not the path of a key", hint)
        overrides[f"{path}={json.dumps(value.value)}"] = value
    if problems.errors > errors:
        return None
    model = ModelFlags.of(joined([*given.values, *models])).text
    try:
        plan = compile_plan(Files(Path.cwd()), workflow, model, [*flags.overrides, *overrides])
    except InvalidFile as invalid:
        for found in invalid.diagnostics:
            if found.severity == "error":
                place = _as_written(found.place, node / "model", overrides)
                problems.error(place, found.message, found.hint)
        return None
    if (agent := plan.root.single_agent) and agent.prompt is None:
        hint = "add one that reads a row's inputs"
        problems.error(plan.root.node.key, "an evaluation needs a `prompt`", hint)
        return None
    return plan


def _model_flags(model: Any) -> list[str]:
    if isinstance(model, dict) and model:
        return [f"{name}={as_text(value)}" for name, value in model.items()]
    if isinstance(model, list) and model and all("=" in as_text(item) for item in model):
        return list(map(as_text, model))
    return [] if model is None else [as_text(model)]


def _as_written(place: Place, model: YamlNode, overrides: dict[str, YamlNode]) -> Place:
    """An error in one of a variant's flags is shown where the eval file has it."""
    if place.source.name == "--model" and model.exists:
        return model.place
    if place.source.name == "--set":
        for text, node in overrides.items():
            if text.endswith(place.source.text):
                return node.key if text == place.source.text and not place.start else node.place
    return place
