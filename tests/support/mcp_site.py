"""An MCP server on loopback with no SDK, over streamable HTTP or the older HTTP+SSE transport."""

import json
import queue

from support.tooling import Site

JSON, EVENTS = {"content-type": "application/json"}, {"content-type": "text/event-stream"}
HELLO = {
    "protocolVersion": "2024-11-05",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "site", "version": "1"},
}


def answer_to(request, **fields):
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}).encode()


def event(data):
    return b"event: message\r\ndata: " + data + b"\r\n\r\n"


class McpSite(Site):
    """`transport` is `json` or `events` for streamable HTTP, or `sse`.

    `on_call` gives a message's bytes, a whole HTTP response, or None to hang up.
    """

    def __init__(self, transport, on_call=None):
        super().__init__()
        self.transport, self.on_call, self.answer = transport, on_call, self._answer
        self.tools, self.calls = [{"name": "op", "inputSchema": {"type": "object"}}], []
        self.session, self.status_for_old_session = "first", 404
        self.endpoint, self.events = "/messages", queue.Queue()

    def _answer(self, seen):
        if seen.method == "GET" and self.transport == "sse":
            self.events = queue.Queue()
            self.events.put(f"event: endpoint\ndata: {self.endpoint}\n\n".encode())
            return 200, EVENTS, iter(self.events.get, None)
        if seen.method != "POST" or (self.transport == "sse" and seen.path != self.endpoint):
            return 405, {}, b""
        if seen.headers.get("mcp-session-id", self.session) != self.session:
            return self.status_for_old_session, {}, b""
        if "id" not in (request := json.loads(seen.body)):
            return 202, {}, b""
        if not isinstance(message := self._message(request), bytes):
            return message
        if self.transport == "sse":
            self.events.put(event(message))
            return 202, {}, b""
        session = {"mcp-session-id": self.session}
        if self.transport == "events":
            return 200, EVENTS | session, event(message)
        return 200, JSON | session, message

    def _message(self, request):
        if request["method"] == "tools/call":
            self.calls.append(request["params"]["arguments"].get("text"))
            return self.on_call(request)
        results = {"initialize": HELLO, "tools/list": {"tools": self.tools}}
        if request["method"] in results:
            return answer_to(request, result=results[request["method"]])
        return answer_to(request, error={"code": -32601, "message": "no such method"})

    def __exit__(self, *_):
        self.events.put(None)
        super().__exit__()
