"""Which steps may call a tool, which stand before those, and whose values they depend on."""

from collections.abc import Iterator
from functools import cache

from flowengine.compiler.plan import (
    Agent,
    Ask,
    Call,
    Fail,
    Graph,
    Group,
    Step,
    SubWorkflow,
    Workflow,
)
from flowengine.diff.expressions import reads


def _inner(step: Step) -> list[Step]:
    match step.action:
        case Group(graph=graph) | SubWorkflow(workflow=Workflow(graph=graph)):
            return graph.steps
    return []


@cache
def acts(step: Step) -> bool:
    if isinstance(step.action, Agent):
        return any(agent.tools for agent in step.action.team)
    return isinstance(step.action, Call) or any(map(acts, _inner(step)))


@cache
def gates_in(step: Step) -> frozenset[str]:
    """The questions, failures and approvals by which it may hold back what waits for it."""
    if isinstance(step.action, Ask | Fail):
        return frozenset([f"{step.kind}: {step.name}"])
    if isinstance(step.action, Call) and step.action.use.tool.approval is not False:
        return frozenset([f"approval: {step.name}"])
    return frozenset(f"{gate} in {step.name}" for inner in _inner(step) for gate in gates_in(inner))


def earlier_steps(graph: Graph) -> dict[Step, set[Step]]:
    """For each step, all that it waits for."""
    by_name = {step.name: step for step in graph.steps}
    found: dict[Step, set[Step]] = {}
    due = graph.steps[::-1]
    while due:
        needs = [by_name[name] for name in due[-1].needs]
        if unknown := [need for need in needs if need not in found]:
            due += unknown
        else:
            found[due.pop()] = set(needs).union(*(found[need] for need in needs))
    return found


def _steps_of(graph: Graph) -> Iterator[Step]:
    for step in graph.steps:
        yield step
        if isinstance(step.action, Group):
            yield from _steps_of(step.action.graph)


class Deciders:
    """The steps and inputs of a file that a condition, a list of items or a tool call reads."""

    def __init__(self, workflow: Workflow, result_decides: bool) -> None:
        steps, root = list(_steps_of(workflow.graph)), workflow.node
        self._read = reads([tool.node.value for tool in workflow.tools.values()])
        self._read |= reads([(root / key).value for key in ("quotas", "on_wait")])
        if result_decides:
            self._add_result(workflow.graph, (root / "result").value)
        for step in steps:
            keys = ["for_each", "attach"]
            if acts(step) or gates_in(step):
                keys += ["when", "with", "repeat", "choices"]
            if isinstance(step.action, Agent):
                guards = (guard for agent in step.action.team for guard in agent.guards)
                self._read |= reads([(guard.node / "block_when").value for guard in guards])
            self._read |= reads([(step.node / key).value for key in keys])
        count = 0
        while count < (count := len(self._read)):
            for step in (step for step in steps if self.has("steps", step.name)):
                self._read |= reads([(step.node / key).value for key in ("set", "when", "with")])
                if isinstance(step.action, Group):
                    self._add_result(step.action.graph, (step.node / "result").value)
        deciding = (step.action for step in steps if self.has("steps", step.name))
        #: Those whose results decide.
        self.tools = {action.use.tool for action in deciding if isinstance(action, Call)}

    def _add_result(self, graph: Graph, result: object) -> None:
        last = {("steps", step.name) for step in graph.steps[-1:]}
        self._read |= reads(result) if graph.result else last

    def has(self, root: str, name: str) -> bool:
        return (root, name) in self._read or (root, "") in self._read
