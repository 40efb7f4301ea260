"""The keys of an entry of `quotas`."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from flowengine.spec.fields import Count, Model, key

Period = Literal["hour", "day", "month"]
PERIODS: tuple[str, ...] = get_args(Period)


class QuotaSpec(Model):
    per: Period = key("The period, in UTC.", ...)
    by: str | None = key("A template over `inputs` and `env`. Each value has the whole quota.")
    token_budget: Count | None = key("Maximum tokens in a period, over all runs.")
    cost_budget: Annotated[float, Field(gt=0, le=10**12)] | None = key(
        "Maximum cost in a period, in US dollars, over all runs."
    )
