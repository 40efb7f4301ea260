"""A run as a caller sees it, read from its trace alone."""

import os
import posixpath
import re

from flowengine.runs.executor import ending_of
from flowengine.trace.codec import Trace
from flowengine.trace.events import COUNTERS, Decided, RunFinished, RunStarted
from flowengine.trace.tally import Tally
from flowengine.values import Json

_ADVICE = re.compile(r"\n.*\bflow resume .*")
_STORE_URL = re.compile(r"\bpostgres(ql)?://\S+")


def status_schema(output: Json) -> Json:
    """`output` is the schema of that field."""
    text = {"type": ["string", "null"]}
    pending = {
        "type": "object",
        "properties": {
            "at": {"type": "string", "description": "The address that a decision names."},
            "kind": {"enum": ["approval", "question", "in_doubt"]},
            "tool": {"type": "string"},
            "arguments": {"type": "object"},
            "question": {"type": "string"},
            "choices": {"type": ["array", "null"], "items": {"type": "string"}},
        },
        "required": ["at", "kind"],
    }
    statuses = ["queued", "running", "waiting", "completed", "failed", "stopped", "interrupted"]
    counters = {name: {"type": "integer"} for name in (*COUNTERS, "total_tokens")}
    properties = {
        "run": {"type": "string"},
        "workflow": {"type": "string"},
        "status": {"enum": statuses},
        "reason": text,
        "output": output,
        "error": text,
        "pending": {"type": "array", "items": pending},
        "turns": {"type": "integer"},
        "usage": {"type": "object", "properties": counters},
        "cost_usd": {"type": ["number", "null"]},
        "seq": {"type": "integer", "description": "The number of the run's last event."},
    }
    required = [name for name in properties if name != "output"]
    return {"type": "object", "properties": properties, "required": required}


def status_of(trace: Trace, workflow: str, home: str) -> Json:
    """`home` is the store's folder, which an error must not name."""
    last, ending = trace.events[-1], ending_of(trace)
    used = Tally()
    used.history(trace.events)
    is_idle = isinstance(last, RunStarted | Decided | RunFinished)
    return {
        "run": trace.start.run,
        "workflow": workflow,
        "status": ending.status if ending else "queued" if is_idle else "running",
        "reason": ending and ending.reason,
        "output": ending and ending.output,
        "error": _for_caller(ending.error, trace.start, home) if ending and ending.error else None,
        "pending": ending.pending if ending else [],
        "turns": used.turns,
        "usage": used.usage,
        "cost_usd": used.cost_usd,
        "seq": last.seq,
    }


def _for_caller(error: str, start: RunStarted, home: str) -> str:
    """Without the server's folders, and the commands that only its operator can use."""
    error = _ADVICE.sub("", error)
    beside = (posixpath.dirname(name) for name in start.sources if os.path.isabs(name))
    folders = {os.path.abspath(home), os.getcwd(), os.path.expanduser("~"), *beside}
    for folder in sorted(folders, key=len, reverse=True):
        if folder != os.path.dirname(folder):
            error = re.sub(rf"(?<![\w/]){re.escape(folder)}(?![\w-])", "…", error)
    return _STORE_URL.sub("…", error)
