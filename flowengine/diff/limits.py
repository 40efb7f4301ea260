"""The limits that are in force at a place of a workflow, with their defaults."""

import math
from typing import Any, NamedTuple

from flowengine.compiler.budgets import default_budget
from flowengine.compiler.plan import BUDGETS, SCOPED, Agent, Limit, Limits, Step
from flowengine.diff.decisions import rule
from flowengine.diff.parts import Key
from flowengine.diff.rules import Budget
from flowengine.spec.source import Place
from flowengine.spec.workflow import Stop


def _amount(limits: Limits, key: str) -> float:
    return limits[key].value if key in limits and limits[key].value is not None else math.inf


class InForce(NamedTuple):
    defaults: tuple[tuple[str, Limit], ...] = ()  # for agents; a later one wins
    tokens: float = math.inf
    dollars: float = math.inf
    is_covered: bool = False  # so that an agent gets no default budget

    def under(self, limits: Limits) -> "InForce":
        tokens, dollars = (_amount(limits, key) for key in BUDGETS)
        own = {
            key: limit._replace(value=_hashable(limit.value))
            for key, limit in limits.items()
            if key not in SCOPED
        }
        return InForce(
            tuple((dict(self.defaults) | own).items()),
            min(self.tokens, tokens),
            min(self.dollars, dollars),
            self.is_covered or "cost_budget" in limits or tokens < math.inf,
        )

    def with_default_budget(self, step: Step) -> Limits:
        return {**default_budget(step, {}, self.is_covered), **step.limits}

    def for_agents(self, owner: Place) -> dict[str, Key]:
        given, found = dict(self.defaults), {}
        for key, about in Stop.model_fields.items():
            if key not in SCOPED:
                limit = given.get(key, Limit(_hashable(about.default), None, ""))
                found[key] = Key(limit.value, limit.place or owner, rule(Stop, key))
        return found

    def scoped(self, limits: Limits, owner: Place, agent: Agent | None) -> dict[str, Key]:
        """The keys of the place that has these `limits`, which are in force here."""
        ceilings, found = dict(zip(BUDGETS, self._ceilings(agent), strict=True)), {}
        for key in SCOPED:
            value, place, _ = limits.get(key, Limit(None, owner, ""))
            if key in ceilings:
                value = Budget(value, is_default=place is None, ceiling=ceilings[key])
            found[key] = Key(value, place or owner, rule(Stop, key))
        return found

    def _ceilings(self, agent: Agent | None) -> tuple[float, float]:
        """Tokens and dollars. Where all prices are known, a budget of one bounds the other."""
        prices = [model.price for member in agent.team for model in member.models] if agent else []
        if not prices or None in prices:
            return self.tokens, self.dollars
        dearest = max(max(price.ceiling(math.inf)) for price in prices if price)
        cheapest = min(min(price.ceiling(0)) for price in prices if price)
        tokens = self.dollars / cheapest if cheapest else math.inf
        dollars = self.tokens * dearest if dearest else math.inf
        return min(self.tokens, tokens), min(self.dollars, dollars)


def tightest(outer: Limits, inner: Limits) -> Limits:
    """Two places that cover the same, as a file and its single agent do."""
    lower = {key: outer[key] for key in SCOPED if _amount(outer, key) < _amount(inner, key)}
    return {**outer, **inner, **lower}


def _hashable(value: Any) -> Any:
    return frozenset(value) if isinstance(value, list) else value
