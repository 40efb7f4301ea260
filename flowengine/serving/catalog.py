"""The workflows that a server offers, and what callers may give them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from flowengine.compiler.folder_choices import check_folder_choices
from flowengine.compiler.inputs import input_errors, with_defaults
from flowengine.compiler.plan import Graph, Group, Plan, Step
from flowengine.compiler.quotas import by_errors
from flowengine.compiler.shapes import Shape
from flowengine.errors import Invalid
from flowengine.serving.errors import invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import MAX_DEPTH
from flowengine.text import one_line
from flowengine.values import Json, decode, encode

MAX_BODY_BYTES = 4_000_000
_MAX_UNKNOWN_NAMES = 10
_MAX_SCHEMA_PARTS = 2000

Catalog = Mapping[str, Plan]


def catalog_of(plans: Sequence[Plan]) -> Catalog:
    """Each plan under a name that suits a URL and a tool. Raises Invalid."""
    catalog: dict[str, Plan] = {}
    for plan in plans:
        _check_servable(plan)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", plan.root.name)[:64]
        if (other := catalog.setdefault(name, plan)).root.file != plan.root.file:
            raise Invalid(
                f"{other.root.file} and {plan.root.file} would both be served as `{name}`. "
                "Give one of them another `name`."
            )
    return catalog


def warm_up(plan: Plan) -> None:
    """Load the table of prices, for which the first caller would else wait."""
    for agent in plan.agents:
        _ = agent.model.price


def needs_message(plan: Plan) -> bool:
    """Whether a caller's message begins a run, in place of a prompt."""
    return (agent := plan.root.single_agent) is not None and agent.prompt is None


def check_first_message(plan: Plan, is_given: bool) -> None:
    """Raises RequestError."""
    if needs_message(plan) and not is_given:
        raise invalid(("message", "`message` is missing: give the user's first message"))
    if is_given and plan.root.single_agent is None:
        raise invalid(("message", "`message` is for a single agent, and this workflow has `steps`"))
    if is_given and not needs_message(plan):
        fix = "leave `message` out, and send it to /runs/RUN/messages"
        raise invalid(("message", f"this agent begins with its `prompt`: {fix}"))


def _check_servable(plan: Plan) -> None:
    problems = Diagnostics()
    # A path that a model or a tool gives can be steered by the inputs too.
    for template in (found for agent in plan.agents for found in agent.attach):
        if not template.is_literal:
            problems.error(
                template.place,
                "a served workflow cannot `attach` a computed path: a caller could choose which "
                "of the server's files is read",
                "write the path out, or take the file's text as an input",
            )
    for workflow in plan.workflows:
        check_folder_choices(workflow, "a caller", (), problems)
    problems.raise_errors()


def accepted_inputs(plan: Plan, given: Mapping[str, Any]) -> Json:
    """Those that were given, as the trace will hold them. Raises RequestError."""
    declared = plan.root.inputs
    unknown = islice((name for name in given if name not in declared), _MAX_UNKNOWN_NAMES)
    checked = {name: given[name] for name in declared if name in given}
    if deep := [name for name, value in checked.items() if _is_too_deep(value)]:
        problem = f"is nested deeper than the limit of {MAX_DEPTH}: flatten it"
        raise invalid(*((f"inputs.{name}", f"the input `{name}` {problem}") for name in deep))
    try:
        text = encode(checked)
    except ValueError:
        raise invalid(("inputs", "NaN and infinity are no JSON: give finite numbers")) from None
    if len(text) > MAX_BODY_BYTES:
        raise invalid(("inputs", f"the inputs are over the limit of {MAX_BODY_BYTES:,} bytes"))
    checked = decode(text) | {name[:100]: None for name in unknown}
    if problems := input_errors(declared, checked):
        raise invalid(*((f"inputs.{one_line(name)}", message) for name, message in problems))
    for error in by_errors(plan.root, {"inputs": with_defaults(declared, checked)}):
        raise invalid(("inputs", error.message))
    return dict(checked)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return bool(level)


def _steps(graph: Graph) -> Iterator[Step]:
    for step in graph.steps:
        yield step
        if isinstance(step.action, Group):
            yield from _steps(step.action.graph)


def result_schema(plan: Plan) -> Json:
    """What the compiler knows of a completed run's output."""
    steps = (step for workflow in plan.workflows for step in _steps(workflow.graph))
    has_gaps = any(step.tolerant or step.when is not True for step in steps)
    parts = iter(range(_MAX_SCHEMA_PARTS))  # Shapes share their parts; a schema spells them out.

    def convert(shape: Shape) -> Json:
        if not shape.kinds or next(parts, None) is None:
            return {}
        kinds = sorted(shape.kinds | {"null"} if has_gaps else shape.kinds)
        schema: Json = {"type": kinds[0] if len(kinds) == 1 else kinds}
        if shape.choices and not has_gaps:
            schema["enum"] = list(shape.choices)
        if shape.fields:
            schema["properties"] = {name: convert(field) for name, field in shape.fields.items()}
        if shape.required:
            schema["required"] = sorted(shape.required)
        if shape.element:
            schema["items"] = convert(shape.element)
        return schema

    return convert(plan.root.output)
