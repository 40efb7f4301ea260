# ruff: noqa: F811
"""Our requests beside those of Anthropic's SDK, and the docs' table of other cloud services."""

import re
from urllib.parse import urlsplit

import pytest
from support.cloud_standin import BEARER, SONNET
from support.clouds import cloud, run  # noqa: F401
from support.driver import ROOT
from support.openai_standin import OpenAIStandIn, chat_says, message, response
from support.standin import say

from flowengine.providers import provider_for
from flowengine.providers.base import Endpoint

pytestmark = pytest.mark.slow

PROMPT, BETAS = "Grüße " * 2000, ["one-2026-01-01", "two-2026-01-01"]
SCHEMA = {
    "type": "object",
    "properties": {"town": {"type": "string"}},
    "required": ["town"],
    "additionalProperties": False,
}
WORKFLOW = f"""
system: Be brief.
prompt: {PROMPT}
max_tokens: 3000
betas: {BETAS}
output: {SCHEMA}
params: {{thinking: {{type: enabled, budget_tokens: 2000}}}}
stop: {{token_budget: 12000}}
"""
MARKER = {"cache_control": {"type": "ephemeral"}}
FIELDS = {
    "system": [{"type": "text", "text": "Be brief.", **MARKER}],
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    "extra_headers": {"anthropic-beta": ",".join(BETAS)},
}


def asking():
    return [{"role": "user", "content": [{"type": "text", "text": PROMPT.strip()}]}]


def essentials(seen):
    """Without what differs between any two requests. The stand-in has verified the signature."""
    names = ("content-type", "anthropic-beta", "x-amz-security-token", "x-team")
    kind = re.sub(r"/\d{8}/|, SignedHeaders.*|token\d.*", " ", seen.headers["authorization"])
    return seen.path, seen.body, kind, {name: seen.headers.get(name) for name in names}


@pytest.mark.parametrize(
    ("model", "variables"),
    [
        (f"bedrock/{SONNET}", {}),
        (f"bedrock/{SONNET}", {"AWS_BEARER_TOKEN_BEDROCK": BEARER}),
        ("bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0", {"AWS_SESSION_TOKEN": "a/b+c="}),
        (f"bedrock/arn:aws:bedrock:eu-west-1:123456789012:inference-profile/{SONNET}", {}),
        ("vertex/claude-sonnet-4-6", {}),
        ("vertex/claude-haiku-4-5@20251001", {"CLOUD_ML_REGION": "us-east5"}),
    ],
)
def test_a_call_and_a_count_are_the_sdk_s(run, cloud, model, variables):
    import anthropic
    from anthropic._cloud_clients.aws._auth import _get_session

    _get_session.cache_clear()  # It would keep an earlier case's credentials.
    cloud.set(ANTHROPIC_CUSTOM_HEADERS="X-Team: shop", **variables)
    cloud.play(say('{"town": "Ulm"}'))
    assert run(model, WORKFLOW).output == {"town": "Ulm"}
    api, _, name = model.partition("/")
    with {"bedrock": anthropic.AnthropicBedrock, "vertex": anthropic.AnthropicVertex}[api]() as sdk:
        messages = sdk.messages
        events = messages.create(
            model=name, messages=asking(), max_tokens=3000, stream=True, **FIELDS
        )
        assert [event.type for event in events][-1] == "message_stop"
        assert messages.count_tokens(model=name, messages=asking(), **FIELDS).input_tokens
    for ours, theirs in (cloud.seen, cloud.counts):
        assert essentials(ours) == essentials(theirs)


@pytest.mark.parametrize("region", ["global", "us", "eu", "europe-west1"])
def test_a_region_s_url_is_the_sdk_s(cloud, region):
    """Nothing is sent, since these are real hosts."""
    import anthropic

    cloud.set(ANTHROPIC_BEDROCK_BASE_URL=None, ANTHROPIC_VERTEX_BASE_URL=None)
    clients = {
        "bedrock": anthropic.AnthropicBedrock(aws_region=region),
        "vertex": anthropic.AnthropicVertex(region=region),
    }
    for api, client in clients.items():
        ours = provider_for(Endpoint(api, "", BEARER, region=region, project="p")).endpoint
        assert ours.base_url == str(client.base_url).rstrip("/")


def documented():
    page = (ROOT / "docs/models.md").read_text(encoding="utf-8")
    section = page.partition("### Other cloud services")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+) \| `(.+)` \| `(.+)` \| `(.+)` \|$", section, re.MULTILINE)
    return {name: rest for name, *rest in rows}


def from_row(service, server):
    """The row's URL on the stand-in, and a workflow with its entry."""
    api, url, credentials = documented()[service]
    url = server.url + url.partition(urlsplit(url).netloc)[2]
    credentials = re.sub("(Bearer )?KEY", r"'\1{{ secrets.KEY }}'", credentials)
    entry = f"{{api: {api}, base_url: '{url}', {credentials}}}"
    return url, f"secrets: [KEY]\nproviders: {{it: {entry}}}\nprompt: Go."


SDK_CLIENTS = {
    "Microsoft Foundry": ("AnthropicFoundry", {"api_key": BEARER}),
    "Bedrock Mantle": ("AnthropicBedrockMantle", {"api_key": BEARER}),
    "Claude Platform on AWS": ("AnthropicAWS", {"api_key": BEARER, "workspace_id": "WORKSPACE"}),
    "Claude on Google Cloud": (
        "AnthropicGoogleCloud",
        {"token_provider": lambda: BEARER, "workspace_id": "WORKSPACE"},
    ),
}
AZURE_PATHS = {
    "Azure OpenAI": "/openai/v1/responses",
    "Azure OpenAI, by deployment": (
        "/openai/deployments/DEPLOYMENT/chat/completions?api-version=VERSION"
    ),
}


def test_every_documented_service_is_tested():
    assert list(documented()) == [*SDK_CLIENTS, *AZURE_PATHS]


@pytest.mark.parametrize("service", SDK_CLIENTS)
def test_a_documented_service_gets_the_sdk_s_path_and_credentials(run, cloud, service):
    import anthropic

    cloud.set(KEY=BEARER)
    url, workflow = from_row(service, cloud)
    model = "anthropic." * ("Mantle" in service) + "claude-opus-4-8"
    assert run(f"it/{model}", workflow).output == "done"
    name, options = SDK_CLIENTS[service]
    with getattr(anthropic, name)(base_url=url, **options) as sdk:
        assert list(sdk.messages.create(model=model, messages=asking(), max_tokens=9, stream=True))
    names = ("authorization", "x-api-key", "anthropic-workspace-id")
    ours, theirs = ((s.path, s.body["model"], [*map(s.headers.get, names)]) for s in cloud.seen)
    assert ours == theirs


@pytest.mark.parametrize("service", AZURE_PATHS)
def test_azure_openai_gets_its_path_and_key(run, cloud, service):
    cloud.set(KEY=BEARER)
    path, is_chat = AZURE_PATHS[service], "deployment" in service
    with OpenAIStandIn() as server:
        server.routes = {path: "/v1/chat/completions" if is_chat else "/v1/responses"}
        server.play(chat_says("ok") if is_chat else response(message("ok")))
        assert run("it/gpt-5", from_row(service, server)[1]).output == "ok"
    assert server.headers[0]["api-key"] == BEARER and "authorization" not in server.headers[0]
