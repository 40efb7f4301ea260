"""A run as the chat shows it: how it stands, and what was said."""

from flowengine.serving.access import Caller
from flowengine.serving.archive import Archive
from flowengine.serving.console import transcript
from flowengine.serving.visibility import visible_status
from flowengine.values import Json
from flowengine.views.page.content import shown
from flowengine.views.tree import Tree

_AGENT = "main"


def chat_data(archive: Archive, run: str, caller: Caller) -> Json:
    """It blocks. A workflow with steps has only its result to show."""
    started = archive.reach(run, caller, "read")
    # First, so that what is said meanwhile is shown, and its events are still to come.
    status, trace = visible_status(archive.status(run), caller), archive.trace(run)
    is_chat, output = archive.is_chat(started), status.pop("output")
    entries = transcript.messages_and_answers(trace.events, _AGENT) if is_chat else []
    if is_chat and "read" in caller.may:
        tree = Tree(trace.events)
        tree.settle(trace.status)
        if agent := tree.nodes.get(_AGENT):
            entries = transcript.conversation(trace.events, tree, agent)
    return {
        **{name: status[name] for name in ("workflow", "status", "reason", "error", "seq")},
        "cost": status["cost_usd"],
        "waits": len(status["pending"]),
        "isChat": is_chat,
        "isOwn": "run" in caller.may and caller.reaches(started.labels, "run"),
        "isAnothers": started.labels.get("caller") != caller.name or "user" in started.labels,
        "entries": entries,
        "result": None if is_chat else shown(output),
    }
