"""What a call costs, and the most that it can cost."""

import time
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from flowengine.providers import price_table
from flowengine.providers.cloud_names import claude_name, is_global_profile
from flowengine.providers.routes import Route
from flowengine.providers.usage import billed_parts, count_of, reported_cost
from flowengine.records import record
from flowengine.trace.events import COUNTERS
from flowengine.values import Json

_US_ONLY_FACTOR = _REGIONAL_PREMIUM = 1.1
_BATCH_DISCOUNT = 0.5
#: The fields, of a request and of its usage, by which the table picks a price.
_SELECTORS = ("speed", "service_tier")
#: No price in the table changes within such a period.
_PERIOD_SECONDS, _PERIODS_A_DAY = 900, 96

Selectors = tuple[tuple[str, str], ...]


class Listing(NamedTuple):
    """A model in genai-prices' bundled table."""

    vendor: str
    model: str
    changes: tuple[float, ...]  # when its price does, in seconds since the epoch
    is_daily: bool  # Its price also depends on the time of day.


@record(frozen=True)
class Rates:
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    @classmethod
    def of(
        cls,
        input: float,
        output: float,
        cache_read: float | None = None,
        cache_write: float | None = None,
        cache_write_1h: float | None = None,
    ) -> "Rates":
        read = input if cache_read is None else cache_read
        write = input * 1.25 if cache_write is None else cache_write
        return cls(input, output, read, write, cache_write_1h or write * 1.6)


@record(frozen=True)
class Price:
    #: Each tier prices every token of a call whose input is larger than its threshold.
    tiers: tuple[tuple[int, Rates], ...]
    web_search: float = 0.01
    request: float = 0.0  # a fee for each call
    factor: float = 1.0
    premium: float = 1.0  # for a cloud's regional endpoint, where the rates do not include it
    discount: float = 1.0  # of a batch; it covers tokens, and no fees
    long_cache: bool = False
    context_window: int | None = None  # the most input tokens that one call can be billed for
    #: If set, `tiers` are all that may apply in the next day, and only bound a call's cost.
    listing: Listing | None = None
    selectors: Selectors = ()

    def under(self, params: Json) -> "Price":
        """This price, with the request fields that change it."""
        marker, price = params.get("cache_control"), self
        if self.listing and (selectors := _selectors(params)):
            price = _for_a_day(self.listing, selectors, current_period())
        long_cache = isinstance(marker, dict) and marker.get("ttl") == "1h"
        factor = _US_ONLY_FACTOR if params.get("inference_geo") == "us" else 1.0
        return replace(price, factor=factor, premium=self.premium, long_cache=long_cache)

    def in_a_batch(self) -> "Price":
        """A batch outlasts the short cache, so it writes to the long one."""
        return replace(self, discount=_BATCH_DISCOUNT, long_cache=True)

    @property
    def is_free(self) -> bool:
        return self.ceiling(float("inf")) == (0, 0) and not self.request

    def _reached(self, input_tokens: float) -> list[Rates]:
        return [rates for start, rates in self.tiers if start == 0 or input_tokens > start]

    def ceiling(self, input_tokens: float) -> tuple[float, float]:
        """The highest price of one input and one output token, for up to this much input."""
        reached = self._reached(input_tokens)
        scale = self.factor * self.premium * self.discount / 1e6
        highest = max(
            max(r.input, r.cache_read, r.cache_write_1h if self.long_cache else r.cache_write)
            for r in reached
        )
        return highest * scale, max(rates.output for rates in reached) * scale

    def cost(self, usage: Json) -> float:
        """`usage` is as the API reports it. The tier that it names beats the one asked for."""
        selectors, total = _selectors(dict(self.selectors) | usage), 0.0
        factor = _US_ONLY_FACTOR if usage.get("inference_geo") == "us" else self.factor
        if usage.get("region") != "global":
            factor *= self.premium
        own = self._now(selectors)
        for model, part in billed_parts(usage):
            other = model and listed_price(Route("anthropic", model), "anthropic")
            price = other._now(selectors) if other else own
            total += price._of_tokens(part) * factor * self.discount
        searches = count_of(usage.get("server_tool_use"), "web_search_requests")
        return total + searches * own.web_search + own.request

    def saved_by_cache(self, usage: Json, cost: float) -> float | None:
        """What the call, which had that `cost`, would have cost more with no cache."""
        fresh, written, read, _ = (count_of(usage, name) for name in COUNTERS)
        if not (written or read):
            return None
        uncached = usage | dict(zip(COUNTERS[:3], (fresh + written + read, 0, 0), strict=True))
        return round(self.cost(uncached) - cost, 12)

    def _now(self, selectors: Selectors) -> "Price":
        return _in_force(self.listing, selectors, current_period()) if self.listing else self

    def _of_tokens(self, usage: Json) -> float:
        fresh, written, read, output = (count_of(usage, name) for name in COUNTERS)
        rates = self._reached(fresh + written + read)[-1]
        long = min(written, count_of(usage.get("cache_creation"), "ephemeral_1h_input_tokens"))
        millionths = (
            fresh * rates.input
            + (written - long) * rates.cache_write
            + long * rates.cache_write_1h
            + read * rates.cache_read
            + output * rates.output
        )
        return millionths / 1e6


FREE = Price(((0, Rates.of(0, 0)),), web_search=0)


def cost_of(usage: Json, price: Price | None) -> float | None:
    """A server's own figure comes before any price. None if neither tells."""
    cost = reported_cost(usage)
    if cost is None and price and (usage or price.is_free):
        cost = price.cost(usage)
    return None if cost is None else round(cost, 12)


def _selectors(fields: Json) -> Selectors:
    return tuple((name, fields[name]) for name in _SELECTORS if isinstance(fields.get(name), str))


def current_period() -> int:
    return int(time.time() // _PERIOD_SECONDS)


def listed_price(
    route: Route, api: str, url: str | None = None, region: str | None = None
) -> Price | None:
    """An unknown model is never taken as free."""
    if api == "bedrock" or "//bedrock-mantle." in (url or ""):
        own = _listed_by("aws", route.model)
        return own or _makers_price(route.model, is_global_profile(route.model))
    if api == "vertex":
        return _makers_price(route.model, region == "global", "google")
    listing = _find(route, api, url)
    return listing and _for_a_day(listing, (), current_period())


def _listed_by(vendor: str, model: str) -> Price | None:
    listing = _listing(vendor, model)
    return listing and _for_a_day(listing, (), current_period())


def _makers_price(model: str, is_global: bool, vendor: str = "anthropic") -> Price | None:
    """A cloud charges Anthropic's price on its global endpoint, and more on the others."""
    price = _listed_by(vendor, claude_name(model) or model)
    return price if is_global or not price else replace(price, premium=_REGIONAL_PREMIUM)


@lru_cache(256)
def _find(route: Route, api: str, url: str | None) -> Listing | None:
    vendors: list[str | None] = [vendor] if url and (vendor := price_table.vendor_at(url)) else []
    vendors.append(route.provider)
    if route.provider != "openai":
        vendors.append("anthropic" if api == "anthropic" else None)
    return next(filter(None, (_listing(vendor, route.model) for vendor in vendors)), None)


@lru_cache(256)
def _listing(vendor: str | None, model: str) -> Listing | None:
    found = price_table.listing(vendor, model)
    if found is None:
        return None
    return Listing(found["vendor"], model, tuple(found["changes"]), found["daily"])


@lru_cache(256)
def _for_a_day(listing: Listing, selectors: Selectors, period: int) -> Price:
    """A call may end in a dearer time of day, or be served by the standard tier."""
    periods = range(period, period + _PERIODS_A_DAY + 1, 1 if listing.is_daily else _PERIODS_A_DAY)
    prices = {_in_force(listing, chosen, at) for at in periods for chosen in {(), selectors}}
    tiers = tuple({tier for price in prices for tier in price.tiers})
    dearest = max(prices, key=lambda price: (price.request, price.web_search))
    return replace(dearest, tiers=tiers, listing=listing, selectors=selectors)


@lru_cache(4096)
def _in_force(listing: Listing, selectors: Selectors, period: int) -> Price:
    moment, look_up = float(period * _PERIOD_SECONDS), price_table.prices_at
    if not listing.is_daily:
        moment = max((change for change in listing.changes if change <= moment), default=0.0)
        look_up = price_table.prices_since
    found = look_up(listing.vendor, listing.model, dict(selectors), moment)
    tiers = tuple(
        (start, Rates.of(input or 0, output or 0, *cached))
        for start, (input, output, *cached) in found["tiers"]
    )
    window = found["context_window"]
    return Price(tiers, found["web_search"], found["request"], context_window=window)
