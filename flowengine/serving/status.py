"""A run as a caller sees it."""

import os
import posixpath
import re

from flowengine.trace.events import COUNTERS, RunStarted
from flowengine.values import Json

STATUSES = ("queued", "running", "waiting", "completed", "failed", "stopped", "interrupted")
_STORE_URL = re.compile(r"\bpostgres(ql)?://\S+")


def status_schema(output: Json) -> Json:
    """`output` is the schema of that field."""
    text = {"type": ["string", "null"]}
    pending = {
        "type": "object",
        "properties": {
            "at": {"type": "string", "description": "The address that a decision names."},
            "kind": {"enum": ["approval", "question", "in_doubt", "provider"]},
            "tool": {"type": "string"},
            "arguments": {"type": "object"},
            "question": {"type": "string"},
            "choices": {"type": ["array", "null"], "items": {"type": "string"}},
        },
        "required": ["kind"],
        "description": "Without the role `read` there is only `kind`, and `at` with `decide`.",
    }
    source = {name: {"type": "string"} for name in ("url", "title", "file_id")}
    counters = {name: {"type": "integer"} for name in (*COUNTERS, "total_tokens")}
    properties = {
        "run": {"type": "string"},
        "workflow": {"type": "string"},
        "status": {"enum": list(STATUSES)},
        "reason": text,
        "output": output,
        "error": text,
        "pending": {"type": "array", "items": pending},
        "citations": {"type": "array", "items": {"type": "object", "properties": source}},
        "models": {"type": "object", "additionalProperties": {"type": "integer"}},
        "turns": {"type": "integer"},
        "usage": {"type": "object", "properties": counters},
        "cost_usd": {"type": ["number", "null"]},
        "cache_saved_usd": {"type": ["number", "null"]},
        "seq": {"type": "integer", "description": "The number of the run's last event."},
    }
    required = [name for name in properties if name != "output"]
    about = "In the reply to a message: whether `output` is its answer."
    properties["answered"] = {"type": "boolean", "description": about}
    return {"type": "object", "properties": properties, "required": required}


def without_paths(error: str, start: RunStarted, home: str) -> str:
    """A caller is not told the server's folders, nor its store, which is in `home`."""
    beside = (posixpath.dirname(name) for name in start.sources if os.path.isabs(name))
    folders = {os.path.abspath(home), os.getcwd(), os.path.expanduser("~"), *beside}
    for folder in sorted(folders, key=len, reverse=True):
        if folder != os.path.dirname(folder):
            error = re.sub(rf"(?<![\w/]){re.escape(folder)}(?![\w-])", "…", error)
    return _STORE_URL.sub("…", error)
