"""Who is behind an entry of `providers`, by the names of OpenTelemetry's GenAI conventions."""

from flowengine.providers.base import Endpoint
from flowengine.providers.price_table import vendor_at

_NAMES = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
    "xai": "x_ai",
    **{name: name for name in ("anthropic", "cohere", "deepseek", "groq", "openai", "perplexity")},
}


def well_known_name(alias: str, endpoint: Endpoint) -> str:
    """By its URL, else by the entry's name, else by the protocol that it speaks."""
    if endpoint.api == "bedrock" or "//bedrock-mantle." in endpoint.base_url:
        return "aws.bedrock"
    if endpoint.api == "vertex" or "aiplatform." in endpoint.base_url:
        return "gcp.vertex_ai"
    vendor = vendor_at(endpoint.base_url)
    return _NAMES.get(vendor or alias, vendor) or endpoint.api.partition("-")[0]
