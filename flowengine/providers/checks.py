"""Validates a reply, on every protocol, before a run uses it and a trace records it."""

import json
from collections.abc import Callable
from typing import Any

from flowengine.providers.base import ProviderError, Reply
from flowengine.text import one_line
from flowengine.trace.events import COUNTERS
from flowengine.values import MAX_NESTING, Json, check_nesting, encode, int_if_whole

MAX_COUNTER = 1_000_000_000
#: What reading a value of the wrong shape raises.
SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_GROUPED_COUNTERS = {
    "cache_creation": "ephemeral_1h_input_tokens",
    "server_tool_use": "web_search_requests",
}
_TYPE_NAMES: dict[type, str] = {str: "a string", dict: "an object", list: "an array"}
_CALL_FIELDS: dict[str, type] = {"id": str, "name": str, "input": dict}
#: The fields that a block must have, by its type.
_REQUIRED: dict[str, dict[str, type]] = {"text": {"text": str}, "tool_use": _CALL_FIELDS}
#: The fields that may be null or left out.
_OPTIONAL: dict[str, dict[str, type]] = {
    "text": {"citations": list},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "server_tool_use": {"id": str, "name": str},
    "mcp_tool_use": {"id": str, "name": str},
}
_DETAILS: dict[str, type] = {
    "id": str,
    "model": str,
    "stop_sequence": str,
    "stop_details": dict,
    "container": dict,
}


def malformed(cause: str) -> ProviderError:
    """Not retried: a server that sends this once will send it again, and bills each attempt."""
    hint = "Check the server or gateway at the base URL"
    return ProviderError(f"the reply is malformed: {cause}. {hint}", retryable=False)


def shape_error(error: Exception) -> ProviderError:
    """The ProviderError for one of SHAPE_ERRORS."""
    if isinstance(error, RecursionError):
        return malformed(f"it is nested deeper than the limit of {MAX_NESTING}")
    if isinstance(error, TypeError | AttributeError):
        return malformed(f"a value has the wrong type ({one_line(str(error))})")
    # A part of the stream may have been lost on the way.
    cause = one_line(f"{type(error).__name__}: {error}")
    return ProviderError(f"the reply contained a malformed event ({cause})", retryable=True)


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return _TYPE_NAMES[type(value)]
    return one_line(json.dumps(value), 40)


def required(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        raise malformed(f"`{name}` is {_shown(value)}, not {_TYPE_NAMES[kind]}")
    return value


def optional(value: Any, kind: type, name: str) -> Any:
    """Null stands for an empty value of that type."""
    return kind() if value is None else required(value, kind, name)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= MAX_COUNTER


def counter(usage: Json, name: str) -> int | None:
    """None if the server reported none."""
    if (value := usage.get(name)) is None:
        return None
    if not is_count(value) and not is_count(value := int_if_whole(value)):
        raise malformed(f"`{name}` is {_shown(value)}, not a count from 0 to {MAX_COUNTER:,}")
    return int(value)


def check_usage(usage: Json) -> None:
    """Check every priced counter of a usage in Anthropic's shape."""
    for entry in [usage, *optional(usage.get("iterations"), list, "iterations")]:
        required(entry, dict, "iterations[]")
        for name in COUNTERS:
            counter(entry, name)
        for group, name in _GROUPED_COUNTERS.items():
            if entry.get(group) is not None:
                counter(required(entry[group], dict, group), name)


def checked_reply(build: Callable[[], Reply]) -> Reply:
    """The reply that `build` puts together. Raises ProviderError."""
    try:
        reply = build()
    except SHAPE_ERRORS as error:
        raise shape_error(error) from None
    optional(reply.stop_reason, str, "stop_reason")
    for block in reply.content:
        kind = required(block.get("type"), str, "content[].type")
        for name, expected in _REQUIRED.get(kind, {}).items():
            required(block.get(name), expected, f"{kind}.{name}")
        for name, expected in _OPTIONAL.get(kind, {}).items():
            optional(block.get(name), expected, f"{kind}.{name}")
        _check_json(block, "the content")
    for name, expected in _DETAILS.items():
        if name in reply.details:
            optional(reply.details[name], expected, name)
    optional(reply.details.get("container", {}).get("id"), str, "container.id")
    _check_json(reply.details, "the message")
    return reply


def _check_json(fields: Json, where: str) -> None:
    """Field by field, so that a call's arguments may be nested as deep as any other value."""
    for value in fields.values():
        if isinstance(value, dict | list | float):
            try:
                check_nesting(value)
                encode(value)
            except (ValueError, RecursionError):
                cause = f"{where} holds NaN or Infinity, or is nested deeper than {MAX_NESTING}"
                raise malformed(cause) from None
