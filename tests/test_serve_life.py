"""Starting, guarding, filling and restarting `flow serve`."""

import socket
import sys
from contextlib import ExitStack

import pytest
from support.driver import wait_for
from support.served import WORKFLOWS, Served, refusal, write_workflows
from support.standin import call, say, turn, use

from flowengine.open_files import allow_open_files

TOKEN = "a-token-for-tests-0123456789"
BY_SIGTERM = pytest.param(
    "terminate",
    marks=[pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="no SIGTERM")],
)


@pytest.mark.parametrize("how", ["kill", BY_SIGTERM])
@pytest.mark.slow
def test_runs_go_on_after_a_restart_and_nothing_happens_twice(flow, how):
    files = write_workflows(flow, "slow", "gated")
    server = Served(flow, *files, "--concurrency", 1)
    parked, decided = server.run("gated", word="parked"), server.run("gated", word="decided")
    at_work = server.run("slow", wait=0, word="unsafe")
    wait_for(flow.effects)
    cancelled = server.run("slow", wait=0, word="cancelled")
    assert server.cancel(cancelled).json()["reason"] == "cancelled"
    assert server.decide(decided, "approve", wait=0, at="first/call1").json()["status"] == "queued"
    queued = server.run("slow", wait=0, key="k", word="queued")
    server.stop(how)
    assert how == "kill" or server.process.returncode == 0

    # The runs keep the text that they were started with.
    flow.write(WORKFLOWS["gated"].replace("word: {", "term: {").replace(".word", ".term"), files[1])
    (flow.folder / "go").touch()
    server = Served(flow, *files)
    again = server.start("slow", key="k", word="queued").json()
    assert (again["run"], again["status"]) == (queued["run"], "completed")
    assert server.status(decided)["pending"][0]["at"] == "second/call1"
    assert server.status(parked) == parked
    assert server.status(cancelled)["reason"] == "cancelled"
    assert server.status(at_work)["reason"] == "in_doubt"
    assert server.decide(at_work, "skip", at="hold/call1").json()["status"] == "completed"
    assert sorted(flow.effects()) == [
        "decided1",
        "queued",
        "queued-after",
        "unsafe",
        "unsafe-after",
    ]
    server.stop()


@pytest.mark.slow
def test_a_rerun_that_is_sent_again_after_a_second_crash_runs_nothing(flow):
    files = write_workflows(flow, "slow")
    server = Served(flow, *files)
    run = server.run("slow", wait=0, word="w")
    wait_for(flow.effects)
    server.stop("kill")
    server = Served(flow, *files)
    decision = {"at": "hold/call1", "seq": server.status(run)["seq"]}
    server.decide(run, "rerun", wait=0, **decision)
    wait_for(lambda: flow.effects() == ["w", "w"])
    server.stop("kill")
    (flow.folder / "go").touch()
    server = Served(flow, *files)
    doubted = server.status(run)
    assert server.decide(run, "rerun", **decision).json() == doubted
    done = server.decide(run, "rerun", at="hold/call1", seq=doubted["seq"]).json()
    assert (done["status"], flow.effects()) == ("completed", ["w", "w", "w", "w-after"])


@pytest.mark.slow
def test_a_restart_asks_for_no_recorded_reply_and_leaves_other_workflows_alone(flow):
    files = write_workflows(flow, "ask", "slow")
    flow.api.script = lambda request: (
        say("late", delay=60) if turn(request) else call(use("ship", town="Oslo"))
    )
    server = Served(flow, *files, "--concurrency", 1)
    run, other = server.run("ask", wait=0, town="Oslo"), server.run("slow", wait=0, word="w")
    wait_for(lambda: flow.api.calls == 2)
    server.stop("kill")
    flow.api.play(say("done"))
    server = Served(flow, "ask.yaml")
    assert (server.status(run)["output"], flow.api.calls) == ("done", 3)
    refusal(server.get(f"/runs/{other['run']}"), 404, "not_found")
    assert not flow.effects()


@pytest.mark.slow
def test_a_run_that_cannot_go_on_fails_and_names_no_folder(flow, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "kit.py").write_bytes((flow.folder / "kit.py").read_bytes())
    files = [flow.write(WORKFLOWS[name], f"{elsewhere}/{name}.yaml") for name in ("typed", "slow")]
    server = Served(flow, *files)
    (elsewhere / "kit.py").unlink()
    for run in (server.run("typed", count=0), server.run("slow", word="w")):
        assert run["status"] == "failed"
        assert f"{run['workflow']}.yaml:" in run["error"]
        assert str(elsewhere) not in run["error"]


@pytest.mark.slow
def test_a_store_that_cannot_be_written_accepts_nothing(flow):
    server = Served(flow, *write_workflows(flow, "typed"))
    (flow.folder / ".flow").write_text("a file in the way")
    assert ".flow" not in refusal(server.start("typed", count=1), 503, "unavailable")["message"]
    assert "FLOW_HOME" in server.log
    (flow.folder / ".flow").unlink()
    assert server.run("typed", count=1)["status"] == "completed"


@pytest.mark.slow
def test_queued_runs_and_streams_have_limits(flow):
    files = write_workflows(flow, "slow", "gated")
    flow.write("staff: {env: STAFF, may: [read]}", "tokens.yaml", head="")
    flow.env |= {"FLOW_SERVE_TOKEN": TOKEN, "STAFF": f"staff-{TOKEN}"}
    options = "--concurrency", 1, "--max-waiting", 1, "--tokens", "tokens.yaml"
    server = Served(flow, *files, *options).with_token(TOKEN)
    server.run("gated", key="k", word="p")
    server.run("slow", wait=0, word="a")
    queued = server.run("slow", wait=0, word="b")
    refused = server.start("slow", wait=0, word="c")
    assert "1 queued run" in refusal(refused, 429, "busy")["message"]
    assert refused.headers["retry-after"]
    assert server.start("gated", key="k", word="p").status_code == 200
    server.cancel(queued)
    last = server.run("slow", wait=0, word="d")["run"]

    allow_open_files(2048)
    address = server.http.base_url.host, server.http.base_url.port
    with ExitStack() as streams:
        for token, share in ((TOKEN, 900), (flow.env["STAFF"], 100)):
            headers = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n"
            for _ in range(share):
                stream = streams.enter_context(socket.create_connection(address))
                stream.sendall(f"GET /runs/{last}/events HTTP/1.1\r\n{headers}\r\n".encode())
                assert stream.recv(12) == b"HTTP/1.1 200"
            refusal(server.with_token(token).get(f"/runs/{last}?wait=1"), 429, "busy")
        refusal(server.get(f"/runs/{last}/events"), 429, "busy")
        assert server.get(f"/runs/{last}").json()["status"] == "queued"
    wait_for(lambda: server.get(f"/runs/{last}?wait=0.01").status_code == 200)
    assert flow.effects() == ["a"]
    with server.stream({"run": last}):
        server.process.terminate()
        wait_for(lambda: "calls in flight" in server.log)
        (flow.folder / "go").touch()
        server.process.wait(30)
    server.stop()


def test_a_token_guards_every_route_and_is_kept_from_tools_logs_and_traces(flow):
    flow.write(f"FLOW_SERVE_TOKEN={TOKEN}\r\n", "token.env")
    flow.write("""
        tools: {getenv: {python: kit.py:getenv}}
        steps: {peek: {call: getenv, with: {name: FLOW_SERVE_TOKEN}}}
    """)
    server = Served(flow, "w.yaml", "--env-file", "token.env", "--allow-host", "flows.example")
    for wrong in ("", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN, b"Bearer \xff"):
        for path in ("/", "/openapi.json", "/runs/0123456789ab", "/nothing"):
            refusal(server.get(path, headers={"Authorization": wrong}), 401, "unauthorized")
    refusal(server.post("/workflows/w/runs", auth=("", TOKEN)), 401, "unauthorized")
    page = "/runs/0123456789ab/trace"
    assert server.get(page).headers["www-authenticate"].startswith("Basic")
    refusal(server.get(page, auth=("anyone", TOKEN)), 404, "not_found")
    server.http.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "flows.example"})
    assert "KeyError" in server.run("w")["error"]
    assert server.get("/openapi.json").json()["security"] == [{"token": []}]
    refusal(server.get("/", headers={"Host": "other.example"}), 403, "forbidden")
    server.stop()
    assert TOKEN not in server.log
    assert TOKEN.encode() not in flow.stored()


@pytest.mark.parametrize("flag", [("--host", "0.0.0.0"), ("--allow-host", "flows.example")])
def test_more_than_loopback_needs_a_token(flow, flag):
    # With no workflow file, nothing could listen even if the rule were broken.
    assert (
        "needs a bearer token in FLOW_SERVE_TOKEN"
        in flow("serve", "none.yaml", *flag, exit=2).stderr
    )


@pytest.mark.parametrize("token", ["", "s3cret"])
def test_a_weak_token_is_refused_and_not_shown(flow, token):
    flow.env["FLOW_SERVE_TOKEN"] = token
    message = flow("serve", "none.yaml", exit=2).stderr
    assert "at least 16" in message
    assert "s3cret" not in message


def test_a_workflow_that_attaches_a_computed_path_is_not_served(flow):
    flow.write("inputs: {p: {type: string}}\nprompt: Read\nattach: ['{{ inputs.p }}']", "in.yaml")
    flow.write("steps: {read: {workflow: in.yaml, with: {p: kit.py}}}")
    message = flow("serve", "w.yaml", exit=2).stderr
    assert "in.yaml:4:" in message
    assert "cannot `attach` a computed path" in message


def test_what_cannot_be_served_is_reported_at_the_start(flow):
    flow.write("prompt: Hello")
    flow.write("prompt: Hello", "other/w.yaml")
    flow.write("system: Chat", "chat.yaml")
    assert "another `name`" in flow("serve", "w.yaml", "other/w.yaml", exit=2).stderr
    assert "no `prompt`" in flow("serve", "chat.yaml", "--mcp", exit=2).stderr
    assert "for HTTP" in flow("serve", "w.yaml", "--mcp", "--port", 0, exit=2).stderr
    del flow.env["ANTHROPIC_API_KEY"]
    assert "ANTHROPIC_API_KEY" in flow("serve", "w.yaml", "--port", 0, exit=2).stderr


@pytest.mark.slow
def test_a_port_in_use_is_reported(flow):
    flow.write("prompt: Hello")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = flow("serve", "w.yaml", "--port", taken.getsockname()[1], exit=2).stderr
    assert "another --port" in message


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="no SIGTERM")
def test_a_shutdown_lets_a_call_in_flight_end_and_starts_no_other(flow):
    files = write_workflows(flow, "slow")
    server = Served(flow, *files)
    run = server.run("slow", wait=0, word="w")
    wait_for(flow.effects)
    server.process.terminate()
    wait_for(lambda: "calls in flight" in server.log)
    (flow.folder / "go").touch()
    assert (server.process.wait(30), flow.effects()) == (0, ["w"])
    assert Served(flow, *files).status(run)["status"] == "completed"
    assert flow.effects() == ["w", "w-after"]
