"""One run as the page's data: how it ended, what it was given, and what the trace lacks."""

from collections.abc import Iterator
from dataclasses import asdict

from flowengine.text import listed
from flowengine.trace.events import COUNTERS, RunStarted
from flowengine.trace.journal import timestamp
from flowengine.trace.state import pending_of
from flowengine.trace.status import ACTIVE
from flowengine.trace.tally import total_tokens
from flowengine.values import Json
from flowengine.views.advice import advice_for, can_resume, decision_commands
from flowengine.views.findings import findings
from flowengine.views.item_names import item_names
from flowengine.views.origin import (
    error_without_place,
    guard_note,
    last_blocked,
    origin_of,
    sources_of,
    written_at,
)
from flowengine.views.page.content import bounded, part_data, shown
from flowengine.views.page.nodes import WAITS, nodes_data
from flowengine.views.page.timeline import Timeline
from flowengine.views.program import Given, file_in_words
from flowengine.views.tree import Tree
from flowengine.views.wording import cache_effect

_LOST_START = RunStarted(format=0, run="", name="Unknown run", workflow="", inputs={}, sources={})


def run_data(timeline: Timeline) -> Json:
    tree = timeline.tree
    start = tree.start or _LOST_START
    nodes, ending = nodes_data(timeline), _ending(tree)
    totals = tree.finished or tree.root.tally  # The last event knows what damaged lines held.
    nodes[0] |= {"name": start.name, "cost": totals.cost_usd, "tokens": total_tokens(totals.usage)}
    nodes[0]["usage"] = {counter: totals.usage.get(counter, 0) for counter in COUNTERS}
    if error := ending.pop("error", None):
        nodes[0]["error"] = error
    pending, given = pending_of(timeline.trace), tree.given
    reference = start.run if can_resume(timeline.trace) else None
    ending["pending"] = [_wait(wait, reference, len(pending) > 1, given) for wait in pending]
    if reference and tree.root.status not in ACTIVE:
        advice = advice_for(tree.finished, reference, given)
        ending["command"] = advice[-1].command if advice else None
    found = findings(tree)
    spoken = (node for node in tree.root.walk() if node.request or node.kind == "message")
    first_agent = next((n.parent.at for n in spoken if n.parent), "")
    is_one_agent = len(tree.root.children) == 1 and first_agent == tree.root.children[0].at
    places = [ending.get("cause"), *(wait["at"] for wait in ending["pending"][:1])]
    places += [finding.at for finding in found[:1]]
    focus = next((at for at in places if at), first_agent if is_one_agent else "")
    return ending | {
        "id": start.run,
        "workflow": start.workflow,
        "started": start.time,
        "asOf": timeline.now and timestamp(timeline.now),
        "inputs": shown(start.inputs or None),
        "overrides": given.settings,
        "unread": [{"text": bounded(m.text), "by": m.by} for m in tree.unread.values()],
        "outputType": shown(given.output),
        "itemNames": item_names(tree),
        "forkedFrom": start.forked_from,
        "facts": [
            ["Run", start.run],
            ["Workflow", file_in_words(start.workflow)],
            ["Commit", start.commit],
            ["--model", start.model],
            ["--set", ", ".join(given.settings)],
            ["The program gave", given.in_words().replace("`", "")],
            ["Forked from", start.forked_from],
            ["Forked at", start.forked_at],
            *start.labels.items(),
        ],
        "limits": tree.limits,
        "turns": totals.turns,
        "cacheEffect": cache_effect(totals.cache_saved_usd),
        "pauses": timeline.pauses,
        "notices": list(_notices(timeline)),
        "findings": [
            {
                "title": finding.kind.replace("_", " ").capitalize(),
                "message": finding.message,
                "at": finding.at,
                "places": [finding.at, *finding.also],
                "messages": finding.messages,
            }
            for finding in found
        ],
        "focus": tree.nearest(focus).at,
        "outline": [asdict(step) for step in tree.outline.values()],
        "sources": list(sources_of(tree).items()),
        "parts": {key: part_data(value) for key, value in tree.parts.items()},
        "nodes": nodes,
    }


def _ending(tree: Tree) -> Json:
    """The file and line are split off the error, so that they can be a link."""
    if (finished := tree.finished) is None:
        return _no_ending(tree)
    error, cause, origin = error_without_place(tree), finished.cause, origin_of(tree)
    ending: Json = {"origin": origin.note}
    if origin.file:
        ending["place"] = {"file": origin.file, "line": origin.line}
    is_budget = finished.reason in ("token_budget", "cost_budget")
    if cause and is_budget and not finished.met_batch_budget:
        ending["budget"] = {"key": finished.reason, "owner": cause.owner, "limit": cause.limit}
    if (guard := last_blocked(tree)) and guard.checked and guard.parent:
        if written := written_at(guard.checked.place, tree):
            ending["place"] = {"file": written[0], "line": written[1]}
        return ending | {"note": guard_note(tree), "cause": guard.parent.at}
    if finished.status == "completed" and finished.reason not in (None, "guard"):
        limit = "a quota" if finished.reason == "quota" else f"`{finished.reason}`"
        error = f"It reached {limit}, and wrapped up with what it had."
    # A budget stops a run before a turn is requested, so the cause may have no node.
    return ending | {"error": bounded(error), "cause": cause and tree.nearest(cause.at).at}


def _no_ending(tree: Tree) -> Json:
    work = (node for node in tree.root.walk() if node.kind in ("turn", "call") and node.events)
    open_work = [node for node in work if node.status == tree.root.status]
    names = listed(dict.fromkeys(node.tool or node.at for node in open_work))
    error = "This page shows the run as it was when the page was made."
    if tree.root.status not in ACTIVE:
        error = "The trace has no end: its process was killed, or this is a copy made while it ran."
    return {
        "error": error + (f" Under way at its last event: {names}." if names else ""),
        "cause": open_work[-1].at if open_work else None,
    }


def _wait(wait: Json, run: str | None, is_one_of_several: bool, given: Given) -> Json:
    at, kind = str(wait.get("at", "")), str(wait.get("kind"))
    about = {"tool": wait.get("tool"), "question": wait.get("question")}
    choices = f" ({listed(wait['choices'])})" if wait.get("choices") else ""
    return {
        "at": at,
        "message": WAITS.get(kind, "waits.").format_map(about) + choices,
        "arguments": shown(wait.get("arguments") or None),
        "commands": decision_commands(kind, run, at if is_one_of_several else None, given)
        if run
        else [],
    }


def _notices(timeline: Timeline) -> Iterator[str]:
    trace = timeline.trace
    for damage in trace.damage:  # without the file's path, which is local to this machine
        text = damage.removeprefix(f"{trace.location}:").partition(": ")[2] or damage
        yield f"{text[0].upper()}{text[1:]}."
    if trace.torn and timeline.tree.root.status != "running":
        yield "The last line was cut off, and is left out."
    if timeline.tree.start is None:
        yield "`run_started` is lost, and with it the inputs, the graph and the workflow's text."
    if trace.damage:
        yield "What those lines held is missing below, and what lost its end is `unfinished`."
