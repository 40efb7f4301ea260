"""Runs on workers, against real Temporal and PostgreSQL servers."""

import base64
import json
import re
import shutil
import signal
from datetime import datetime

import pytest
from support.driver import KEY, wait_for
from support.fleet import database, fleet, outcome, postgres, temporal  # noqa: F401
from support.servers import free_port
from support.standin import call, say, use

# ruff: noqa: F811
pytestmark = pytest.mark.servers

TOOLS = """
    tools:
      block: {python: 'kit.py:block'}
      mark: {python: 'kit.py:mark'}
"""
HOLD_THEN_MARK = f"""{TOOLS}
    steps:
      ask: {{prompt: Hello.}}
      hold: {{call: block, with: {{word: held}}, needs: [ask]}}
      after: {{call: mark, with: {{word: after}}, needs: [hold]}}
"""
SAFE_HOLD = HOLD_THEN_MARK.replace("kit.py:block'", "kit.py:block', idempotent: true")
TWO_APPROVALS = """
    tools:
      block: {python: 'kit.py:block', approval: required, idempotent: true}
    steps:
      one: {call: block, with: {word: one}}
      two: {call: block, with: {word: two}, needs: [one]}
"""


def go(flow):
    (flow.folder / "go").touch()


def test_temporal_sees_no_input_output_conversation_or_secret(fleet, flow, api, temporal):
    fleet.worker_env["VAULT"] = "opensesame-123"
    fleet.worker()
    api.play(call(use("getenv")), say("reply-word"))
    flow.write("input-word " * 300_000, "big.txt")
    flow.write("""
        secrets: [VAULT]
        inputs: {text: {type: string}}
        tools:
          getenv: {python: 'kit.py:getenv', with: {name: VAULT}}
        steps:
          ask: {prompt: prompt-word, tools: [getenv]}
        result: "{{ steps.ask.output }} {{ inputs.text }}"
    """)
    changes = ["--model", "claude-haiku-4-5", "--set", "steps.ask.max_tokens=77"]
    done = flow("run", "w.yaml", "-i", "text=@big.txt", *changes, *fleet.flag, "--json")
    result = json.loads(done.stdout)
    assert result["output"] == "reply-word " + "input-word " * 300_000
    assert (api.requests[0]["model"], api.requests[0]["max_tokens"]) == ("claude-haiku-4-5", 77)
    assert "ask/turn1/call1: getenv" in done.stderr
    history = temporal.cli("workflow", "show", "-w", f"flow-{result['run']}", "-o", "json").stdout
    payloads = [base64.b64decode(data).decode() for data in re.findall('"data": "(.*)"', history)]
    assert any(result["run"] in payload for payload in payloads) and len(history) < 20_000
    assert not re.search(f"-word|opensesame|{KEY}", history + "".join(payloads))


def test_a_failed_run_is_reported_and_not_retried(fleet, flow, database):
    worker = fleet.worker()
    assert "no good" in fleet.run("steps: {stop_here: {fail: no good}}", exit=1)["error"]
    assert fleet.log(worker).count("taken") == 1
    assert database.sql("SELECT id FROM flow_handovers") == []


def test_waiting_for_a_person_holds_no_worker(fleet, flow):
    fleet.worker("--concurrency", "1")
    go(flow)
    waiting = fleet.run(TWO_APPROVALS, exit=4)
    assert fleet.run(TWO_APPROVALS, exit=4)["reason"] == "approval"
    resume = ("resume", waiting["run"], *fleet.flag)
    assert "Nothing waits for --answer" in flow(*resume, "--answer", "x", exit=2).stderr
    assert flow.json(*resume, "--approve", exit=4)["pending"][0]["at"] == "two/call1"
    assert flow.json("resume", waiting["run"], "--approve")["output"] == "marked two"
    assert flow.effects() == ["one", "two"]


@pytest.mark.parametrize("submits", [True, False])
def test_a_worker_takes_a_decision_while_another_branch_works(fleet, flow, submits):
    fleet.worker()
    workflow = TOOLS.replace(":mark'", ":mark', approval: required")
    workflow += """    steps:
      hold: {call: block, with: {word: held}}
      pay: {call: mark, with: {word: paid}}
    """
    submitter = fleet.start(workflow)
    wait_for(lambda: flow.effects() and flow.json("trace", "show")["pending"])
    approving = flow.start(
        "resume", "last", "--approve", "--json", *(fleet.flag if submits else ())
    )
    wait_for(lambda: flow.effects() == ["held", "paid"])
    go(flow)
    assert outcome(submitter)["output"] == outcome(approving)["output"] == "marked paid"


def test_a_resume_on_a_worker_takes_a_higher_limit(fleet, flow, api):
    fleet.worker()
    api.play(call(use("mark", word="a")), say("done"))
    fleet.run(f"{TOOLS}    prompt: Go.\n    stop: {{max_turns: 1}}", exit=3)
    result = flow.json("resume", "last", "--set", "stop.max_turns=2", *fleet.flag)
    assert (result["output"], api.calls) == ("done", 2)


def test_a_retry_does_not_spend_an_approval_twice(fleet, flow):
    fleet.take_over_soon()
    first = fleet.worker()
    fleet.run(TWO_APPROVALS, exit=4)
    approving = flow.start("resume", "last", "--approve", "--json", *fleet.flag)
    wait_for(flow.effects)
    first.kill()
    go(flow)
    fleet.worker()
    assert outcome(approving, exit=4)["pending"][0]["at"] == "two/call1"
    assert "two" not in flow.effects()


def test_a_killed_workers_run_goes_on_elsewhere_and_repeats_nothing(fleet, flow, api):
    fleet.take_over_soon()
    first, submitter = fleet.worker(), fleet.start(HOLD_THEN_MARK)
    wait_for(flow.effects)
    first.kill()
    fleet.worker()
    assert outcome(submitter, exit=4)["reason"] == "in_doubt"
    assert (flow.effects(), api.calls) == (["held"], 1)


def test_a_run_that_is_pruned_between_attempts_does_not_start_afresh(fleet, flow):
    fleet.take_over_soon()
    first, submitter = fleet.worker(), fleet.start(HOLD_THEN_MARK)
    wait_for(flow.effects)
    first.kill()
    wait_for(lambda: flow.json("trace", "list")[0]["status"] == "queued")
    assert flow.json("trace", "prune", "--keep", "0")["deleted"] == []
    flow("trace", "prune", "--status", "queued")
    fleet.worker()
    assert "it was deleted" in outcome(submitter, exit=2)["error"]
    assert flow.effects() == ["held"]


def test_a_paused_worker_that_wakes_starts_no_further_tool(fleet, flow, database):
    fleet.take_over_soon()
    first, submitter = fleet.worker(), fleet.start(SAFE_HOLD)
    wait_for(flow.effects)
    first.send_signal(signal.SIGSTOP)
    assert "Another process is still running" in flow("resume", "last", exit=2).stderr
    go(flow)
    fleet.worker()
    assert outcome(submitter)["output"] == "marked after"
    before = database.events()
    first.send_signal(signal.SIGCONT)
    wait_for(lambda: re.search("taken it over|interrupted", fleet.log(first)))
    assert (flow.effects(), database.events()) == (["held", "held", "after"], before)


def test_a_trace_that_cannot_be_written_is_retried(fleet, flow, api, database):
    worker, submitter = fleet.worker(), fleet.start(SAFE_HOLD)
    wait_for(flow.effects)
    database.sql("ALTER TABLE flow_lines ADD CONSTRAINT disk_full CHECK (false) NOT VALID")
    go(flow)
    wait_for(lambda: "left for another attempt" in fleet.log(worker))
    database.sql("ALTER TABLE flow_lines DROP CONSTRAINT disk_full")
    assert outcome(submitter)["output"] == "marked after"
    assert (flow.effects().count("after"), api.calls) == (1, 1)


def test_a_worker_that_is_shut_down_finishes_its_calls_and_hands_on(fleet, flow, api):
    first, submitter = fleet.worker(), fleet.start(HOLD_THEN_MARK)
    wait_for(flow.effects)
    first.terminate()
    wait_for(lambda: "hands its runs on" in fleet.log(first))
    go(flow)
    assert first.wait(60) == 0
    assert "handed on" in fleet.log(first) and flow.effects() == ["held"]
    fleet.worker()
    assert outcome(submitter)["output"] == "marked after"
    assert (flow.effects(), api.calls) == (["held", "after"], 1)


@pytest.mark.parametrize("how", ["ctrl-c", "ctrl-c with the worker dead", "in temporal"])
def test_cancelling_ends_a_run_that_can_then_be_resumed(fleet, flow, database, temporal, how):
    flow.env["FLOW_TAKEOVER_SECONDS"] = "3600"  # No heartbeat is due in this test.
    worker, submitter = fleet.worker(), fleet.start(SAFE_HOLD)
    wait_for(flow.effects)
    if "dead" in how:
        worker.kill()
    if how == "in temporal":
        temporal.cli("workflow", "cancel", "-w", f"flow-{database.only_run}")
    else:
        submitter.send_signal(signal.SIGINT)
    assert outcome(submitter, exit=130)["reason"] == "cancelled"
    assert database.events()[-1]["reason"] == "cancelled"
    wait_for(lambda: "dead" in how or "interrupted" in fleet.log(worker), 3)
    go(flow)
    flow.env["ANTHROPIC_API_KEY"] = KEY
    assert flow.effects() == ["held"]
    assert flow.json("resume", "last")["output"] == "marked after"


def test_a_worker_heartbeats_three_times_in_the_takeover_time(fleet, flow, database, temporal):
    flow.env["FLOW_TAKEOVER_SECONDS"] = "12"
    fleet.worker()
    submitter, beats = fleet.start(SAFE_HOLD), set()
    wait_for(flow.effects)

    def has_beaten_twice():
        about = temporal.cli("workflow", "describe", "-w", f"flow-{database.only_run}", "-ojson")
        [pending] = json.loads(about.stdout)["pendingActivities"]
        if beat := pending.get("lastHeartbeatTime"):
            beats.add(datetime.fromisoformat(beat))
        return len(beats) == 2

    wait_for(has_beaten_twice)
    assert 3 < (max(beats) - min(beats)).total_seconds() < 9
    go(flow)
    assert outcome(submitter)["output"] == "marked after"


def test_ctrl_c_cancels_a_run_while_temporal_is_down(fleet, flow, database, temporal):
    worker, submitter = fleet.worker(), fleet.start(HOLD_THEN_MARK)
    wait_for(flow.effects)
    temporal.stop()
    try:
        submitter.send_signal(signal.SIGINT)
        assert outcome(submitter, exit=130)["reason"] == "cancelled"
        go(flow)
        wait_for(lambda: re.search("taken it over|interrupted", fleet.log(worker)))
    finally:
        temporal.start()
    assert (database.events()[-1]["reason"], flow.effects()) == ("cancelled", ["held"])


def test_a_run_that_no_worker_has_taken_says_so_and_can_be_cancelled(fleet, flow, api):
    submitter = fleet.start(HOLD_THEN_MARK)
    assert "waits for a free worker" in submitter.stderr.readline()
    submitter.send_signal(signal.SIGINT)
    assert "nothing ran" in outcome(submitter, exit=130)["error"]
    fleet.worker()
    assert fleet.run("steps: {one: {set: 1}}")["output"] == 1
    assert (len(flow.json("trace", "list")), api.calls) == (1, 0)


def test_a_run_goes_on_without_its_submitter(fleet, flow, database):
    fleet.worker()
    submitter = fleet.start(HOLD_THEN_MARK)
    wait_for(flow.effects)
    submitter.kill()
    go(flow)
    assert wait_for(lambda: database.events("run_finished"))[0]["output"] == "marked after"


def test_a_worker_whose_copy_differs_refuses_and_names_the_file(fleet, flow, api):
    files = {
        "w.yaml": "steps:\n  inner: {workflow: sub.yaml}\n",
        "sub.yaml": "prompt: {file: prompt.md}\ntools: {ping: {python: 'code/tool.py:ping'}}\n",
        "prompt.md": "Hello.\n",
        "code/tool.py": 'def ping():\n    "Tell the word of the day."\n    from lib import word\n',
        "code/lib/word.py": "WORD = 1\n",
    }
    for name, text in files.items():
        flow.write(text, name)
        copy = flow.write(text, f"copy/{name}")
        copy.write_bytes(copy.read_bytes().replace(b"\n", b"\r\n"))
    worker, run = fleet.worker(cwd=flow.folder / "copy"), ("run", "w.yaml", *fleet.flag)
    flow(*run)
    for name, text in files.items():
        flow.write(text + "# changed\n", name)
        assert f"Its copy of `{name}` differs" in flow(*run, exit=2).stderr
        assert f"refused. Its copy of `{name}` differs" in fleet.log(worker)
        if name != "code/lib/word.py":
            flow.write(text, name)
    shutil.copy(flow.folder / name, flow.folder / "copy" / name)
    assert "Restart it" in flow(*run, exit=2).stderr
    (flow.folder / "copy/prompt.md").unlink()
    assert "cannot read `prompt.md`" in flow(*run, exit=2).stderr
    assert api.calls == 1


def test_a_worker_without_the_key_or_the_database_says_so(fleet, flow, postgres):
    del fleet.worker_env["ANTHROPIC_API_KEY"]
    fleet.worker()
    assert "ANTHROPIC_API_KEY" in flow.refuses("prompt: Hello.", *fleet.flag)
    flow.env["FLOW_DATABASE_URL"] = postgres.new_database()
    assert "the submitter's FLOW_DATABASE_URL" in flow.refuses("prompt: Hello.", *fleet.flag)


def test_a_bad_setup_is_refused_before_anything_is_submitted(fleet, flow):
    nowhere = f"127.0.0.1:{free_port()}"
    assert "Cannot reach Temporal" in flow.refuses("prompt: Hello.", "--temporal", nowhere)
    assert "Cannot reach Temporal" in flow("worker", "--temporal", nowhere, exit=2).stderr
    assert "takes HOST:PORT" in flow.refuses("prompt: Hello.", "--temporal", f"http://{nowhere}")
    needs_input = "inputs: {a: {type: string}}\nprompt: '{{ inputs.a }}'"
    assert "-i a=VALUE" in flow.refuses(needs_input, *fleet.flag)
    flow.env["FLOW_TAKEOVER_SECONDS"] = "soon"
    assert "FLOW_TAKEOVER_SECONDS is `soon`" in flow.refuses("prompt: Hello.", *fleet.flag)
    flow.env["TEMPORAL_NAMESPACE"] = "absent"
    assert "TEMPORAL_NAMESPACE" in flow.refuses("prompt: Hello.", *fleet.flag)
    del flow.env["FLOW_DATABASE_URL"]
    assert "Set FLOW_DATABASE_URL" in flow.refuses("prompt: Hello.", *fleet.flag)


def test_a_worker_takes_say_with_a_hand_off_a_guard_and_an_import(fleet, flow, api):
    api.play(call(use("transfer_to_billing")), say("first"), say("second"))
    flow.write("agents: {billing: {description: Refunds., system: You bill.}}", "lib.yaml", head="")
    shutil.copytree(flow.folder, copy := flow.folder.with_name(f"{flow.folder.name}-copy"))
    guards = """guards: {input: [{block_when: "{{ text == 'RUDE' }}", reply: Be kind.}]}"""
    shutil.copy(flow.write(f"import: lib.yaml\nprompt: go\nhandoffs: billing\n{guards}"), copy)
    fleet.worker(cwd=copy)
    assert flow.json("run", "w.yaml", *fleet.flag)["output"] == "first"
    answers = [flow.json("resume", "last", "--say", text, *fleet.flag) for text in ("RUDE", "more")]
    assert [answer["output"] for answer in answers] == ["Be kind.", "second"]
    assert api.requests[2]["system"] == api.requests[1]["system"]
    flow.write("agents: {billing: {description: Refunds., system: You pay.}}", "lib.yaml", head="")
    assert "`lib.yaml` differs" in flow("run", "w.yaml", *fleet.flag, exit=2).stderr
