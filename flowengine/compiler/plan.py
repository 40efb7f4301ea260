"""A checked workflow, as the runtime takes it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from flowengine.bindings.base import Binding, Definition
from flowengine.compiler.shapes import Shape
from flowengine.providers.prices import FREE, Price, current_period, listed_price
from flowengine.providers.routes import KEY_VARIABLES, Route
from flowengine.records import record
from flowengine.spec.diagnostics import Diagnostic
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Place
from flowengine.spec.tools import ToolSpec
from flowengine.spec.workflow import Context, Stage
from flowengine.templates import Template
from flowengine.values import Json, as_text

if TYPE_CHECKING:
    from flowengine.spec.local_tools import Workspace, WorkspaceTool
    from flowengine.spec.network_tools import ServerTool

BUDGETS = ("token_budget", "cost_budget")
#: These cover everything inside their step. The other `stop` keys are defaults for each agent.
SCOPED = (*BUDGETS, "timeout")

#: What `env` refuses and the gate scrubs, though no file lists them under `secrets`.
CREDENTIALS = (
    *KEY_VARIABLES,
    "FLOW_DATABASE_URL",
    "PGPASSWORD",
    "TEMPORAL_API_KEY",
    "FLOW_SERVE_TOKEN",
)

#: With the name of an agent, the tool that hands the conversation to it.
TRANSFER = "transfer_to_"

_PROTOCOLS = {"openai": "openai-responses", "ollama": "openai-chat", "local": "openai-chat"}

Condition = Template | bool


class Limit(NamedTuple):
    value: Any
    place: Place | None  # None for a default
    setting: str  # its path for --set


Limits = Mapping[str, Limit]


class DeclaredProvider(NamedTuple):
    api: str
    base_url: Template | None
    api_key: Template | None
    headers: dict[str, Template]
    max_retries: int | None = None
    region: Template | None = None
    project: Template | None = None


@record(frozen=True, eq=False)
class Model:
    name: str
    route: Route
    provider: DeclaredProvider | None
    own_price: Price | None
    place: Place

    @cached_property
    def protocol(self) -> str:
        """The API whose request fields it takes. The clouds take Anthropic's."""
        api = self.provider.api if self.provider else self.route.provider
        return _PROTOCOLS.get(api, "anthropic" if not api.startswith("openai") else api)

    @property
    def price(self) -> Price | None:
        return self._price_in(current_period())

    @cached_property
    def _price_in(self) -> Callable[[int], Price | None]:
        return lru_cache(1)(lambda period: self._listed_price())

    def _listed_price(self) -> Price | None:
        if self.own_price:
            return self.own_price
        if self.provider is None and self.route.provider in ("local", "ollama"):
            return FREE
        if self.provider is None:
            return listed_price(self.route, self.route.provider)
        url, region = (
            t.source if t else None for t in (self.provider.base_url, self.provider.region)
        )
        return listed_price(self.route, self.provider.api, url, region)


@record(frozen=True, eq=False)
class Tool:
    """An entry of `tools`. It may stand for several tools, as an MCP server does."""

    id: str
    name: str
    kind: str
    spec: ToolSpec
    node: YamlNode
    file: str  # in which it is written, and to which its paths are relative
    identity: bytes  # what it is bound to
    binding: Binding | None  # None for a workflow, and in a plan made only for a replay
    workflow: "Workflow | None"
    definitions: list[Definition] | None  # None if only a server or the trace can tell
    pinned: Json
    approval: Condition

    @property
    def is_a_server(self) -> bool:
        """Whether its tools are known only once it is reached."""
        return self.kind == "mcp"

    @property
    def is_hosted(self) -> bool:
        """Whether it is the toolset of a hosted session."""
        return self.workspace is not None and self.workspace.is_hosted

    @property
    def workspace(self) -> "Workspace | None":
        return cast("WorkspaceTool", self.spec).workspace if self.kind == "workspace" else None


class ToolUse(NamedTuple):
    tool: Tool
    only: str | None  # one of its tools, by the name that the model sees


class Guard(NamedTuple):
    stage: Stage
    use: ToolUse | None
    block_when: Condition
    reply: Any
    node: YamlNode

    @staticmethod
    def argument_of(tool: Tool) -> str:
        return "task" if tool.kind == "agent" else "text"


@record(frozen=True, eq=False)
class Agent:
    models: Sequence[Model]  # in the order of fallback
    prompt: Template | None
    system: Template | None
    tools: list[ToolUse]
    max_tokens: int
    output: Json | None
    attach: list[Template]
    cache: bool
    betas: list[str]
    params: Json
    context: Context | None  # None if `params` leave that to the server
    file: str
    nodes: Mapping[str, YamlNode]  # the node of each key that was given
    name: str | None = None  # its entry of `agents`, in a conversation with hand-offs
    description: str | None = None
    guards: Sequence[Guard] = ()
    not_offered: set[str] = field(default_factory=set)  # of its bindings' tools
    handoffs: dict[str, "Agent"] = field(default_factory=dict, repr=False)  # They may form a cycle.

    @property
    def model(self) -> Model:
        return self.models[0]

    def params_for(self, model: Model) -> Json:
        """They are written for the API of the first model, and another would refuse them."""
        return self.params if model.protocol == self.model.protocol else {}

    @property
    def team(self) -> list["Agent"]:
        """This agent, and all that its conversation may be handed to."""
        found = [self]
        for agent in found:
            found += [other for other in agent.handoffs.values() if other not in found]
        return found

    @property
    def team_tools(self) -> list[ToolUse]:
        """All that the models and the guards of its conversation may call."""
        team = self.team
        of_guards = [guard.use for agent in team for guard in agent.guards if guard.use]
        return list(dict.fromkeys([*(use for agent in team for use in agent.tools), *of_guards]))

    @property
    def output_judges(self) -> list["Agent"]:
        """The agents that its output guards call."""
        called = (guard.use.tool.workflow for guard in self.guards_of("output") if guard.use)
        steps = (step for workflow in called if workflow for step in workflow.graph.steps)
        return [step.action for step in steps if isinstance(step.action, Agent)]

    def guards_of(self, stage: Stage) -> list[Guard]:
        return [guard for guard in self.guards if guard.stage == stage]

    @property
    def compacts(self) -> bool:
        """Whether the server may summarize the conversation inside a call."""
        return "compact" in as_text([self.params.get("context_management"), list(self.params)])

    @cached_property
    def provider_uses(self) -> float:
        """The maximum number of server tool uses and compactions in one call."""
        uses: float = math.inf if self.params.get("mcp_servers") else int(self.compacts)
        for tool, _ in self.tools:
            if tool.kind == "server":
                max_uses = cast("ServerTool", tool.spec).server.get("max_uses")
                uses += max_uses if isinstance(max_uses, int) else math.inf
        return uses


class Call(NamedTuple):
    use: ToolUse
    arguments: Json


class OnWait(NamedTuple):
    call: Call
    node: YamlNode


class SetValue(NamedTuple):
    value: Any


class Fail(NamedTuple):
    message: Template


class Ask(NamedTuple):
    question: Template
    choices: Any


class SubWorkflow(NamedTuple):
    workflow: "Workflow"
    arguments: Json


class Group(NamedTuple):
    graph: "Graph"
    until: Condition
    rounds: Limit | None  # None unless it repeats


Action = Agent | Call | SetValue | Fail | Ask | SubWorkflow | Group


class ForEach(NamedTuple):
    items: Any
    name: str
    concurrency: int
    max_items: int | None  # if known at compile time


@record(frozen=True, eq=False)
class Step:
    id: str
    name: str
    kind: str
    action: Action
    node: YamlNode
    limits: Limits
    setting: str  # what the paths of its keys begin with, for --set
    needs: tuple[str, ...] = ()
    when: Condition = True
    for_each: ForEach | None = None
    retry: int = 0
    tolerant: bool = False  # on_error: continue


class Graph(NamedTuple):
    steps: list[Step]  # in the file's order
    result: SetValue | None  # None: the last step's output
    result_place: Place


class Quota(NamedTuple):
    name: str
    per: str
    by: Template | None
    limits: Limits
    node: YamlNode


@record(frozen=True, eq=False)
class Workflow:
    name: str
    file: str
    description: str | None
    inputs: dict[str, Json]
    graph: Graph
    limits: Limits
    tools: dict[str, Tool]
    output: Shape
    node: YamlNode
    quotas: Sequence[Quota] = ()
    on_wait: OnWait | None = None
    imports: Sequence[str] = ()  # its library files, at any depth

    @property
    def single_agent(self) -> Agent | None:
        action = self.graph.steps[0].action if self.graph.steps else None
        return action if isinstance(action, Agent) and not (self.node / "steps").exists else None


@record(frozen=True, eq=False)
class Plan:
    root: Workflow
    files: Files
    model: str | None  # --model
    overrides: tuple[str, ...]  # --set
    workflows: list[Workflow]  # the root and all that it uses
    agents: list[Agent]
    used_tools: list[Tool]
    env: dict[str, Place | None]  # the variables read, each with a read that has no default
    secrets: dict[str, Place]
    key_env: dict[str, Place | None]  # those that providers' keys and headers read; not recorded
    warnings: list[Diagnostic]
    listed_secrets: Collection[str] = ()  # with those of imports that nothing names

    @property
    def models(self) -> list[Model]:
        return [model for agent in self.agents for model in agent.models]
