"""What a caller without the role `read` sees of a run.

Only listed events and fields are shown, so whatever is added to the trace stays hidden.
"""

import re
from typing import NamedTuple

from flowengine.serving.access import Caller
from flowengine.trace.events import parent_of
from flowengine.values import Json

_FIGURES = ("models", "turns", "usage", "cost_usd", "cache_saved_usd")
_STATUS_FIELDS = ("run", "workflow", "status", "reason", *_FIGURES, "seq")
_EVENT_FIELDS = {
    "run_started": ("run",),
    "run_finished": _STATUS_FIELDS,
    "message_queued": ("text", "key"),
    "user_said": ("at", "text", "key"),
    "answered": ("at", "output", "reason"),
    "waiting": ("kind",),
    "decided": (),
}
#: From any agent but the one that the caller talks to, these are a tool's or a step's result.
_SPOKEN = ("answered", "text_delta", "text_reset")
#: A run's own error may quote a prompt, a tool's result or an answer.
_ERRORS = {
    "failed": "The run failed. A caller with the role `read` can see why.",
    "stopped": "The run stopped at a limit, which `reason` names.",
    "interrupted": "The run was interrupted.",
}
_ROOM_AGAIN = re.compile(r"It has room again at [0-9T:-]+Z")


def _outcome(fields: Json, caller: Caller) -> Json:
    """`fields` are those of a status, or of `run_finished`."""
    # An address names steps, which are often named after their tools.
    shown = ("at", "kind") if "decide" in caller.may else ("kind",)
    error = _ERRORS.get(fields["status"])
    if fields.get("reason") == "quota" and (room := _ROOM_AGAIN.search(fields.get("error") or "")):
        error = f"{error} {room[0]}"
    return {
        "output": fields.get("output") if fields["status"] == "completed" else None,
        "error": error,
        "pending": [{name: item[name] for name in shown} for item in fields.get("pending", ())],
        "citations": [],
    }


def visible_status(status: Json, caller: Caller, is_own: bool = True) -> Json:
    if "read" in caller.may:
        return status
    shown = {name: status[name] for name in _STATUS_FIELDS} | _outcome(status, caller)
    return shown if is_own else shown | {"output": None}


def is_of_chat(at: str) -> bool:
    """In a single agent's run: whether this is a turn or a message of that agent itself."""
    return parent_of(at) == "main"


class EventFilter(NamedTuple):
    caller: Caller
    is_chat: bool  # the run is a single agent's

    def has(self, kind: str, at: str) -> bool:
        if "read" in self.caller.may:
            return True
        return self.is_chat and is_of_chat(at) if kind in _SPOKEN else kind in _EVENT_FIELDS

    def event(self, event: Json) -> Json | None:
        if "read" in self.caller.may:
            return event
        if not self.has(kind := event["type"], event["at"]):
            return None
        shown = {"seq": event["seq"], "time": event["time"], "type": kind, "at": ""}
        shown |= {name: event[name] for name in _EVENT_FIELDS[kind] if name in event}
        return shown | _outcome(event, self.caller) if kind == "run_finished" else shown
