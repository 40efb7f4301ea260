"""Fixtures for tests of providers, which run in the test's own process."""

import json

import pytest

import flowengine
from support.openai_standin import OpenAIStandIn

KEY = "sk-gateway-0123456789"
MARK = "tools: {mark: {python: kit.py:mark}}\nprompt: Go.\n"
TOWN = "output: {type: object, properties: {town: {type: string}}, required: [town]}\n"
PNG, PDF = b"\x89PNG\r\n\x1a\n0000", b"%PDF-1.7 0000"


@pytest.fixture
def server():
    with OpenAIStandIn() as standin:
        yield standin
    assert not standin.refused


@pytest.fixture
def run(here, server, monkeypatch):
    """Runs a workflow whose providers `chat`, `resp`, `openai` and `ollama` are all `server`."""
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    entry = {"base_url": f"{server.url}/v1", "api_key": "{{ secrets.GATEWAY_KEY }}"}
    providers = {
        "chat": {"api": "openai-chat", **entry},
        "resp": {"api": "openai-responses", **entry},
    }

    def run(workflow, model="chat/m", status="completed"):
        head = f"model: {model}\nsecrets: [GATEWAY_KEY]\nproviders: {json.dumps(providers)}\n"
        result = flowengine.run(here.write(workflow, head=head))
        assert result.status == status, result.error
        return result

    return run
