"""How much of an agent's first request other conversations send too, so that it is worth caching.

A request begins with the tools, the system prompt, each entry of `attach` and the prompt, in this
order. A wrong guess costs a cache write or a cache read, and never changes a reply.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from flowengine.compiler.plan import Agent, Graph, Group, Plan, SubWorkflow, Tool, Workflow
from flowengine.templates import Template, templates_in

_UP_TO_SYSTEM = 2

_known: WeakKeyDictionary[Plan, dict[Agent, int]] = WeakKeyDictionary()


class _Repetition(NamedTuple):
    """Whether some steps run more than once, and the variables that then differ."""

    repeats: bool = False
    varying: frozenset[str] = frozenset()  # such as `item` or `steps.draft`

    def varies_in(self, names: Iterable[str]) -> "_Repetition":
        return _Repetition(True, self.varying.union(names))

    def changes(self, template: Template | None) -> bool:
        if template is None or template.is_literal:
            return False
        from flowengine.compiler.markup import variables_read

        return any(self.varying & variables_read(part.source) for part in template.parts)


class _Use(NamedTuple):
    agent: Agent
    repeats: bool
    prefixes: list[Hashable]  # one for each leading part that stays the same


def shared_parts(plan: Plan, agent: Agent) -> int:
    if plan not in _known:
        _known[plan] = _shared_parts(plan.root)
    return _known[plan].get(agent, 0)


def _shared_parts(root: Workflow) -> dict[Agent, int]:
    found: dict[Agent, int] = Counter()
    uses = list(_Walk().workflow(root, _Repetition()))
    senders = Counter(prefix for use in uses for prefix in use.prefixes)
    for agent, repeats, prefixes in uses:
        shared = sum(repeats or senders[prefix] > 1 for prefix in prefixes)
        found[agent] = max(found[agent], shared)
    # The next run may read what stays the same. It has no reason to send the same prompt again.
    is_reused = bool(root.inputs) or bool(root.single_agent and not root.single_agent.prompt)
    for agent, _, prefixes in _Walk().workflow(root, _Repetition().varies_in(["inputs"])):
        most = _UP_TO_SYSTEM + (len(agent.attach) if is_reused else 0)
        found[agent] = max(found[agent], min(len(prefixes), most))
    return found


class _Walk:
    def __init__(self) -> None:
        self._visits: Counter[tuple[Workflow, _Repetition]] = Counter()

    def workflow(self, workflow: Workflow, around: _Repetition) -> Iterator[_Use]:
        self._visits[workflow, around] += 1
        if self._visits[workflow, around] <= 2:  # A third use tells nothing new.
            yield from self._graph(workflow.graph, around, object())

    def _graph(self, graph: Graph, around: _Repetition, call: object) -> Iterator[_Use]:
        """`call` stands for one use of the file, within which a variable has one value."""
        if around.repeats:
            around = around.varies_in(f"steps.{step.name}" for step in graph.steps)
        for step in graph.steps:
            here, action, fan = around, step.action, step.for_each
            if fan and fan.max_items != 1:
                here = here.varies_in([fan.name, "index"])
            if isinstance(action, Group):
                here = here.varies_in(["round", "previous"]) if action.rounds else here
                yield from self._graph(action.graph, here, call)
            elif isinstance(action, SubWorkflow):
                given = action.arguments.items()
                names = (n for n, value in given if any(map(here.changes, templates_in(value))))
                inside = _Repetition(here.repeats, frozenset(f"inputs.{name}" for name in names))
                yield from self.workflow(action.workflow, inside)
            elif isinstance(action, Agent):
                for agent in action.team:
                    yield _Use(agent, here.repeats, list(_prefixes(agent, here, call)))
                for tool, _ in action.team_tools:
                    yield from self._tool(tool, here)

    def _tool(self, tool: Tool, around: _Repetition) -> Iterator[_Use]:
        if tool.workflow and tool.kind == "agent":
            inputs = (name for name in around.varying if name.startswith("inputs"))
            yield from self.workflow(tool.workflow, _Repetition().varies_in(["args", *inputs]))
        elif tool.workflow:
            yield from self.workflow(tool.workflow, _Repetition().varies_in(["inputs"]))


def _prefixes(agent: Agent, around: _Repetition, call: object) -> Iterator[Hashable]:
    prefix: Hashable = agent.model.name, tuple(agent.tools), tuple(agent.handoffs)
    yield prefix
    for template in (agent.system, *agent.attach, *filter(None, [agent.prompt])):
        if around.changes(template):
            return
        is_literal = template is None or template.is_literal
        prefix = prefix, template and template.source, None if is_literal else call
        yield prefix
