"""A tool call as an agent or a step asks for it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from flowengine.bindings.base import Definition, ToolResult
from flowengine.compiler.plan import Tool
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.schemas import with_renamed, without_pinned
from flowengine.spec.source import Place
from flowengine.values import Json


class Offered(NamedTuple):
    tool: Tool
    definition: Definition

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
    #: Runs a workflow that is a tool, at the call's address and with these inputs.
    descend: Callable[[Tool, str, Json], Awaitable[ToolResult]]
    is_model: bool = False


class ToolCall(NamedTuple):
    at: str
    name: str
    arguments: Json
    tools: dict[str, Offered]  # that its caller has
    place: Place  # where the arguments come from

    @property
    def offered(self) -> Offered | None:
        return self.tools.get(self.name)
