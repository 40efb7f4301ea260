"""How the terminal views format statuses, times, figures and calls."""

import json
import re
from datetime import datetime
from typing import Any

from flowengine.text import dollars, one_line
from flowengine.trace.events import COUNTERS, ContextFull, Decided, FellBack, GuardChecked, Notified
from flowengine.values import Json, as_text
from flowengine.views.styled import Line, Span

_MARKS = {
    "completed": ("✓", "green"),
    "queued": ("○", "cyan"),
    "running": ("●", "cyan"),
    "failed": ("✗", "red"),
    "damaged": ("✗", "red"),
    "diverged": ("≠", "red"),
    "denied": ("⊘", "yellow"),
    "blocked": ("⊘", "yellow"),
    "stopped": ("■", "yellow"),
    "interrupted": ("■", "yellow"),
    "waiting": ("?", "blue"),
    "unfinished": ("…", "yellow"),
    "skipped": ("-", "dim"),
    "cancelled": ("⊘", "dim"),
}
_VERDICTS = {
    "approve": "approved it",
    "deny": "denied it",
    "answer": "answered",
    "rerun": "said to run it again",
    "skip": "said to go on without it",
}
PROVIDER_WAIT = "waits for a provider's batch. The command that began it goes on with it."


def mark(status: str) -> Span:
    sign, style = _MARKS.get(status, ("✗", "red"))
    return f"{sign} ", style


def with_reason(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def outcome(status: str, reason: str | None) -> Span:
    sign, style = mark(status)
    return sign + with_reason(status, reason), style


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def limit(text: str) -> str:
    """A round figure without its zeros: `$0.50` and `10m`, not `$0.5000` and `10m00s`."""
    return re.sub(r"(?<=\.\d\d)00$|(?<=[mh])00[sm]$|\.0(?=s$)", "", text)


def local_time(stamp: str) -> str:
    try:
        return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError, OSError):
        return stamp


def cost(amount: float | None, unknown: str = "unknown") -> str:
    return unknown if amount is None else dollars(amount)


def cache_effect(saved: float | None) -> str | None:
    """None if it is unknown, or too small to show."""
    if saved is None or abs(saved) < 0.00005:
        return None
    return f"caching {'saved' if saved > 0 else 'cost'} {dollars(abs(saved))}"


def cost_with_saving(amount: float | None, saved: float | None) -> str:
    effect = cache_effect(saved)
    return cost(amount, "cost unknown") + (f" ({effect})" if effect else "")


def cache_hit_rate(usage: dict[str, int]) -> float | None:
    """The share of all input that was read from the cache."""
    sent = sum(usage.get(counter, 0) for counter in COUNTERS) - usage.get("output_tokens", 0)
    return usage.get("cache_read_input_tokens", 0) / sent if sent else None


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def brief(value: Any, width: int = 200) -> str:
    return one_line(as_text(value), width)


def gist(error: str, width: int = 200) -> str:
    """An error on one line. A traceback ends with its cause, so the last line is kept."""
    head, _, last = error.strip().rpartition("\n")
    if not head or len(error) <= width:
        return one_line(error, width)
    last = one_line(last, width * 2 // 3)
    return f"{one_line(head, width - len(last) - 1)} {last}"


def whole(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def pairs(values: Json) -> str:
    return ", ".join(
        f"{name}={brief(json.dumps(value, ensure_ascii=False))}" for name, value in values.items()
    )


def call(tool: Any, arguments: Any) -> Line:
    inside = pairs(arguments) if isinstance(arguments, dict) else brief(arguments or "")
    return [(str(tool or "?"), "cyan"), (f"({inside})", "")]


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def context_full(full: ContextFull) -> str:
    size = (
        "the server took no more"
        if full.tokens is None
        else f"{full.tokens:,} of {full.limit or 0:,} tokens"
    )
    done = {"summarize": "so a summary was asked for", "cut": "so the last results were cut"}
    return ", ".join(filter(None, [f"The context was full ({size})", done.get(full.action)])) + "."


def file_and_line(place: str) -> str:
    """What `--set` gave has no line."""
    return re.sub(r"(?<=^--set):\d+:\d+$|:\d+$", "", place)


def blocked(checked: GuardChecked) -> str:
    what = "message" if checked.stage == "input" else "answer"
    return f"The guard at {file_and_line(checked.place)} blocked the {what}."


def decision(decided: Decided) -> str:
    text = f"{decided.by or 'A person'} {_VERDICTS[decided.verdict]}"
    if decided.arguments:
        text += f", and changed its arguments: {pairs(decided.arguments)}"
    return text + (f": {decided.text}" if decided.text else ".")


def notice(notified: Notified) -> str:
    if notified.outcome is None:
        return f"`on_wait` called `{notified.tool}`, and no outcome is recorded."
    if notified.outcome == "ok":
        return f"`on_wait` called `{notified.tool}`."
    why = gist(notified.error or notified.outcome, 300)
    return f"`on_wait` failed, so nobody may know that the run waits. `{notified.tool}`: {why}"


def fallback(fell: FellBack, with_why: bool = True) -> str:
    why = f": {gist(fell.why)}" if with_why else "."
    return f"Fell back from {fell.model} to {fell.to}{why}"
