"""Values and content blocks, as the page's scripts take them."""

import json
import re
from typing import Any

from flowengine.text import counted
from flowengine.values import Json, as_text

MAX_CHARACTERS = 1_000_000
_KEPT_END = 2000  # where a traceback has its cause
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


def bounded(text: str) -> str:
    if len(text) <= MAX_CHARACTERS:
        return text
    left_out = counted(len(text) - MAX_CHARACTERS, "character")
    note = f"[… the page leaves out {left_out}; `flow trace show --at` prints them]"
    return f"{text[: MAX_CHARACTERS - _KEPT_END]}\n{note}\n{text[-_KEPT_END:]}"


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_written(value: Any) -> str | Json:
    if isinstance(value, str):
        return bounded(value)
    return {"json": bounded(compact_json(value))}


def shown(value: Any) -> str | Json | None:
    """JSON stays text, since JavaScript would round long numbers and reorder keys."""
    if isinstance(value, dict) and value:
        return {"fields": [[name, as_written(inner)] for name, inner in value.items()]}
    return None if value is None else as_written(value)


def block_data(block: Any) -> Json:
    """Text is `{value}`, a picture `{image}`, and anything else has a `label`."""
    match block:
        case {"type": "text", "text": str(text)}:
            return {"value": bounded(text)}
        case {"type": "thinking", "thinking": str(text)} if text:
            return {"label": "Thinking", "value": bounded(text)}
        case {"type": "thinking" | "redacted_thinking"}:
            return {"label": "Thinking, which the API does not show"}
        case {"source": {"type": "base64", "media_type": str(media), "data": str(data)}}:
            if media in _PICTURES and _BASE64.fullmatch(data):
                return {"image": f"data:{media};base64,{data}"}
            size = counted(len(data.rstrip("=")) * 3 // 4, "byte")
            return {"label": f"A file ({media}, {size}), which the page leaves out"}
        case {"type": "tool_use", "name": name, "input": arguments}:
            return {"label": as_text(name), "value": shown(arguments or {})}
        case {"type": str(kind), **rest}:
            return {"label": f"{kind} {rest.get('name', '')}".strip(), "value": shown(rest)}
    return {"label": "Unknown content", "value": shown(block)}


def part_data(value: Any) -> Json:
    """A stored part of a request: a system prompt, tool definitions, settings or a file."""
    if isinstance(value, list):
        tools = [
            [str(t.get("name") or t.get("type")), as_written(t)]
            for t in value
            if isinstance(t, dict)
        ]
        return {"label": f"{counted(len(tools), 'tool')} offered", "value": {"fields": tools}}
    if isinstance(value, dict) and "type" in value:
        return block_data(value)
    return {"value": shown(value)}
