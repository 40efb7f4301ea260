"""The result of an MCP call, as a tool's output and its media blocks."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from flowengine.bindings.base import ToolError, ToolResult
from flowengine.bindings.output import media
from flowengine.values import Json, as_text, children_of, decode

#: Shorter base64 could be part of a text by chance.
_MIN_COPY_LENGTH = 64


def _encoded(item: Any) -> str | None:
    """The base64 of an image, of audio, or of a resource's binary contents."""
    if not isinstance(item, dict):
        return None
    is_media = item.get("type") in ("image", "audio") and "mimeType" in item
    found = item.get("data") if is_media else item.get("blob") if "uri" in item else None
    return found if isinstance(found, str) and found else None


def _binary_items(value: Any) -> Iterator[tuple[str, Json]]:
    if encoded := _encoded(value):
        yield encoded, value
    for child in children_of(value):
        yield from _binary_items(child)


class _Media:
    """Servers repeat binary content as a resource, in the structured result, and in its JSON."""

    def __init__(self, content: list[Json], structured: Any) -> None:
        self.blocks: list[Json] = []
        self._notes: dict[str, str] = {}  # by base64
        for encoded, item in _binary_items(content):
            self._add(encoded, item)
        for encoded, item in _binary_items(structured):
            if len(encoded) >= _MIN_COPY_LENGTH:  # A short one may be a field that only looks so.
                self._add(encoded, item)

    def _add(self, encoded: str, item: Json) -> None:
        if encoded in self._notes:
            return
        try:  # Some servers send a data URL, or leave out the padding.
            standard = encoded.rpartition(";base64,")[2].replace("-", "+").replace("_", "/")
            data = base64.b64decode(standard + "==")
        except ValueError:
            self._notes[encoded] = "[binary data that is not valid base64]"
            return
        media_type = str(item.get("mimeType") or "").partition(";")[0].strip().lower()
        self._notes[encoded], blocks = media(data, media_type, item.get("type") == "image")
        known = [block["source"]["data"] for block in self.blocks]
        self.blocks += [block for block in blocks if block["source"]["data"] not in known]

    def removed_from(self, value: Any) -> Any:
        """The value with a placeholder for each copy of the base64."""
        if isinstance(value, dict):
            return {key: self.removed_from(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.removed_from(child) for child in value]
        if not (isinstance(value, str) and self._notes):
            return value
        if value in self._notes:
            return self._notes[value]
        for encoded, note in self._notes.items():
            if len(encoded) >= _MIN_COPY_LENGTH:
                value = value.replace(encoded, note)
        with suppress(ValueError):  # Some JSON writers escape `/` or `+`.
            if (cleaned := self.removed_from(data := decode(value))) != data:
                return as_text(cleaned)
        return value


def _text(item: Json) -> str:
    kind, inner = item.get("type"), item.get("resource") or item
    if kind == "text":
        return str(item["text"])
    if kind == "resource" and "text" in inner:
        return f"[resource {inner['uri']}]\n{inner['text']}"
    about = {key: inner[key] for key in ("uri", "name", "description") if key in inner}
    return _encoded(inner) or f"[{kind} {as_text(about)}]"


def _output(text: str, structured: Any, is_declared: bool) -> Any:
    """Prefers the structured result to the text, since a step can read its fields."""
    if structured is None:
        return text
    with suppress(ValueError):
        if decode(text) == structured:
            return structured
    if is_declared and isinstance(structured, dict) and list(structured) == ["result"]:
        return structured["result"]  # how the Python SDK sends a value that is no object
    return structured if is_declared or not text.strip() else f"{text}\n{as_text(structured)}"


def tool_result(result: Json, has_output_schema: bool) -> ToolResult:
    """Raises ToolError for `isError`."""
    content, structured = result.get("content", []), result.get("structuredContent")
    found = _Media(content, structured)
    text = "\n".join(found.removed_from(_text(item)) for item in content)
    structured = found.removed_from(structured)
    if result.get("isError"):
        raise ToolError(text.strip() or as_text(structured or "The tool failed."))
    return ToolResult(_output(text, structured, has_output_schema), found.blocks)
