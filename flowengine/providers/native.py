"""Model-specific fields: reasoning, signatures and ids that only their own model may get back.

They are stored under one key of a content block, so they are in the trace and survive a resume.
They are left out when a later turn goes to another model.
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
    """The message without the blocks of other models, except their text and tool calls."""
    content = [
        {name: value for name, value in block.items() if name != NATIVE}
        for block in message["content"]
        if NATIVE not in block
        or block["type"] in ("text", "tool_use")
        or block[NATIVE]["origin"] == origin
    ]
    return {**message, "content": content}
