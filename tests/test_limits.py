"""Stop conditions, and the ledger behind the budgets."""

import json
import random

import pytest
from support.standin import Error, Reply, call, prompt, results, say, text, turn, use, words

import flowengine

MARK = "prompt: go\ntools:\n  mark: {python: kit.py:mark}\n"
PRICES = "prices: {claude-sonnet-4-6: {input: 10, output: 10, cache_read: 10, cache_write: 10}}\n"


def endless(request):
    if request.get("tool_choice") == {"type": "none"}:
        return say("summary")
    at = turn(request)
    return call(text(f"at {at}"), use("mark", word=f"w{at}"), output_tokens=400)


def test_max_turns_names_its_line_and_keeps_the_last_text(flow, api):
    api.script = endless
    run = flow.run(MARK + "stop:\n  max_turns: 3", exit=3)
    assert (run["reason"], run["output"], flow.effects()) == ("max_turns", "at 2", ["w0", "w1"])
    assert run["error"].startswith("w.yaml:6:3: ")
    assert f"flow resume {run['run']} --set stop.max_turns=6" in run["error"]


@pytest.mark.parametrize(
    ("stop", "reason"),
    [
        ("max_turns: 3", "max_turns"),
        ("token_budget: 6000", "token_budget"),
        ("cost_budget: 0.06", "cost_budget"),
    ],
)
def test_wrap_up_keeps_room_for_an_answer(flow, api, stop, reason):
    api.script = endless
    run = flow.run(MARK + PRICES + f"stop: {{{stop}, on_limit: wrap_up}}")
    assert (run["output"], run["reason"]) == ("summary", reason)
    assert api.billed <= 6000 and len(flow.effects()) >= 2
    assert flow.json("replay", "last") == run


@pytest.mark.slow
def test_a_fork_under_other_budgets_pays_for_no_wrap_up_twice(flow, api):
    api.script = endless
    run = flow.run(MARK + PRICES + "stop: {token_budget: 1300, on_limit: wrap_up}")
    assert (run["reason"], api.calls) == ("token_budget", 1)
    for budgets, reason in [
        (["stop.token_budget=1301"], "token_budget"),
        (["stop.token_budget=9000", "stop.cost_budget=0.013"], "cost_budget"),
    ]:
        fork = flow.json("fork", run["run"], *(f"--set={budget}" for budget in budgets))
        assert (fork["output"], fork["reason"], api.calls) == ("summary", reason, 1)
        assert flow.json("replay", fork["run"])["reason"] == reason
    flow("fork", run["run"], "--set=stop.token_budget=9000")
    assert flow.effects()


def test_wrap_up_leaves_out_a_result_that_the_budget_cannot_carry(flow, api):
    api.play(call(use("pad", size=80_000)), say("summary"))
    stop = "stop: {token_budget: 5000, on_limit: wrap_up}"
    run = flow.run("prompt: go\ntools: {pad: {python: kit.py:pad}}\n" + stop)
    assert (run["output"], run["reason"]) == ("summary", "token_budget")
    assert "no room" in words(results(api.requests[1])[0]["content"])
    assert flow.json("replay", "last") == run


def test_parallel_agents_all_wrap_up(flow, api):
    api.script = endless
    run = flow.run("""
        tools: {mark: {python: kit.py:mark}}
        stop: {token_budget: 14000, on_limit: wrap_up}
        steps:
          all: {for_each: [1, 2, 3, 4, 5, 6], prompt: go, tools: [mark]}
    """)
    assert (run["output"], run["reason"]) == (["summary"] * 6, "token_budget")
    assert api.billed <= 14000


def test_max_repeats(flow, api):
    api.script = lambda request: call(use("mark", word="same"))
    assert (flow.run(MARK, exit=3)["reason"], api.calls) == ("max_repeats", 5)
    unchecked = flow.run(MARK + "stop: {max_repeats: null, max_turns: 8}", exit=3)
    assert unchecked["reason"] == "max_turns"


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "never_heard_of", None])
def test_a_reason_that_is_not_allowed_runs_no_tool(flow, api, reason):
    api.play(call(use("mark", word="never"), stop_reason=reason))
    assert (flow.run(MARK, exit=3)["reason"], flow.effects()) == ("allowed_stop_reasons", [])


def test_a_reply_cut_at_max_tokens_is_asked_again_with_more(flow, api):
    api.play(say("long", output_tokens=150))
    run = flow.run("prompt: go\nmax_tokens: 100", exit=3)
    assert run["error"].endswith("--set max_tokens=200")
    assert flow.json("resume", "last", "--set", "max_tokens=200")["output"] == "long"
    allowed = "prompt: go\nmax_tokens: 100\nstop: {allowed_stop_reasons: [max_tokens]}"
    assert flow.run(allowed)["output"] == "long"


def test_a_reply_cut_by_the_budget_is_asked_again_only_under_a_higher_one(flow, api):
    api.play(say("long", output_tokens=3000))
    run = flow.run("prompt: go\nstop: {token_budget: 1000}", exit=3)
    assert (run["reason"], run["output"]) == ("token_budget", "long")
    assert (flow.json("resume", "last", exit=3)["reason"], api.calls) == ("token_budget", 1)
    assert flow.json("replay", "last", exit=3)["reason"] == "token_budget"
    run = flow.json("resume", "last", "--set", "stop.token_budget=9000")
    assert (api.calls, run["usage"]["total_tokens"]) == (2, api.billed)


def test_a_broken_stream_counts_at_its_reservation(flow, api):
    api.play(say("x", fault="cut", output_tokens=900))
    run = flow.run("prompt: go\nmax_tokens: 1000\nstop: {token_budget: 2500}", exit=3)
    assert run["reason"] == "token_budget"
    assert run["usage"]["total_tokens"] < 100 < api.billed <= 2500


@pytest.mark.slow
def test_timeout_interrupts_a_stream_and_a_tool(flow, api):
    api.play(say("never", fault="stall"))
    run = flow.run("prompt: go\nstop: {timeout: 0.5}", exit=3)
    assert (run["reason"], run["output"]) == ("timeout", None)
    assert flow.json("replay", "last", exit=3) == run
    api.play(call(text("first"), use("block", word="b")))
    run = flow.run(
        "prompt: go\ntools: {block: {python: kit.py:block}}\nstop: {timeout: 2s}", exit=3
    )
    assert (run["reason"], run["output"]) == ("timeout", "first")
    assert flow.json("resume", "last", exit=3)["reason"] == "timeout"
    assert flow.json("resume", "last", "--set", "stop.timeout=1m", exit=4)["reason"] == "in_doubt"


def test_an_unknown_price_is_never_free(flow):
    message = flow.refuses("prompt: go\nstop: {cost_budget: 1}", "--model", "claude-unheard-9")
    assert "prices" in message
    assert flow.run("prompt: go", "--model", "claude-unheard-9")["cost_usd"] is None


def test_compaction_is_counted(flow, api):
    bill = api.bill

    def with_compaction(request, reply):
        message = bill(request, reply)
        compaction = {"type": "compaction", "input_tokens": 1000, "output_tokens": 50}
        message["usage"]["iterations"] = [compaction, {**message["usage"], "type": "message"}]
        return message

    api.bill = with_compaction
    assert flow.run("prompt: go")["usage"]["total_tokens"] == api.billed + 1050


@pytest.mark.parametrize(
    ("kind", "tokens", "cost"),
    [("advisor_message", 2200, 0.009), ("fallback_message", 1100, 0.0075)],
)
def test_another_model_inside_a_call_has_its_own_price(flow, api, kind, tokens, cost):
    bill, used = api.bill, {"input_tokens": 1000, "output_tokens": 100}
    usage = {**used, "iterations": [{"type": kind, "model": "claude-opus-4-6", **used}]}
    api.bill = lambda request, reply: bill(request, reply) | {"usage": usage}
    result = flow.run("prompt: go", "--model", "claude-haiku-4-5")
    assert (result["usage"]["total_tokens"], result["cost_usd"]) == (tokens, pytest.approx(cost))


def test_a_steps_budget_is_its_own_and_the_runs_is_not(flow, api):
    api.script = endless
    workflow = """
        tools: {mark: {python: kit.py:mark}}
        stop: {token_budget: RUN}
        steps:
          a: {prompt: go, tools: [mark], stop: {token_budget: 3000}, on_error: continue}
          b: {set: ["{{ steps.a.status }}", "{{ steps.a.reason }}"]}
    """
    assert flow.run(workflow.replace("RUN", "9000"))["output"] == ["stopped", "token_budget"]
    assert flow.run(workflow.replace("RUN", "2000"), exit=3)["error"].startswith("w.yaml:3:")


def test_a_sub_agent_spends_its_callers_budget_and_keeps_its_own_faults(flow, api):
    def script(request):
        if prompt(request) == "go":
            return call(use("expert", q=f"q{turn(request)}"))
        return Error(400, "bad") if prompt(request) == "q0" else say("answer", output_tokens=1500)

    api.script = script
    expert = "description: Ask an expert.\ninputs: {q: {type: string}}\nprompt: '{{ inputs.q }}'"
    flow.write(expert, "e.yaml")
    run = flow.run(
        "prompt: go\ntools: {expert: {workflow: e.yaml}}\nstop: {token_budget: 6000}", exit=3
    )
    assert run["usage"]["total_tokens"] == api.billed <= 6000
    assert results(api.requests[2])[0]["is_error"]
    assert words(results(api.requests[4])[0]["content"]) == "answer"
    assert flow.json("replay", "last", exit=3) == run


@pytest.mark.parametrize("seed", range(12))
def test_billed_never_exceeds_the_budget(here, api, seed):
    chance = random.Random(seed)

    def script(request):
        if request.get("tool_choice") or chance.random() < 0.1:
            return say("end", output_tokens=chance.randint(1, 900))
        if chance.random() < 0.1:
            return Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
        uses = [
            use("pad", size=chance.randint(0, 3000), tag="é") for _ in range(chance.randint(1, 3))
        ]
        return Reply(uses, "tool_use", chance.randint(1, 2000), chance.random() / 200)

    api.script = script
    budget, key = chance.randint(50, 30_000), chance.choice(["token_budget", "cost_budget"])
    agents = list(range(chance.randint(1, 12)))
    step = {"for_each": agents, "prompt": "go", "tools": ["pad"], "on_error": "continue"}
    step |= {"max_tokens": chance.choice([100, 1000, 8192]), "concurrency": chance.randint(1, 12)}
    scale = 1 if key == "token_budget" else 1e-5
    stop = {key: budget * scale, "on_limit": chance.choice(["stop", "wrap_up"])}
    here.write(
        PRICES
        + "tools: {pad: {python: kit.py:pad}}\n"
        + f"stop: {json.dumps(stop)}\nsteps: {json.dumps({'all': step})}"
    )
    run = flowengine.run("w.yaml")
    assert run.status in ("completed", "stopped")
    assert run.usage["total_tokens"] == api.billed <= budget
    run = flowengine.resume(run, set={f"stop.{key}": budget * 2 * scale})
    assert run.status in ("completed", "stopped")
    assert run.usage["total_tokens"] == api.billed <= budget * 2
    assert not api.refused


def test_a_budget_that_suffices_is_never_refused(here, api):
    here.write(f"steps:\n  all: {{for_each: {list(range(20))}, concurrency: 20, prompt: go}}")
    needed = flowengine.run("w.yaml").usage["total_tokens"]
    run = flowengine.run("w.yaml", set={"stop.token_budget": needed + 20})
    assert run.output == ["done"] * 20


def test_wrap_up_lets_a_fan_out_use_its_tools_when_there_is_room(flow, api):
    api.script = lambda r: say("end") if turn(r) else call(use("mark", word=prompt(r)))
    run = flow.run("""
        tools: {mark: {python: kit.py:mark}}
        stop: {token_budget: 10000, on_limit: wrap_up}
        steps:
          all: {for_each: [a, b, c, d, e, f, g, h], prompt: "{{ item }}", tools: [mark]}
    """)
    assert (run["output"], len(flow.effects())) == (["end"] * 8, 8)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_caller_wraps_up_when_its_sub_agent_meets_the_budget(flow, api, is_resumed):
    def script(request):
        if prompt(request) == "boss" and not request.get("tool_choice"):
            return call(use("worker"))
        return endless(request)

    api.script = script
    flow.write("description: Works on and on.\n" + MARK, "c.yaml")
    stop = "stop: {token_budget: 6000, on_limit: wrap_up}"
    worker = "workflow: c.yaml" + ", approval: required" * is_resumed
    boss = f"prompt: boss\nsystem: {'Lead well. ' * 400}\ntools: {{worker: {{{worker}}}}}\n"
    run = flow.run(boss + stop, exit=4 if is_resumed else 0)
    if is_resumed:
        run = flow.json("resume", "last", "--approve")
    assert (run["output"], run["reason"]) == ("summary", "token_budget") and api.billed <= 6000
    assert flow.json("replay", "last") == run


def test_a_sub_agents_wrap_up_leaves_its_caller_room_for_its_own(flow, api):
    api.script = lambda r: endless(r) if r.get("tool_choice") else call(use("worker"))
    system = f"system: {'Work well. ' * 500}\n"
    flow.write(f"description: Works.\nstop: {{on_limit: wrap_up}}\n{system}{MARK}", "c.yaml")
    stop = "stop: {token_budget: 5000, on_limit: wrap_up}"
    run = flow.run(f"prompt: boss\n{system}tools: {{worker: {{workflow: c.yaml}}}}\n{stop}")
    assert (run["output"], run["reason"]) == ("summary", "token_budget") and api.billed <= 5000


@pytest.mark.parametrize(
    ("top", "step", "child", "turns"),
    [(2, None, None, 2), (2, None, 3, 3), (None, 2, 3, 2)],
)
def test_whose_max_turns_a_sub_workflow_takes(flow, api, top, step, child, turns):
    def stop(most):
        return f"stop: {{max_turns: {most}}}" if most else "stop: {}"

    api.script = endless
    flow.write(MARK + stop(child), "c.yaml")
    run = flow.run(f"{stop(top)}\nsteps: {{a: {{workflow: c.yaml, {stop(step)}}}}}", exit=3)
    assert run["turns"] == flow.json("validate", "w.yaml")["files"][0]["worst_case"]["model_calls"]
    assert run["turns"] == turns


def test_a_timeout_holds_while_an_async_tool_blocks(flow, api):
    flow.write("import time\nasync def stuck(): time.sleep(600)", "slow.py")
    api.play(call(use("stuck")), say("ok"))
    flow.run("prompt: go\ntools: {stuck: {python: slow.py:stuck, timeout: 0.2}}")
    assert "timed out" in words(results(api.requests[1])[0]["content"])


def test_the_suggested_budget_is_enough_for_the_call_that_was_refused(flow):
    setting = flow.run(MARK + "stop: {token_budget: 50}", exit=3)["error"].split()[-1]
    assert flow.json("resume", "last", "--set", setting)["output"] == "done"


@pytest.mark.parametrize("budget", ["token_budget: 15000", "cost_budget: 0.20"])
@pytest.mark.slow
def test_an_item_that_waits_for_room_spends_none_of_its_timeout(flow, api, budget):
    api.script = lambda request: say("ok", delay=0.2)
    item = "for_each: '{{ range(10) }}', concurrency: 10, stop: {timeout: 1.5}"
    result = flow.run(f"stop: {{{budget}}}\nsteps: {{a: {{{item}, steps: {{b: {{prompt: go}}}}}}}}")
    assert result["output"] == ["ok"] * 10 and api.most_in_flight == 1


def test_the_runs_clock_goes_on_while_some_of_its_calls_wait_for_room(flow, api):
    api.script = lambda request: say("ok", delay=0.2)
    steps = "steps: {a: {for_each: '{{ range(20) }}', concurrency: 20, prompt: go}}"
    result = flow.run(f"stop: {{token_budget: 15000, timeout: 0.5}}\n{steps}", exit=3)
    assert result["reason"] == "timeout" and api.calls <= 3


@pytest.mark.parametrize(
    "step",
    [
        "{call: sub}",
        "{repeat: {until: '{{ round == 2 }}', max: 2},"
        " steps: {b: {workflow: sub.yaml, when: '{{ round == 1 }}'}}}",
    ],
)
def test_a_wrap_up_in_a_call_step_or_an_earlier_round_is_the_runs_reason(flow, api, step):
    api.play(call(use("mark", word="a")), say("so far"))
    marks = "prompt: go\ntools: {mark: {python: kit.py:mark}}\n"
    flow.write(marks + "stop: {max_turns: 2, on_limit: wrap_up}", "sub.yaml")
    result = flow.run(f"tools: {{sub: {{workflow: sub.yaml}}}}\nsteps: {{a: {step}}}")
    assert result["reason"] == "max_turns"
