"""OpenAI's Responses API. Nothing is stored with the provider: each request holds the history."""

import re

from flowengine.net.sse import event_in, join_deltas
from flowengine.providers import openai_shared as shared
from flowengine.providers.base import Endpoint, Reply, Request, StreamState
from flowengine.providers.checks import checked_reply, optional, required
from flowengine.providers.citations import sources
from flowengine.providers.errors import api_error, broken_stream
from flowengine.providers.native import NATIVE, native_fields, origin_of, with_native
from flowengine.providers.openai_shared import ToolUses, data_url, is_openai, result_parts
from flowengine.providers.provider import Provider
from flowengine.providers.transport import Transport
from flowengine.values import Json, encode

_NO_REASONING = re.compile(r"gpt-[34]|.*-chat")
_STOP_REASONS = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_COUNTED = ("model", "input", "instructions", "tools", "tool_choice", "reasoning", "text")
#: The suffixes of the event types that count as progress. `response.in_progress` does not.
_PROGRESS = (".created", ".added", ".delta", ".searching", ".done", ".completed", ".incomplete")
_RUN_BY_SERVER = (
    "web_search_call",
    "x_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
_TRANSLATED = ("type", "role", "content", "name", "arguments", "call_id")


class ResponseBuilder:
    def __init__(self, endpoint: Endpoint, request: Request, stream: StreamState) -> None:
        self._endpoint, self._request, self._stream = endpoint, request, stream
        self._origin = origin_of(endpoint, request.model)
        self._items: list[tuple[int, Json]] = []  # each with its place, since they end in any order
        self._response: Json | None = None

    def add(self, data: str) -> bool:
        """Returns whether the reply made progress."""
        event = event_in(data)
        kind = event.get("type")
        self._stream.has_output |= str(kind).endswith((".added", ".delta", ".done"))
        if kind == "response.output_text.delta":
            self._stream.on_text(required(event["delta"], str, "delta"))
        elif kind == "response.output_item.done":
            self._items.append(
                (event.get("output_index") or 0, required(event["item"], dict, "item"))
            )
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            response = required(event["response"], dict, "response")
            response.setdefault("status", kind.partition(".")[2])
            if usage := response.get("usage"):
                tier = response.get("service_tier")
                self._stream.usage = shared.usage_of(usage, "input_tokens", "output_tokens", tier)
                self._stream.has_output |= bool(self._stream.usage.get("output_tokens"))
            if kind == "response.failed" or response.get("error"):
                raise api_error(response.get("error") or {}, self._endpoint)
            self._response = response
        elif kind == "error" or event.get("error"):
            raise api_error(event, self._endpoint)
        return isinstance(kind, str) and kind.endswith(_PROGRESS) and event.get("delta") != ""

    def reply(self) -> Reply:
        if (response := self._response) is None:
            raise broken_stream("ended before it was complete")
        output = optional(response.get("output"), list, "output")
        streamed = [item for _, item in sorted(self._items, key=lambda pair: pair[0])]
        items = [required(item, dict, "output[]") for item in max(streamed, output, key=len)]
        usage = self._stream.usage
        if usage and (searches := sum(map(_is_search, items))):
            usage = {**usage, "server_tool_use": {"web_search_requests": searches}}
        uses = ToolUses(self._request, self._origin, "call_id")
        content = [self._block(item, uses) for item in items]
        details = {name: response[name] for name in ("id", "model") if response.get(name)}
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        is_full = usage.get("output_tokens") == self._request.max_tokens
        if refusal := "".join(part.get("refusal") or "" for part in parts):
            reason = "refusal"
            details["stop_details"] = {"type": "refusal", "explanation": refusal}
        elif response["status"] != "completed":
            reason = (response.get("incomplete_details") or {}).get("reason") or response["status"]
        elif is_full and not is_openai(self._endpoint):
            reason = "max_tokens"  # llama.cpp calls a reply that it cut short `completed`.
        else:
            reason = "tool_use" if any(b["type"] == "tool_use" for b in content) else "end_turn"
        if awaited := _awaited(items):
            details["awaits"] = awaited
        citations = sources(note for part in parts for note in part.get("annotations") or ())
        return Reply(content, _STOP_REASONS.get(reason, reason), usage, details, citations)

    def _block(self, item: Json, uses: ToolUses) -> Json:
        kind = item["type"]
        optional(item.get("id"), str, "output[].id")
        rest = {name: value for name, value in item.items() if name not in _TRANSLATED}
        if kind == "function_call":
            return uses.block(item.get("call_id"), item.get("name"), item.get("arguments"), rest)
        if kind == "message":
            text = join_deltas(optional(part.get("text"), str, "text") for part in item["content"])
            block: Json = {"type": "text", "text": text}
            if cited := [note for p in item["content"] for note in p.get("annotations") or ()]:
                rest["annotations"] = cited
            return with_native(block, self._origin, rest)
        if kind == "reasoning":
            parts = item.get("summary") or item.get("content") or ()
            block = {"type": "thinking", "thinking": "\n\n".join(part["text"] for part in parts)}
            return with_native(block, self._origin, item)
        return with_native({"type": kind}, self._origin, item)


def _is_search(item: Json) -> bool:
    """Opening a page and finding text in it carry no fee."""
    action = item.get("action")
    kind = action.get("type") if isinstance(action, dict) else None
    return item.get("type") == "web_search_call" and kind in (None, "search")


def _awaited(items: list[Json]) -> list[str]:
    """The types of the items, other than function calls, that wait for the client's answer."""
    answered = [item.get("call_id") for item in items if item["type"].endswith("_output")]
    awaited: dict[str, None] = {}
    for item in items:
        kind = item["type"]
        if kind == "message":  # xAI runs its own tools under a client's type, and then goes on.
            awaited.pop("custom_tool_call", None)
        is_call = kind.endswith("_call") and kind not in ("function_call", *_RUN_BY_SERVER)
        is_open = item.get("call_id") and item["call_id"] not in answered
        if (is_call and is_open and item.get("execution") != "server") or kind.endswith("_request"):
            awaited[kind] = None
    return list(awaited)


class Responses(Provider):
    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        builder = ResponseBuilder(self.endpoint, request, stream)
        post = shared.post(self.endpoint, "/responses", self.fields(request))
        await transport.stream(post, stream, builder.add)
        return checked_reply(builder.reply)

    async def count(self, transport: Transport, request: Request) -> int | None:
        fields = {name: value for name, value in self.fields(request).items() if name in _COUNTED}
        return await transport.count(shared.post(self.endpoint, "/responses/input_tokens", fields))

    def fields(self, request: Request) -> Json:
        params, effort = shared.split_params(request)
        fields: Json = {"model": request.model, "stream": True, "store": False, **params}
        fields["max_output_tokens"] = request.max_tokens
        if not _NO_REASONING.match(request.model):
            included = ["reasoning.encrypted_content", *params.get("include", ())]
            fields["include"] = list(dict.fromkeys(included))
        if effort:
            fields["reasoning"] = {"effort": effort, **params.get("reasoning", {})}
        system = request.system
        if (schema := request.output) is not None:
            if is_enforced := schema.get("type") == "object":
                shape = {"type": "json_schema", **shared.schema_format(schema)}
                fields["text"] = {**params.get("text", {}), "format": shape}
            if not (is_enforced and is_openai(self.endpoint)):
                system = shared.with_schema(system, schema)
        if system:
            fields["instructions"] = system
        if request.tools:
            fields["tools"] = [_tool(tool) for tool in request.tools]
        if request.forbid_tools:
            fields["tool_choice"] = "none"
        origin = origin_of(self.endpoint, request.model)
        items: list[Json] = []
        ids: dict[str, str] = {}
        for message in request.messages:
            if message["role"] == "assistant":
                items += _assistant(message["content"], origin, ids)
            else:
                items += _user(message["content"], ids)
        return fields | {"input": items}


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # one that the server runs, which has no name here
        return {name: value for name, value in tool.items() if name != "name"}
    # Strict is the default, and would make every optional argument a required one.
    return {"type": "function", **shared.function_of(tool), "strict": False}


def _assistant(blocks: list[Json], origin: str, ids: dict[str, str]) -> list[Json]:
    items: list[Json] = []
    has_lost_reasoning = False
    for block in blocks:
        native = native_fields(block, origin)
        if has_lost_reasoning:  # An item with an id is refused without the reasoning before it.
            native.pop("id", None)
        if block["type"] == "text":
            part = {"type": "output_text", "text": block["text"]}
            part["annotations"] = native.pop("annotations", [])
            items.append({"type": "message", "role": "assistant", "content": [part], **native})
        elif block["type"] == "tool_use":
            arguments = encode(block["input"]).decode()
            call = {"call_id": block["id"], "name": block["name"], "arguments": arguments}
            items.append({"type": "function_call", **call, **native})
            ids[block["id"]] = items[-1]["call_id"]
        elif block["type"] == "thinking" and NATIVE in block:
            if native.get("encrypted_content") or native.get("content"):
                items.append(native_fields(block, origin))
            else:  # With nothing stored, its id alone names nothing.
                has_lost_reasoning = True
        elif native:
            items.append(native)
    return items


def _user(blocks: list[Json], ids: dict[str, str]) -> list[Json]:
    items: list[Json] = []
    for block in (block for block in blocks if block["type"] == "tool_result"):
        text, media = result_parts(block)
        output = [_part({"type": "text", "text": text}), *map(_part, media)] if media else text
        call_id = ids.get(block["tool_use_id"], block["tool_use_id"])
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    if parts := [_part(block) for block in blocks if block["type"] != "tool_result"]:
        items.append({"type": "message", "role": "user", "content": parts})
    return items


def _part(block: Json) -> Json:
    if block["type"] == "image":
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    if block["type"] == "document":
        return {"type": "input_file", "filename": "document.pdf", "file_data": data_url(block)}
    return {"type": "input_text", "text": block["text"]}
