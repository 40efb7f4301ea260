"""The Anthropic Messages API."""

import json
from collections.abc import Sequence
from typing import Any

from flowengine.net.sse import event_in, join_deltas
from flowengine.providers.base import MALFORMED, Endpoint, Reply, Request, StreamState, tool_input
from flowengine.providers.cache_markers import marked_messages, marked_tools
from flowengine.providers.checks import check_usage, checked_reply, malformed, optional, required
from flowengine.providers.citations import sources
from flowengine.providers.errors import api_error, broken_stream
from flowengine.providers.native import NATIVE, origin_of, with_native, without_native
from flowengine.providers.provider import Provider
from flowengine.providers.transport import Post, Transport
from flowengine.trace.events import COUNTERS
from flowengine.values import Json, encode

API_VERSION = "2023-06-01"
_APPENDED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_COUNTED = (
    "model",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "output_config",
    "context_management",
)
_DETAILS = ("id", "model", "stop_sequence", "stop_details", "container", "context_management")


class MessageBuilder:
    """Puts a streamed message together, and keeps the blocks and keys that it does not know."""

    def __init__(self, endpoint: Endpoint, stream: StreamState) -> None:
        self._endpoint, self._stream = endpoint, stream
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._final_usage = self._is_complete = False

    def add(self, data: str) -> bool:
        """Returns whether the reply made progress."""
        event = event_in(data)
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._add_delta(event["index"], required(event["delta"], dict, "delta"))
        if kind == "content_block_start":
            self._blocks[event["index"]] = required(event["content_block"], dict, "content_block")
            self._stream.has_output = True
        elif kind == "message_start":
            self._start(required(event["message"], dict, "message"))
        elif kind == "message_delta":
            before = self._message
            self._message = {**before, **event, **required(event["delta"], dict, "delta")}
            self._final_usage |= "output_tokens" in self._add_usage(event.get("usage"))
            return self._message != before
        elif kind == "message_stop":
            self._is_complete = True
        elif kind == "error":
            raise api_error(event, self._endpoint)
        elif kind != "content_block_stop":
            return False
        return True

    def take_whole(self, message: Json) -> None:
        self._start(message)
        self._final_usage, self._is_complete = "output_tokens" in self._stream.usage, True

    def _start(self, message: Json) -> None:
        self._message, usage = message, self._add_usage(message.get("usage"))
        for index, block in enumerate(optional(message.get("content"), list, "content")):
            self._blocks[index] = required(block, dict, "content[]")
        # When the server's own code calls a tool, the whole reply is here, and no model has run.
        if self._blocks and message.get("stop_reason"):
            self._final_usage = "output_tokens" in usage
            if not any(map(usage.get, COUNTERS)):
                self._stream.usage.setdefault("cost", 0)

    def _add_usage(self, reported: Any) -> Json:
        """Streamed counters are running totals, so each replaces the last. Returns the new ones."""
        usage = {name: n for name, n in optional(reported, dict, "usage").items() if n is not None}
        check_usage(usage)
        self._stream.usage |= usage
        return usage

    def _add_delta(self, index: int, delta: Json) -> bool:
        block, kind = self._blocks[index], delta.get("type", "")
        if name := _APPENDED.get(kind):
            piece = required(delta[name], str, name)
            self._pieces.setdefault((index, name), []).append(piece)
            if name == "text":
                self._stream.on_text(piece)
            return bool(piece)
        if kind == "citations_delta":
            earlier = optional(block.get("citations"), list, "citations")
            block["citations"] = [*earlier, delta["citation"]]
        elif kind in ("signature_delta", "compaction_delta"):
            block |= {name: value for name, value in delta.items() if name != "type"}
        else:
            return False
        return True

    def reply(self) -> Reply:
        if not self._is_complete:
            raise broken_stream("ended before it was complete")
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], join_deltas(pieces)
            if name != "partial_json":
                block[name] = optional(block.get(name), str, name) + text
            elif text.strip():
                block["input"] = tool_input(text)
        content = list(self._blocks.values())
        for block in content:
            if NATIVE in block:
                raise malformed(f"a block has the key `{NATIVE}`, which flowengine reserves")
            if block.get("type") == "text":
                block.setdefault("text", "")
            elif block.get("type") == "tool_use":
                if not isinstance(block.setdefault("input", {}), dict):  # llama.cpp sends none.
                    block["input"] = {MALFORMED: json.dumps(block["input"])}
                if block.get("id") is None or block.get("name") is None:
                    raise broken_stream("contained a tool call without an id or a name")
        details = {name: self._message[name] for name in _DETAILS if self._message.get(name)}
        is_known = self._final_usage and "input_tokens" in self._stream.usage
        usage = self._stream.usage if is_known else {}
        cited = (b["citations"] for b in content if isinstance(b.get("citations"), list))
        citations = sources(note for notes in cited for note in notes)
        return Reply(_served(content), self._message.get("stop_reason"), usage, details, citations)


def _served(content: list[Json]) -> list[Json]:
    """Of a model that then declined, only text and finished server tools stand.

    The rest stays in the trace, but is never run and never sent back.
    """
    last = max((at for at, b in enumerate(content) if b.get("type") == "fallback"), default=0)
    answered = [block["tool_use_id"] for block in content if "tool_use_id" in block]
    for at, block in enumerate(content[:last]):
        is_kept = block.get("type") in ("text", "fallback", "compaction") or "tool_use_id" in block
        if not (is_kept or block.get("id") in answered):
            content[at] = with_native(block | {"type": f"declined_{block.get('type')}"}, "", {})
    return content


class Messages(Provider):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        has_version = endpoint.base_url.partition("?")[0].rstrip("/").endswith("/v1")
        self.version_path = "" if has_version else "/v1"
        self._path = f"{self.version_path}/messages"

    def takes_cache_markers(self, model: str, params: Json) -> bool:
        return True

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        post = self._post(self._path, {**request_fields(request), "stream": True}, request)
        return await self._receive(transport, post, request, stream)

    async def _receive(
        self, transport: Transport, post: Post, request: Request, stream: StreamState
    ) -> Reply:
        builder = MessageBuilder(self.endpoint, stream)
        await transport.stream(post, stream, builder.add)
        return self._reply(builder, request.model)

    def whole_reply(self, message: Json, model: str) -> Reply:
        """Of a message that was not streamed. Raises ProviderError."""
        builder = MessageBuilder(self.endpoint, StreamState(lambda piece: None))
        builder.take_whole(message)
        return self._reply(builder, model)

    def _reply(self, builder: MessageBuilder, model: str) -> Reply:
        reply = checked_reply(builder.reply)
        for at, block in enumerate(reply.content):
            # llama.cpp and Ollama sign no thinking, and Anthropic would refuse theirs.
            if block.get("type") == "thinking" and not block.get("signature"):
                reply.content[at] = with_native(block, origin_of(self.endpoint, model), {})
        return reply

    async def count(self, transport: Transport, request: Request) -> int | None:
        post = self._post(f"{self._path}/count_tokens", counted_fields(request), request)
        return await transport.count(post)

    def _messages(self, request: Request) -> list[bytes]:
        marked, encoded = (
            dict(marked_messages(request.messages, request.marks)),
            request.encoded_messages,
        )
        if not request.has_native_blocks:
            if not marked:
                return encoded
            return [encode(marked[at]) if at in marked else data for at, data in enumerate(encoded)]
        origin = origin_of(self.endpoint, request.model)
        messages = (marked.get(at, message) for at, message in enumerate(request.messages))
        kept = (without_native(message, origin) for message in messages)
        return [encode(message) for message in kept if message["content"]]

    def unstreamed_body(self, request: Request) -> bytes:
        return body_of(request_fields(request), self._messages(request))

    def headers(self, betas: Sequence[str]) -> dict[str, str]:
        headers = {"anthropic-version": API_VERSION}
        if self.endpoint.api_key:
            headers["x-api-key"] = self.endpoint.api_key
        if betas:
            headers["anthropic-beta"] = ",".join(betas)
        return headers

    def _post(self, path: str, fields: Json, request: Request) -> Post:
        body = body_of(fields, self._messages(request))
        return Post(self.endpoint, path, self.headers(request.betas), body)


def body_of(fields: Json, messages: list[bytes]) -> bytes:
    """A long conversation is copied once."""
    pieces = list(messages) or [b""]
    pieces[0] = b'%b,"messages":[%b' % (encode(fields)[:-1], pieces[0])
    pieces[-1] += b"]}"
    return b",".join(pieces)


def counted_fields(request: Request) -> Json:
    fields = {name: value for name, value in request_fields(request).items() if name in _COUNTED}
    # The API counts no request that lists a server tool.
    fields["tools"] = [tool for tool in request.tools if "input_schema" in tool]
    if not fields["tools"]:
        fields = {name: fields[name] for name in fields if name not in ("tools", "tool_choice")}
    return fields


def request_fields(request: Request) -> Json:
    fields: Json = {"model": request.model, "max_tokens": request.max_tokens}
    marks = request.marks
    if marks.tail:
        fields["cache_control"] = marks.marker
    if request.system:
        block = {"type": "text", "text": request.system, "cache_control": marks.marker}
        fields["system"] = [block] if marks.system else request.system
    if request.tools:
        fields["tools"] = (
            marked_tools(request.tools, marks.marker) if marks.tools else request.tools
        )
    if request.container:
        fields["container"] = request.container
    fields |= {name: value for name, value in request.params.items() if name != "cache_control"}
    if request.forbid_tools:
        fields["tool_choice"] = {"type": "none"}
    if request.output is not None:
        shape = {"type": "json_schema", "schema": request.output}
        fields["output_config"] = {**fields.get("output_config", {}), "format": shape}
    return fields
