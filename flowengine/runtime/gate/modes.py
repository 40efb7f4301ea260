"""What the gate may reuse, and what it may let happen. Only the gate looks inside a mode."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from flowengine.bindings.base import Definition, ToolResult
from flowengine.compiler.plan import Plan, Tool
from flowengine.errors import Invalid
from flowengine.providers.base import Reply, Request
from flowengine.records import record
from flowengine.runtime.gate.environment import Environment
from flowengine.text import listed
from flowengine.trace import events as e
from flowengine.values import Json, as_text

if TYPE_CHECKING:
    from flowengine.runtime.replay.recorded_run import RecordedRun

#: A model's stand-in, which is given the turn's address.
Script = Callable[[str, Request], Awaitable[Reply]]


class Stubs:
    """What a test puts in the place of tools. This one replaces nothing."""

    def is_reached(self, tool: Tool) -> bool:
        """Whether this binding is connected to or called."""
        return True

    def definitions(self, tool: Tool) -> list[Definition] | None:
        """The tools of a server that is not to be reached."""
        return None

    def result(self, tool: Tool, call: e.ToolStarted) -> ToolResult | None:
        """None lets the tool run. Raises ToolError as a tool does, or a Halt."""
        return None


@record()
class Mode:
    source: "RecordedRun | None" = None
    live_models: bool = True  # else a request that the source lacks is a divergence
    live_tools: bool = True  # else nothing happens at all
    reuse_tools: bool = True  # else tools run even if the source holds their results
    script: Script | None = None
    stubs: Stubs = field(default_factory=Stubs)

    @property
    def calls_models(self) -> bool:
        """Real ones, and no script."""
        return self.live_models and self.script is None

    @property
    def now(self) -> str | None:
        """The source's, without which no request that reads `now` would match."""
        return self.source.trace.start.now if self.source else None

    def environment(
        self, plan: Plan, inputs: Json, recorded: Mapping[str, str | None] | None = None
    ) -> Environment:
        """`recorded` is by default the source's `env`. Raises Invalid."""
        if recorded is None:
            recorded = self.source.state.env if self.source else {}
        tools, models = self.live_tools, self.calls_models
        if tools:
            _check_functions(plan, self.stubs)
        unneeded = unread_variables(plan, self.stubs.is_reached, models) if tools else ()
        return Environment(plan, recorded, inputs, tools=tools, models=models, unneeded=unneeded)


def _check_functions(plan: Plan, stubs: Stubs) -> None:
    needed = (
        tool for tool in plan.used_tools if tool.kind == "function" and stubs.is_reached(tool)
    )
    if lacking := [tool.name for tool in needed if tool.binding is None]:
        raise Invalid(
            f"A Python program must give the function of {listed(lacking)}. Pass it to "
            f'`flowengine.run` or `flowengine.resume`, as in `tools={{"{lacking[0]}": function}}`.'
        )


def unread_variables(plan: Plan, is_reached: Callable[[Tool], bool], models: bool) -> set[str]:
    """Secrets and variables that only replaced tools and models read, so they need not be set."""
    needed: list[Any] = []
    idle: list[Any] = []
    for workflow in plan.workflows:
        (needed if models else idle).append((workflow.node / "providers").value)
        for tool in workflow.tools.values():
            if not is_reached(tool):
                idle.append(tool.node.value)
            elif tool.kind == "function":
                idle.append(tool.node.value)
                needed += [(tool.node / key).value for key in ("with", "approval")]
            else:
                needed.append(tool.node.value)
    if models and not any(idle):
        return set()
    needed_text, idle_text = as_text(needed), as_text(idle)
    variables = [name for name in plan.env if name in idle_text]
    return {name for name in (*plan.secrets, *variables) if name not in needed_text}


class Live(Mode):
    """Whatever the run's own trace lacks is performed."""


class Fork(Mode):
    """What another run holds is reused, and the rest is performed."""


class Replay(Mode):
    """Everything is read from a recorded run."""

    def __init__(self, source: "RecordedRun | None") -> None:
        super().__init__(source, live_models=False, live_tools=False)


class Test(Mode):
    """Recorded results come through the stubs, so arguments and approvals are checked afresh."""

    def __init__(self, source: "RecordedRun | None", script: Script | None, stubs: Stubs) -> None:
        super().__init__(source, not source, reuse_tools=False, script=script, stubs=stubs)
