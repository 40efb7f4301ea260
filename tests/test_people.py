"""`on_wait`, approvals that change arguments, who decided, and messages that are kept."""

import json

import pytest
from support.driver import wait_for
from support.standin import call, results, say, use, words

pytestmark = pytest.mark.slow
TELL = "on_wait: {call: tell, with: {word: 'told:{{ pending | length }}:{{ pending[0].kind }}'}}\n"
GATED = """
prompt: go
tools:
  pay: {python: kit.py:mark, approval: required}
  tell: {python: kit.py:mark}
"""
PAY = '''
    import kit, os
    def pay(amount: int, customer: str, note: str = "") -> str:
        """Pay an amount to a customer."""
        kit.mark(f"{customer}:{amount}")
        if note == "die" and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(9)
        return "paid"
'''
PINNED = "prompt: go\ntools: {pay: {python: pay.py:pay, approval: required, with: {customer: C}}}"


def test_somebody_is_told_once_of_each_new_wait(flow, api):
    api.play(
        call(use("pay", word="a"), use("pay", word="b")), call(use("pay", word="c")), say("ok")
    )
    flow.run(GATED + TELL, exit=4)
    assert [tool["name"] for tool in api.requests[0]["tools"]] == ["pay"]
    flow("resume", "last", exit=4)
    flow("resume", "last", "--approve", "--at", "main/turn1/call1", exit=4)
    flow("resume", "last", "--approve", exit=4)
    flow("replay", "last", exit=4)
    flow("resume", "last", "--approve")
    assert flow.effects() == ["told:2:approval", "a", "b", "told:1:approval", "c"]


def test_they_are_told_while_another_branch_works(flow):
    tools = "tools: {block: {python: kit.py:block}, tell: {python: kit.py:mark}}\n"
    flow.write(tools + TELL + "steps: {q: {ask: Well?}, long: {call: block, with: {word: w}}}")
    child = flow.start("run", "w.yaml")
    wait_for(lambda: "told:1:question" in flow.effects())
    (flow.folder / "go").touch()
    assert child.wait(30) == 4 and sorted(flow.effects()) == ["told:1:question", "w"]


def test_a_failure_to_tell_is_a_warning(flow):
    flow.write(
        "tools: {tell: {python: kit.py:crash}}\non_wait: {call: tell}\nsteps: {q: {ask: Well?}}"
    )
    assert (
        "warning: `on_wait` failed: RuntimeError: the depot" in flow("run", "w.yaml", exit=4).stderr
    )
    assert flow.json("resume", "last", "--answer", "yes")["output"] == "yes"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("on_wait: {call: pay, with: {word: a}}", "needs an approval"),
        ("on_wait: {call: tell}", "`tell` needs `word`"),
        ("on_wait: {call: tell, with: {word: '{{ pending[0].tol }}'}}", "did you mean `tool`?"),
    ],
)
def test_a_wrong_on_wait_is_refused(flow, text, said):
    assert said in flow.refuses(GATED + text)


def test_an_approval_changes_arguments_that_fit(flow, api):
    api.play(call(use("pay", amount=80)), say("ok"))
    flow.write(PAY, "pay.py")
    flow.env["LOGNAME"] = "operator"
    flow.run(PINNED, exit=4)
    before = flow.stored()
    refused = {
        "amount=much": 'is not of type "integer"',
        "customer=D": "`customer` is pinned",
        "amuont=2": "did you mean `amount`?",
        "amount": "write NAME=VALUE",
    }
    for pair, said in refused.items():
        assert said in flow("resume", "last", "--approve", "--with", pair, exit=2).stderr
    assert "goes with --approve" in flow("resume", "last", "--with", "amount=2", exit=2).stderr
    assert flow.stored() == before
    done = flow.json("resume", "last", "--approve", "--with", "amount=20", "--with", "customer=C")
    (decided,) = flow.events(done, "decided")
    assert (decided["by"], decided["arguments"]) == ("operator", {"amount": 20})
    told = words(results(api.requests[1])[0]["content"])
    assert "20" in told and told.endswith("paid")
    flow("replay", "last", "--workflow", "w.yaml")
    flow("fork", "last")
    assert (flow.effects(), api.calls) == (["C:20"], 2)


def test_a_changed_call_stays_changed_after_a_crash(flow, api):
    api.play(call(use("pay", amount=80, note="die")), say("ok"))
    flow.write(PAY, "pay.py")
    flow.run(PINNED, exit=4)
    flow("resume", "last", "--approve", "--with", "amount=20", exit=9)
    assert flow.json("resume", "last", exit=4)["pending"][0]["arguments"]["amount"] == 20
    flow("resume", "last", "--rerun")
    assert flow.effects() == ["C:20", "C:20"]
    flow("replay", "last")


def test_a_changed_task_reaches_a_sub_agent_in_a_replay_too(flow, api):
    api.play(call(use("help", task="all")), say("helped"), say("ok"))
    tools = "tools: {help: {agent: a, approval: required}}"
    flow.run(f"prompt: go\nagents: {{a: {{description: Helps with any task.}}}}\n{tools}", exit=4)
    flow("resume", "last", "--approve", "--with", "task=some")
    assert words(api.requests[1]["messages"][0]["content"]) == "some"
    flow("replay", "last")
    assert (flow.json("fork", "last")["output"], api.calls) == ("ok", 3)


def test_a_message_is_kept_until_a_stopped_run_goes_on(flow, api):
    api.play(call(use("mark", word="a")), say("first"), say("second"))
    flow.run("prompt: go\ntools: {mark: {python: kit.py:mark}}\nstop: {max_turns: 1}", exit=3)
    assert "The message is kept" in flow.json("resume", "last", "--say", "MORE", exit=3)["error"]
    done = flow.json("resume", "last", "--say", "MORE", "--set", "stop.max_turns=2")
    assert done["output"] == "second" and json.dumps(api.requests).count("MORE") == 1


def test_a_recording_holds_a_notice_and_a_changed_call(flow, api):
    api.play(call(use("pay", word="much")), say("ok"), call(use("pay", word="much")))
    flow.write(GATED + TELL)
    cases = {
        "changed": {"approvals": {"pay": {"approve": {"word": "less"}}}},
        "waits": {"expect": {"status": "waiting", "called": "tell"}},
    }
    cases["changed"]["expect"] = {"called": {"pay": {"word": "less"}}}
    cases = {name: case | {"recording": f"{name}.jsonl"} for name, case in cases.items()}
    flow.write(
        json.dumps({"tools": {"pay": "live", "tell": "live"}, "cases": cases}),
        "w.test.yaml",
        head="",
    )
    flow("test", "--record")
    flow("test")
    assert flow.effects() == ["less", "told:1:approval"]


def test_one_tool_of_a_binding_that_on_wait_calls_is_not_offered(flow, api):
    tools = "tools: {desk: {workspace: {path: ., write: true}}}"
    flow.run(f"prompt: go\n{tools}\non_wait: {{call: desk__write, with: {{path: a, text: b}}}}")
    assert [t["name"][6:] for t in api.requests[0]["tools"]] == ["list", "read", "search", "edit"]


def test_a_message_that_stops_gives_no_answer_to_an_earlier_one(flow, api):
    api.play(say("first"), call(use("mark", word="a")))
    flow.run("prompt: go\ntools: {mark: {python: kit.py:mark}}\nstop: {max_turns: 1}")
    assert flow.json("resume", "last", "--say", "more", exit=3)["output"] is None
