"""Against a small server of our own. In this process, since the SDK takes a second to import."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.driver import wait_for
from support.standin import call, say, use
from support.tooling import PYTHON, SECRET, agent, is_alive, last_results

import flowengine

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the server starts `sleep`")
SERVER = json.dumps(str(Path(__file__).parent / "support/mcp_plain_server.py"))


def server(more="", flags="", inside=""):
    return f"s: {{mcp: {{command: [{PYTHON}, -S, {SERVER}{flags}]{inside}}}{more}}}"


def started(flow):
    """Each server's pid, and that of the helper that it has started."""
    path = flow.folder / "pids"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def run(here, workflow, *turns):
    here.api.play(*(call(*uses) for uses in turns), say("ok"))
    result = flowengine.run(here.write(workflow))
    wait_for(lambda: not any(is_alive(int(pid)) for pair in started(here) for pid in pair))
    assert not here.api.refused
    return result


def test_names_and_schemas_are_adapted_and_mapped_back(here):
    run(here, agent(server()))
    tools = {tool["description"][5:-1]: tool for tool in here.api.requests[0]["tools"]}
    assert len(tools) == 13
    assert all(re.fullmatch(r"s__[\w-]{1,61}", tool["name"]) for tool in tools.values())
    assert tools["files_read"]["name"] == "s__files_read"
    assert tools["files.read"]["input_schema"]["properties"] == {
        "_path": {"type": "string"},
        "size": {},
    }
    assert list(tools["either"]["input_schema"]["properties"]) == ["id", "name"]
    uses = [
        use(tools["files.read"]["name"], _path="a"),
        use(tools["long" * 20]["name"]),
        use("s__either", name="n"),
    ]
    run(here, agent(server()), uses)
    assert [result.text for result in last_results(here.api)] == [
        'files.read {"$path": "a"}',
        "long" * 20 + " {}",
        'either {"name": "n"}',
    ]


@pytest.mark.slow
def test_results_errors_timeouts_and_secrets(here, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    bound = server(", timeout: 5", inside=', env: {KEY: "{{ secrets.TOKEN }}"}')
    uses = [use(f"s__{name}") for name in ("fail", "refuse", "hang", "image", "data", "key")]
    run(here, agent(bound, "secrets: [TOKEN]"), [*uses, use("s__echo", text=1)])
    fail, refuse, hang, image, data, key, misfit = last_results(here.api)
    assert (fail.failed, fail.text) == (True, "no such order")
    assert refuse.failed and "not today" in refuse.text
    assert hang.failed and "timed out" in hang.text
    assert [block["type"] for block in image.raw] == ["text", "image"]
    assert "audio/wav, 5 bytes, which cannot be shown" in image.text
    assert json.loads(data.text) == {"total": 12, "note": None}
    assert key.text == "[secret TOKEN]" and SECRET.encode() not in here.stored()
    assert misfit.failed and "echo" not in here.effects()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cause"), [("die", "disk is on fire"), ("flood", "32 MB")])
def test_a_lost_server_is_started_again_but_its_call_is_not_repeated(here, name, cause):
    run(here, agent(server()), [use(f"s__{name}")], [use("s__echo")])
    lost = json.dumps(here.api.requests[1]["messages"][-1])
    assert cause in lost and "effect may have happened" in lost
    assert last_results(here.api)[0].text == "echo {}"
    assert here.effects() == [name, "echo"] and len(started(here)) == 2


def test_a_short_timeout_for_calls_leaves_a_server_time_to_start(here):
    slow = f"""[sh, -c, 'sleep 0.3; exec "$@"', sh, {PYTHON}, -S, {SERVER}]"""
    assert run(here, agent(f"s: {{mcp: {{command: {slow}}}, timeout: 0.1}}")).status == "completed"


def test_a_server_that_exits_at_the_probe_gets_the_handshake(here):
    run(here, agent(server(", only: echo", ", --touchy")), [use("s__echo")])
    assert last_results(here.api)[0].text == "echo {}"


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        (server(", only: [ecko]"), "did you mean `echo`?"),
        (server(", with: {txet: a}"), "did you mean `text`?"),
        ("s: {mcp: {command: [no-such-server]}}", "no program `no-such-server`"),
        (
            "s: {mcp: {command: [sh, -c, 'echo no token >&2; exit 7']}}",
            "status 7. It printed:\nno t",
        ),
        ("s: {mcp: {command: [sleep, 600]}, timeout: 0.2}", "no tools within 0.2 s"),
    ],
    ids=["only", "with", "missing", "exits", "silent"],
)
def test_a_server_that_cannot_be_used_costs_nothing(here, monkeypatch, bound, message):
    monkeypatch.setattr("flowengine.bindings.mcp_session.MIN_START_SECONDS", 0)
    result = run(here, agent(bound))
    assert result.status == "failed" and message in result.error
    assert here.api.calls == 0


def test_a_resume_connects_when_it_calls_and_a_replay_never_does(here):
    bound = server(", only: [echo], with: {text: pinned}, approval: required")
    waiting = run(here, agent(bound), [use("s__echo", text="mine")])
    assert here.api.requests[0]["tools"][0]["input_schema"]["properties"] == {}
    assert flowengine.resume(waiting.run, approve=True).output == "ok"
    assert last_results(here.api)[0].text == 'echo {"text": "pinned"}'
    assert here.json("replay", "last")["output"] == "ok"
    here("validate", "w.yaml")
    assert here.effects() == ["echo"] and len(started(here)) == 2


def test_a_pin_holds_in_nested_arguments(here):
    order = {"properties": {"who": {"type": "string"}, "n": {}}, "required": ["who"]}
    schema = {
        "properties": {"orders": {"type": "array", "items": {"$ref": "#/$defs/Order"}}, "more": {}},
        "$defs": {"Order": order},
    }
    source = Path(json.loads(SERVER)).read_text(encoding="utf-8")
    here.write(source.replace("TOOLS = {", f"TOOLS = {{'place': {schema},"), "server.py")
    bound = f"s: {{mcp: {{command: [{PYTHON}, -S, server.py]}}, with: {{who: me}}}}"
    place = use("s__place", orders=[{"n": 1}, {"who": "you"}], more={"a": {"who": "you"}})
    run(here, agent(bound), [place, use("s__echo", text="a"), use("s__echo", who="you")])
    placed, plain, refused = last_results(here.api)
    assert json.loads(placed.text.removeprefix("place ")) == {
        "orders": [{"n": 1, "who": "me"}, {"who": "me"}],
        "more": {"a": {"who": "me"}},
    }
    assert plain.text == 'echo {"text": "a"}'
    assert refused.failed and "`who` cannot be chosen" in refused.text
    assert '"who"' not in json.dumps(here.api.requests[0]["tools"])


def test_mistakes_in_a_server_are_named(flow):
    message = flow.refuses(
        agent("""
            a: {mcp: {}}
            b: {mcp: {command: [x], headers: {A: b}, only: [x]}, only: [y]}
            c: {mcp: {url: "127.0.0.1:1/mcp"}}
            d: {mcp: {command: [x, "{{ args.y }}"]}}
        """)
    )
    parts = (
        "either `command` or `url`",
        "does not go with",
        "given twice",
        "not an HTTP URL",
        "`args`",
    )
    assert all(part in message for part in parts)


@pytest.mark.slow
def test_connect_finds_a_tool_that_the_server_lacks(flow):
    steps = "steps: {one: {call: s__echo}, two: {call: s__ecko}}"
    flow.write(f"tools:\n  {server()}\n{steps}")
    flow("validate", "w.yaml")
    assert started(flow) == []
    (error,) = flow.json("validate", "w.yaml", "--connect", exit=2)["files"][0]["diagnostics"]
    assert (error["line"], error["message"]) == (4, "unknown tool `s__ecko`")
    flow.write(agent(server()))
    assert "`s` gives 13 tools." in flow("validate", "w.yaml", "--connect").stdout


@pytest.mark.slow
def test_the_rows_of_a_batch_share_a_server(flow):
    steps = 'steps: {one: {call: s__echo, with: {text: "{{ inputs.n }}"}}}'
    flow.write(f"inputs: {{n: {{type: string}}}}\ntools:\n  {server()}\n{steps}")
    flow.write("".join(f'{{"n": "{n}"}}\n' for n in range(6)), "rows.jsonl")
    flow("batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl")
    assert flow.effects() == ["echo"] * 6
    (pids,) = started(flow)
    wait_for(lambda: not any(is_alive(int(pid)) for pid in pids))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_server_ends_with_a_flow_that_is_ended(flow, ending):
    flow.api.play(call(use("s__hang")), say("ok"))
    flow.write(agent(server()))
    child = flow.start("run", "w.yaml")
    wait_for(flow.effects)
    getattr(child, ending)()
    assert "Traceback" not in child.communicate(timeout=30)[1]
    wait_for(lambda: not any(is_alive(int(pid)) for pid in started(flow)[0]))
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt"


@pytest.mark.slow
def test_idle_servers_make_room_and_start_again_when_needed(here, monkeypatch):
    monkeypatch.setattr("flowengine.bindings.mcp_session.MAX_OPEN_SERVERS", 1)
    tools = f"{server(', only: echo')}\n{server(', only: echo', ', other').replace('s:', 't:', 1)}"
    run(here, agent(tools), [use("t__echo")], [use("s__echo")])
    assert here.effects() == ["echo", "echo"] and len(started(here)) == 3
