"""An agent's conversation as a list of entries for people: messages, answers, calls and notes."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from flowengine.trace import events as e
from flowengine.trace.requests import reply_text
from flowengine.values import Json
from flowengine.views.node import Node
from flowengine.views.page.content import bounded, shown
from flowengine.views.tree import Tree

_BLOCKED = {"input": "A guard blocked this message", "output": "A guard held the answer back"}


def decision_data(decided: e.Decided) -> Json:
    about = {"verdict": decided.verdict, "by": decided.by, "time": decided.time}
    return about | {"text": decided.text, "changes": shown(decided.arguments or None)}


def _content(output: Any) -> Json:
    return {"text": bounded(output)} if isinstance(output, str) else {"value": shown(output)}


def _message(event: e.MessageQueued | e.UserSaid) -> Json:
    entry = {"id": event.key or event.at, "kind": "user", "text": bounded(event.text)}
    return entry | {"isQueued": isinstance(event, e.MessageQueued)}


def _answer(at: str, output: Any, who: str | None = None) -> Json:
    return {"id": f"answer {at}", "at": at, "kind": "agent", "who": who} | _content(output)


def _call(node: Node) -> Json:
    return {
        "id": node.at,
        "kind": "call",
        "tool": node.tool,
        "status": node.status,
        "arguments": shown(node.arguments or None),
        "output": shown(node.output),
        "decision": node.decided and decision_data(node.decided),
    }


def _note(event: e.Event, text: str) -> Json:
    return {"id": f"note {event.seq}", "kind": "note", "text": text}


def _in_order(entries: Sequence[Json | None]) -> list[Json]:
    """A later entry takes the place of an earlier one with its id."""
    return list({entry["id"]: entry for entry in entries if entry}.values())


def messages_and_answers(events: Sequence[e.Event], agent: str) -> list[Json]:
    """What a caller with only the role `run` may see."""
    entries: list[Json] = []
    for event in events:
        if isinstance(event, e.MessageQueued | e.UserSaid):
            entries.append(_message(event))
        elif isinstance(event, e.Answered) and e.parent_of(event.at) == agent:
            entries.append(_answer(event.at, event.output))
    return _in_order(entries)


def conversation(events: Sequence[e.Event], tree: Tree, agent: Node) -> list[Json]:
    # The workflow's `prompt` has no event of its own, and is known only from the first request.
    before = takewhile(lambda child: not child.request, agent.children)
    said = [message.said.text for message in before if message.said]
    first = next((turn.prompts for turn in agent.children if turn.request), [])
    prompts = [entry["text"] for entry in first[:1] if entry["text"] not in said]
    opening = [{"id": "prompt", "kind": "user"} | _content(text) for text in prompts]
    return _in_order([*opening, *(_entry(event, tree.nodes[event.at], agent) for event in events)])


def _entry(event: e.Event, node: Node, agent: Node) -> Json | None:
    is_own = node.parent is agent
    match event:
        case e.MessageQueued() if agent.depth == 1:
            return _message(event)
        case e.UserSaid() if is_own:
            return _message(event)
        case e.ModelReply() if is_own and node.request and not node.is_summary:
            is_unchecked = node.request.withheld and event.stop_reason != "tool_use"
            text = "" if is_unchecked else reply_text(event.content)
            return _answer(event.at, text, node.request.agent) if text.strip() else None
        case e.Answered() if is_own:
            return _answer(event.at, event.output, node.request.agent if node.request else None)
        case e.GuardChecked(blocked=True) if e.is_within(event.at, agent.at):
            return _note(event, _BLOCKED[event.stage])
        case e.HandedOff() if agent_of(node) is agent:
            return _note(event, f"Handed over to `{event.to}`") | {"id": event.at}
        case e.ToolStarted() | e.ToolFinished() | e.Waiting() if node.kind == "call":
            is_transfer = any(isinstance(each, e.HandedOff) for each in node.events)
            is_listed = node.parent and node.parent.parent is agent and not is_transfer
            return _call(node) if is_listed else None
    return None


def agent_of(node: Node) -> Node | None:
    """The innermost agent whose turn led to this address."""
    return next((outer.parent for outer in node.outward() if outer.kind == "turn"), None)


def steps_before(node: Node) -> list[Json]:
    """For a step that waits outside any conversation: what the steps that it needs gave."""
    entries: list[Json] = []
    for outer in node.outward():
        needs = outer.outline.needs if outer.outline and outer.kind == "step" else []
        beside = outer.parent.children if outer.parent and needs else []
        given = [step for step in beside if step.name in needs and step.output is not None]
        entries[:0] = [_answer(step.at, step.output, f"Step {step.name}") for step in given]
    return entries
