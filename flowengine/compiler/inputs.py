"""A workflow's `inputs`, and the values that a run gives them."""

from collections.abc import Mapping
from typing import Any

from flowengine.errors import Invalid
from flowengine.schema_drafts import embedded
from flowengine.schemas import schema_errors
from flowengine.text import suggest
from flowengine.values import Json


def inputs_schema(inputs: Mapping[str, Json]) -> Json:
    return {
        "type": "object",
        "properties": {
            name: embedded(schema, ("properties", name)) for name, schema in inputs.items()
        },
        "required": [name for name, schema in inputs.items() if "default" not in schema],
        "additionalProperties": False,
    }


def input_errors(declared: Mapping[str, Json], given: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each error with the name of its input."""
    problems = []
    for name in given:
        if name not in declared:
            problems.append((name, f"unknown input `{name}`: {suggest(name, declared, 'inputs')}"))
    for name, schema in declared.items():
        if name not in given:
            if "default" not in schema:
                problems.append((name, f"the input `{name}` is missing"))
        elif not (given[name] is None and schema.get("default", ...) is None):
            for error in schema_errors(given[name], schema):
                problems.append((name, f"the input `{name}` does not fit: {error}"))
    return problems


def with_defaults(declared: Mapping[str, Json], given: Mapping[str, Any]) -> Json:
    """The inputs of a run. Raises Invalid."""
    if problems := input_errors(declared, given):
        raise Invalid("; ".join(message for _, message in problems))
    return {name: given.get(name, schema.get("default")) for name, schema in declared.items()}
