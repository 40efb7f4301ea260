import pytest
from support.standin import call, say, use

import flowengine


@pytest.mark.parametrize("suffix", ["", "/v1/"])
def test_an_anthropic_gateway_gets_its_own_key_and_headers(here, api, monkeypatch, suffix):
    monkeypatch.setenv("GATEWAY_KEY", "gateway-key-0123")
    api.play(call(use("mark", word="a")), say("Done."))
    workflow = f"""
        secrets: [GATEWAY_KEY]
        providers:
          work:
            api: anthropic
            base_url: {api.url}{suffix}
            headers: {{Authorization: "Bearer {{{{ secrets.GATEWAY_KEY }}}}", X-Team: maps}}
        prompt: Go.
        tools: {{mark: {{python: kit.py:mark}}}}
    """
    result = flowengine.run(here.write(workflow, head="model: work/claude-sonnet-4-6\n"))
    assert result.output == "Done." and result.cost_usd > 0
    headers = api.headers[0]
    assert (headers["authorization"], headers["x-team"]) == ("Bearer gateway-key-0123", "maps")
    assert "x-api-key" not in headers and api.requests[0]["model"] == "claude-sonnet-4-6"
