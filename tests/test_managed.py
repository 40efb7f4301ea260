"""`flow run --managed`, against a stand-in that `test_managed_sdk.py` holds to the SDK."""

import json
import signal
import sys

import pytest
from support.driver import ROOT, wait_for
from support.managed_standin import ManagedStandIn
from support.standin import Error, call, results, say, text, turn, use, words

import flowengine

pytestmark = pytest.mark.slow

MARKS = """
prompt: Go
tools:
  mark: {python: kit.py:mark}
"""
HOSTED = """
prompt: Go
tools:
  box: {workspace: {shell: true}}
"""


@pytest.fixture
def api():
    with ManagedStandIn() as server:
        yield server


def marks(*turns):
    """A script that marks these words, a turn for each string, and then answers."""

    def script(request):
        if turn(request) >= len(turns):
            return say("done")
        return call(*(use("mark", word=word) for word in turns[turn(request)].split()))

    return script


def start(flow):
    return flow.start("run", "w.yaml", "--managed", env=flow.env | {"PYTHONPATH": str(ROOT)})


def assert_whole(flow, result):
    """The result is the session's bill, and the run replays."""
    assert result["usage"]["total_tokens"] == flow.api.billed
    assert result["cost_usd"] == pytest.approx(flow.api.session.dollars)
    replayed = flow.json("replay", result["run"], exit=None)
    assert (replayed["status"], replayed["output"]) == (result["status"], result["output"])


def test_the_packing_example_runs_its_tools_here_and_leaves_an_ordinary_trace(flow, api):
    api.seconds_a_request = 90
    today, later = use("get_weather", city="Denver"), use("get_forecast", city="Denver")
    api.play(call(text("Let me look."), today), call(later), say("A coat."))
    result = flow.json("run", ROOT / "workflows/packing.yaml", "--managed")
    assert (result["output"], result["turns"]) == ("A coat.", 3)
    finished = [(event["tool"], event["outcome"]) for event in flow.events(result, "tool_finished")]
    assert finished == [("get_weather", "ok"), ("get_forecast", "ok")]
    assert "Denver" in words(results(api.requests[1])[0]["content"])
    assert api.session.fields["metadata"] == {"flowengine_run": result["run"]}
    assert "get_forecast" in flow("trace", "show", "last").stdout
    assert_whole(flow, result)
    assert flow.json("fork", "last", "--at", "main/turn3")["output"] == "A coat."
    assert len(api.session.of_type("span.model_request_end")) == 3


def test_the_agent_gets_a_new_version_only_when_the_file_changes(flow, api):
    file = "inputs: {who: {type: string}}\nsystem: Greet {{ inputs.who }}\nprompt: Go\n"
    flow.run(file, "--managed", "-i", "who=Ann")
    flow.run(file, "--managed", "-i", "who=Bo", "--model", "claude-haiku-4-5")
    (versions,) = api.agents.values()
    assert len(versions) == 1
    flow.run(file + "params: {output_config: {effort: low}}", "--managed", "-i", "who=Cy")
    assert (len(api.agents), len(versions), len(api.environments)) == (1, 2, 1)
    assert versions[1]["model"]["effort"] == {"type": "low"}
    assert [request["system"] for request in api.requests] == ["Greet Ann", "Greet Bo", "Greet Cy"]
    assert api.requests[1]["model"] == "claude-haiku-4-5"
    assert {session.cents for session in api.sessions.values()} == {2500}


@pytest.mark.parametrize(
    "behaviour",
    [
        {"drops_after": 2},
        {"repeats": True, "permission": None},
        {"usage_first": True, "idles": False},
        {"has_starts": False, "permission": "ask", "idles": False},
        {"has_starts": False, "usage_first": True},
    ],
    ids=" ".join,
)
def test_each_request_is_one_turn_and_each_call_runs_once(flow, api, behaviour):
    vars(api).update(behaviour)
    hosted = call(use("bash", command="ls"))
    first, second = call(use("mark", word="a"), use("mark", word="b")), call(use("mark", word="c"))
    api.play(first, hosted, hosted, second, say("done"))
    result = flow.run(MARKS + "  box: {workspace: {shell: true}}", "--managed")
    assert (result["output"], result["turns"], flow.effects()) == ("done", 5, ["a", "b", "c"])
    assert {reply["usage"]["output_tokens"] for reply in flow.events(result, "model_reply")} == {20}
    assert_whole(flow, result)


def test_a_call_is_run_though_neither_its_usage_nor_an_idle_event_comes(flow, api):
    api.usage_waits, api.idles, api.script = True, False, marks("a b")
    result = flow.run(MARKS, "--managed")
    assert (result["turns"], flow.effects()) == (2, ["a", "b"])
    assert_whole(flow, result)


def test_a_call_that_the_server_denies_is_not_run(flow, api):
    api.permission, api.script = "deny", marks("a")
    assert flow.run(MARKS, "--managed")["output"] == "done"
    assert not flow.effects()


def test_an_approval_a_denial_and_a_message_each_reattach(here, api):
    api.script = marks("a", "b")
    here.run(MARKS.replace("mark}", "mark, approval: required}"), "--managed", exit=4)
    assert not here.effects()
    assert "keeps" in here("resume", "last", "--set", "model=claude-haiku-4-5", exit=2).stderr
    on_workers = here("resume", "last", "--temporal", api.url.removeprefix("http://"), exit=2)
    assert "--managed" in on_workers.stderr
    here("resume", "last", "--approve", exit=4)
    assert flowengine.resume("last", deny="Not b").output == "done"
    assert "Not b" in words(results(api.requests[-1])[0]["content"])
    result = here.json("resume", "last", "--say", "Again")
    assert words(api.requests[-1]["messages"][-1]["content"]) == "Again"
    assert (here.effects(), api.calls) == (["a"], 4)
    assert_whole(here, result)


def is_result(method, path, body):
    return "user.custom_tool_result" in json.dumps(body)


def is_new_session(method, path, body):
    return (method, path) == ("POST", "/v1/sessions")


@pytest.mark.parametrize(
    ("when", "matches"), [("before", is_result), ("after", is_result), ("after", is_new_session)]
)
def test_a_kill_repeats_nothing(flow, api, when, matches):
    def kill(*request):
        if matches(*request) and child.poll() is None:
            child.kill()
            child.wait()
            return Error(500, "api_error")
        return None

    api.script = marks("a")
    setattr(api, when, kill)
    flow.write(MARKS)
    child = start(flow)
    assert child.wait(30) != 0
    result = flow.json("resume", "last")
    assert (result["output"], flow.effects(), api.calls) == ("done", ["a"], 2)
    assert_whole(flow, result)


def test_a_message_whose_answer_is_lost_is_not_sent_again(flow, api):
    errors = [Error(504, "api_error", headers={"retry-after-ms": "1"})]
    api.after = lambda method, path, body: errors.pop() if errors and "events" in body else None
    assert_whole(flow, flow.run("prompt: Go", "--managed"))
    assert (errors, len(api.session.of_type("user.message"))) == ([], 1)


@pytest.mark.parametrize(
    ("key", "limit", "delay"),
    [("max_turns", 2, 0.1), ("token_budget", 2500, 0.1), ("timeout", 1, 30)],
)
def test_a_limit_interrupts_the_session_and_counts_what_it_spent(flow, api, key, limit, delay):
    api.seconds_a_request = 10
    api.play(call(use("bash", command="ls"), delay=delay))
    result = flow.run(f"{HOSTED}stop: {{{key}: {limit}}}", "--managed", exit=3)
    assert (result["reason"], api.session.status) == (key, "idle")
    assert len(api.session.of_type("user.interrupt")) == 1
    assert "after its last recorded turn" in flow("trace", "show", "last").stdout
    assert_whole(flow, result)
    api.play(say("done"))
    result = flow.json("resume", "last", "--set", f"stop.{key}={limit * 50}")
    assert result["output"] == "done"
    assert_whole(flow, result)
    shown = flow("trace", "show", "last").stdout
    assert "✓ session" in shown and "failed" not in shown
    assert "request failed" not in flow("trace", "view", "last", "-o", "-").stdout
    assert flow.json("trace", "stats")["models"]["claude-sonnet-4-6"]["errors"] == 0


def test_a_result_that_an_interrupt_left_no_call_for_goes_in_a_message(flow, api):
    api.script = marks("a", "b")
    flow.run(MARKS + "stop: {max_turns: 2}", "--managed", exit=3)
    result = flow.json("resume", "last", "--set", "stop.max_turns=5")
    assert "marked b" in words(api.requests[-1]["messages"][-1]["content"])
    assert (result["output"], flow.effects()) == ("done", ["a", "b"])
    assert_whole(flow, result)


def test_the_sessions_budget_stops_the_run_and_a_resume_raises_it(flow, api):
    api.play(call(use("bash", command="ls"), output_tokens=7000), say("done"))
    discount = "prices: {claude-sonnet-4-6: {input: 1, output: 1}}\n"  # A session knows of none.
    result = flow.run(HOSTED + discount + "stop: {cost_budget: 0.1}", "--managed", exit=3)
    assert "the hosted session has reached" in result["error"]
    assert (result["reason"], api.session.cents) == ("cost_budget", 10)
    assert "stop.cost_budget=0.2" in json.dumps(result)
    assert flow.json("replay", "last", exit=None)["status"] == "stopped"
    assert flow.json("resume", "last", exit=3)["reason"] == "cost_budget"
    result = flow.json("resume", "last", "--set", "stop.cost_budget=1")
    assert (result["output"], api.session.cents, api.calls) == ("done", 100, 2)
    assert result["usage"]["total_tokens"] == api.billed


def test_a_token_budget_alone_gives_the_session_the_most_that_it_can_cost(flow, api):
    api.seconds_a_request = 3600  # Running time is part of a session's cost.
    api.play(call(use("bash", command="ls")), say("done"))
    result = flow.run(HOSTED + "stop: {token_budget: 5000}", "--managed", exit=3)
    assert (result["reason"], api.session.cents) == ("token_budget", 8)
    assert "$0.0800" in result["error"] and "stop.token_budget=10000" in json.dumps(result)
    assert_whole(flow, result)
    result = flow.json("resume", "last", "--set", "stop.token_budget=20000")
    assert (result["output"], api.session.cents) == ("done", 30)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_interrupts_the_session(flow, api):
    api.play(say("slow", delay=30), say("done"))
    flow.write("prompt: Go")
    child = start(flow)
    wait_for(lambda: api.calls)
    child.send_signal(signal.SIGINT)
    assert (child.wait(30), api.session.status) == (130, "idle")
    assert_whole(flow, flow.json("resume", "last"))


def test_an_error_of_the_session_fails_the_run_and_a_refusal_stops_it(flow, api):
    api.play(Error(529, "overloaded_error", "too busy"), say("No.", stop_reason="refusal"))
    assert "too busy" in flow.run("prompt: Go", "--managed", exit=1)["error"]
    assert flow.json("resume", "last", exit=3)["reason"] == "allowed_stop_reasons"


def test_a_workspace_with_no_path_is_the_hosted_toolset(flow, api):
    file = """
    prompt: Go
    tools:
      box:
        workspace: {shell: true, write: true, network: true}
        only: [read, shell]
        approval: {when: "{{ 'rm' in args.command | default('') }}"}
    """
    assert "--managed" in flow.refuses(file)
    reads = call(use("read", file_path="a"), use("write", file_path="a", content="b"))
    removals = (call(use("bash", command=f"rm {name}")) for name in "abc")
    api.play(reads, *removals, say("done"))
    waiting = flow.run(file, "--managed", exit=4)
    assert waiting["pending"][0]["tool"] == "box__shell"
    flow("resume", "last", "--deny", "Keep it", exit=4)
    flow("resume", "last", "--approve", "--with", "command=ls", exit=4)
    result = flow.json("resume", "last", "--approve")
    assert api.hosted_calls == [("read", {"file_path": "a"}), ("bash", {"command": "rm c"})]
    (environment,) = api.environments.values()
    assert environment["config"]["networking"] == {"type": "unrestricted"}
    assert_whole(flow, result)
    assert "hosted session" in flow("fork", "last", exit=2).stderr


def test_a_resume_is_refused_if_a_hosted_tool_has_gained_an_approval(flow, api):
    file = "prompt: Go\ntools: {box: {workspace: {shell: true}}}"
    api.play(say("ready"), call(use("bash", command="rm a")), say("done"))
    flow.run(file, "--managed")
    flow.write(file.replace("true}", "true}, approval: required"))
    assert "without asking" in flow("resume", "last", "--say", "Go on", exit=2).stderr
    assert api.hosted_calls == []
    flow.write(file + "\n# Another edit.")
    assert flow.json("resume", "last", "--say", "Go on")["output"] == "done"


def test_a_schema_is_checked_a_sub_agent_runs_here_and_no_secret_leaves(flow, api):
    flow.env["TOKEN"] = secret = "token-for-tests-0123456789"
    file = """
    prompt: Go
    secrets: [TOKEN]
    output: {type: object, properties: {n: {type: integer}}, required: [n]}
    agents: {scout: {description: Looks around for you.}}
    tools:
      getenv: {python: kit.py:getenv}
      scout: {agent: scout}
    """
    asks = call(use("getenv", name="TOKEN"), use("scout", task="Look"))
    api.play(asks, say("Seen"), *[say("One")] * 3, say('{"n": 1}'))
    assert "after 2 corrections" in flow.run(file, "--managed", exit=1)["error"]
    result = flow.json("resume", "last")
    assert (result["output"], result["usage"]["total_tokens"]) == ({"n": 1}, api.billed)
    assert "JSON Schema" in words(api.requests[0]["messages"][0]["content"])
    assert len(api.session.of_type("span.model_request_end")) == 5
    assert secret not in json.dumps([api.agents, api.session.fields, api.session.events])


def test_what_a_session_cannot_do_is_refused_by_name_before_any_request(flow, api):
    api.before = lambda *request: api.refused.append(request)
    file = """
    model: [openai/gpt-5, claude-sonnet-4-6]
    prompt: Go
    max_tokens: 100
    context: {limit: 5000}
    handoffs: [other]
    params: {thinking: {type: adaptive}}
    guards: {output: [{block_when: "{{ 'x' in text }}", reply: No.}]}
    stop: {on_limit: wrap_up}
    agents: {other: {description: Takes over., model: claude-sonnet-4-6}}
    """
    flow.write(file, head="")
    (report,) = flow.json("validate", "w.yaml", "--managed", exit=2)["files"]
    errors = [found for found in report["diagnostics"] if found["severity"] == "error"]
    assert [found["line"] for found in errors] == [1, 1, 3, 4, 5, 6, 7, 8]
    assert all("--managed" in found["message"] and found["mend"] for found in errors)
    assert "w.yaml:2:1" in flow.refuses("steps: {a: {prompt: Go}}", "--managed")
    search = "prompt: Go\ntools: {web: {server: {type: web_search_20260318}}}"
    assert "`server` tool `web`" in flow.refuses(search, "--managed")
    assert "one hosted workspace" in flow.refuses(HOSTED + "  two: {workspace: {}}", "--managed")
    assert "--temporal" in flow.refuses(
        HOSTED, "--managed", "--temporal", api.url.removeprefix("http://")
    )
    assert "exceeded by one request" in flow("validate", "w.yaml", "--managed").stderr
