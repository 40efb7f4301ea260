"""What the gate may reuse, and what it may let happen."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from flowengine.bindings.base import Definition, ToolResult
from flowengine.compiler.plan import Tool
from flowengine.providers.base import Reply, Request
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.trace import events as e


class Stubs:
    """What a test puts in the place of tools. This one replaces nothing."""

    #: Secrets and variables that only replaced tools read, so they need not be set.
    unneeded: Collection[str] = ()

    def definitions(self, tool: Tool) -> list[Definition] | None:
        """The tools of a server that is not to be reached."""
        return None

    def result(self, tool: Tool, call: e.ToolStarted) -> ToolResult | None:
        """None lets the tool run. Raises ToolError as a tool does, or an Halt."""
        return None


@dataclass
class Mode:
    source: RecordedRun | None = None
    live_models: bool = True  # else a request that the source lacks is a divergence
    live_tools: bool = True
    reuse_tools: bool = True  # else tools run even if the source holds their results
    #: Stand-ins for tests: a model by the turn's address, and tools.
    script: Callable[[str, Request], Awaitable[Reply]] | None = None
    stubs: Stubs = field(default_factory=Stubs)

    @property
    def calls_models(self) -> bool:
        """Real ones, and no script."""
        return self.live_models and self.script is None

    @property
    def offline(self) -> bool:
        return not (self.live_models or self.live_tools)
