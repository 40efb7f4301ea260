"""What OpenAI's two protocols have in common."""

import json
import re
from typing import Any
from urllib.parse import urlsplit

from flowengine.providers.base import MALFORMED, Endpoint, Request, tool_input
from flowengine.providers.checks import counter, optional, required
from flowengine.providers.errors import broken_stream
from flowengine.providers.native import with_native
from flowengine.providers.transport import Post
from flowengine.providers.usage import COST_FIELDS
from flowengine.values import Json, digest, encode

_PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # what every API accepts
#: GPT-5.6 and later. Earlier models cache for free, and refuse `prompt_cache_options`.
_CHARGES_FOR_WRITES = re.compile(r"(^|openai/)gpt-(5\.([6-9]|\d\d)|[6-9])")


def is_at(endpoint: Endpoint, *domains: str) -> bool:
    host = f".{urlsplit(endpoint.base_url).hostname}"
    return host.endswith(tuple(f".{domain}" for domain in domains))


def is_openai(endpoint: Endpoint) -> bool:
    return is_at(endpoint, "api.openai.com", "openai.azure.com")


def post(endpoint: Endpoint, path: str, fields: Json) -> Post:
    headers = {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {}
    return Post(endpoint, path, headers, encode(fields))


def split_params(request: Request) -> tuple[Json, str | None]:
    """`params` without the Anthropic-only fields, and the reasoning effort that they ask for."""
    params = dict(request.params)
    params.pop("cache_control", None)
    if not request.cache and _CHARGES_FOR_WRITES.search(request.model):
        params.setdefault("prompt_cache_options", {"mode": "explicit"})  # with no breakpoint
    effort = params.pop("output_config", {}).get("effort")
    choice = params.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") in ("auto", "none"):
        params["tool_choice"] = choice["type"]
        if choice.get("disable_parallel_tool_use"):
            params["parallel_tool_calls"] = False
    return params, effort


def function_of(tool: Json) -> Json:
    schema = {"properties": {}, **tool["input_schema"]}  # OpenAI refuses an object without them.
    return {"name": tool["name"], "description": tool.get("description", ""), "parameters": schema}


def with_schema(system: str | None, schema: Json) -> str:
    """Adds the schema to the prompt: most servers do not show it to the model, or ignore it."""
    shown = json.dumps(schema, ensure_ascii=False)
    rule = f"Give your final answer as JSON alone, which fits this JSON Schema: {shown}"
    return f"{system}\n\n{rule}" if system else rule


def schema_format(schema: Json) -> Json:
    return {"name": "answer", "schema": schema, "strict": _suits_strict_mode(schema)}


def _suits_strict_mode(schema: Json) -> bool:
    properties = schema.get("properties", {})
    inner = [*properties.values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return (
        set(properties) == set(schema.get("required", ()))
        and "default" not in schema
        and schema.get("format") != "uri"
        and all(map(_suits_strict_mode, inner))
    )


def data_url(block: Json) -> str:
    source = block["source"]
    return str(source.get("url") or f"data:{source['media_type']};base64,{source['data']}")


def result_parts(result: Json) -> tuple[str, list[Json]]:
    """A tool result's text, which has to say if it is an error, and its images and PDFs."""
    content = result["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    media = [block for block in blocks if block["type"] in ("image", "document")]
    return f"Error: {text}" if result.get("is_error") else text, media


class ToolUses:
    """Makes a reply's `tool_use` blocks, each with an id that is unique in the conversation."""

    def __init__(self, request: Request, origin: str, id_field: str) -> None:
        self._origin, self._id_field = origin, id_field
        blocks = (block for message in request.messages for block in message["content"])
        self._taken = {block["id"] for block in blocks if block["type"] == "tool_use"}

    def block(self, given_id: Any, name: Any, arguments: Any, native: Json) -> Json:
        if not optional(name, str, "name"):
            raise broken_stream("contained a tool call without a name")
        own_id = given_id = optional(given_id, str, self._id_field)
        if given_id and not _PORTABLE_ID.fullmatch(given_id):
            own_id = f"call_{digest(encode(given_id))}"
            if own_id not in self._taken:  # Some models read their own ids.
                native = {**native, self._id_field: given_id}
        while not own_id or own_id in self._taken:
            own_id = f"call_{digest(encode([own_id, len(self._taken)]))}"
        self._taken.add(own_id)
        block = {"type": "tool_use", "id": own_id, "name": name, "input": _input(arguments)}
        return with_native(block, self._origin, native) if native else block


def _input(arguments: Any) -> Json:
    if arguments is None or isinstance(arguments, dict):
        return arguments or {}
    if not isinstance(arguments, str):
        return {MALFORMED: json.dumps(arguments)}
    return {} if arguments.strip() in ("", "null") else tool_input(arguments)


def usage_of(reported: Any, input_name: str, output_name: str, tier: Any) -> Json:
    """In Anthropic's shape, where `input_tokens` leaves out what the cache read or took.

    Empty if the input or the output is not counted. Raises ProviderError for a bad counter.
    """
    required(reported, dict, "usage")
    prompt, output = counter(reported, input_name), counter(reported, output_name)
    total = counter(reported, "total_tokens")
    details = required(reported.get(f"{input_name}_details") or {}, dict, f"{input_name}_details")
    read = counter(details, "cached_tokens") or counter(reported, "prompt_cache_hit_tokens") or 0
    written = counter(details, "cache_write_tokens") or 0
    if prompt is None or (output is None and total is None):
        return {}
    read = min(prompt, read)
    written = min(prompt - read, written)
    output = max(output or 0, (total or 0) - prompt)  # Gemini counts reasoning only in the total.
    return {
        "input_tokens": prompt - read - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": output,
        **({"service_tier": tier} if tier else {}),
        **{name: reported[name] for name in COST_FIELDS if name in reported},
    }
