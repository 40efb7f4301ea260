"""Replies of the Messages API that the strict stand-in would not make, and images."""

import json
import struct

from support.tooling import Site


def claude(*content, stop="end_turn", **usage):
    blocks = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(content)
    ]
    end = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": 7, **usage}}
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 30}}}
    return [start, *blocks, {"type": "message_delta", **end}, {"type": "message_stop"}]


class Claude(Site):
    """Streams `replies` in turn, and counts any request without a server tool as 500 tokens."""

    def __init__(self, flow, *replies):
        super().__init__()
        self.replies, self.sent, self.counted = list(replies), [], []
        self.answer = self._answer
        flow.env["ANTHROPIC_BASE_URL"] = self.url

    def _answer(self, request):
        body = json.loads(request.body)
        if request.path.endswith("count_tokens"):
            self.counted.append(body)
            is_refused = any("input_schema" not in tool for tool in body.get("tools", ()))
            return 400 if is_refused else 200, {}, b'{"input_tokens": 500}'
        self.sent.append(body)
        lines = (f"data: {json.dumps(event)}\n\n" for event in self.replies.pop(0))
        return 200, {"content-type": "text/event-stream"}, "".join(lines).encode()


def png(width=4, height=4, padding=0):
    """As much of a file as tells its type and size."""
    header = struct.pack(">I4sIIBBBBB", 13, b"IHDR", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + header + bytes(4 + padding) + b"\0\0\0\0IEND"
