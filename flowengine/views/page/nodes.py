"""Each step, turn and call, with every text once, so that the page grows as the trace does."""

from collections.abc import Iterator

from flowengine.text import counted, dollars
from flowengine.trace import events as e
from flowengine.trace.not_failures import is_failed_request
from flowengine.trace.requests import was_cut
from flowengine.trace.tally import total_tokens
from flowengine.values import Json, as_text
from flowengine.views.node import Node
from flowengine.views.origin import written_at
from flowengine.views.page.content import block_data, bounded, shown
from flowengine.views.page.timeline import Timeline
from flowengine.views.tries import Unpaid, lost_tries, repeated_tries, tries_of
from flowengine.views.wording import (
    PROVIDER_WAIT,
    context_full,
    decision,
    fallback,
    file_and_line,
    notice,
    pairs,
)

WAITS = {
    "approval": "needs approval to call `{tool}`.",
    "in_doubt": "is in doubt: `{tool}` left no result, and its effect may have happened.",
    "question": "asks: {question}",
    e.PROVIDER: PROVIDER_WAIT,
}
_PAST_WAITS = {
    "approval": "It needed approval to call `{tool}`.",
    "in_doubt": "It was in doubt: `{tool}` left no result, and its effect may have happened.",
    "question": "It asked: {question}",
}
_NOT_RUN = {
    "waiting": "It waits for a person.",
    "running": "It is still running.",
    "queued": "It runs when the run goes on.",
    "denied": "It was denied, so it is not run.",
    "skipped": "The run goes on without its result.",
}


def nodes_data(timeline: Timeline) -> list[Json]:
    """In pre-order. `parent` is an index into this list."""
    nodes = list(timeline.tree.root.walk())
    index = {node: number for number, node in enumerate(nodes)}
    return [_node_data(n, timeline) | {"parent": n.parent and index[n.parent]} for n in nodes]


def _node_data(node: Node, timeline: Timeline) -> Json:
    tree = timeline.tree
    data: Json = {
        "at": node.at,
        "kind": node.kind,
        "name": node.name,
        "status": node.status,
        "start": round(node.begin, 4),
        "end": round(timeline.end(node), 4),
        "seconds": round(tree.seconds(node, timeline.now), 4),
        "tokens": node.tokens,
        "cost": node.cost_usd,
        "usage": node.tally.usage if node.tokens or not node.parent else None,
        "reused": node.reused or None,
        "history": [{"tone": tone, "text": bounded(text)} for tone, text in _history(node)] or None,
    }
    if reply := node.guard_reply:
        data["guardReply"] = shown(reply.output)
    if unpaid := timeline.unpaid.get(node):
        data |= _unpaid_data(unpaid)
    if node.kind == "turn":
        data |= _turn_data(node) | {"spans": _tries(node, timeline)}
    elif node.kind == "call":
        data |= _call_data(node) | {"spans": _tries(node, timeline)}
    elif node.kind == "message":
        data |= _message_data(node)
    elif node.kind == "guard":
        data |= _guard_data(node, timeline)
    else:
        data |= {
            "step": node.outline and node.outline.id,
            "does": node.step_kind,
            "items": node.items,
            "reason": node.reason,
            "error": node.error and bounded(node.error),
            "output": shown(node.output),
        }
    return {key: value for key, value in data.items() if value is not None}


def _unpaid_data(unpaid: Unpaid) -> Json:
    tokens, cost = unpaid.reserved
    reserved = {"tokens": tokens, "cost": cost, "tries": unpaid.reserved_tries}
    reused = {"tokens": unpaid.reused_tokens, "cost": unpaid.reused_cost}
    return {
        "reserved": reserved if unpaid.reserved_tries else None,
        "inherited": reused if unpaid.reused_turns else None,
    }


def _said(entry: Json) -> Json:
    return {"text": bounded(as_text(entry["text"])), "files": entry.get("files", [])}


def _message_data(message: Node) -> Json:
    """As the model got it, if it did. A prompt that a guard blocked may have left no text."""
    entry = message.sent or {"text": message.output}
    return {
        "said": None if entry["text"] is None else [_said(entry)],
        "by": message.by,
        "midWork": bool(message.said and message.said.before) or None,
    }


def _guard_data(guard: Node, timeline: Timeline) -> Json:
    if (checked := guard.checked) is None:
        return {}
    data: Json = {"where": file_and_line(checked.place)}
    if written := written_at(checked.place, timeline.tree):
        data["place"] = {"file": written[0], "line": written[1]}
    return data


def _turn_data(turn: Node) -> Json:
    data: Json = {"said": [_said(entry) for entry in turn.own_prompts] or None, "facts": []}
    if asked := turn.request:
        lowered = f", lowered by {asked.lowered_by}" if asked.lowered_by else ""
        data |= {
            "parts": asked.parts,
            "limit": asked.context_limit,
            "summary": turn.is_summary or None,
            "model": asked.model if turn.names_model else None,
            "fallback": bool(turn.fell_from) or None,
            "agent": asked.agent,
            "takesOver": turn.takes_over or None,
        }
        data["facts"] += [
            ["Agent", asked.agent],
            ["Model", asked.model],
            ["A fallback from", asked.fell_from],
            ["max_tokens", f"{asked.max_tokens:,}{lowered}"],
            ["Reserved", counted(asked.reserved_tokens, "token")],
        ]
    if reply := turn.reply:
        uses = [block for block in reply.content if block.get("type") == "tool_use"]
        made = {call.name for call in turn.children}
        unrun = [block_data(use) for n, use in enumerate(uses, 1) if f"call{n}" not in made]
        data["content"] = [block_data(b) for b in reply.content if b.get("type") != "tool_use"]
        data |= {"stop": reply.stop_reason, "unrun": unrun or None}
        data["facts"] += [["Stop reason", reply.stop_reason]]
        if asked and asked.context_limit and reply.usage:
            sent = total_tokens(reply.usage) - reply.usage.get("output_tokens", 0)
            data["facts"] += [["Context", f"{sent:,} of {asked.context_limit:,} tokens"]]
        data["facts"] += [[key, as_text(value)] for key, value in reply.details.items() if value]
    return data


def _call_data(call: Node) -> Json:
    result = call.result
    return {
        "tool": call.tool,
        "handedTo": call.handed_to,
        "changed": bool(call.changed) or None,
        "asked": shown(call.waiting.arguments) if call.changed and call.waiting else None,
        "arguments": shown(call.arguments or None),
        "reason": call.reason,
        "output": result and ({"json": "null"} if call.output is None else shown(call.output)),
        "noResult": None if result else _why_no_result(call),
        "rerun": bool(repeated_tries(call)) or None,
        "excerpt": shown(result and result.excerpt),
        "cut": (result and was_cut(result)) or None,
        "blocks": result and result.blocks and [block_data(block) for block in result.blocks],
    }


def _why_no_result(call: Node) -> str:
    if call.status in _NOT_RUN:
        return _NOT_RUN[call.status]
    if tries_of(call):
        return "It started, and no result is recorded. Its effect may have happened."
    return "It was not run: the run ended first."


def _tries(node: Node, timeline: Timeline) -> list[tuple[float, float, str]] | None:
    """When each try began and ended, and how, if there were several."""
    if len(tries := tries_of(node)) < 2:
        return None
    spans = []
    for start, end in tries:
        began = timeline.clock(start)
        if end:
            went_well = isinstance(end, e.ModelReply) or getattr(end, "outcome", "") == "ok"
            spans.append((began, timeline.clock(end), "completed" if went_well else "failed"))
        elif start is tries[-1].start:
            spans.append((began, round(timeline.end(node), 4), node.status))
        else:
            resumes = (pause["at"] for pause in timeline.pauses if pause["at"] >= began)
            spans.append((began, next(resumes, began), "unfinished"))
    return spans


def _history(node: Node) -> Iterator[tuple[str, str]]:
    """What happened at an address apart from its final try, each with a tone (its colour)."""
    lost = [one.start for one in (lost_tries if node.kind == "turn" else repeated_tries)(node)]
    fallbacks, errors = node.fallbacks, {failed.error for failed in node.failed_tries}
    for event in node.events:
        match event:
            case e.ModelRequested() if event in lost:
                cost = f" ({dollars(event.reserved_usd)})" if event.reserved_usd else ""
                held = f"Budgets count what it reserved: {event.reserved_tokens:,} tokens{cost}."
                yield "warn", f"A try was cut off, and left no reply. {held}"
            case e.ToolStarted() if event in lost:
                yield "warn", "An earlier try was cut off, and left no result. It was run again."
            case e.ModelFailed() if is_failed_request(event):
                goes_on = event.retry_in is not None or any(f.seq > event.seq for f in fallbacks)
                again = "A try failed" if goes_on else "The request failed"
                text = f"{again}: {event.error}"
                if event.billed:
                    text += "\nIt counts against budgets at its full reservation."
                yield "bad" if node.status == "failed" else "warn", text
            case e.ModelReply() if event is not node.reply:
                yield "warn", f"A reply ended with `{event.stop_reason}`, and was asked for again."
            case e.ToolFinished() if event is not node.result:
                output = as_text(event.output)
                yield "warn", f"An earlier try ended with `{event.outcome}`: {output}"
            case e.FellBack():
                yield "warn", fallback(event, with_why=event.why not in errors)
            case e.ContextFull():
                yield "warn", context_full(event)
            case e.StepRetried():
                yield "warn", f"Tried again after: {event.error}"
            case e.Waiting() if event is not node.waiting or node.status != "waiting":
                yield "idle", _PAST_WAITS[event.kind].format_map(vars(event))
            case e.Waiting():
                yield "wait", f"It {WAITS[event.kind].format_map(vars(event))}"
            case e.Decided():
                yield "wait", decision(event)
            case e.FileAttached():
                yield "idle", f"Attached: `{event.path}`"
            case e.AnswerRejected():
                yield "warn", f"The program's output type rejected this answer: {event.problem}"
    if node.remark:
        yield "idle", f"{node.remark.capitalize()}."
    if node.kind == "turn" and node.reason == e.PROVIDER:
        yield "wait", f"It {PROVIDER_WAIT}"
    if node.changed and not (node.decided and node.decided.arguments):
        yield "wait", f"A person changed its arguments: {pairs(node.changed)}."
    if node.notified:
        yield "idle" if node.notified.outcome == "ok" else "warn", notice(node.notified)
    if node.request and node.request.wrap_up:
        yield "warn", f"Tools were forbidden in this turn, to wrap up for `{node.request.wrap_up}`."
    if node.request and node.request.shortened:
        yield "warn", "The last tool results were left out of this request, to make it fit."
