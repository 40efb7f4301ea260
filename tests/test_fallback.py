"""Named models, and falling back from one to the next."""

import json

import pytest
from support.openai_standin import Refusal, chat_calls, chat_says, message, response
from support.providers import run, server  # noqa: F401
from support.standin import Error, call, say, thinking, turn, use

import flowengine

SOON = {"retry-after-ms": "1"}
BUSY = Error(529, "overloaded_error", headers=SOON)
CHAIN = "model: [claude-sonnet-4-6, claude-haiku-4-5]\n"
MARK = "prompt: go\ntools: {mark: {python: kit.py:mark}}\n"


def asked(api):
    return "".join(request["model"][7] for request in api.requests)


def test_it_lasts_until_the_answer_and_runs_no_tool_again(flow, api):
    def script(request):
        if turn(request) == 1 and "sonnet" in request["model"]:
            return BUSY
        return call(use("pay", word=f"w{turn(request)}")) if turn(request) < 2 else say("ok")

    api.script = script
    approval = """{when: "{{ args.word == 'w1' }}"}"""
    flow.write(
        f"prompt: go\ntools: {{pay: {{python: kit.py:mark, approval: {approval}}}}}", head=CHAIN
    )
    assert "falling back to claude-haiku-4-5" in flow("run", "w.yaml", exit=4).stderr
    done = flow.json("resume", "last", "--approve")
    assert list(done["models"].items()) == [("claude-sonnet-4-6", 1), ("claude-haiku-4-5", 2)]
    flow("resume", "last", "--say", "more")
    assert (asked(api), flow.effects()) == ("ssshhs", ["w0", "w1"])
    tries = [e for e in flow.events(done, "model_requested") if e["at"] == "main/turn2"]
    assert tries[0]["reserved_usd"] == pytest.approx(3 * tries[2]["reserved_usd"], rel=0.02)
    for command in (["replay", "last"], ["replay", "last", "--workflow", "w.yaml"]):
        flow(*command)
    flow("fork", "last", "--workflow", "w.yaml")
    flow("replay", "last", "--workflow", "w.yaml")
    assert api.calls == 6
    flow(
        "replay",
        "last",
        "--workflow",
        flow.write((flow.folder / "w.yaml").read_text().replace(", claude-haiku-4-5", ""), head=""),
        exit=5,
    )


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (Error(429, "rate_limit_error", headers=SOON), "ssh"),
        (Error(429, "rate_limit_error", headers={"retry-after": "30"}), "sh"),
        (Error(400, "invalid_request_error", "Your credit balance is too low"), "sh"),
        (Error(400, "invalid_request_error"), "s"),
        (Error(401, "authentication_error"), "s"),
    ],
)
def test_what_falls_back(here, api, error, tries):
    api.script = lambda request: error if "sonnet" in request["model"] else say("ok")
    result = flowengine.run(here.write("prompt: go", head=CHAIN))
    assert (asked(api), result.status) == (tries, "completed" if "h" in tries else "failed")


def test_other_agents_do_not_wait_out_a_long_hold(flow, api):
    held = Error(429, "rate_limit_error", headers={"retry-after": "600"})
    api.script = lambda request: held if "sonnet" in request["model"] else say("ok")
    flow.write("steps: {a: {prompt: go, for_each: [1, 2, 3], concurrency: 1}}", head=CHAIN)
    assert flow.json("run", "w.yaml")["output"] == ["ok"] * 3 and asked(api) == "shhh"


def test_max_retries_sets_a_providers_tries_and_a_resume_starts_from_the_first(flow, api):
    api.script = lambda request: BUSY
    entry = {"api": "anthropic", "base_url": api.url, "api_key": flow.env["ANTHROPIC_API_KEY"]}
    providers = {"a": entry | {"max_retries": 0}, "b": entry | {"max_retries": 2}}
    head = f"model: [a/claude-sonnet-4-6, b/claude-haiku-4-5]\nproviders: {json.dumps(providers)}\n"
    flow.write("prompt: go", head=head)
    assert "after a fallback to b/claude-haiku-4-5" in flow.json("run", "w.yaml", exit=1)["error"]
    flow("replay", "last", exit=1)
    api.script = lambda request: say("ok")
    flow("resume", "last")
    assert asked(api) == "shhhs"


@pytest.mark.parametrize(
    ("model", "answer"), [("chat/m", chat_says("ok")), ("resp/m", response(message("ok")))]
)
def test_it_crosses_vendors_in_mid_conversation(here, run, server, api, model, answer):  # noqa: F811
    api.play(call(thinking(), use("mark", word="a")), BUSY, BUSY)
    server.play(answer)
    result = run(MARK + "params: {thinking: {type: adaptive}}", f"[claude-sonnet-4-6, {model}]")
    assert (result.output, here.effects()) == ("ok", ["a"])
    sent = json.dumps(server.requests[0])
    assert "marked a" in sent and "thinking" not in sent and "signature" not in sent


def test_it_comes_to_claude_from_another_vendor(here, run, server, api):  # noqa: F811
    down = Refusal(503, {"message": "down"}, SOON)
    server.play(chat_calls("mark", word="a"), down, down)
    assert run(MARK, "[chat/m, claude-sonnet-4-6]").output == "done"
    assert (here.effects(), api.refused) == (["a"], [])


NAMED = """
    models: {fast: claude-haiku-4-5, smart: [claude-opus-4-8, fast]}
    model: smart
    steps: {a: {prompt: go, model: fast}, b: {workflow: sub.yaml, needs: a}}
"""


def test_flags_replace_named_models_in_every_file_and_a_fork_keeps_the_others(flow, api):
    flow.write("prompt: go\nmodel: smart", "sub.yaml", head="")
    flow.write(NAMED, head="")
    flow("run", "w.yaml")
    flow("run", "w.yaml", "--model", "fast")
    flow("run", "w.yaml", "--model", "smart=claude-sonnet-4-6", "--model", "fast=claude-opus-4-8")
    flow("replay", "last")
    flow("fork", "last", "--model", "fast=claude-haiku-4-5")
    assert asked(api) == "ho" + "hh" + "os" + "h"
    assert "did you mean `fast`?" in flow("run", "w.yaml", "--model", "fats=local", exit=2).stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model: []", "this names no model"),
        ("model: [claude-sonnet-4-6, gpt-5]", "did you mean `openai/gpt-5`?"),
        ("model: smrt\nmodels: {smart: claude-sonnet-4-6}", "did you mean `smart`?"),
        ("model: a\nmodels: {a: [b], b: a}", "in a cycle: a -> b -> a"),
        ("model: [claude-sonnet-4-6, openai/gpt-5]", "Set OPENAI_API_KEY"),
        (
            "model: [claude-sonnet-4-6, openai/new]\nstop: {cost_budget: 1}",
            "`openai/new` is unknown",
        ),
        ("model: [claude-sonnet-4-6, claude-opus-4-8]\nparams: {top_k: 3}", "refuses `top_k`"),
        (
            "model: [claude-sonnet-4-6, ollama/m]\ntools: {s: {server: {type: web_search}}}",
            "its API has no `s`",
        ),
    ],
)
def test_a_wrong_chain_is_refused_before_any_call(here, api, text, said):
    result = flowengine.run(here.write(f"{text}\nprompt: go", head=""))
    assert (result.status, api.calls) == ("invalid", 0) and said in result.error, result.error
