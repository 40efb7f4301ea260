"""Replay and fork."""

import json
import shutil
import sys

import pytest
from support import branching
from support.standin import Error, call, prompt, say, turn, use

from flowengine.trace.codec import read_lines
from flowengine.trace.requests import Requests

WORKFLOW = """\
tools:
  mark: {python: kit.py:mark}
steps:
  a:
    system: |
      First line.
      Second line.
    prompt: first
    tools: [mark]
    max_tokens: 500
  b: {prompt: "second {{ steps.a.output }}"}
  c: {call: mark, with: {word: alone}}
result: "{{ steps.b.output }}"
"""


def script(request):
    if "tools" in request and not turn(request):
        return call(use("mark", word="x"))
    return say(f"<{prompt(request)}>")


@pytest.fixture
def recorded(flow, api):
    api.script = script
    return flow.run(WORKFLOW)


def test_a_replay_needs_the_one_file_and_runs_no_code(flow, api):
    api.script = branching.script(0)
    branching.write(flow.folder)
    run = flow.json("run", "w.yaml")
    shutil.move(flow.folder / run["trace"], flow.folder / "kept.jsonl")
    shutil.rmtree(flow.folder / ".flow")
    for name in ("w.yaml", "child.yaml", "effects.log"):
        (flow.folder / name).unlink()
    flow.write("open('imported', 'w')", "kit.py")
    del flow.env["ANTHROPIC_API_KEY"]
    assert flow.json("replay", "kept.jsonl") == {**run, "trace": "kept.jsonl"}
    assert {path.name for path in flow.folder.iterdir()} - {"__pycache__"} == {
        "kept.jsonl",
        "kit.py",
    }
    assert api.calls == run["turns"]


def test_every_request_can_be_rebuilt_from_the_trace(flow, api, recorded):
    with open(flow.folder / recorded["trace"], "rb") as file:
        requests = Requests(read_lines(file, "").events)
    rebuilt = [requests.request(at) for at in ("a/turn1", "a/turn2", "b/turn1")]
    for ours, sent in zip(rebuilt, api.requests, strict=True):
        assert (ours["messages"], ours.get("tools")) == (sent["messages"], sent.get("tools"))


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("Second line", "Other line", 8, "+system: Other line."),
        ("prompt: first", "prompt: changed", 9, "-messages[0].content[0].text: first"),
        ("second {{", "later {{", 12, "`b/turn1`"),
        ("max_tokens: 500", "max_tokens: 600", 11, "+max_tokens: 600"),
        ("kit.py:mark}", "kit.py:mark, description: Write a word down.}", 3, "tool `mark`"),
        ("word: alone", "word: other", 13, "+arguments.word: other"),
        ("  c: {call", "  d: {prompt: new}\n  c: {call", 13, "no such model call"),
        ("c: {call", "c: {when: false, call", 13, "this workflow does not"),
        ("max_tokens: 500", "max_tokens: 500\n    stop: {max_turns: 1}", 12, "`a/turn1/call1`"),
        ("result:", "stop: {token_budget: 100}\nresult:", 14, "does not cover"),
        ('result: "', 'result: "now ', 14, "+output: now <second"),
    ],
)
def test_an_edit_is_traced_to_its_line(flow, api, recorded, old, new, line, said):
    flow.write(WORKFLOW.replace(old, new))
    run = flow.json("replay", "last", "--workflow", "w.yaml", exit=5)
    assert run["error"].startswith(f"w.yaml:{line}:") and said in run["error"]
    assert (api.calls, len(flow.effects())) == (3, 2)


def test_an_edit_that_changes_no_request_replays(flow, recorded):
    flow.write(
        "# A comment\nstop: {max_turns: 9}\n" + WORKFLOW.replace("  b: {", "  b: {cache: false, "),
        "v2.yaml",
    )
    assert flow.json("replay", "last", "--workflow", "v2.yaml") == recorded


def test_a_replay_reads_which_branch_met_the_budget(flow, api):
    api.script = lambda r: call(use("mark", word=f"w{turn(r)}"), output_tokens=500)
    steps = "steps: {all: {for_each: [1, 2, 3, 4], prompt: go, tools: [mark], max_tokens: 600}}"
    run = flow.run(
        "tools: {mark: {python: kit.py:mark}}\nstop: {token_budget: 7000}\n" + steps, exit=3
    )
    assert flow.json("replay", "last", exit=3) == run
    assert flow.json("replay", "last", "--workflow", "w.yaml", exit=3) == run


def test_a_fork_pays_only_for_what_changed(flow, api, recorded):
    flow.write(WORKFLOW.replace("second", "later"))
    billed = api.billed
    run = flow.json("fork", "last", "--workflow", "w.yaml")
    assert (run["output"], api.calls, len(flow.effects())) == ("<later <first>>", 4, 2)
    assert run["usage"]["total_tokens"] == api.billed - billed
    shutil.rmtree((flow.folder / recorded["trace"]).parent)
    assert flow.json("replay", run["run"]) == run


def test_a_fork_goes_live_at_an_address(flow, api, recorded):
    flow.json("fork", "last", "--at", "a/turn2")
    assert (api.calls, len(flow.effects())) == (4, 2)
    flow.json("fork", recorded["run"], "--at", "c")
    assert (api.calls, len(flow.effects())) == (4, 3)
    assert "`a/turn2`" in flow("fork", "last", "--at", "a/turn3", exit=2).stderr


def test_a_fork_that_is_resumed_goes_on_reusing(flow, api):
    workflow = """
        tools: {mark: {python: kit.py:mark}}
        steps:
          a: {prompt: first}
          b: {call: mark, with: {word: once}, needs: a}
    """
    flow.run(workflow)
    api.play(Error(400, "bad"), say("again"))
    flow.json("fork", "last", "--at", "a", exit=1)
    assert (flow.json("resume", "last")["output"], flow.effects()) == ("marked once", ["once"])


@pytest.mark.parametrize("ending", ["on_error: continue", "max_tokens: 700"])
def test_a_fork_reuses_a_step_that_ended_on_its_own_budget(flow, api, ending):
    def script(request):
        if "tools" not in request or request.get("tool_choice"):
            return say("end")
        return call(use("mark", word=f"w{turn(request)}"), output_tokens=400)

    api.script = script
    stop = "{token_budget: 4000, on_limit: %s}" % ("stop" if "error" in ending else "wrap_up")
    workflow = f"""
        tools: {{mark: {{python: kit.py:mark}}}}
        steps:
          a: {{prompt: go, tools: [mark], stop: {stop}, {ending}}}
          b: {{prompt: second, needs: a}}
    """
    run = flow.run(workflow)
    assert flow.json("replay", "last", "--workflow", "w.yaml") == run
    calls, effects = api.calls, flow.effects()
    flow.write(workflow.replace("second", "other"))
    flow.json("fork", "last", "--workflow", "w.yaml")
    assert (api.calls, flow.effects()) == (calls + 1, effects)


def test_an_edit_wins_over_an_earlier_set_and_an_earlier_default(flow, api):
    api.script = script
    workflow = "inputs: {a: {type: string, default: old}}\nprompt: '{{ inputs.a }}'\nmax_tokens: 50"
    flow.run(workflow, "--set", "max_tokens=60", "--set", "system=kept")
    flow.write(workflow.replace("50", "70").replace("old", "new"))
    assert flow.json("fork", "last", "--workflow", "w.yaml")["output"] == "<new>"
    assert (api.requests[1]["max_tokens"], api.requests[1]["system"][0]["text"]) == (70, "kept")


def test_a_step_added_to_a_waiting_run_is_a_difference(flow):
    flow.run("steps:\n  q: {ask: Why?}\n", exit=4)
    flow.write("steps:\n  q: {ask: Why?}\n  new: {prompt: x}")
    assert "`new/turn1`" in flow.json("replay", "last", "--workflow", "w.yaml", exit=5)["error"]


MOVABLE = """\
tools:
  mark: {python: UPkit.py:mark}
  note: {command: [PYTHON, UPnote.py, .], cwd: UP., description: Write a note in the log.}
  inner: {workflow: UPinner.yaml}
steps:
  a: {call: mark, with: {word: a}}
  b: {needs: [a], call: note}
  c: {needs: [b], call: inner}
  d: {needs: [c], ask: QUESTION}
  e: {needs: [d], call: mark, with: {word: e}}
""".replace("PYTHON", json.dumps(sys.executable))


@pytest.fixture
def movable(flow):
    flow.write("open('effects.log', 'a').write('b ')", "note.py")
    flow.write(
        """
        description: Mark a word in the log.
        tools: {mark: {python: kit.py:mark}}
        steps: {only: {call: mark, with: {word: c}}}
        """,
        "inner.yaml",
    )
    flow.run(MOVABLE.replace("UP", "./"), exit=4)
    return flow.json("resume", "last", "--answer", "yes")["run"]


def test_a_moved_workflow_binds_the_same_tools(flow, movable):
    (flow.folder / "w.yaml").unlink()
    moved = MOVABLE.replace("UP.", "../..").replace("UP", "../../")
    flow.write(moved, "drafts/new/w.yaml")
    flow("replay", movable, "--workflow", "drafts/new/w.yaml")
    flow.write(moved.replace("QUESTION", "Sure?"), "drafts/new/w.yaml")
    flow("fork", movable, "--workflow", "drafts/new/w.yaml", exit=4)
    assert flow.json("resume", "last", "--answer", "yes")["output"] == "marked e"
    flow("replay", "last")
    assert flow.effects() == ["a", "b", "c", "e"]


def test_a_file_of_the_same_name_elsewhere_is_another_tool(flow, movable):
    flow.write((flow.folder / "kit.py").read_text(), "v2/kit.py")
    flow.write(MOVABLE.replace("UPkit", "v2/kit").replace("UP", "./"))
    flow("fork", movable, "--workflow", "w.yaml")
    assert flow.effects() == ["a", "b", "c", "e"]
    assert (flow.folder / "v2/effects.log").read_text().split() == ["a", "e"]


REFUSED = Error(400, "invalid_request_error")
MARK = "tools: {mark: {python: kit.py:mark}}\n"


@pytest.mark.parametrize("read", ["inputs.who", "inputs['who']", "(inputs | items | first)[1]"])
def test_an_input_that_a_binding_reads_is_part_of_its_call(flow, read):
    command = json.dumps([sys.executable, "-c", "print(input())"])
    workflow = f"""
        inputs: {{who: {{type: string}}}}
        tools: {{echo: {{command: {command}, stdin: "{{{{ {read} }}}}"}}}}
        steps: {{a: {{call: echo}}}}
    """
    flow.run(workflow, "-i", "who=ann")
    assert flow.json("fork", "last", "-i", "who=bob")["output"].strip() == "bob"
    assert flow.json("replay", "last")["output"].strip() == "bob"


def test_an_input_that_no_binding_reads_repeats_no_tool(flow):
    command = json.dumps([sys.executable, "-c", "open('effects.log', 'a').write(input())"])
    workflow = f"""
        inputs: {{who: {{default: ann}}, tone: {{default: dry}}}}
        tools: {{note: {{command: {command}, stdin: "{{{{ inputs.who }}}}"}}}}
        steps: {{a: {{call: note}}, b: {{set: "{{{{ inputs.tone }}}}"}}}}
    """
    flow.run(workflow)
    assert flow.json("fork", "last", "-i", "tone=warm")["output"] == "warm"
    assert flow.effects() == ["ann"]


def test_steps_that_are_named_like_rounds_are_independent(flow):
    steps = "round1: {call: mark, with: {word: a}}, round2: {call: mark, with: {word: b}}"
    flow.run(f"{MARK}steps: {{{steps}}}")
    flow("fork", "last", "--at", "round1")
    assert sorted(flow.effects()) == ["a", "a", "b"]


def test_a_fork_of_an_unfinished_fork_reuses_the_run_before_it(flow, api):
    steps = "a: {prompt: x}, b: {call: mark, with: {word: b}, needs: a}, c: {prompt: c, needs: b}"
    flow.run(f"{MARK}steps: {{{steps}}}")
    api.script = lambda request: REFUSED if prompt(request) == "y" else say("new")
    flow("fork", "last", "--set", "steps.a.prompt=y", exit=1)
    flow("fork", "last", "--set", "steps.c.max_tokens=99", exit=1)
    flow("fork", "last", "--set", "steps.a.prompt=z")
    assert flow.effects() == ["b"]
    assert [prompt(request) for request in api.requests] == ["x", "c", "y", "y", "z", "c"]
    flow("replay", "last")


def test_a_fork_of_a_chat(flow, api):
    api.script = lambda request: say(f"answer {len(request['messages']) // 2 + 1}")
    flow.write("system: Be brief.")
    flow("chat", "w.yaml", stdin="one\ntwo\nthree\n")
    assert flow.json("fork", "last", "--at", "main")["output"] == "answer 3" and api.calls == 6
    assert flow.json("fork", "last", "--at", "main/message2")["output"] == "answer 1"
    assert flow.json("resume", "last", "--say", "new")["output"] == "answer 2" and api.calls == 7


PAYER = "tools: {payer: {workflow: pay.yaml, approval: required}}\nsteps: {p: {call: payer%s}}"


def test_a_fork_asks_again_before_an_approved_workflow_does_anything_new(flow):
    pay = MARK + "steps:\n  a: {call: mark, with: {word: a}}\n"
    pay += "  pay: {call: mark, with: {word: ten}, needs: a}"
    flow.write(pay, "pay.yaml")
    flow.run(PAYER % "", exit=4)
    approved = flow.json("resume", "last", "--approve")["run"]
    assert flow.json("fork", approved, "--workflow", "w.yaml")["output"] == "marked ten"
    flow.write(pay.replace("ten", "thousand"), "pay.yaml")
    for verdict, code in ((["--deny", "no"], 1), (["--approve"], 0)):
        (pending,) = flow.json("fork", approved, "--workflow", "w.yaml", exit=4)["pending"]
        assert (pending["at"], pending["kind"]) == ("p/call1", "approval")
        assert flow.effects() == ["a", "ten"]
        flow("replay", "last", exit=4)
        flow("resume", "last", *verdict, exit=code)
        flow("replay", "last", exit=code)
    assert flow.effects() == ["a", "ten", "thousand"]
    flow.write(pay + "\n  sure: {ask: Sure?}", "pay.yaml")
    flow("fork", approved, "--workflow", "w.yaml", exit=4)
    assert flow.json("resume", "last", "--approve", exit=4)["reason"] == "question"


@pytest.mark.parametrize(("outer", "inner"), [(", retry: 1", ""), ("", ""), ("", ", retry: 1")])
def test_an_approval_of_a_workflow_is_for_one_try_of_it(flow, outer, inner):
    pay = f"""
        tools: {{flaky: {{python: kit.py:flaky}}}}
        steps:
          a: {{call: flaky, with: {{word: a, failures: 0}}}}
          b: {{call: flaky, with: {{word: b}}, needs: a{inner}}}
    """
    flow.write(pay, "pay.yaml")
    flow.run(PAYER % outer, exit=4)
    flow("resume", "last", "--approve", exit=0 if inner else 4 if outer else 1)
    if not inner:
        flow("resume", "last", exit=4)
        assert flow.effects() == ["a", "b"]
        flow("resume", "last", "--approve")
    assert flow.effects() == ["a", "b", "b"]
    flow("replay", "last")


def test_a_variable_that_became_a_secret_stays_out_of_the_fork(flow):
    flow.env["TOKEN"] = "tok-123456789"
    workflow = "tools: {t: {python: kit.py:pad, with: {tag: '{{ env.TOKEN }}'}}}\nprompt: go"
    flow.run(workflow)
    flow.write("secrets: [TOKEN]\n" + workflow.replace("env.", "secrets."))
    assert "tok-123" not in str(flow.events(flow.json("fork", "last", "--workflow", "w.yaml")))


def test_a_later_set_replaces_the_model_flag(flow, api):
    api.script = lambda request: REFUSED if "opus" in request["model"] else say("fine")
    failed = flow.run("steps: {a: {prompt: go}}", "--model", "claude-opus-4-6", exit=1)["run"]
    refusal = flow("resume", failed, "--set", "steps.a.model=claude-haiku-4-5", exit=2).stderr
    assert "would do nothing" in refusal
    for command in ("fork", "resume"):
        flow(command, failed, "--set", "model=claude-haiku-4-5")
        assert api.requests[-1]["model"] == "claude-haiku-4-5"
    assert flow.json("fork", failed)["output"] == "fine" and api.calls == 3


@pytest.mark.parametrize(
    "step", ["{call: flaky, with: {word: a}}", "{prompt: go, output: {type: integer}}"]
)
def test_a_fork_that_has_reused_a_failure_can_try_again(flow, api, step):
    api.play(*[say("no number")] * 3, say("1"))
    failed = flow.run(f"tools: {{flaky: {{python: kit.py:flaky}}}}\nsteps: {{a: {step}}}", exit=1)
    trace = flow.folder / failed["trace"]
    trace.write_bytes(b"".join(trace.read_bytes().splitlines(keepends=True)[:-2]))  # as by a kill
    flow("fork", "last", exit=1)
    flow("resume", "last")
    flow("replay", "last")
