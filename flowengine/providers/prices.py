"""What a call costs, and the most that it can cost."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from flowengine.providers.routes import Route
from flowengine.trace.events import COUNTERS
from flowengine.values import Json

_US_ONLY_FACTOR = 1.1


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Price:
    #: Each tier prices every token of a call whose input is larger than its threshold.
    tiers: tuple[tuple[int, Rates], ...]
    web_search: float = 0.01
    factor: float = 1.0
    long_cache: bool = False
    context_window: int | None = None  # the most input tokens that one call can be billed for

    def under(self, params: Json) -> "Price":
        """This price, with the request fields that raise it."""
        marker = params.get("cache_control")
        long_cache = isinstance(marker, dict) and marker.get("ttl") == "1h"
        factor = _US_ONLY_FACTOR if params.get("inference_geo") == "us" else 1.0
        return replace(self, factor=factor, long_cache=long_cache)

    @property
    def is_free(self) -> bool:
        return self.ceiling(float("inf")) == (0, 0)

    def _reached(self, input_tokens: float) -> list[Rates]:
        return [rates for start, rates in self.tiers if start == 0 or input_tokens > start]

    def ceiling(self, input_tokens: float) -> tuple[float, float]:
        """The highest price of one input and one output token, for up to this much input."""
        reached, scale = self._reached(input_tokens), self.factor / 1e6
        highest = max(
            max(r.input, r.cache_read, r.cache_write_1h if self.long_cache else r.cache_write)
            for r in reached
        )
        return highest * scale, max(rates.output for rates in reached) * scale

    def cost(self, usage: Json) -> float:
        """`usage` is as the API reports it. An advisor or a fallback has a price of its own."""
        total = self._at_own_rates(usage)
        for entry in _iterations(usage):
            if entry.get("type") not in ("advisor_message", "fallback_message"):
                continue
            if other := listed_price(Route("anthropic", str(entry.get("model"))), "anthropic"):
                total += other._at_own_rates(entry) * self.factor - self._at_own_rates(entry)
        return max(total, 0.0)

    def _at_own_rates(self, usage: Json) -> float:
        fresh, written, read, output = counters(usage).values()
        rates = self._reached(fresh + written + read)[-1]
        long = min(written, _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"))
        millionths = (
            fresh * rates.input
            + (written - long) * rates.cache_write
            + long * rates.cache_write_1h
            + read * rates.cache_read
            + output * rates.output
        )
        searches = _count(usage.get("server_tool_use"), "web_search_requests")
        return millionths * self.factor / 1e6 + searches * self.web_search


FREE = Price(((0, Rates.of(0, 0)),), web_search=0)


def _count(usage: Any, name: str) -> int:
    value = usage.get(name) if isinstance(usage, dict) else None
    return max(0, int(value)) if isinstance(value, int | float) else 0


def _iterations(usage: Json) -> list[Json]:
    return [entry for entry in usage.get("iterations") or () if isinstance(entry, dict)]


def counters(usage: Json) -> dict[str, int]:
    """The four counters. Compaction is billed, but the API leaves it out of its totals."""
    in_totals = ("message", "fallback_message")
    extra = [entry for entry in _iterations(usage) if entry.get("type") not in in_totals]
    return {name: sum(_count(entry, name) for entry in (usage, *extra)) for name in COUNTERS}


@cache
def listed_price(route: Route, api: str) -> Price | None:
    """The price in genai-prices' bundled table. An unknown model is never taken as free."""
    from genai_prices import Usage, calc_price

    vendors = [route.provider, "anthropic" if api == "anthropic" else None]
    for vendor in vendors if route.provider != "openai" else ["openai"]:
        try:
            listing = calc_price(Usage(), route.model, provider_id=vendor)
        except LookupError:
            continue
        found = vars(listing.model_price)
        if found.get("input_mtok") is not None and found.get("output_mtok") is not None:
            return replace(_from_table(found), context_window=listing.model.context_window)
    return None


def _from_table(found: Json) -> Price:
    def rate(name: str, start: int) -> float | None:
        listed = found.get(f"{name}_mtok")
        if listed is None or not hasattr(listed, "tiers"):
            return None if listed is None else float(listed)
        return float([listed.base, *(t.price for t in listed.tiers if t.start <= start)][-1])

    def rates(start: int) -> Rates:
        cached = (rate(name, start) for name in ("cache_read", "cache_write", "cache_write_1h"))
        return Rates.of(rate("input", start) or 0, rate("output", start) or 0, *cached)

    starts = {0, *(tier.start for value in found.values() for tier in getattr(value, "tiers", ()))}
    search = float(found.get("web_searches_kcount") or 10) / 1000
    return Price(tuple((start, rates(start)) for start in sorted(starts)), search)
