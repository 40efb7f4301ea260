"""Model providers. Each translates one wire protocol to and from Anthropic's content blocks."""

from importlib import import_module
from typing import TYPE_CHECKING

from flowengine.extras import require_extra
from flowengine.providers.base import Endpoint

if TYPE_CHECKING:
    from flowengine.providers.provider import Provider

_APIS = {
    "anthropic": "anthropic.Messages",
    "openai-chat": "openai_chat.ChatCompletions",
    "openai-responses": "openai_responses.Responses",
    "bedrock": "bedrock.Bedrock",
    "vertex": "vertex.Vertex",
    "local": "local.Embedded",
}


def provider_for(endpoint: Endpoint) -> "Provider":
    """Raises Invalid if the provider cannot work here."""
    if endpoint.api == "bedrock":
        require_extra("aws", "botocore", "Bedrock")
    module, _, name = _APIS[endpoint.api].partition(".")
    provider: Provider = getattr(import_module(f"{__name__}.{module}"), name)(endpoint)
    return provider
