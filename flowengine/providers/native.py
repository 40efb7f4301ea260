"""What only the model that wrote it may be sent again: reasoning, signatures and its own ids.

It rides in a content block under one key, so it is in the trace and survives a resume, and it is
left out when a later turn goes to another model.
"""

from urllib.parse import urlsplit

from flowengine.providers.base import Endpoint
from flowengine.values import Json, digest, encode

NATIVE = "_native"
ENCODED_KEY = b'"%b":' % NATIVE.encode()


def origin_of(endpoint: Endpoint, model: str) -> str:
    host = urlsplit(endpoint.base_url).hostname or ""
    return digest(encode([endpoint.api, host, model]))[:8]


def with_native(block: Json, origin: str, fields: Json) -> Json:
    return {**block, NATIVE: {"origin": origin, "fields": fields}}


def native_fields(block: Json, origin: str) -> Json:
    kept = block.get(NATIVE)
    return dict(kept["fields"]) if kept and kept["origin"] == origin else {}


def without_native(message: Json, origin: str) -> Json:
    """The message with only the text and tool calls left of what other models wrote."""
    content = [
        {name: value for name, value in block.items() if name != NATIVE}
        for block in message["content"]
        if NATIVE not in block
        or block["type"] in ("text", "tool_use")
        or block[NATIVE]["origin"] == origin
    ]
    return {**message, "content": content}
