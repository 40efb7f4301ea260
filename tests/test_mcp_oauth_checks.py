"""What is wrong with `oauth` or `flow login` before any server is asked."""

import pytest

import flowengine

URL = "url: 'http://127.0.0.1:1/mcp'"


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ("command: [x], oauth: true", "`oauth` does not go with `command`"),
        (f"{URL}, oauth: true, headers: {{authorization: x}}", "fills the header `authorization`"),
        ("url: 'http://a:b@127.0.0.1:1/', oauth: true", "does not go with a password in `url`"),
        (f"{URL}, oauth: browser", "`oauth` must be `true`, or hold `client_id`"),
        (f"{URL}, oauth: {{scope: [a]}}", "did you mean `scopes`?"),
        (f"{URL}, oauth: {{client_secret: x}}", "`client_secret` needs `client_id`"),
        (f"{URL}, oauth: {{client_id: '{{{{ inputs.who }}}}'}}", "who"),
    ],
)
def test_a_mistake_has_its_place(here, server, message):
    here.write(f"prompt: go\ntools:\n  desk: {{mcp: {{{server}}}}}")
    with pytest.raises(ValueError, match=r"w\.yaml:4:") as caught:
        flowengine.load("w.yaml")
    assert message in str(caught.value)


def test_login_says_what_it_cannot_use(flow):
    flow.write(f"""
        inputs: {{team: {{type: string}}}}
        prompt: go
        tools:
          plain: {{mcp: {{{URL}}}}}
          desk: {{mcp: {{url: 'http://127.0.0.1:1/{{{{ inputs.team }}}}', oauth: true}}}}
    """)
    assert "did you mean `desk`?" in flow("login", "w.yaml", "dsk", exit=2).stderr
    assert "`plain` has no `oauth`" in flow("login", "w.yaml", "plain", exit=2).stderr
    assert "pass `-i team=VALUE`" in flow("login", "w.yaml", "desk", exit=2).stderr
