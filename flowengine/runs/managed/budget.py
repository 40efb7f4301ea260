"""The budget that a session holds by itself, even while no `flow` process watches it."""

import math

from flowengine.compiler.budgets import default_budget
from flowengine.compiler.plan import BUDGETS, Agent, Limit, Plan
from flowengine.providers.prices import listed_price
from flowengine.runtime.halts import Halt, limit_reached
from flowengine.text import dollars
from flowengine.values import Json


def _lowest(plan: Plan, key: str) -> Limit | None:
    limits, step = plan.root.limits, plan.root.graph.steps[0]
    has_budget = any(name in limits and limits[name].value for name in BUDGETS)
    layers = (limits, step.limits, default_budget(step, limits, has_budget))
    given = [limit for layer in layers if (limit := layer.get(key)) and limit.value]
    return min(given, key=lambda limit: limit.value, default=None)


class SessionBudget:
    """The `cost_budget`, or else the most that the `token_budget` can cost."""

    def __init__(self, plan: Plan, agent: Agent) -> None:
        self._cost, self._tokens = _lowest(plan, "cost_budget"), _lowest(plan, "token_budget")
        self._cents = 0
        # A session knows nothing of a file's own `prices`.
        price = listed_price(agent.model.route, "anthropic") or agent.model.price
        if self._cost:
            self._cents = max(1, math.floor(round(self._cost.value * 100, 6)))
        elif self._tokens and price:
            dearest = max(price.under(agent.params).ceiling(self._tokens.value))
            self._cents = math.ceil(round(self._tokens.value * dearest * 100, 6))

    @property
    def field(self) -> Json | None:
        """As the API takes it."""
        amount = {"amount": str(self._cents), "currency": "USD"}
        return {"type": "limit", "max_list_cost": amount} if self._cents else None

    def reached(self, at: str) -> Halt:
        if self._tokens and self._cents and not self._cost:
            message = (
                f"the hosted session has reached {dollars(self._cents / 100)} at `{at}`, which is "
                f"the most that its `token_budget` of {self._tokens.value:,} can cost"
            )
            return limit_reached("token_budget", self._tokens, message, at, "")
        limit = self._cost or Limit(None, None, "")
        amount = f" of {dollars(limit.value)}" if limit.value else ""
        message = f"the hosted session has reached its `cost_budget`{amount} at `{at}`"
        return limit_reached("cost_budget", limit, message, at, "")
