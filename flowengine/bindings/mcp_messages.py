"""Messages from an MCP server, on their way from a transport to the SDK."""

import json
import re
from collections import deque
from contextlib import suppress
from math import inf

import anyio
import mcp_types
from mcp.shared.message import SessionMessage

from flowengine.bindings.output import MAX_OUTPUT_BYTES, Tail

MAX_KEPT_ERRORS = 1_000
TOO_LARGE = f"a message passed the limit of {MAX_OUTPUT_BYTES // 1_000_000} MB"
_ANSWER_START = re.compile(r'\{\s*"jsonrpc":\s*"2.0",\s*"id":\s*(\d{1,18}),\s*"(result|error)"')
#: Group 1 is an escaped backslash or a whole surrogate pair. Any other match is half a pair.
_ESCAPE = re.compile(
    r"(\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2})|\\ud[89a-f][\da-f]{2}", re.IGNORECASE
)


class TransportState:
    """What a transport has seen that explains a failure."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.status: int | None = None  # of the last HTTP request of the handshake
        self.is_gone = False
        self.printed: list[Tail] = []
        self.server_errors: deque[mcp_types.ErrorData] = deque(maxlen=MAX_KEPT_ERRORS)


def well_formed(lines: bytes | bytearray) -> str:
    """JSON text with U+FFFD for each broken character, for which the SDK would refuse all of it."""
    return _ESCAPE.sub(lambda found: found[1] or "\ufffd", lines.decode(errors="replace"))


def parse(text: str) -> mcp_types.JSONRPCMessage | None:
    try:
        return mcp_types.jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        return None


def _answered_request(text: str) -> int | None:
    """The id of the request that a text was meant to answer, though it is no valid message."""
    if start := _ANSWER_START.match(text):
        return int(start[1])
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or "jsonrpc" not in message or "method" in message:
        return None
    return message["id"] if type(message.get("id")) is int else None


class Inbox:
    """The SDK's read stream, for a transport on which all answers share one channel."""

    def __init__(self, state: TransportState) -> None:
        self._state = state
        self._sender, self.stream = anyio.create_memory_object_stream[SessionMessage](inf)

    def __enter__(self) -> "Inbox":
        return self

    def __exit__(self, *_: object) -> None:
        self._sender.close()
        self.stream.close()

    def deliver(self, message: mcp_types.JSONRPCMessage) -> None:
        if isinstance(message, mcp_types.JSONRPCError):
            self._state.server_errors.append(message.error)
        self._send(message)

    def unreadable(self, text: str) -> None:
        if (request := _answered_request(text)) is not None:
            self.fail(request, "its answer cannot be read")

    def fail(self, request: int | str, problem: str) -> None:
        """No answer will come, so the request need not wait for its timeout."""
        error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=problem)
        self._send(mcp_types.JSONRPCError(jsonrpc="2.0", id=request, error=error))

    def disconnect(self, problem: str) -> None:
        if not self._state.is_gone:
            self._state.problem, self._state.is_gone = problem, True
        self._sender.close()

    def _send(self, message: mcp_types.JSONRPCMessage) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._sender.send_nowait(SessionMessage(message))
