"""OpenAI's Chat Completions API, as OpenAI, Ollama, vLLM, llama.cpp and gateways speak it."""

import re
from collections.abc import Container
from urllib.parse import urlsplit

from flowengine.providers import openai_shared as shared
from flowengine.providers.base import (
    CacheMarks,
    Endpoint,
    ProviderError,
    Reply,
    Request,
    StreamState,
)
from flowengine.providers.cache_markers import marked_messages, marked_tools, with_tail_on_a_block
from flowengine.providers.checks import checked_reply
from flowengine.providers.native import native_fields, origin_of
from flowengine.providers.openai_chat_stream import CompletionBuilder
from flowengine.providers.openai_shared import data_url, is_at, is_openai
from flowengine.providers.provider import Provider
from flowengine.providers.transport import Transport
from flowengine.values import Json, encode

_OPENAI_REASONER = re.compile(r"gpt-[5-9]|o\d")
_TOOLS_NEED_NO_EFFORT = re.compile(r"gpt-(5\.6|6-sol|6-luna|6\.1-terra)")
_OLLAMA_PORT = ":11434"
#: A field that has a substitute, and the words with which a server refuses it.
_REFUSALS = {
    "max_tokens": re.compile(r"use\W+max_completion_tokens", re.IGNORECASE),
    "stream_options": re.compile("stream_options"),
    "cache_control": re.compile("cache_control"),
    "response_format": re.compile("response_format|json.schema|grammar", re.IGNORECASE),
}
# Gemini takes this for a call that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCompletions(Provider):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        has_ollama_port = urlsplit(endpoint.base_url).netloc.endswith(_OLLAMA_PORT)
        self._is_ollama = endpoint.server == "ollama" or has_ollama_port
        self._refused: set[str] = set()

    def takes_cache_markers(self, model: str, params: Json) -> bool:
        """OpenRouter passes them on to Claude. Another gateway is sent them only on request."""
        is_known = is_at(self.endpoint, "openrouter.ai") or "anthropic/claude" in model
        return "claude" in model.lower() and (is_known or "cache_control" in params)

    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        refused = set(self._refused)
        while True:
            fields = self.fields(request, refused)
            builder = CompletionBuilder(self.endpoint, request, stream)
            post = shared.post(self.endpoint, "/chat/completions", fields)
            try:
                await transport.stream(post, stream, builder.add)
                return checked_reply(builder.reply)
            except ProviderError as error:
                if error.status not in (400, 422) or stream.billable:
                    raise
                named = {name for name, words in _REFUSALS.items() if words.search(str(error))}
                sent = {*fields, "cache_control"} if request.marks.marker else fields.keys()
                if not (found := (named & sent) - refused):
                    raise self._with_hint(error, request) from None
                refused |= found
                self._refused |= found - {"response_format"}  # The next schema may be accepted.

    def _with_hint(self, error: ProviderError, request: Request) -> ProviderError:
        if not (request.tools and self._is_openai(request) and "reasoning" in str(error)):
            return error
        hint = "For tools, this model needs `api: openai-responses`"
        return ProviderError(f"{error}. {hint}", retryable=False, status=error.status)

    def _is_openai(self, request: Request) -> bool:
        is_named_so = not self._is_ollama and bool(_OPENAI_REASONER.match(request.model))
        return is_named_so or is_openai(self.endpoint)

    def fields(self, request: Request, refused: Container[str] = ()) -> Json:
        is_openai, marks = self._is_openai(request), request.marks
        marks = CacheMarks() if "cache_control" in refused else marks
        params, effort = shared.split_params(request)
        if "stop_sequences" in params:
            params["stop"] = params.pop("stop_sequences")
        if request.tools and _TOOLS_NEED_NO_EFFORT.match(request.model):
            effort = effort or "none"
        fields: Json = {"model": request.model, "stream": True}
        fields |= ({"reasoning_effort": effort} if effort else {}) | params
        if "stream_options" not in refused:
            fields["stream_options"] = {"include_usage": True}
        # Ollama and DeepSeek silently ignore the newer name; OpenAI rejects the older one.
        is_newer = is_openai or "max_tokens" in refused
        fields["max_completion_tokens" if is_newer else "max_tokens"] = request.max_tokens
        system, forbid_tools = request.system, request.forbid_tools
        if (schema := request.output) is not None:
            # Other servers enforce a schema from the first token, which rules out tool calls.
            forbid_tools |= request.correcting and not is_openai
            has_no_tools = forbid_tools or not request.tools
            can_enforce = schema.get("type") == "object" if is_openai else has_no_tools
            if is_enforced := can_enforce and "response_format" not in refused:
                shape = shared.schema_format(schema)
                fields["response_format"] = {"type": "json_schema", "json_schema": shape}
            if not (is_enforced and is_openai):
                system = shared.with_schema(system, schema)
        # These two would go on calling tools, or write the calls as text.
        hides_tools = self._is_ollama or self.endpoint.server == "embedded"
        if request.tools and not (forbid_tools and hides_tools):
            tools = [_tool(tool) for tool in request.tools]
            fields["tools"] = marked_tools(tools, marks.marker) if marks.tools else tools
            if forbid_tools:
                fields["tool_choice"] = "none"
        else:
            fields.pop("tool_choice", None)
            fields.pop("parallel_tool_calls", None)
        content = _content(system or "", marks.marker if marks.system else None)
        opening = [{"role": "system", "content": content}] if system else []
        return fields | {"messages": [*opening, *self._messages(request, marks)]}

    def _messages(self, request: Request, marks: CacheMarks) -> list[Json]:
        marks = with_tail_on_a_block(marks, request.messages)
        marked = dict(marked_messages(request.messages, marks))
        origin = origin_of(self.endpoint, request.model)
        sent: list[Json] = []
        ids: dict[str, str] = {}
        for at, message in enumerate(request.messages):
            if message["role"] == "assistant":
                sent.append(self._assistant(message["content"], origin, ids))
            else:
                sent += _user(marked.get(at, message)["content"], ids, bool(marks.marker))
        return sent

    def _assistant(self, blocks: list[Json], origin: str, ids: dict[str, str]) -> Json:
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        message: Json = {"role": "assistant", "content": text}
        calls = []
        for block in blocks:
            native = native_fields(block, origin)
            if block["type"] == "tool_use":
                function = {"name": block["name"], "arguments": encode(block["input"]).decode()}
                calls.append({"id": block["id"], "type": "function", "function": function} | native)
                ids[block["id"]] = calls[-1]["id"]
            elif name := native.get("text_field"):
                message[name] = block["thinking"]
            else:
                message |= native
        if calls:
            message |= {"content": text or None, "tool_calls": calls}
            if is_at(self.endpoint, "googleapis.com"):
                calls[0].setdefault("extra_content", _NO_SIGNATURE)
            elif is_at(self.endpoint, "deepseek.com"):
                message.setdefault("reasoning_content", "")
        if thought := message.pop("thinking", None):  # Mistral takes it back as it gave it.
            parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
            message["content"] = [*parts, {"type": "text", "text": text}] if text else parts
        return message


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:
        raise ProviderError(
            f"Chat Completions has no tools that the server runs, such as `{tool.get('type')}`. "
            "Remove the `server` tool, or use a model of its provider",
            retryable=False,
        )
    return {"type": "function", "function": shared.function_of(tool)}


def _content(text: str, marker: Json | None) -> str | list[Json]:
    return [{"type": "text", "text": text, "cache_control": marker}] if marker else text


def _user(blocks: list[Json], ids: dict[str, str], keeps_parts: bool) -> list[Json]:
    """A tool's message takes only text, so its images follow as the user's."""
    messages: list[Json] = []
    rest: list[Json] = []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        text, media = shared.result_parts(block)
        call_id = ids.get(block["tool_use_id"], block["tool_use_id"])
        content = _content(text, block.get("cache_control"))
        messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        if media:
            rest += [{"type": "text", "text": f"The call {call_id} also returned:"}, *media]
    if any(keeps_parts or block["type"] != "text" for block in rest):
        parts = [_part(b) | {k: b[k] for k in b.keys() & {"cache_control"}} for b in rest]
        messages.append({"role": "user", "content": parts})
    elif rest:  # Not every server takes a list.
        messages.append({"role": "user", "content": "\n\n".join(block["text"] for block in rest)})
    return messages


def _part(block: Json) -> Json:
    if block["type"] == "image":
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    if block["type"] == "document":
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(block)}}
    return {"type": "text", "text": block["text"]}
