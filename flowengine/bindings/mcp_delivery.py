"""Tracks one MCP request over HTTP, as the SDK raises one error for very different outcomes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import httpx2
from mcp.shared.exceptions import MCPError
from mcp_types import JSONRPCError

from flowengine.bindings.mcp_messages import parse
from flowengine.bindings.outcomes import is_gateway_failure
from flowengine.net.sse import EventStream

MAX_KEPT_BYTES = 200_000
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


@dataclass
class Delivery:
    requests: int = 0
    statuses: list[int] = field(default_factory=list)
    has_session: bool = False
    problem: str | None = None
    network_error: Exception | None = None
    end_of_answer: bytearray = field(default_factory=bytearray)
    #: Ends a wait for a token at this time of the loop, while it is known that nothing was done.
    token_timer: tuple[asyncio.Timeout, float] | None = None
    is_given_up: bool = False

    @property
    def has_sent_nothing(self) -> bool:
        """Nothing that the server may have acted on."""
        return self.requests == sum(status in (307, 308) for status in self.statuses)

    def forget_last_request(self) -> None:
        """The server refused its token, and so did not act on it."""
        if self.statuses:
            self.requests -= 1
            self.statuses.pop()
            self.problem = None

    @contextmanager
    def waiting_for_token(self) -> Iterator[None]:
        if not (self.token_timer and self.has_sent_nothing):
            yield
            return
        timer, deadline = self.token_timer
        with suppress(RuntimeError):  # The caller has left.
            timer.reschedule(deadline)
        try:
            yield
        finally:
            try:
                timer.reschedule(None)
            except RuntimeError:
                self.is_given_up = True

    def keep(self, chunk: bytes) -> None:
        self.end_of_answer += chunk
        del self.end_of_answer[:-MAX_KEPT_BYTES]

    def was_never_sent(self, error: Exception) -> bool:
        is_first = self.requests == 1 and not self.statuses
        return is_first and isinstance(self.network_error or error.__cause__, _NEVER_SENT)

    @property
    def has_error_status(self) -> bool:
        """Whether the call's own request was rejected, and not one that came after it."""
        answers = [status for status in self.statuses if status not in (307, 308)]
        if len(answers) != 1 or len(self.statuses) != self.requests:
            return False
        return answers[0] >= 400 and not is_gateway_failure(answers[0])

    @property
    def is_session_unknown(self) -> bool:
        """A server that has restarted should answer an old session with 404. Many say 400."""
        return self.has_session and self.statuses[-1:] in ([400], [404])

    def is_from_server(self, error: MCPError) -> bool:
        """Whether this error came from the server, and not from the SDK."""
        if any(is_gateway_failure(status) for status in self.statuses):
            return False
        body = bytes(self.end_of_answer)
        messages = map(parse, [body.decode(errors="replace"), *EventStream().feed(body)])
        return any(
            isinstance(sent, JSONRPCError) and sent.error == error.error for sent in messages
        )


#: Calls share a connection. The SDK sends each request in the context of its caller.
current_delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


@contextmanager
def tracked() -> Iterator[Delivery]:
    token = current_delivery.set(delivery := Delivery())
    try:
        yield delivery
    finally:
        current_delivery.reset(token)
