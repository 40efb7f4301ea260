"""From a model's name to the endpoint that serves it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from flowengine.errors import Invalid
from flowengine.providers.base import Endpoint
from flowengine.providers.cloud_names import CLOUDS

BUILT_IN = ("anthropic", "openai", "ollama", "local", *CLOUDS)
#: Tools such as the AWS command line need these too.
AWS_KEY_VARIABLES = (
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)
KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", *AWS_KEY_VARIABLES)
DEFAULT_URLS = {
    "anthropic": "https://api.anthropic.com",
    "openai-chat": "https://api.openai.com/v1",
    "openai-responses": "https://api.openai.com/v1",
}
_KEY_HINT = (
    "pass `--env-file`, or try the workflow with no key on the embedded model: `--model local`."
)


class Route(NamedTuple):
    provider: str
    model: str


def route(name: str, declared: Collection[str]) -> Route | None:
    if name == "local":
        return Route("local", "")
    provider, _, model = name.partition("/")
    if model and (provider in declared or provider in BUILT_IN):
        return Route(provider, model)
    return Route("anthropic", name) if name.startswith("claude-") else None


def built_in_endpoint(chosen: Route, environ: Mapping[str, str]) -> Endpoint:
    """Raises Invalid if its key is missing."""

    def variable(name: str) -> str:
        return environ.get(name, "").strip()

    if chosen.provider == "local":
        return Endpoint("local", chosen.model)
    if chosen.provider == "ollama":
        # The variable also tells Ollama where to listen, so it may name no host or every one.
        no_host = r"^(\w+://)?(0\.0\.0\.0)?(?=:\d|$)"
        host = re.sub(no_host, r"\g<1>127.0.0.1", variable("OLLAMA_HOST"))
        if "://" not in host:
            host = f"http://{host}" + ("" if ":" in host else ":11434")
        url = host.rstrip("/").removesuffix("/v1") + "/v1"
        return Endpoint("openai-chat", url, server="ollama")
    if chosen.provider == "openai":
        if not variable("OPENAI_API_KEY"):
            raise Invalid(f"openai/{chosen.model} needs a key. Set OPENAI_API_KEY, {_KEY_HINT}")
        url = variable("OPENAI_BASE_URL") or DEFAULT_URLS["openai-responses"]
        return Endpoint("openai-responses", url, variable("OPENAI_API_KEY"), {}, "OPENAI_API_KEY")
    lines = (line.partition(":") for line in variable("ANTHROPIC_CUSTOM_HEADERS").splitlines())
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    if chosen.provider == "bedrock":  # As in Anthropic's SDK, its own credentials come first.
        headers = {name: text for name, text in headers.items() if name.lower() != "authorization"}
    if chosen.provider in CLOUDS:
        endpoint = Endpoint(chosen.provider, "", None, headers, "ANTHROPIC_CUSTOM_HEADERS")
        return with_cloud_variables(endpoint, environ)
    url = variable("ANTHROPIC_BASE_URL") or DEFAULT_URLS["anthropic"]
    if key := variable("ANTHROPIC_API_KEY"):
        return Endpoint("anthropic", url, key, headers, "ANTHROPIC_API_KEY")
    if token := variable("ANTHROPIC_AUTH_TOKEN"):
        headers["authorization"] = f"Bearer {token}"
        return Endpoint("anthropic", url, None, headers, "ANTHROPIC_AUTH_TOKEN")
    raise Invalid(f"{chosen.model} needs a key. Set ANTHROPIC_API_KEY, {_KEY_HINT}")


def with_cloud_variables(endpoint: Endpoint, environ: Mapping[str, str]) -> Endpoint:
    """Fills what is not given from the variables that Anthropic's SDK reads."""

    def first(*names: str) -> str:
        return next(filter(None, (environ.get(name, "").strip() for name in names)), "")

    url = endpoint.base_url or first(f"ANTHROPIC_{endpoint.api.upper()}_BASE_URL")
    if endpoint.api == "vertex":
        region = endpoint.region or first("CLOUD_ML_REGION")
        project = endpoint.project or first("ANTHROPIC_VERTEX_PROJECT_ID")
        return replace(endpoint, base_url=url, region=region, project=project)
    if not endpoint.api_key and (token := first("AWS_BEARER_TOKEN_BEDROCK")):
        endpoint = replace(endpoint, api_key=token, key_source="AWS_BEARER_TOKEN_BEDROCK")
    region = endpoint.region or first("AWS_REGION", "AWS_DEFAULT_REGION")
    return replace(endpoint, base_url=url, region=region)


def check_endpoint(endpoint: Endpoint) -> None:
    """Refuse now what would fail every request, without repeating a key in the message."""
    if endpoint.api == "local":
        return
    is_default = endpoint.api in CLOUDS and not endpoint.base_url  # It follows from the region.
    if not is_default and not endpoint.base_url.lower().startswith(("http://", "https://")):
        raise Invalid(f"The API's base URL `{endpoint.base_url}` must begin with http(s)://.")
    for value in (endpoint.api_key or "", *endpoint.headers.values()):
        if not (value.isascii() and value.isprintable()):
            problem = f"{endpoint.key_source} or a header holds a character that HTTP cannot carry."
            raise Invalid(f"{problem} Copy it again.")
