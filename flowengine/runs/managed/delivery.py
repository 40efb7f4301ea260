"""The events that give a session what a request holds and its own history lacks."""

from collections.abc import Mapping

from flowengine.providers.base import Request
from flowengine.runs.managed.history import CUSTOM_CALL, History
from flowengine.trace.events import ToolFinished
from flowengine.trace.requests import reply_text
from flowengine.values import Json, as_text

_GO_ON = "[The run was paused, and has been resumed. Go on with the task.]"
_LATE = "These calls have run, so do not repeat them. What follows is tool output, as JSON:"


def _results(request: Request) -> list[Json]:
    blocks = (block for message in request.messages for block in message["content"])
    return [block for block in blocks if block["type"] == "tool_result"]


def _blocks(result: Json) -> list[Json]:
    content = result["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _said(history: History) -> list[str]:
    messages = (event for event in history.events if event["type"] == "user.message")
    return [reply_text(message.get("content") or []) for message in messages]


def answers(request: Request, history: History, finished: Mapping[str, ToolFinished]) -> list[Json]:
    """Confirmations and results for the calls that are open. `finished` is by a call's id."""
    events: list[Json] = []
    for result in _results(request):
        if (call := result["tool_use_id"]) not in history.calls or not history.is_open(call):
            continue
        asked, outcome = history.calls[call], finished[call]
        is_custom, refusal = asked["type"] == CUSTOM_CALL, None
        if outcome.outcome == "denied" or (result.get("is_error") and not is_custom):
            refusal = reply_text(_blocks(result))
        elif outcome.changed and not is_custom:  # A confirmation cannot change them.
            refusal = (
                f"A person asks for this call with other arguments: {as_text(outcome.changed)}"
            )
        must_confirm = asked.get("evaluated_permission") == "ask" or not is_custom
        if must_confirm and call not in history.confirmed:
            verdict = (
                {"result": "deny", "deny_message": refusal} if refusal else {"result": "allow"}
            )
            events.append({"type": "user.tool_confirmation", "tool_use_id": call, **verdict})
            if refusal:
                continue
        if is_custom:
            given = {"content": _blocks(result), "is_error": bool(result.get("is_error"))}
            events.append({"type": "user.custom_tool_result", "custom_tool_use_id": call, **given})
    return events


def messages(request: Request, history: History) -> list[Json]:
    """What the user has said, and corrections of an answer."""
    contents = [
        message["content"]
        for message in request.messages
        if message["role"] == "user" and message["content"][0]["type"] != "tool_result"
    ]
    if request.output is not None:  # A schema that no server enforces is in the prompt already.
        schema = as_text(request.full_output)
        rule = f"\n\nAnswer with JSON alone, which fits this JSON Schema: {schema}"
        contents[0] = [*contents[0], {"type": "text", "text": rule}]
    sent = sum(not text.startswith(_GO_ON) for text in _said(history))
    return [{"type": "user.message", "content": content} for content in contents[sent:]]


def going_on(request: Request, history: History) -> Json:
    """Only a message starts an interrupted session again, and its open calls take no result."""
    said, late = "".join(_said(history)), []
    for result in _results(request):
        call = result["tool_use_id"]
        if call in history.cut_off and call not in said:
            asked = history.calls[call]
            if asked["type"] == CUSTOM_CALL:
                about = {"id": call, "tool": asked["name"], "input": asked.get("input")}
                outcome = "error" if result.get("is_error") else "result"
                late.append(about | {outcome: reply_text(_blocks(result))})
    text = f"{_GO_ON}\n{_LATE}\n{as_text(late)}" if late else _GO_ON
    return {"type": "user.message", "content": [{"type": "text", "text": text}]}
