"""What a caller without the role `read` sees of a run.

Only listed events and fields are shown, so whatever is added to the trace stays hidden.
"""

from flowengine.serving.access import Caller
from flowengine.values import Json

_STATUS_FIELDS = ("run", "workflow", "status", "reason", "turns", "usage", "cost_usd", "seq")
_EVENT_FIELDS = {
    "message_queued": ("at", "text"),
    "user_said": ("at", "text"),
    "answered": ("at", "output", "reason"),
    "waiting": ("kind",),
    "decided": (),
}
#: A run's own error may quote a prompt, a tool's result or an answer.
_ERRORS = {
    "failed": "The run failed. A caller with the role `read` can see why.",
    "stopped": "The run stopped at a limit, which `reason` names.",
    "interrupted": "The run was interrupted.",
}


def _outcome(fields: Json, caller: Caller) -> Json:
    """`fields` are those of a status, or of `run_finished`."""
    # An address names steps, which are often named after their tools.
    shown = ("at", "kind") if "decide" in caller.may else ("kind",)
    return {
        "output": fields.get("output") if fields["status"] == "completed" else None,
        "error": _ERRORS.get(fields["status"]),
        "pending": [{name: item[name] for name in shown} for item in fields.get("pending", ())],
        "citations": [],
    }


def visible_status(status: Json, caller: Caller, is_own: bool = True) -> Json:
    if "read" in caller.may:
        return status
    shown = {name: status[name] for name in _STATUS_FIELDS} | _outcome(status, caller)
    return shown if is_own else shown | {"output": None}


def visible_event(event: Json, caller: Caller) -> Json | None:
    if "read" in caller.may:
        return event
    head = {"seq": event["seq"], "time": event["time"], "type": event["type"], "at": ""}
    if event["type"] == "run_finished":
        shown = {name: event[name] for name in _STATUS_FIELDS if name in event}
        return head | shown | _outcome(event, caller)
    if (names := _EVENT_FIELDS.get(event["type"])) is None:
        return None
    return head | {name: event[name] for name in names if name in event}
