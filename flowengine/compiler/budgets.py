"""Checks that a plan's budgets can be enforced, and computes its worst-case cost."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from flowengine.compiler import plan
from flowengine.compiler.plan import Agent, Graph, Group, Limit, Limits, Quota, Step, Workflow
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.workflow import Stop
from flowengine.text import counted, dollars
from flowengine.values import Json

#: For an agent that no budget covers. The token limit applies where a price is unknown.
DEFAULT_DOLLARS, DEFAULT_TOKENS = 25, 20_000_000


def _workflows_of(step: Step) -> Iterator[Workflow]:
    match step.action:
        case plan.SubWorkflow(workflow=workflow):
            yield workflow
        case plan.Call(use=use) if use.tool.workflow:
            yield use.tool.workflow
        case Agent() as agent:
            yield from (use.tool.workflow for use in agent.team_tools if use.tool.workflow)


def _limit(limits: Limits, key: str) -> float:
    return limits[key].value if key in limits and limits[key].value is not None else math.inf


def _agents_of(step: Step, seen: set[Workflow]) -> Iterator[Agent]:
    """The agents that may run inside a step, at any depth."""
    graphs = [step.action.graph] if isinstance(step.action, Group) else []
    if isinstance(step.action, Agent):
        yield from step.action.team
    for workflow in _workflows_of(step):
        if workflow not in seen:
            seen.add(workflow)
            graphs.append(workflow.graph)
    for graph in graphs:
        for inner in graph.steps:
            yield from _agents_of(inner, seen)


def default_budget(step: Step, around: Limits, has_budget: bool) -> Limits:
    """The budget of an agent that no budget covers. `cost_budget: null` turns it off."""
    is_given = "cost_budget" in {**around, **step.limits} or _budgets(step.limits)
    if has_budget or is_given or not isinstance(step.action, Agent):
        return {}
    priced = {m.price is not None for agent in _agents_of(step, set()) for m in agent.models}
    limits = {}
    if True in priced:
        limits["cost_budget"] = Limit(DEFAULT_DOLLARS, None, f"{step.setting}stop.cost_budget")
    if False in priced:
        limits["token_budget"] = Limit(DEFAULT_TOKENS, None, f"{step.setting}stop.token_budget")
    return limits


def _budgets(limits: Limits) -> frozenset[str]:
    return frozenset(key for key in plan.BUDGETS if _limit(limits, key) < math.inf)


def check_budgets(
    root: Workflow, problems: Diagnostics, priced: bool, around: frozenset[str] = frozenset()
) -> None:
    """`around`: the budgets that lie outside the run, such as a batch's."""

    @cache
    def check_workflow(workflow: Workflow, outer: frozenset[str]) -> None:
        check_graph(workflow.graph, outer | _budgets(workflow.limits))

    def check_graph(graph: Graph, outer: frozenset[str]) -> None:
        for step in graph.steps:
            in_force = outer | _budgets(step.limits)
            if isinstance(step.action, Group):
                check_graph(step.action.graph, in_force)
            elif isinstance(step.action, Agent) and in_force:
                for agent in step.action.team:
                    _check_agent(agent, priced and "cost_budget" in in_force, problems)
            for workflow in _workflows_of(step):
                check_workflow(workflow, in_force)

    check_workflow(root, around.union(*(quota.limits for quota in root.quotas)))


def _check_agent(agent: Agent, needs_price: bool, problems: Diagnostics) -> None:
    for model in (model for model in agent.models if needs_price and model.price is None):
        message = f"`cost_budget` cannot be enforced: the price of `{model.name}` is unknown"
        example = f"prices: {{{model.name}: {{input: …, output: …}}}}"
        problems.error(model.place, message, f"add `{example}`, in dollars per million tokens")
    overshoot = "cannot be bounded in advance, so one call may exceed the budget"
    for use in agent.tools:
        if use.tool.kind == "server":
            hint = "set its `max_uses`, and leave room in the budget"
            problems.warn(use.tool.node.key, f"what a server tool uses {overshoot}", hint)
    if agent.compacts:
        message = f"server-side compaction {overshoot}"
        problems.warn(agent.nodes["params"].key, message, "leave room in the budget")


class WorstCase(NamedTuple):
    """Infinite where nothing bounds it."""

    calls: float = 0
    tokens: float = 0
    dollars: float = 0
    max_price: float = 0  # dollars per token
    unbounded_reason: str | None = None  # why the calls have no bound
    per: str | None = None  # the period in which it holds, if a quota bounds it

    def plus(self, other: "WorstCase") -> "WorstCase":
        calls, tokens, cost = map(operator.add, self[:3], other[:3])
        reason = self.unbounded_reason or other.unbounded_reason
        return WorstCase(calls, tokens, cost, max(self.max_price, other.max_price), reason)

    def times(self, count: float, reason: str | None = None) -> "WorstCase":
        calls, tokens, cost = (amount * count if amount and count else 0 for amount in self[:3])
        why = self.unbounded_reason or (reason if calls == math.inf else None)
        return WorstCase(calls, tokens, cost, self.max_price, why)

    def under(self, limits: Limits) -> "WorstCase":
        tokens = min(self.tokens, _limit(limits, "token_budget"))
        by_tokens = tokens * self.max_price if tokens and self.max_price else 0
        cost = min(self.dollars, by_tokens)
        if self.max_price < math.inf:  # A cost budget does not count calls that have no price.
            cost = min(cost, _limit(limits, "cost_budget"))
        return self._replace(tokens=tokens, dollars=cost)

    def under_quotas(self, quotas: Sequence[Quota]) -> "WorstCase":
        """A run that goes on into the next period has the quota again."""
        found = self
        for quota in quotas:  # The longest period comes first.
            if (lower := found.under(quota.limits)) != found:
                found = lower._replace(per=quota.per)
        return found

    def as_json(self) -> Json:
        amounts = zip(("model_calls", "tokens", "cost_usd"), self[:3], strict=True)
        found: Json = {name: None if amount == math.inf else amount for name, amount in amounts}
        return found | ({"per": self.per} if self.per else {})

    def __str__(self) -> str:
        no_price = ", and a model's price is unknown" if self.max_price == math.inf else ""
        calls = f"unbounded model calls ({self.unbounded_reason})"
        tokens = "unbounded tokens (no `token_budget`)"
        cost = f"unbounded cost (no `cost_budget`{no_price})"
        if self.calls < math.inf:
            calls = counted(int(self.calls), "model call")
        if self.tokens < math.inf:
            tokens = counted(int(self.tokens), "token")
        if self.dollars < math.inf:
            cost = dollars(self.dollars)
        period = f" in one {self.per}, under `quotas`" if self.per else ""
        return f"{calls}, {tokens}, {cost}{period}"


def worst_case(root: Workflow) -> WorstCase:
    default_turns: int = Stop.model_fields["max_turns"].default

    def turns_under(limits: Limits, inherited: int) -> int:
        return int(limits["max_turns"].value) if "max_turns" in limits else inherited

    def is_covered(limits: Limits, outside: bool) -> bool:
        """Whether the agents inside get no default budget."""
        return outside or "cost_budget" in limits or bool(_budgets(limits))

    @cache
    def of_workflow(workflow: Workflow, turns: int, covered: bool, fixed_turns: bool) -> WorstCase:
        turns = turns if fixed_turns else turns_under(workflow.limits, turns)
        covered = is_covered(workflow.limits, covered)
        return of_graph(workflow.graph, turns, covered).under(workflow.limits)

    def of_graph(graph: Graph, turns: int, covered: bool) -> WorstCase:
        total = WorstCase()
        for step in graph.steps:
            limits = {**default_budget(step, {}, covered), **step.limits}
            one = of_step(step, turns_under(limits, turns), is_covered(limits, covered))
            one = one.under(limits)
            if step.for_each:
                items = math.inf if step.for_each.max_items is None else step.for_each.max_items
                one = one.times(items, f"the list of `{step.name}` has no `maxItems`")
            total = total.plus(one)
        return total

    def of_conversation(first: Agent, name: str, turns: int, covered: bool) -> WorstCase:
        """For one message. A guard's agent runs once for it, and a model's at the model's will."""
        team, total = first.team, WorstCase()
        called = dict.fromkeys(use.tool for agent in team for use in agent.tools)
        guards = {guard.node.place: guard.use for agent in team for guard in agent.guards}
        uses = [(tool, math.inf) for tool in called]
        for tool, count in [*uses, *((use.tool, 1) for use in guards.values() if use)]:
            if tool.workflow:
                one = of_workflow(tool.workflow, default_turns, covered, fixed_turns=False)
                why = f"`{name}` may call a sub-agent any number of times"
                total = total.plus(one.times(count, why))
        max_price = max(
            max(price.under(agent.params).ceiling(math.inf)) if price else math.inf
            for agent in team
            for price in (model.price for model in agent.models)
        )
        return total.plus(WorstCase(turns, math.inf, math.inf if max_price else 0, max_price))

    def of_step(step: Step, turns: int, covered: bool) -> WorstCase:
        action, total = step.action, WorstCase()
        for workflow in _workflows_of(step):
            if isinstance(action, plan.SubWorkflow):
                total = of_workflow(workflow, turns, covered, "max_turns" in step.limits)
            else:
                total = total.plus(of_workflow(workflow, default_turns, covered, fixed_turns=False))
        if isinstance(action, Group):
            rounds = action.rounds.value if action.rounds else 1
            total = of_graph(action.graph, turns, covered).times(rounds)
        elif isinstance(action, Agent):
            total = of_conversation(action, step.name, turns, covered)
        # A retry repeats only the calls that failed, at most one per agent.
        if step.retry and total.calls:
            again = 1 if isinstance(action, Agent) else total.calls
            total = total._replace(calls=total.calls + again * step.retry)
        return total

    whole = of_workflow(root, default_turns, covered=False, fixed_turns=False)
    return whole.under_quotas(root.quotas)
