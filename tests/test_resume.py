"""Resume and people: nothing is lost, and nothing happens twice."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest
from support import branching
from support.driver import ROOT, wait_for
from support.standin import Error, call, results, say, thinking, turn, use, words

import flowengine

MARK = "prompt: go\ntools:\n  mark: {python: kit.py:mark}\n"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def three_marks(request):
    at = turn(request)
    return call(thinking(), use("mark", word=f"w{at}")) if at < 3 else say("end")


def blocked_run(flow, api, options=""):
    replies = [call(thinking(), use("mark", word="a"), use("block", word="b")), say("end")]
    api.script = lambda request: replies[turn(request)]
    flow.write(MARK + f"  block: {{python: kit.py:block{options}}}")
    child = flow.start("run", "w.yaml")
    wait_for(lambda: "b" in flow.effects() and b'"marked a"' in flow.stored())
    return child


def test_a_killed_call_is_in_doubt_until_a_person_decides(flow, api):
    child = blocked_run(flow, api)
    assert "still running" in flow("resume", "last", exit=2).stderr
    child.kill()
    child.wait()
    (flow.folder / "go").touch()
    run = flow.json("resume", "last", exit=4)
    assert run["pending"] == [
        {"at": "main/turn1/call2", "kind": "in_doubt", "tool": "block", "arguments": {"word": "b"}}
    ]
    shutil.copy(flow.folder / run["trace"], flow.folder / "copy.jsonl")
    assert flow.json("fork", "last", exit=4)["reason"] == "in_doubt"
    assert flow.json("resume", run["run"][:7], "--skip")["output"] == "end"
    assert "may have happened" in words(results(api.requests[1])[1]["content"])
    assert sorted(flow.effects()) == ["a", "b"]
    assert flow.json("resume", "copy.jsonl", "--rerun")["output"] == "end"
    assert sorted(flow.effects()) == ["a", "b", "b"]


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_idempotent_call_is_run_again(flow, api, number):
    child = blocked_run(flow, api, ", idempotent: true")
    child.send_signal(number)
    assert "flow resume" in child.communicate(timeout=30)[1]
    assert child.returncode == 130
    (flow.folder / "go").touch()
    assert flow.json("resume", "last")["output"] == "end"
    assert (sorted(flow.effects()), api.calls) == (["a", "b", "b"], 2)


def test_the_idempotency_key_is_hidden_and_stable(flow, api):
    flow.write(
        '''
        from kit import flaky
        def pay(idempotency_key: str) -> str:
            """Pay, and fail the first time."""
            return flaky(idempotency_key)
        ''',
        "bank.py",
    )
    flow.run("""
        tools: {pay: {python: bank.py:pay}}
        steps:
          a: {call: pay, retry: 1}
          b: {call: pay, retry: 1, needs: a}
          c: {prompt: go, tools: [pay]}
    """)
    first, again, other, _ = flow.effects()
    assert first == again != other
    assert api.requests[0]["tools"][0]["input_schema"]["properties"] == {}


def test_a_resume_uses_what_was_recorded_wherever_it_is_called_from(flow, api):
    api.script = three_marks
    flow.env["TOWN"] = "Oslo"
    flow.run(MARK + "system: '{{ env.TOWN }}'\nstop: {max_turns: 2}", exit=3)
    flow.write("prompt: edited")
    kit = flow.folder / "kit.py"
    kit.write_text(kit.read_text().replace("Write a word", "Reworded"))
    flow.env |= {"TOWN": "Bergen", "FLOW_HOME": "../.flow"}
    project, flow.folder = flow.folder, flow.folder / "elsewhere"
    flow.folder.mkdir()
    done = flow("resume", "last", "--set", "stop.max_turns=9", "--json")
    assert "`w.yaml` changed" in done.stderr and "--workflow w.yaml" in done.stderr
    run, flow.folder = json.loads(done.stdout), project
    assert (run["output"], flow.effects(), api.calls) == ("end", ["w0", "w1", "w2"], 4)
    assert run["usage"]["total_tokens"] == api.billed


def test_a_resume_cannot_change_what_is_recorded(flow, api):
    api.script = three_marks
    run = flow.run(MARK + "stop: {max_turns: 2}", exit=3)
    events = flow.events(run)
    assert "flow fork" in flow("resume", "last", "--set", "prompt=other", exit=2).stderr
    assert flow.events(run) == events


def test_resuming_a_completed_run_does_nothing(flow, api):
    run = flow.run("prompt: go")
    events = flow.events(run)
    del flow.env["ANTHROPIC_API_KEY"]
    assert flow.json("resume", "last", "--rerun") == run
    assert flow.events(run) == events


def test_approvals_wait_while_the_rest_finishes(flow, api):
    uses = [use("mark", word=word) for word in ("free", "dear1", "dear2")]
    api.play(call(*uses), say("end"))
    tool = """{python: kit.py:mark, approval: {when: "{{ 'dear' in args.word }}"}}"""
    flow.write(f"prompt: go\ntools: {{mark: {tool}}}")
    said = flow("run", "w.yaml", exit=4).stderr
    assert '"word": "dear1"' in said and "--approve --at main/turn1/call2" in said
    assert flow.effects() == ["free"]
    assert "--at ADDRESS or --all" in flow("resume", "last", "--approve", exit=2).stderr
    run = flow.json("resume", "last", "--approve", "--at", "main/turn1/call3", exit=4)
    assert [item["at"] for item in run["pending"]] == ["main/turn1/call2"]
    assert flow.json("replay", "last", exit=4) == run
    run = flow.json("resume", "last", "--deny", "too dear")
    assert (flow.effects(), api.calls) == (["free", "dear2"], 2)
    assert "too dear" in words(results(api.requests[1])[1]["content"])
    assert flow.json("replay", "last") == run


def test_questions(flow):
    run = flow.run(
        "steps: {q: {for_each: [a, b], ask: 'Ship {{ item }}?', choices: [yes, no]}}", exit=4
    )
    first = {"at": "q[0]", "kind": "question", "question": "Ship a?", "choices": ["yes", "no"]}
    assert (run["reason"], run["pending"][0]) == ("question", first)
    assert "`yes`, `no`" in flow("resume", "last", "--answer", "maybe", "--all", exit=2).stderr
    assert flow.json("resume", "last", "--answer", "No", "--all")["output"] == ["no", "no"]


@posix_only
@pytest.mark.slow
def test_a_person_at_a_terminal_is_asked_there_and_the_clock_stops(flow, api):
    import pty

    api.play(call(use("mark", word="a")), say("end"))
    flow.write(
        "prompt: go\ntools: {mark: {python: kit.py:mark, approval: required}}\nstop: {timeout: 3}"
    )
    ours, theirs = pty.openpty()
    child = flow.start("run", "w.yaml", "-q", stdin=theirs, stderr=theirs)
    shown = b""
    while b"Approve?" not in shown:
        shown += os.read(ours, 4096)
    assert b'"word": "a"' in shown
    time.sleep(3.1)
    os.write(ours, b"yes\n")
    assert (child.communicate(timeout=30)[0], flow.effects()) == ("end\n", ["a"])
    os.close(ours)
    os.close(theirs)


def test_a_chat_is_one_trace_under_one_budget(flow, api):
    api.script = lambda r: say(f"re {words(r['messages'][-1]['content'])}", output_tokens=300)
    flow.write("system: Chat.\nstop: {max_turns: 1, token_budget: 1400}")
    assert "flow chat" in flow("run", "w.yaml", exit=2).stderr
    assert flow("chat", "w.yaml", stdin="one\n\ntwo\n").stdout == "re one\nre two\n"
    run = flow.json("resume", "last", "--say", "three")
    assert (run["output"], run["turns"], len(api.requests[2]["messages"])) == ("re three", 3, 5)
    assert flow.json("replay", "last") == run
    assert flow.json("resume", "last", "--say", "four", exit=3)["reason"] == "token_budget"
    assert flow.json("resume", "last", "--set", "stop.token_budget=5000")["output"] == "re four"


def test_a_torn_line_is_dropped_and_other_damage_is_named(flow, api):
    api.script = three_marks
    trace = flow.folder / flow.run(MARK)["trace"]
    lines = trace.read_bytes().splitlines(keepends=True)
    trace.write_bytes(b"".join(lines)[:-20])
    assert (flow.json("resume", "last")["output"], api.calls) == ("end", 4)
    assert all(json.loads(line) for line in trace.read_bytes().splitlines())
    for broken in ([*lines[:5], b"{oops\n", *lines[6:]], lines[:5] + lines[6:]):
        trace.write_bytes(b"".join(broken))
        assert "trace.jsonl:6:" in flow("resume", "last", exit=2).stderr
        assert trace.read_bytes() == b"".join(broken)
    trace.write_bytes(b"".join(lines).replace(b'"format":2', b'"format":3'))
    assert "format 3" in flow("replay", "last", exit=2).stderr


@posix_only
def test_a_full_disk_stops_the_run_before_an_unrecorded_tool(flow, api):
    import resource

    api.script = three_marks
    whole = (flow.folder / flow.run(MARK)["trace"]).read_bytes()
    (flow.folder / "effects.log").unlink()
    flow.env["PYTHONDONTWRITEBYTECODE"] = "1"  # The limit would cut cached bytecode short too.
    room = whole.index(b'"type":"tool_started","at":"main/turn2') + 60
    child = flow.start(
        "run", "w.yaml", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    said = child.communicate(timeout=30)[1]
    assert (child.returncode, flow.effects()) == (1, ["w0"])
    assert "cannot write" in said and "Traceback" not in said
    assert (flow.json("resume", "last")["output"], flow.effects()) == ("end", ["w0", "w1", "w2"])


@posix_only
def test_traces_are_private_and_ignored_by_git(flow):
    trace = flow.folder / flow.run("prompt: go")["trace"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (trace, trace.parent)] == [0o600, 0o700]
    assert (flow.folder / ".flow/.gitignore").read_text() == "*\n"


@pytest.mark.slow
def test_a_trace_holds_each_result_once(here, api):
    api.script = lambda request: call(use("pad", size=2000, tag=f"<{turn(request)}>"))
    here.write("prompt: go\ntools: {pad: {python: kit.py:pad}}\nstop: {max_turns: 200}")
    assert flowengine.run("w.yaml").turns == 200
    assert here.stored().count(b"<7>xxx") == 1 and len(here.stored()) < 750_000


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_run_cut_after_any_event_comes_to_the_same_end(here, api, seed):
    api.script = branching.script(seed)
    branching.write(here.folder)
    whole = flowengine.run("w.yaml")
    assert whole.status == "completed"
    all_effects = sorted(here.effects())
    lines = (here.folder / whole.trace).read_bytes().splitlines(keepends=True)
    for cut in range(1, len(lines)):
        events = [json.loads(line) for line in lines[:cut]]
        begun = [
            e["arguments"]["word"]
            for e in events
            if e["type"] == "tool_started" and e["tool"] == "mark"
        ]
        replies = sum(event["type"] == "model_reply" for event in events)
        (here.folder / "cut.jsonl").write_bytes(b"".join(lines[:cut]))
        (here.folder / "effects.log").write_text("".join(f"{word}\n" for word in begun))
        calls = api.calls
        run = flowengine.resume("cut.jsonl")
        if run.reason == "in_doubt":
            run = flowengine.resume("cut.jsonl", skip=True)
        assert (run.error, run.output) == (None, whole.output), cut
        assert sorted(here.effects()) == all_effects, cut
        assert api.calls - calls == whole.turns - replies, cut
    assert not api.refused


@posix_only
@pytest.mark.slow
def test_real_kills_at_random_moments():
    command = [sys.executable, ROOT / "tests/benchmarks/kills.py", "--kills", "30"]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (figures["kills"], figures["repeated effects"]) == (30, 0)


def test_a_variable_that_was_unset_stays_unset(flow, api):
    api.script = three_marks
    flow.run(MARK + "system: \"{{ env.TOWN | default('none') }}\"\nstop: {max_turns: 2}", exit=3)
    flow.env["TOWN"] = "Oslo"
    run = flow.json("resume", "last", "--set", "stop.max_turns=9")
    assert (run["output"], flow.json("replay", "last")) == ("end", run)


def test_a_resume_cannot_change_a_settled_step(flow):
    flow.run("steps: {v: {set: 1}, q: {ask: Why?}}", exit=4)
    assert "`v`" in flow("resume", "last", "--answer", "x", "--set", "steps.v.set=2", exit=2).stderr


def test_a_result_that_was_too_long_is_cut_anew(flow, api):
    def script(request):
        if len(json.dumps(request)) > 5000:
            return Error(413, "request_too_large")
        return say("end") if turn(request) else call(use("pad", size=9000))

    api.script = script
    failed = flow.run("prompt: go\ntools: {pad: {python: kit.py:pad}}", exit=1)
    for command in ("fork", "resume"):
        run = flow.json(command, failed["run"], "--set", "tools.pad.max_result=500")
        assert (run["output"], flow.json("replay", run["run"])["output"]) == ("end", "end")


def test_an_approval_is_for_one_try(flow):
    tools = "tools: {flaky: {python: kit.py:flaky, approval: required}}\n"
    flow.run(tools + "steps: {a: {call: flaky, with: {word: x}, retry: 1}}", exit=4)
    assert flow.json("resume", "last", "--approve", exit=4)["reason"] == "approval"
    assert "denied" in flow.json("resume", "last", "--deny", "not again", exit=1)["error"]
    assert flow.json("resume", "last", exit=4)["reason"] == "approval"
    assert (flow.json("resume", "last", "--approve")["output"], flow.effects()) == (
        "marked x",
        ["x", "x"],
    )


def test_a_chat_goes_on_after_a_refusal(flow, api):
    api.play(say("no", stop_reason="refusal"), say("yes"))
    assert "flow fork" in flow.run("prompt: go", exit=3)["error"]
    run = flow.json("resume", "last", "--say", "Put another way")
    assert (run["output"], flow.json("replay", "last")) == ("yes", run)


@pytest.mark.slow
def test_a_chat_that_was_left_open_has_not_used_its_time(flow):
    flow.write("prompt: go\nstop: {timeout: 3}")
    child = flow.start("chat", "w.yaml", stdin=subprocess.PIPE)
    assert child.stdout.readline() == "done\n"
    time.sleep(3.1)
    child.communicate("")
    flow.children.clear()
    assert flow.json("resume", "last", "--say", "more")["turns"] == 2


def test_a_resume_needs_no_file_that_the_run_has_attached(flow, api):
    notes = flow.write("first thoughts", "notes.txt")
    flow.run("prompt: Read this.\nattach: [notes.txt]")
    notes.unlink()
    flow("resume", "last", "--say", "And now?")
    assert "first thoughts" in str(api.requests[-1])
