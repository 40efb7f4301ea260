"""The promises where features meet, with no setting asked for."""

import os

import pytest
from support import standin
from support.served import Served
from support.standin import Error, call, prompt, results, say, turn, use, words

import flowengine

SHOP = '''
    import os, time
    import kit

    def append(word: str) -> str:
        """Read the log, and a moment later write it with one more word."""
        path = kit.FOLDER / "effects.log"
        before = path.read_text() if path.exists() else ""
        time.sleep(0.02)
        path.write_text(f"{before}{word} ")
        return word

    def lose(word: str, amount: float = 1) -> str:
        """Have an effect, and lose the answer."""
        kit.mark(word)
        raise TimeoutError

    def die(word: str) -> str:
        """Have an effect, and end the process."""
        kit.mark(word)
        os._exit(9)
'''


@pytest.fixture(autouse=True)
def shop(flow):
    flow.write(SHOP, "shop.py")


def told(api):
    return [words(result["content"]) for result in results(api.requests[-1])]


def test_a_turns_calls_run_in_order_and_its_approvals_are_asked_at_once(flow, api):
    names = {"a": "add", "b": "add", "c": "pay", "d": "add", "e": "pay"}
    api.play(call(*(use(tool, word=word) for word, tool in names.items())), say("ok"))
    tools = "{add: {python: shop.py:append}, pay: {python: shop.py:append, approval: required}}"
    run = flow.run(f"prompt: go\ntools: {tools}", exit=4)
    assert [item["at"][-5:] for item in run["pending"]] == ["call3", "call5"]
    flow("replay", "last", "--workflow", "w.yaml", exit=4)
    flow("resume", "last", "--approve", "--at", "main/turn1/call5", exit=4)
    assert flow.effects() == list("ab")
    flow("resume", "last", "--approve")
    assert flow.effects() == told(api) == list("abcde")
    flow("replay", "last")


def test_a_model_cannot_repeat_a_call_whose_outcome_is_unknown(flow, api):
    again = use("pay", word="a"), use("pay", word="a", amount=1.0), use("pay", word="b")
    api.play(call(use("pay", word="a")), call(*again, use("pay", word="b")), say("ok"))
    flow.run("prompt: go\ntools: {pay: {python: shop.py:lose}}")
    assert flow.effects() == ["a", "b"]
    assert ["was not run" in text for text in told(api)] == [True, True, False, True]
    flow("replay", "last")


def test_nor_can_it_call_the_workflow_around_that_call_again(flow, api):
    steps = "tools: {pay: {python: shop.py:lose}}\nsteps: {p: {call: pay, with: {word: a}}}"
    flow.write(f"description: Pay for the order.\n{steps}", "order.yaml")
    api.play(call(use("order")), call(use("order")), say("ok"))
    flow.run("prompt: go\ntools: {order: {workflow: order.yaml}}")
    assert flow.effects() == ["a"] and "was not run" in told(api)[0]


@pytest.mark.parametrize(("on_error", "exit"), [("continue", 4), ("fail", 1)])
def test_a_call_in_doubt_outlives_a_failure_beside_it(flow, on_error, exit):
    flow.write("import time\ndef late():\n    time.sleep(0.2)\n    raise ValueError", "mail.py")
    flow.write(f"""
        tools: {{pay: {{python: shop.py:die}}, mail: {{python: mail.py:late, idempotent: true}}}}
        steps:
          order:
            on_error: {on_error}
            steps: {{tell: {{call: mail}}, charge: {{call: pay, with: {{word: a}}}}}}
    """)
    flow("run", "w.yaml", exit=9)
    [pending] = flow.json("resume", "last", exit=exit)["pending"]
    assert (pending["at"], pending["kind"]) == ("order/charge/call1", "in_doubt")
    flow("replay", "last", "--workflow", "w.yaml", exit=exit)
    assert flow.json("resume", "last", "--skip", exit=exit % 4)["pending"] == []
    assert flow.effects() == ["a"]


@pytest.mark.parametrize(
    "tools",
    [
        "{pay: {python: kit.py:mark, approval: required}}",
        "{pay: {python: kit.py:mark, approval: {when: \"{{ args.word == 'a' }}\"}}}",
        "{renamed: {python: kit.py:mark, approval: required}}",
        "{pay: {python: kit.py:mark, approval: required",
    ],
)
def test_a_resume_obeys_an_approval_that_the_file_has_gained(flow, api, tools):
    api.play(say("hello"), call(use("pay", word="a")), say("paid"))
    flow.run("prompt: go\ntools: {pay: {python: kit.py:mark}}")
    flow.write(f"prompt: go\ntools: {tools}")
    flow("resume", "last", "--say", "pay", exit=4)
    flow.write("prompt: go\ntools: {pay: {python: kit.py:mark}}")
    flow("resume", "last", "--deny", "no")
    assert flow.effects() == []
    flow("replay", "last")


def test_an_agent_with_no_budget_has_one_that_covers_its_sub_agents(flow, api):
    price = "prices: {claude-sonnet-4-6: {input: 1, output: 1000}}\n"
    flow.write("description: Think about it.\nprompt: think", "sub.yaml")
    workflow = f"{price}prompt: go\ntools: {{sub: {{workflow: sub.yaml}}}}\n"

    def script(request):
        if prompt(request) == "think":
            return say("a thought", output_tokens=8000)
        return say("ok") if turn(request) else call(*(use("sub") for _ in range(5)))

    api.script = script
    flow.write(workflow)
    assert flow.json("validate", "w.yaml")["files"][0]["worst_case"]["cost_usd"] == 25
    run = flow.json("run", "w.yaml", exit=3)
    assert run["reason"] == "cost_budget" and 24 < run["cost_usd"] <= 25
    flow("replay", "last", "--workflow", "w.yaml", exit=3)
    assert flow.json("resume", "last", "--set", "stop.cost_budget=50")["output"] == "ok"
    for stop in ("{cost_budget: null}", "{token_budget: 1000000}"):
        assert flow.run(f"{workflow}stop: {stop}")["cost_usd"] > 40


def test_the_default_is_in_tokens_where_no_price_is_known(flow):
    flow.write("steps: {a: {prompt: go, model: claude-unheard-of, for_each: [1, 2]}}")
    worst = flow.json("validate", "w.yaml")["files"][0]["worst_case"]
    assert (worst["tokens"], worst["cost_usd"]) == (40_000_000, None)


@pytest.mark.parametrize(("budget", "at_once"), [(40_000, 1), (100_000_000, 4)])
def test_a_call_with_provider_tools_reserves_its_worst_case_or_runs_alone(
    flow, api, budget, at_once
):
    api.play(say("found", delay=0.15))
    flow.run(f"""
        tools: {{search: {{server: {{type: web_search_20260318, max_uses: 3}}}}}}
        stop: {{token_budget: {budget}}}
        steps:
          look:
            for_each: [1, 2, 3, 4]
            prompt: "{{{{ item }}}}"
            tools: [search]
            max_tokens: 100
            stop: {{token_budget: {budget // 10}}}
    """)
    assert (api.most_in_flight > 1) == (at_once > 1)


def test_a_budget_holds_when_the_next_model_counts_more(flow, api, monkeypatch):
    count = standin.count
    monkeypatch.setattr(standin, "count", lambda r: count(r) * (2 if "opus" in r["model"] else 1))
    api.play(call(use("mark", word="a")), say("ok"))
    flow.write("text " * 8000, "long.txt")
    tools = "tools: {mark: {python: kit.py:mark, approval: required}}"
    flow.run(f"prompt: {{file: long.txt}}\n{tools}\nstop: {{token_budget: 25000}}", exit=4)
    flow("resume", "last", "--approve", "--set", "model=claude-opus-4-7", exit=3)
    assert api.billed <= 25_000


@pytest.mark.parametrize("tokens", [2000, 3000, 5000])
@pytest.mark.parametrize("on_limit", ["stop", "wrap_up"])
def test_wrap_up_completes_a_long_answer_as_stop_does(flow, api, on_limit, tokens):
    api.play(say("long", output_tokens=tokens))
    stop = f"stop: {{token_budget: 6000, on_limit: {on_limit}}}"
    run = flow.run(f"prompt: go\ntools: {{mark: {{python: kit.py:mark}}}}\n{stop}")
    assert (run["output"], api.calls) == ("long", 1)


def test_a_run_that_was_stopped_resumed_and_timed_out_replays(flow):
    workflow = """
        stop: {token_budget: 10}
        tools: {block: {python: kit.py:block, idempotent: true}}
        steps:
          both:
            stop: {timeout: 0.3}
            on_error: continue
            steps: {slow: {call: block, with: {word: a}}, dear: {prompt: go}}
    """
    flow.run(workflow, exit=3)
    flow("resume", "last", "--set", "stop.token_budget=50000")
    flow("replay", "last")
    flow("replay", "last", "--workflow", "w.yaml")


def test_a_steps_error_is_whole(flow):
    flow.write("def f():\n    raise ValueError('line\\n' * 3000 + 'the end')", "long.py")
    steps = "{a: {call: f, on_error: continue}, b: {set: '{{ steps.a.error }}'}}"
    run = flow.run(f"tools: {{f: {{python: long.py:f}}}}\nsteps: {steps}")
    assert run["output"] == "`f` failed: ValueError: " + "line\n" * 3000 + "the end"


@pytest.mark.slow
def test_a_key_and_a_replay_hold_for_a_server_in_another_folder(flow):
    workflow = """
        inputs: {word: {type: string, default: a}}
        tools: {mark: {python: kit.py:mark}}
        steps: {m: {call: mark, with: {word: "{{ inputs.word }}"}}}
    """
    path, home = flow.write(workflow), flow.folder
    flow.env["FLOW_HOME"] = str(home / ".flow")
    first = Served(flow, "w.yaml").run("w", key="k")
    flow.write(workflow.replace("default: a", "default: b"))
    assert "the tool call differs" in flow("replay", "last", "--workflow", path, exit=5).stderr
    flow.folder = home / "elsewhere"
    flow.folder.mkdir()
    assert Served(flow, path).start("w", key="k").json() == first


@pytest.mark.parametrize(
    "step",
    [
        "{prompt: read, attach: ['{{ inputs.files[0] }}']}",
        "{prompt: read, for_each: '{{ inputs.files }}', attach: ['{{ item }}']}",
        "{workflow: sub.yaml, with: {file: '{{ inputs.files[0] }}'}}",
    ],
)
def test_an_attachment_that_an_input_names_is_checked_before_it_costs(flow, step):
    flow.write("inputs: {file: {}}\nprompt: read\nattach: ['{{ inputs.file }}']", "sub.yaml")
    steps = f"steps: {{first: {{prompt: go}}, then: {{needs: first, {step[1:]}}}"
    message = flow.refuses(f"inputs: {{files: {{type: array}}}}\n{steps}", "-i", "files=[a.txt]")
    assert "cannot attach `a.txt`" in message


def test_an_attachment_that_is_skipped_or_made_by_a_tool_need_not_be_there(flow, api):
    workflow = """
        inputs: {file: {type: string, default: effects.log}}
        tools: {mark: {python: kit.py:mark}}
        steps:
          never: {prompt: read, attach: ["{{ inputs.file }}"], when: "{{ inputs.file == '' }}"}
          make: {call: mark, with: {word: made}}
          read: {prompt: read, attach: ["{{ inputs.file }}"], needs: make}
    """
    flow.run(workflow)
    assert "made" in prompt(api.requests[0])


def test_a_directory_that_an_input_names_is_checked_before_it_costs(flow):
    tool = "{description: Tell the directory., command: [pwd], cwd: '{{ inputs.to }}'}"
    workflow = f"inputs: {{to: {{type: string}}}}\nprompt: go\ntools: {{pwd: {tool}}}"
    assert "no directory `nowhere`" in flow.refuses(workflow, "-i", "to=nowhere")


def test_a_result_is_resumed_after_a_change_of_directory(here, api, tmp_path_factory):
    api.play(Error(400, "invalid_request_error"), call(use("mark", word="a")), say("ok"))
    failed = flowengine.run(here.write("prompt: go\ntools: {mark: {python: kit.py:mark}}"))
    os.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert (flowengine.resume(failed).output, here.effects()) == ("ok", ["a"])
