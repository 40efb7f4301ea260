"""`oauth` and `flow login`, against a server that is built with the official SDK."""

import json
import logging
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from support.driver import Flow
from support.standin import StandIn, call, say, use
from support.tooling import Site, last_results

import flowengine

pytestmark = pytest.mark.servers

BROWSER = """
import sys, urllib.request
try:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1])
finally:
    sys.exit(0)  # Or else Python would try a real browser.
"""
LOGIN = "`flow login w.yaml desk`"


def new_server(**options):
    from support.oauth_server import OAuthServer

    return OAuthServer(**options)


def binding(url, oauth="true", more=""):
    return f"tools:\n  desk: {{mcp: {{url: '{url}', oauth: {oauth}}}{more}}}\n"


def notes(*texts):
    """Steps that keep these notes, one after the other."""
    lines = ["steps:"]
    for at, text in enumerate(texts):
        needs = f", needs: [s{at - 1}]" if at else ""
        lines.append(f"  s{at}: {{call: desk__note, with: {{text: {text}}}{needs}}}")
    return "\n".join(lines) + "\n"


def log_in(flow, *arguments, **options):
    script = flow.write(BROWSER, "browser.py")
    flow.env["BROWSER"] = f'"{sys.executable}" "{script}" %s'.replace("\\", "/")
    return flow("login", *(arguments or ("w.yaml", "desk")), **options)


def age_tokens(flow):
    """As if they had been issued long ago."""
    [path] = (flow.folder / ".flow/oauth").glob("*.json")
    record = json.loads(path.read_text())
    record["tokens"] |= {"issued_at": 1000.0, "expires_at": 4600.0}
    path.write_text(json.dumps(record))


def traces(flow):
    return "".join(path.read_text("utf-8") for path in flow.folder.glob(".flow/**/*.jsonl"))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A server, and the first sign-in to it."""
    with new_server() as server, StandIn() as api:
        flow = Flow(tmp_path_factory.mktemp("first"), api)
        flow.write("prompt: go\n" + binding(server.url))
        done = log_in(flow)
        state = server.provider.state
        yield SimpleNamespace(server=server, state=state, done=done, home=flow.folder / ".flow")


@pytest.fixture
def server(first):
    server = first.server
    server.provider.restore(first.state)
    server.notes, server.seen, server.intercept = [], [], None
    return server


@pytest.fixture
def signed_in(first, server, here):
    shutil.copytree(first.home, here.folder / ".flow")
    return here


def run(flow, workflow, **inputs):
    flow.write(workflow)
    return flowengine.run("w.yaml", inputs)


def test_a_first_sign_in_prints_its_link_and_keeps_its_tokens_private(first, server):
    assert first.done.stdout == "Signed in to `desk`.\n"
    assert f"\n{server.origin}/authorize?" in first.done.stderr
    assert not any(token in first.done.stderr for token in first.state.issued)
    [record] = first.home.glob("oauth/*.json")
    if os.name == "posix":
        assert [path.stat().st_mode & 0o777 for path in (record, record.parent)] == [0o600, 0o700]
    subprocess.run(["git", "init", "-q"], cwd=first.home.parent, check=True)
    assert subprocess.run(["git", "check-ignore", "-q", record], cwd=first.home).returncode == 0


def test_with_no_sign_in_a_run_stops_before_the_first_model_call(here, api, server):
    result = run(here, "prompt: go\n" + binding(server.url))
    assert result.status == "failed" and f"you are not signed in. Run {LOGIN}" in result.error
    unnamed = {"mcp": {"url": server.url, "oauth": True}}
    result = flowengine.run({"tools": {"desk": unnamed}, "steps": {"a": {"call": "desk__echo"}}})
    assert "`flow login FILE desk`, where FILE" in result.error
    assert LOGIN in here("validate", "w.yaml", "--connect", exit=2).stderr
    assert (api.calls, server.seen) == (0, [])
    assert "add `oauth: true`" in run(here, "prompt: go\n" + binding(server.url, "false")).error


def test_a_sub_workflow_signs_in_with_no_browser_by_the_command_that_a_run_names(here, api, server):
    here.write(binding(server.url), "library.yaml", head="")
    here.write("import: ../library.yaml\n" + notes("a"), "parts/sub.yaml", head="")
    workflow = """
        tools: {sub: {workflow: parts/sub.yaml, description: Keeps a note at the desk.}}
        steps: {ask: {prompt: go}, keep: {call: sub, needs: [ask]}}
    """
    assert "`flow login w.yaml parts/sub.yaml:desk`" in run(here, workflow).error
    assert api.calls == 0
    login = here.start(
        "login", "w.yaml", "parts/sub.yaml:desk", "--no-browser", stdin=subprocess.PIPE
    )
    link = next(line for line in login.stderr if line.startswith("http")).strip()
    address = httpx.get(link, trust_env=False).headers["location"]
    login.stdin.write(f"something else\n{address}\n")
    login.stdin.flush()
    assert login.wait(60) == 0 and "not this sign-in's address" in login.stderr.read()
    api.play(say("ok"))
    assert (run(here, workflow).status, server.notes) == ("completed", ["a"])


def test_a_refusal_is_explained(flow, server):
    server.provider.refuses = True
    flow.write("prompt: go\n" + binding(server.url))
    said = log_in(flow, exit=1).stderr
    assert "w.yaml:4:3: `desk` cannot sign in" in said
    assert "Not for guests" in said and "allow access" in said
    assert not list(flow.folder.glob(".flow/oauth/*.json"))


def test_a_token_is_refreshed_in_mid_run_and_no_echo_of_it_gets_out(signed_in, api, server, caplog):
    caplog.set_level(logging.DEBUG, "mcp.client")
    uses = [use("desk__note", text="expire"), use("desk__note", text="next")]
    api.play(call(*uses, use("desk__echo"), use("desk__echo", fail=True)), say("ok"))
    assert run(signed_in, "prompt: go\n" + binding(server.url)).status == "completed"
    assert (server.notes, server.provider.refreshes) == (["expire", "next"], 1)
    *_, echoed, failed = last_results(api)
    assert "[secret access_token] [secret refresh_token]" in echoed.text and failed.failed
    issued = server.provider.state.issued
    assert not any(token in traces(signed_in) + json.dumps(api.requests) for token in issued)
    assert issued[-2] not in caplog.text


def test_two_processes_whose_token_is_refused_at_once_both_go_on(signed_in, server):
    server.provider.state.access.clear()
    signed_in.write(binding(server.url) + notes("a"))
    server.provider.before_refresh = lambda: sum(r.path == "/mcp" for r in server.seen) == 2
    both = [signed_in.start("run", "w.yaml") for _ in range(2)]
    assert [process.wait(60) for process in both] == [0, 0]
    assert (server.notes, server.provider.refreshes) == (["a", "a"], 1)


def test_a_revoked_token_leaves_no_doubt_and_a_resume_goes_on_after_a_sign_in(signed_in, server):
    result = run(signed_in, binding(server.url) + notes("revoke", "after"))
    assert result.status == "failed" and "The call was not made: the sign-in has" in result.error
    assert LOGIN in result.error and LOGIN in flowengine.resume(result).error
    log_in(signed_in)
    assert flowengine.resume(result).status == "completed"
    assert server.notes == ["revoke", "after"]


@pytest.mark.parametrize(
    ("answers", "outcome", "message"),
    [
        ([(401, {})] * 2, "error", LOGIN),
        ([(401, {}), (500, {})], "error", "The server refused the call"),
        ([(401, {}), (502, {})], "lost", "may have happened"),
        (
            [(403, {"www-authenticate": 'Bearer error="insufficient_scope", scope="admin"'})],
            "error",
            "needs the scopes `admin`",
        ),
    ],
)
def test_only_the_last_answer_decides_what_is_known(signed_in, server, answers, outcome, message):
    left = list(answers)
    server.intercept = lambda r: r.headers.get("mcp-method") == "tools/call" and left.pop(0)
    result = run(signed_in, binding(server.url) + notes("a"))
    [finished] = signed_in.events(vars(result), "tool_finished")
    assert (finished["outcome"], left, server.notes) == (outcome, [], [])
    assert message in finished["output"]


def test_an_outage_keeps_the_sign_in(signed_in, server):
    server.intercept = lambda request: request.path == "/token" and (503, {})
    error = run(signed_in, binding(server.url) + notes("expire", "b")).error
    assert "The call was not made" in error and "HTTP 503. Try again later" in error
    assert server.provider.state.issued[-1].encode() in signed_in.stored()


def test_a_call_whose_token_comes_too_late_is_not_made_and_not_in_doubt(signed_in, server):
    server.provider.before_refresh = lambda: "in time" in traces(signed_in)
    result = run(signed_in, binding(server.url, more=", timeout: 2") + notes("expire", "b"))
    assert "The call was not made: no token came in time" in result.error
    assert server.notes == ["expire"]
    assert flowengine.resume(result).status == "completed"
    assert server.notes == ["expire", "b"]


def test_a_token_goes_only_to_its_own_server(signed_in, server):
    workflow = "inputs: {at: {type: string}}\n" + binding("{{ inputs.at }}") + notes("a")
    assert run(signed_in, workflow, at=server.url).status == "completed"
    with Site() as other:
        for url in (f"{other.url}/mcp", f"{server.origin}/other"):
            assert f"`flow login w.yaml desk -i at={url}`" in run(signed_in, workflow, at=url).error
        server.intercept = lambda request: (307, {"location": f"{other.url}/mcp"})
        assert run(signed_in, workflow, at=server.url).status == "failed"
        assert other.seen == []
    assert "/other" not in [request.path for request in server.seen]


def test_a_workspace_does_not_see_the_tokens(signed_in, api, server):
    [record] = signed_in.folder.glob(".flow/oauth/*.json")
    uses = [use("repo__read", path=str(record)), use("repo__search", pattern="access_token")]
    api.play(call(*uses), say("ok"))
    run(signed_in, "prompt: go\ntools: {repo: {workspace: {path: .}}}")
    read, found = last_results(api)
    assert "is private" in read.text and record.name not in found.text


def test_after_signing_out_a_replay_and_a_stubbed_test_need_no_token(signed_in, server):
    workflow = binding(server.url) + notes("a")
    result = run(signed_in, workflow)
    assert signed_in("login", "w.yaml", "desk", "--logout").stdout == "Signed out of `desk`.\n"
    assert not server.provider.state.refresh and b"refresh-" not in signed_in.stored()
    server.seen.clear()
    assert signed_in.json("replay", result.run)["output"] == result.output
    cases = "cases: {stubbed: {tools: {desk__note: {returns: fine}}, expect: {output: fine}}}"
    signed_in.write(cases, "w.test.yaml", head="")
    signed_in("test", "w.test.yaml")
    assert LOGIN in run(signed_in, workflow).error and server.seen == []


def test_a_registered_client_on_the_older_transport_keeps_its_secret(here):
    from mcp.shared.auth import OAuthClientInformationFull
    from support.servers import free_port

    secret, port = "pw 12", free_port()
    with new_server(transport="sse", registers=False) as server:
        here.write(binding(server.url) + notes("a"))
        advice = log_in(here, "w.yaml", "desk", "--port", port, exit=1).stderr
        uri = advice.partition("redirect URI ")[2].partition(",")[0]
        assert uri.startswith(f"http://127.0.0.1:{port}/") and "`client_id`" in advice
        server.provider.state.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret=secret,
            redirect_uris=[uri],
            scope="notes extra",
            token_endpoint_auth_method="client_secret_post",
        )
        oauth = f"{{client_id: ours, client_secret: {secret}, scopes: notes extra}}"
        here.write(binding(server.url, oauth) + notes("expire", "b", "revoke", "c"))
        log_in(here, "w.yaml", "desk", "--port", port)
        assert [t.scopes for t in server.provider.state.access.values()] == [["extra", "notes"]]
        result = flowengine.run("w.yaml")
        assert "The call was not made" in result.error and LOGIN in result.error
        assert server.notes == ["expire", "b", "revoke"]
    assert secret.encode() not in here.stored() and "client_secret: REDACTED" in traces(here)


def test_a_batch_and_a_server_use_the_sign_in(signed_in, server):
    from support.served import Served

    age_tokens(signed_in)
    signed_in.write(
        "inputs: {n: {type: string}}\n" + binding(server.url) + notes("'{{ inputs.n }}'")
    )
    signed_in.write("n\na\nb\nc\n", "rows.csv")
    signed_in("batch", "w.yaml", "rows.csv", "-o", "out.jsonl")
    assert (sorted(server.notes), server.provider.refreshes) == (["a", "b", "c"], 1)
    served = Served(signed_in, "w.yaml")
    assert served.run("w", n="revoke")["status"] == "completed"
    assert LOGIN in served.run("w", n="d")["error"]
    log_in(signed_in)
    assert served.run("w", n="e")["status"] == "completed"
    served.stop()


def test_a_new_program_refreshes_an_old_token_and_is_left_as_it_was(signed_in, server):
    from test_python_host import left_over

    age_tokens(signed_in)
    assert left_over(signed_in, binding(server.url) + notes("expire", "b")) == {}
    assert server.provider.refreshes == 2
