"""A tool call as an agent or a step asks for it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn

from flowengine.bindings.base import Definition, ToolResult
from flowengine.compiler.plan import Tool
from flowengine.errors import Invalid
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.schemas import with_renamed, without_pinned
from flowengine.spec.source import Place
from flowengine.trace.requests import excerpt
from flowengine.values import Json


class Offered(NamedTuple):
    tool: Tool
    definition: Definition

    @property
    def is_idempotent(self) -> bool:
        return self.tool.spec.idempotent or self.definition.only_reads

    @property
    def is_concurrent(self) -> bool:
        """Whether a call may run in parallel with others of its turn."""
        is_harmless = self.is_idempotent and not self.definition.changes_files
        return is_harmless or self.tool.spec.concurrent or self.tool.workflow is not None

    def excerpt(self, output: Any) -> str | None:
        """What a model gets of a result, unless that is all of it as it is."""
        if self.definition.as_text and isinstance(output, dict):
            text = self.definition.as_text.format_map(defaultdict(str, output))
            return excerpt(text, self.tool.spec.max_result) or text
        return excerpt(output, self.tool.spec.max_result)

    def as_seen(self) -> Json:
        """Exactly as the model sees it."""
        found = self.definition
        schema = without_pinned(found.input_schema, self.tool.pinned)
        aliases = found.details.get("aliases", {})
        schema = with_renamed(schema, {real: alias for alias, real in aliases.items()})
        own = {"name": found.name, "description": found.description, "input_schema": schema}
        return found.server or own


class Caller(NamedTuple):
    """An agent, or a `call` step."""

    scope: LimitScope
    inputs: Json  # of the workflow that binds the tools
    #: Runs a workflow that is a tool, at the call's address, with these inputs, for a model or not.
    descend: Callable[[Tool, str, Json, bool], Awaitable[ToolResult]]
    is_model: bool = False


def no_workflow(tool: Tool, at: str, inputs: Json, for_a_model: bool) -> NoReturn:
    """The `descend` of a caller that cannot run one."""
    assert tool.workflow
    if tool.kind == "agent":
        raise Invalid(
            f"`{tool.name}` is an agent, and `flow tools` calls no model. Use a `call` step."
        )
    raise Invalid(f"`{tool.name}` is a workflow. Run it with: flow run {tool.workflow.file}")


class ToolCall(NamedTuple):
    at: str
    name: str
    arguments: Json
    tools: dict[str, Offered]  # that its caller has
    place: Place  # where the arguments come from

    @property
    def offered(self) -> Offered | None:
        return self.tools.get(self.name)
