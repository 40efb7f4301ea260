"""The arguments that a person changes when approving a call."""

from collections.abc import Sequence

from flowengine.bindings.base import Definition
from flowengine.bindings.coercion import as_meant
from flowengine.compiler.given_inputs import read_arguments
from flowengine.errors import Invalid
from flowengine.schemas import schema_errors
from flowengine.text import suggest
from flowengine.trace.events import Waiting
from flowengine.trace.state import RunState
from flowengine.values import Json, encode


class BadArguments(Invalid):
    """The changed arguments do not fit the tool."""


def changes_to(state: RunState, waiting: Waiting, given: Json | Sequence[str]) -> Json | None:
    """Those of `given` that differ from the call's. Texts are NAME=VALUE. Raises Invalid."""
    if not given:
        return None
    if (takes := state.parts.get(waiting.takes or "")) is None:
        raise BadArguments(
            "This call's arguments cannot be checked yet. Resume the run once with no decision."
        )
    schema, before = takes["schema"], waiting.arguments or {}
    if not isinstance(given, dict):
        given = read_arguments(schema, given, "--with")
    tool = Definition(waiting.tool or "", "", schema | {"required": []})
    meant = as_meant(tool, given)
    changes = {
        name: value
        for name, value in (meant | dict.fromkeys(given.keys() - meant.keys())).items()
        if name not in before or encode(before[name]) != encode(value)
    }
    problems, known = [], schema.get("properties", {})
    for name in changes:
        if name in takes["pinned"]:
            problems.append(f"`{name}` is pinned by the workflow")
        elif name not in known and name not in before and not schema.get("additionalProperties"):
            problems.append(f"there is no `{name}` ({suggest(name, known, 'arguments')})")
    whole = {
        name: value for name, value in (before | changes).items() if name not in takes["pinned"]
    }
    mismatches = schema_errors(as_meant(tool, whole), schema, "any") if not problems else []
    # What the model gave has passed the tool's own check, which may be wider than its schema.
    problems += [str(found) for found in mismatches if not found.path or found.path[0] in changes]
    if problems:
        raise BadArguments(f"The arguments do not fit `{waiting.tool}`: {'; '.join(problems)}.")
    return changes or None
