"""An agent's answer: the text that is meant for its reader, held to the `output` schema."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from flowengine.providers.native import NATIVE
from flowengine.runtime.conversation import Segment
from flowengine.schemas import schema_errors
from flowengine.trace.events import ModelReply
from flowengine.trace.requests import reply_text
from flowengine.values import Json, decode, encode

_FENCED_IN_FORMAT_1 = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_FENCE = re.compile(r"^[ \t]*```[\w-]*\s(.*?)(?:```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE)
#: A server without a reasoning parser leaves this in the text.
_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*(?=\S)", re.DOTALL)
#: JSON inside a sentence is a mention, such as `[1]`, and no answer.
_OPENING = re.compile(r"(?:^|[:>]|```(?:json)?)[ \t]*(?=[{\[])|[.!][ \t]*(?=\{)", re.MULTILINE)
_CLOSING = re.compile(r"[ \t\r.]*(```.*)?$", re.MULTILINE)
_MAX_OPENINGS = 200


def with_schema(prompt: str, segment: Segment) -> str:
    """A schema that the server cannot enforce goes into the prompt. The answer is still checked."""
    if (schema := segment.agent.output) is None or segment.format is not None:
        return prompt
    return f"{prompt}\n\nAnswer with JSON alone, which fits this JSON Schema: {json.dumps(schema)}"


def read_answer(replies: Sequence[ModelReply], schema: Json | None) -> Any:
    """`replies` are one reply, with its parts before a pause. Raises ValueError with the cause."""
    content = [block for reply in replies for block in reply.content]
    is_format_1 = replies[-1].format == 1  # Later requests were made from its answer as then read.
    if schema is None:
        return reply_text(content) if is_format_1 else _final_text(content)
    try:
        values = [_json_in_format_1(content)] if is_format_1 else _json_values(_final_text(content))
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    fitting = {encode(value): value for value in values if not schema_errors(value, schema)}
    if len(fitting) > 1:
        raise ValueError("it holds several JSON values")
    if not fitting:
        raise ValueError("; ".join(map(str, schema_errors(values[-1], schema))))
    return fitting.popitem()[1]


def _is_server_tool(block: Json) -> bool:
    return "tool_use_id" in block or block["type"].endswith(("_tool_use", "_call"))


def _final_text(content: list[Json]) -> str:
    """Without commentary, and without what came before the last use of a server's tool."""
    passages: dict[str, list[list[Json]]] = {"final_answer": [[]], "": [[]], "commentary": [[]]}
    for block in content:
        if _is_server_tool(block):
            passages[""].append([])
        elif block["type"] == "text":
            phase = str(block.get(NATIVE, {}).get("fields", {}).get("phase"))
            passages.get(phase, passages[""])[-1].append(block)
    texts = (reply_text(blocks) for found in passages.values() for blocks in reversed(found))
    return _THINKING.sub("", next((text for text in texts if text.strip()), ""))


def _json_values(text: str) -> list[Any]:
    """The whole text, or else those that stand in a fence or apart from any prose."""
    try:
        return [decode(text, strict=False)]
    except ValueError:
        fenced = []
        for inside in _FENCE.findall(text):
            with suppress(ValueError):
                fenced.append(decode(inside, strict=False))
        if values := [*_values_in_prose(_FENCE.sub("\n", text) if fenced else text), *fenced]:
            return values
        raise


def _values_in_prose(text: str) -> Iterator[Any]:
    """Raises ValueError at broken JSON, since a piece of it could pass for the answer."""
    decoder, at = json.JSONDecoder(strict=False), 0
    for _ in range(_MAX_OPENINGS):
        if (opening := _OPENING.search(text, at)) is None:
            return
        start = opening.end()
        try:
            _, at = decoder.raw_decode(text, start)
        except RecursionError:
            return
        except json.JSONDecodeError as error:
            if any(mark in text[start : error.pos + 1] for mark in '"\n'):
                raise
            at = start + 1
            continue
        if _CLOSING.match(text, at):
            yield decode(text[start:at], strict=False)


def _json_in_format_1(content: list[Json]) -> Any:
    ran_at = [at for at, block in enumerate(content) if "tool_use_id" in block]
    text = reply_text(content[max(ran_at, default=0) :])
    return decode(fenced[1] if (fenced := _FENCED_IN_FORMAT_1.fullmatch(text)) else text)
