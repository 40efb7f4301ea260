"""Lookups in the table that genai-prices bundles, as JSON.

Loading that table takes a tenth of a short run, so the `flow` command keeps its answers in
FLOW_HOME. They hold for as long as the table is the same file.
"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import cache, lru_cache, wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

from flowengine import host
from flowengine.errors import Invalid
from flowengine.settings import flow_home
from flowengine.values import Json, digest, encode

F = TypeVar("F", bound=Callable[..., Any])
_FILE = "prices.cache"
_MAX_ANSWERS = 1000


@cache
def _stamp() -> bytes:
    """Of the table and of this file, as they were when this process first looked."""
    package = find_spec("genai_prices")
    table = Path(package.origin).with_name("data.py") if package and package.origin else ""
    stats = [os.stat(path) for path in (table, __file__)]
    return encode([(found.st_size, found.st_mtime_ns, found.st_ino) for found in stats])


def _seal(data: bytes) -> bytes:
    """It differs for another table, and for damaged data."""
    return digest(_stamp(), data).encode()


@cache
def _answers() -> Json:
    with suppress(OSError, Invalid):
        _stamp()
        seal, _, data = (flow_home() / _FILE).read_bytes().partition(b"\n")
        if seal == _seal(data):
            return dict(json.loads(data))
    return {}


def _save() -> None:
    with suppress(OSError, Invalid):
        home, data = flow_home(), encode(dict(list(_answers().items())[-_MAX_ANSWERS:]))
        if (home / ".gitignore").exists():  # A run has made the folder, and git ignores it.
            (draft := home / f"{_FILE}.{os.getpid()}").write_bytes(b"%b\n%b" % (_seal(data), data))
            draft.replace(home / _FILE)


def _kept(look_up: F) -> F:
    """A program, or a tool, may have given genai-prices a newer table. That one is not kept."""

    @wraps(look_up)
    def kept(*arguments: Any) -> Any:
        if not host.owns_process or _has_other_table():
            return look_up(*arguments)
        key = digest(encode([look_up.__name__, arguments]))  # A URL may hold a password.
        if key not in _answers():
            _answers()[key] = look_up(*arguments)
            _save()
        return _answers()[key]

    return cast(F, kept)


def _has_other_table() -> bool:
    module = sys.modules.get("genai_prices.data_snapshot")
    return module is not None and getattr(module, "_custom_snapshot", True) is not None


def _snapshot() -> Any:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


@lru_cache(256)
@_kept
def vendor_at(url: str) -> str | None:
    """The table's name for the provider that has this base URL."""
    try:
        return str(_snapshot().find_provider(None, None, url).id)
    except LookupError:
        return None


@_kept
def listing(vendor: str | None, model: str) -> Json | None:
    """Its `vendor`, the times at which its price `changes`, and whether it also does `daily`."""
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(), model, provider_id=vendor)
    except LookupError:
        return None
    if found.model_price.input_mtok is None or found.model_price.output_mtok is None:
        return None
    prices: Any = found.model.prices if isinstance(found.model.prices, list) else []
    rules = [p.constraint for p in (*prices, *(found.model.price_variants or ())) if p.constraint]
    days = [rule.start_date for rule in rules if hasattr(rule, "start_date")]
    changes = sorted(datetime.combine(day, time(), UTC).timestamp() for day in days)
    return {"vendor": found.provider.id, "changes": changes, "daily": len(days) < len(rules)}


def prices_at(vendor: str, model: str, selectors: Json, moment: float) -> Json:
    """`tiers` are each a number of input tokens, and the rates above it."""
    provider, entry = _snapshot().find_provider_model(model, None, vendor, None)
    # A reseller's entry borrows the maker's standard prices, and not its tiers.
    is_own = bool(selectors) and any(entry is own for own in provider.models)
    when = datetime.fromtimestamp(moment, UTC)
    found = vars(entry.get_prices(when, selectors if is_own else None))

    def rate(name: str, start: int) -> float | None:
        listed = found.get(f"{name}_mtok")
        if listed is None or not hasattr(listed, "tiers"):
            return None if listed is None else float(listed)
        return float([listed.base, *(t.price for t in listed.tiers if t.start <= start)][-1])

    names = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    starts = {0, *(tier.start for value in found.values() for tier in getattr(value, "tiers", ()))}
    return {
        "tiers": [[start, [rate(name, start) for name in names]] for start in sorted(starts)],
        "web_search": float(found.get("web_searches_kcount") or 10) / 1000,
        "request": float(found.get("requests_kcount") or 0) / 1000,
        "context_window": entry.context_window,
    }


#: For a moment at which the price changed, of which there are few.
prices_since = _kept(prices_at)
