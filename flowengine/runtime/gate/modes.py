"""What the gate may reuse, and what it may let happen. Only the gate looks inside a mode."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field

from flowengine.bindings.base import Definition, ToolResult
from flowengine.compiler.plan import Plan, Tool
from flowengine.providers.base import Reply, Request
from flowengine.runtime.gate.environment import Environment
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.trace import events as e
from flowengine.values import Json

#: A model's stand-in, which is given the turn's address.
Script = Callable[[str, Request], Awaitable[Reply]]


class Stubs:
    """What a test puts in the place of tools. This one replaces nothing."""

    #: Secrets and variables that only replaced tools read, so they need not be set.
    unneeded: Collection[str] = ()

    def replaces(self, tool: Tool) -> bool:
        """Whether no call of this binding will run."""
        return False

    def definitions(self, tool: Tool) -> list[Definition] | None:
        """The tools of a server that is not to be reached."""
        return None

    def result(self, tool: Tool, call: e.ToolStarted) -> ToolResult | None:
        """None lets the tool run. Raises ToolError as a tool does, or a Halt."""
        return None


@dataclass
class Mode:
    source: RecordedRun | None = None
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
        tools, models, unneeded = self.live_tools, self.calls_models, self.stubs.unneeded
        return Environment(plan, recorded, inputs, tools=tools, models=models, unneeded=unneeded)


class Live(Mode):
    """Whatever the run's own trace lacks is performed."""


class Fork(Mode):
    """What another run holds is reused, and the rest is performed."""


class Replay(Mode):
    """Everything is read from a recorded run."""

    def __init__(self, source: RecordedRun | None) -> None:
        super().__init__(source, live_models=False, live_tools=False)


class Test(Mode):
    """Recorded results come through the stubs, so arguments and approvals are checked afresh."""

    def __init__(self, source: RecordedRun | None, script: Script | None, stubs: Stubs) -> None:
        super().__init__(source, not source, reuse_tools=False, script=script, stubs=stubs)
