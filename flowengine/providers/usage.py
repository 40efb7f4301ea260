"""What a reply's usage says was billed. It has Anthropic's shape, plus COST_FIELDS."""

from collections.abc import Iterator
from typing import Any

from flowengine.trace.events import COUNTERS
from flowengine.values import Json

#: Where OpenRouter, LiteLLM, Perplexity and xAI say what they have billed.
COST_FIELDS = ("cost", "cost_details", "is_byok", "cost_in_usd_ticks")
_TICKS_A_DOLLAR = 1e10
_MAX_DOLLARS = 1_000_000


def count_of(usage: Any, name: str) -> int:
    value = usage.get(name) if isinstance(usage, dict) else None
    return max(0, int(value)) if isinstance(value, int | float) else 0


def _dollars(fields: Any, name: str, unit: float = 1) -> float | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return (
        value / unit
        if value is not None and is_number and 0 <= value <= _MAX_DOLLARS * unit
        else None
    )


def reported_cost(usage: Json) -> float | None:
    if usage.keys().isdisjoint(COST_FIELDS):
        return None
    figures = (
        _dollars(usage, "cost"),
        _dollars(usage.get("cost"), "total_cost"),
        _dollars(usage, "cost_in_usd_ticks", _TICKS_A_DOLLAR),
    )
    cost = next((figure for figure in figures if figure is not None), None)
    upstream = _dollars(usage.get("cost_details"), "upstream_inference_cost")
    # With the user's own key, the gateway bills only its fee, and the maker bills the rest.
    if upstream and (usage.get("is_byok") is True or not cost):
        return (cost or 0) + upstream
    return cost


def billed_parts(usage: Json) -> Iterator[tuple[str | None, Json]]:
    """Each with its model, if that is not the one that was asked.

    The totals cover only the attempt that served the reply. Compaction, an advisor and an attempt
    that declined after some output are billed on top.
    """
    if not usage.get("iterations"):
        yield None, usage
        return
    entries = [entry for entry in usage["iterations"] if isinstance(entry, dict)]
    fallbacks = [entry for entry in entries if entry.get("type") == "fallback_message"]
    serving = str(fallbacks[-1].get("model")) if fallbacks else None
    yield serving, usage
    has_fallen_back = False
    for entry in entries:
        kind, model = entry.get("type"), entry.get("model")
        has_fallen_back |= kind == "fallback_message"
        has_declined = serving and (model != serving if model else not has_fallen_back)
        if kind not in ("message", "fallback_message"):
            is_advisor = kind == "advisor_message"
            yield (str(model) if is_advisor else None if has_declined else serving), entry
        elif has_declined and count_of(entry, "output_tokens"):
            yield (str(model) if has_fallen_back else None), entry


def counters(usage: Json) -> dict[str, int]:
    found = dict.fromkeys(COUNTERS, 0)
    for _, part in billed_parts(usage):
        for name in COUNTERS:
            found[name] += count_of(part, name)
    return found
