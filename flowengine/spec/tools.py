"""The keys that all tool bindings have, and the kinds of binding."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from flowengine.spec.fields import Condition, Count, Duration, Model, key
from flowengine.values import Json

_WHEN = "A condition on `args`. The call needs approval if it is true."


class Approval(Model):
    when: Condition = key(_WHEN, ...)


def _approval(value: Any) -> Any:
    if value == "required":
        return {"when": True}
    if isinstance(value, dict | None):
        return value
    raise ValueError('be `required`, or `{when: "{{ CONDITION }}"}`')


_CONDITIONAL = {
    "type": "object",
    "properties": {"when": {"type": "string", "description": _WHEN}},
    "required": ["when"],
    "additionalProperties": False,
}
_APPROVAL_SCHEMA = WithJsonSchema({"anyOf": [{"const": "required"}, _CONDITIONAL]})
OptionalApproval = Annotated[Approval | None, BeforeValidator(_approval), _APPROVAL_SCHEMA]
Argv = Annotated[list[str], Field(min_length=1)]


class ToolSpec(Model):
    description: str | None = key("What the tool does and when to use it, for the model.")
    timeout: Duration = key("How long one call may take.", 120.0)
    max_result: Count = key("Maximum result characters for the model. The trace has all.", 100_000)
    idempotent: bool = key("A call is safe to run again, as after a crash.", False)
    concurrent: bool = key("Its calls may run in parallel with such calls of the same turn.", False)
    approval: OptionalApproval = key(
        "`required`, or `{when: CONDITION}`: a person approves each such call."
    )
    with_: Json = key("Arguments that are pinned, and hidden from the model.", {}, alias="with")


class PythonTool(ToolSpec):
    python: str = key("`FILE.py:FUNCTION` or `MODULE:FUNCTION`.", ...)


class _Kinds(Mapping[str, type[ToolSpec]]):
    """A kind's module is imported when it is looked up, since each model takes time to define."""

    def __init__(self, **names: str) -> None:
        self._names = names

    def __getitem__(self, kind: str) -> type[ToolSpec]:
        module, _, name = self._names[kind].partition(".")
        model: type[ToolSpec] = getattr(import_module(f"flowengine.spec.{module}"), name)
        return model

    def __contains__(self, kind: object) -> bool:
        return kind in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


#: The key that gives a binding its kind. `flowengine.bindings` has a module of each name.
TOOL_KINDS = _Kinds(
    python="tools.PythonTool",
    function="local_tools.FunctionTool",
    command="local_tools.CommandTool",
    http="network_tools.HttpTool",
    mcp="network_tools.McpTool",
    openapi="network_tools.OpenApiTool",
    workflow="local_tools.WorkflowTool",
    server="network_tools.ServerTool",
    workspace="local_tools.WorkspaceTool",
    fetch="network_tools.FetchTool",
    skills="local_tools.SkillsTool",
    agent="local_tools.AgentTool",
)
