"""A plan as a tree of parts."""

import math
import re
from functools import cache
from typing import NamedTuple

from flowengine.compiler.budgets import DEFAULT_DOLLARS
from flowengine.compiler.plan import (
    BUDGETS,
    Agent,
    Graph,
    Group,
    Limits,
    Plan,
    Step,
    SubWorkflow,
    Workflow,
)
from flowengine.diff import order, rules
from flowengine.diff.agents import Declared, describe_agent
from flowengine.diff.decisions import rule
from flowengine.diff.keys import key_of, keys_at
from flowengine.diff.limits import InForce, tightest
from flowengine.diff.parts import Key, Part
from flowengine.diff.schemas import in_order
from flowengine.diff.tools import tool_part
from flowengine.diff.versions import files_of
from flowengine.spec.parse import keys_of
from flowengine.spec.quotas import QuotaSpec
from flowengine.spec.source import Place
from flowengine.spec.steps import STEP_KINDS
from flowengine.spec.workflow import AgentSpec, OnWaitSpec, WorkflowSpec


class _Around(NamedTuple):
    """What a workflow takes from where it is used."""

    limits: InForce = InForce()
    callers: tuple[Workflow, ...] = ()
    is_gate: bool = False
    decides: bool = False


def describe(plan: Plan) -> Part:
    root = _Describer(plan).workflow(plan.root, _Around(), InForce())
    root.uses = frozenset(f"tool {tool.id}" for tool in plan.used_tools)
    for name, place in plan.secrets.items():
        root.add(Part("secret", f"the secret `{name}`", place, grants=True), name)
    for name, read in (plan.key_env | plan.env).items():
        source = next((s for s in plan.files.sources.values() if name in s.text), root.place.source)
        where = read or Place(source, 0, len(source.text)).find(rf"\benv\W+{re.escape(name)}\b")
        root.add(Part("variable", f"the read of `env.{name}`", where, grants=True), name)
    return root


class _Describer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._files = plan, files_of(plan)
        self.workflow = cache(self._workflow)  # Many steps may use one file.

    def _workflow(self, workflow: Workflow, around: _Around, of_step: InForce) -> Part:
        """The defaults `of_step` win over the file's own."""
        node, is_file = workflow.node, not workflow.node.path
        name = workflow.file if is_file else workflow.name
        label = f"the {'workflow' if is_file else 'agent'} `{name}`"
        part = Part("workflow", label, node.key, decides=around.decides)
        limits = around.limits.under(workflow.limits).under(dict(of_step.defaults))
        callers = tuple(dict.fromkeys([*around.callers, workflow]))
        around = around._replace(limits=limits, callers=callers)
        deciders = order.Deciders(workflow, around.decides)
        if agent := workflow.single_agent:
            step = workflow.graph.steps[0]
            if workflow is self._plan.root:
                part.label = f"the agent `{agent.name}`" if agent.name else "the agent"
            self._agent(part, agent, step, around, workflow.limits)
        else:
            part.keys |= limits.scoped(workflow.limits, (node / "stop").key, None)
            self._graph(part, workflow.graph, around, deciders)
        if is_file:
            self._file(part, workflow, around, deciders)
        return part

    def _file(
        self, part: Part, workflow: Workflow, around: _Around, deciders: order.Deciders
    ) -> None:
        node = workflow.node
        apart = [*keys_of(AgentSpec), "inputs", "on_wait", "result"]
        part.keys |= keys_at(WorkflowSpec, node, apart)
        for name in ("description", "result"):
            if (node / name).exists:
                part.keys[name] = key_of(WorkflowSpec, name, (node / name).value, node / name)
        for name, schema in workflow.inputs.items():
            here = node / "inputs" / name
            rest = in_order({key: value for key, value in schema.items() if key != "default"})
            default = [schema["default"]] if "default" in schema else []
            keys = {
                "its schema": Key(rest, here.key, rule(WorkflowSpec, "inputs")),
                "default": Key(default, (here / "default").key, rules.default),
            }
            label, decides = f"the input `{name}`", deciders.has("inputs", name)
            part.add(Part("input", label, here.key, keys, decides=decides), name)
        for quota in workflow.quotas:
            label, keys = f"the quota `{quota.name}`", keys_at(QuotaSpec, quota.node)
            part.add(Part("quota", label, quota.node.key, keys, restricts=True), quota.name)
        if hook := workflow.on_wait:
            keys = keys_at(OnWaitSpec, hook.node)
            part.add(Part("on_wait", "`on_wait`", hook.node.key, keys, grants=True))
        as_tool = _Around(around.limits._replace(defaults=()), around.callers)
        guards = {guard.use.tool for a in self._plan.agents for guard in a.guards if guard.use}
        called = deciders.tools
        for tool in workflow.tools.values():
            part.add(found := tool_part(tool, self._files), tool.kind, tool.name)
            if tool.workflow:
                used = as_tool._replace(decides=tool in guards or tool in called)
                found.add(self.workflow(tool.workflow, used, InForce()))

    def _graph(self, part: Part, graph: Graph, around: _Around, deciders: order.Deciders) -> None:
        earlier = order.earlier_steps(graph)
        before_acting = set[Step]().union(
            *(earlier[step] for step in graph.steps if order.acts(step))
        )
        for step in graph.steps:
            label = f"the step `{step.id.partition('#')[2]}`"
            if around.callers[-1] is not self._plan.root:
                label += f" of `{around.callers[-1].file}`"
            found = Part("step", label, step.node.key, acts=order.acts(step))
            found.is_gate = bool(order.gates_in(step)) and (around.is_gate or step in before_acting)
            found.decides, found.grants = deciders.has("steps", step.name), found.acts
            if found.acts:
                gates = frozenset[str]().union(*map(order.gates_in, earlier[step]))
                found.keys["what stands before it"] = Key(gates, step.node.key, rules.gates)
                found.bypassed = frozenset(s.name for s in graph.steps if s not in earlier[step])
            inside = around._replace(is_gate=found.is_gate, decides=found.decides)
            self._step(found, step, inside, deciders)
            part.add(found, step.kind, step.name)
        if graph.result is None and len(graph.steps) > 1:
            last = f"the output of {graph.steps[-1].name}"
            part.keys["result"] = Key(last, graph.result_place, rule(WorkflowSpec, "result"))

    def _step(self, part: Part, step: Step, around: _Around, deciders: order.Deciders) -> None:
        action, node = step.action, step.node
        apart = keys_of(AgentSpec) if isinstance(action, Agent) else ["stop"]
        kind = "steps" if isinstance(action, Group) else step.kind
        part.keys |= keys_at(STEP_KINDS[kind], node, apart)
        if part.value("when") is True:
            del part.keys["when"]
        if step.for_each is None:
            del part.keys["concurrency"], part.keys["as"]
        if isinstance(action, Agent):
            self._agent(part, action, step, around, {})
            return
        around = around._replace(limits=around.limits.under(step.limits))
        part.keys |= around.limits.scoped(step.limits, (node / "stop").key, None)
        if isinstance(action, Group):
            self._graph(part, action.graph, around, deciders)
            if action.rounds:
                part.keys["on_limit"] = around.limits.for_agents(node.key)["on_limit"]
        elif isinstance(action, SubWorkflow):
            part.add(self.workflow(action.workflow, around, InForce().under(step.limits)))

    def _agent(self, part: Part, agent: Agent, step: Step, around: _Around, outer: Limits) -> None:
        """`outer` are the limits of its file, if it is all that the file holds."""
        own, owner = tightest(outer, around.limits.with_default_budget(step)), step.node / "stop"
        limits = around.limits.under(around.limits.with_default_budget(step))
        part.keys |= limits.scoped(own, owner.key, agent) | limits.for_agents(owner.key)
        # Nothing else bounds what a new agent may spend, and it has more than the default.
        is_alone = min(around.limits.tokens, around.limits.dollars) == math.inf
        cost = part.value("cost_budget")
        is_set = any(key in step.limits for key in BUDGETS)
        part.grants |= is_alone and is_set and cost.ceiling > DEFAULT_DOLLARS
        declared = self._declared(around)
        describe_agent(part, agent, declared, self._files)
        for member in agent.team[1:]:
            label, place = f"the agent `{member.name}`", member.nodes[""].key
            other = Part("agent", label, place, decides=part.decides)
            describe_agent(other, member, declared, self._files)
            part.add(other, str(member.name))

    def _declared(self, around: _Around) -> Declared:
        """The nearest file's entries win. A file may also inherit from another of its users."""
        return {
            (section, name): node
            for workflow in (*self._plan.workflows, *around.callers)
            for section in ("providers", "prices")
            for name, node in (workflow.node / section).entries()
        }
