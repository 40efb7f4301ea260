"""What a session's events mean: how it stands, and which of them make the next reply."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from flowengine.bindings.workspace.hosted import local_arguments
from flowengine.providers.prices import Price
from flowengine.providers.usage import count_of, counters
from flowengine.trace.events import COUNTERS
from flowengine.values import Json

CUSTOM_CALL, IDLE = "agent.custom_tool_use", "session.status_idle"
_START, _END = "span.model_request_start", "span.model_request_end"
_CALLS = (CUSTOM_CALL, "agent.tool_use")
_OUTPUT = ("agent.message", "agent.thinking", *_CALLS)
_RESULTS = ("agent.tool_result", "user.custom_tool_result")
_DOLLARS_A_SECOND = 0.08 / 3600
#: No event need mark the end of a request's calls, so a short silence does.
_QUIET_AFTER_USAGE, _QUIET_BEFORE_USAGE = 0.2, 1.0


class Part(NamedTuple):
    """The events of one model request."""

    events: list[Json]
    ending: Json | None = None  # the idle event, if the agent has answered
    quiet: float = 0  # It is whole once nothing has come for this many seconds.


def _reason(event: Json) -> str | None:
    return (event.get("stop_reason") or {}).get("type") if event["type"] == IDLE else None


def _call_of(event: Json) -> str:
    return str(event.get("custom_tool_use_id") or event.get("tool_use_id"))


class History:
    def __init__(self, events: Sequence[Json]) -> None:
        self.events = list(events)
        self.calls: dict[str, Json] = {}
        self.answered: set[str] = set()
        self.confirmed: dict[str, str] = {}
        self.cut_off: set[str] = set()  # the calls that an interrupt found open
        self.listed: set[str] = set()  # by an idle event
        self.endings: set[str] = set()  # the idle events that follow an answer
        #: Why it does not work: `interrupted`, `terminated`, or an idle event's reason.
        self.rest: str | None = "end_turn"
        self.last_idle: str | None = None
        self.error: str | None = None
        has_worked = False
        for event in events:
            kind, reason = event["type"], _reason(event)
            if kind in (*_OUTPUT, _START, _END):
                has_worked = True
                self.rest = self.rest if self.rest == "interrupted" else None
            if kind in _CALLS:
                self.calls[event["id"]] = event
            elif kind in _RESULTS:
                self.answered.add(_call_of(event))
            elif kind == "user.tool_confirmation":
                self.confirmed[_call_of(event)] = event.get("result", "")
            elif kind == "user.message" and self.rest != "terminated":
                self.rest = self.error = None
            elif kind == "session.status_running" and self.rest == "budget_reached":
                self.rest = None
            elif kind == "session.error":
                self.error = (event.get("error") or {}).get("message")
            elif kind in ("session.status_terminated", "session.deleted"):
                self.rest = "terminated"
            elif kind == "user.interrupt":
                self.rest, has_worked = "interrupted", False
            elif reason == "requires_action":
                self.listed.update(event["stop_reason"].get("event_ids") or ())
            elif reason and self.rest != "interrupted":  # An interrupt ends as `end_turn` too.
                self.last_idle = event["id"]
                if reason not in ("end_turn", "refusal"):
                    self.rest = reason
                elif has_worked or reason == "refusal":
                    self.endings.add(event["id"])
                    self.rest, has_worked = reason, False
            if self.rest == "interrupted":
                self.cut_off |= self.calls.keys() - self.answered

    def is_open(self, call: str) -> bool:
        """Whether the session waits for this side to run or to confirm it."""
        event, confirmed = self.calls[call], self.confirmed.get(call)
        if call in self.answered or call in self.cut_off or confirmed == "deny":
            return False
        is_custom: bool = event["type"] == CUSTOM_CALL
        permission: str | None = event.get("evaluated_permission")
        if confirmed or permission == "allow":
            return is_custom
        return call in self.listed if permission is None else permission == "ask"

    def next_part(self, taken: Collection[str]) -> Part | None:
        """None while the next request is at work. Its usage may come before or after its output."""
        has_starts = any(event["type"] == _START for event in self.events)
        events: list[Json] = []
        calls: list[str] = []
        has_usage = has_result = False
        for event in self.events:
            if event["id"] in taken:
                continue
            kind = event["type"]
            is_usage = kind == _END and not event.get("is_error")
            if has_starts:
                begins_next = kind == _START
            else:
                begins_next = has_usage and (is_usage or (has_result and kind in _OUTPUT))
            if calls and begins_next:
                return Part(events)
            events.append(event)
            if event["id"] in self.endings:
                return Part(events, ending=event)
            if kind in _CALLS:
                calls.append(event["id"])
            has_usage |= is_usage
            has_result |= kind in _RESULTS and _call_of(event) in calls
        if calls and self.rest:
            return Part(events)
        if not any(map(self.is_open, calls)):
            return None
        if has_usage and self.listed.intersection(calls):
            return Part(events)
        return Part(events, quiet=_QUIET_AFTER_USAGE if has_usage else _QUIET_BEFORE_USAGE)

    def content(self, part: Part, hosted: Mapping[str, str]) -> list[Json]:
        """As blocks of a message. A call that the gate has no say in is the server's."""
        blocks: list[Json] = []
        for event in part.events:
            kind, call = event["type"], _call_of(event)
            if kind == "agent.message":
                texts = (b["text"] for b in event.get("content") or () if b.get("type") == "text")
                blocks += [{"type": "text", "text": text} for text in texts]
            elif kind in _CALLS:
                name, given = event["name"], event.get("input") or {}
                if kind != CUSTOM_CALL:
                    name, given = hosted.get(name, name), local_arguments(given)
                use = "tool_use" if self.is_open(event["id"]) else "server_tool_use"
                blocks.append({"type": use, "id": event["id"], "name": name, "input": given})
            elif kind == "agent.tool_result":
                result = {key: event[key] for key in ("content", "is_error") if event.get(key)}
                blocks.append({"type": "hosted_tool_result", "tool_use_id": call, **result})
        return blocks


def used(events: Sequence[Json], price: Price | None) -> tuple[dict[str, int], float | None]:
    """The tokens and dollars of these events, with the running time that they report."""
    requests = [event.get("model_usage") or {} for event in events if event["type"] == _END]
    totals = [event.get("usage") or {} for event in events if event["type"] == "session.usage"]
    total = dict(totals[-1]) if totals else {}
    written = total.get("cache_creation") or {}
    total["cache_creation_input_tokens"] = sum(count_of(written, name) for name in written)
    counted = {name: sum(count_of(usage, name) for usage in requests) for name in COUNTERS}
    unlisted = {name: max(0, count - counted[name]) for name, count in counters(total).items()}
    tokens = {name: counted[name] + unlisted[name] for name in COUNTERS}
    if price is None:
        return tokens, None
    running = (total.get("active_seconds") or 0) * _DOLLARS_A_SECOND
    return tokens, running + sum(price.cost(usage) for usage in (*requests, unlisted))
