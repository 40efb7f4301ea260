import csv
import json
import signal
import sys
import threading

import pytest
from support.batches import COMMAND, ECHO, asked, echo, out, prepare
from support.driver import wait_for
from support.standin import Error, call, prompt, say, turn, use

MARKING = ECHO + "    tools: {mark: {python: kit.py:mark}}\n"


def mark_then_echo(request):
    return echo(request) if turn(request) else call(use("mark", word=prompt(request)))


def test_each_row_is_a_run_and_out_keeps_their_order(flow, api):
    prepare(flow, ["slow", "b", "bad", "d\u2028"])
    replies = {"slow": say("SLOW", delay=0.1), "bad": Error(400, "invalid_request_error")}
    api.script = lambda request: replies.get(prompt(request)) or echo(request)
    done = flow(*COMMAND, "--concurrency", 2, "--json", exit=1)
    results, summary = out(flow), json.loads(done.stdout)
    assert [result["output"] for result in results] == ["SLOW", "B", None, "D\u2028"]
    assert results[1] == flow.json("resume", results[1]["run"])
    batch = flow.events(results[0])[0]["labels"]["batch"]
    labels = {"batch": batch, "out": "out.jsonl", "row": "2"}
    assert flow.events(results[1])[0]["labels"] == labels
    assert summary["statuses"] == {"completed": 3, "failed": 1}
    assert summary["usage"]["total_tokens"] == api.billed
    assert summary["cost_usd"] == pytest.approx(sum(out(flow, "cost_usd")))
    assert api.most_in_flight <= 2
    assert "row 3 failed" in done.stderr and "--retry-failed" in done.stderr

    api.script = echo
    flow(*COMMAND, exit=1)
    assert api.calls == 4
    flow(*COMMAND, "--retry-failed")
    assert (api.calls, out(flow, "output")[2]) == (5, "BAD")


def test_rows_are_known_by_content_and_a_batch_by_its_out(flow, api):
    api.script = echo
    prepare(flow, "aab")
    flow(*COMMAND)
    first = out(flow, "run")
    prepare(flow, "bcaaa")
    flow(*COMMAND)
    assert asked(api) == list("aaabc") and out(flow, "output") == list("BCAAA")
    assert len(set(out(flow, "run"))) == 5 and set(first) < set(out(flow, "run"))
    flow(*COMMAND[:-1], "other.jsonl")
    assert api.calls == 10


def test_a_changed_workflow_is_neither_reused_nor_repeated_unasked(flow, api):
    api.script = lambda request: Error(400, "bad") if prompt(request) == "b" else echo(request)
    prepare(flow, "ab")
    flow(*COMMAND, exit=1)
    prepare(flow, "ab", ECHO.replace('}}"', '}}!"'))
    assert "a change to `w.yaml`" in flow(*COMMAND, exit=2).stderr
    flow(*COMMAND, "--if-changed", "keep")
    assert out(flow, "output") == ["A", "B!"]
    flow(*COMMAND, "--if-changed", "rerun")
    assert out(flow, "output") == ["A!", "B!"] and asked(api) == ["a", "a!", "b", "b!"]
    assert "`--model`" in flow(*COMMAND, "--model", "claude-haiku-4-5", exit=2).stderr


def test_a_row_resumed_by_hand_shows_its_new_result(flow, api):
    api.script = mark_then_echo
    prepare(flow, "ab", MARKING.replace("kit.py:mark", "kit.py:mark, approval: required"))
    assert "2 rows waiting" in flow(*COMMAND, exit=1).stderr
    flow("resume", out(flow, "run")[1], "--approve")
    flow(*COMMAND, exit=1)
    assert out(flow, "status") == ["waiting", "completed"] and flow.effects() == ["b"]


def test_a_raised_limit_lets_stopped_rows_go_on(flow, api):
    api.script = mark_then_echo
    prepare(flow, "ab", MARKING + "    stop: {max_turns: 1}\n")
    flow(*COMMAND, exit=1)
    assert out(flow, "reason") == ["max_turns"] * 2
    flow(*COMMAND, "--set", "stop.max_turns=2")
    assert out(flow, "output") == ["A", "B"] and api.calls == 4


@pytest.mark.parametrize(
    ("flag", "low", "high"), [("--token-budget", 300, 5000), ("--cost-budget", 0.003, 1)]
)
def test_a_budget_covers_all_rows_and_all_starts(flow, api, flag, low, high):
    api.script, words = echo, [f"w{n:02}" for n in range(20)]
    prepare(flow, words)
    for _ in range(2):
        summary = flow.json(*COMMAND, flag, low, exit=1)
        assert (api.billed if "token" in flag else summary["cost_usd"]) <= low
    assert set(out(flow, "status")) == {"completed", "stopped"}
    assert out(flow)[-1]["run"] is None and flag in summary["error"]
    flow(*COMMAND, flag, high)
    assert out(flow, "output") == [word.upper() for word in words]
    assert len([r for r in api.requests if r["max_tokens"] >= 20]) == 20


def test_a_lost_trace_repeats_no_row_and_a_damaged_trace_fails_one(flow, api):
    prepare(flow, "abc")
    flow(*COMMAND)
    missing, torn, damaged = (flow.folder / trace for trace in out(flow, "trace"))
    missing.unlink()
    torn.write_bytes(torn.read_bytes()[:30])
    damaged.write_bytes(damaged.read_bytes().splitlines(keepends=True)[0] + b"oops\n")
    flow(*COMMAND, exit=1)
    assert out(flow, "status") == ["completed", "completed", "failed"]
    assert "line 2 is damaged" in out(flow, "error")[2] and asked(api) == list("abc")


def test_what_cannot_work_is_refused_before_any_call(flow, api):
    prepare(flow, "a")
    before = (flow.folder / "rows.jsonl").read_text()
    for arguments, cause in [
        (["-o", "./rows.jsonl"], "would overwrite"),
        (["-o", "w.yaml"], "would overwrite"),
        (["-o", "nowhere/out.csv"], "no folder nowhere"),
        (["--model", "claude-unheard-of", "--cost-budget", 1], "price of `claude-unheard-of`"),
    ]:
        assert cause in flow(*COMMAND, *arguments, exit=2).stderr
    del flow.env["ANTHROPIC_API_KEY"]
    assert "ANTHROPIC_API_KEY" in flow.json(*COMMAND, exit=2)["error"]
    assert (flow.folder / "rows.jsonl").read_text() == before
    assert api.calls == 0 and not list(flow.folder.glob("*out*"))


def test_no_cell_of_a_csv_is_a_formula(flow):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@A1", "\t=1", " =1", "\uff1d1"]
    flow.write("""
        inputs: {status: {}}
        steps: {echo: {set: {"=key": "{{ inputs.status }}"}}}
    """)
    values = [*formulas, -5, "a;=1+1", "é\n- item"]
    flow.write("".join(json.dumps({"status": v, "=id": 1}) + "\n" for v in values), "rows.jsonl")
    flow(*COMMAND[:-1], "out.csv")
    with open(flow.folder / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    safe = [*(f"'{formula}" for formula in formulas), "-5", "a;'=1+1", "é\n- item"]
    safe[4] = "'\t'=1"
    assert [row["output.=key"] for row in rows] == [row["row.status"] for row in rows] == safe
    assert {(row["status"], row["'=id"]) for row in rows} == {("completed", "1")}


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_cut_off_and_started_again_it_repeats_nothing(flow, api, name):
    held, go = [], threading.Event()

    def script(request):
        if turn(request) and prompt(request) in "cd" and not go.is_set():
            held.append(request)
            go.wait(60)
        return mark_then_echo(request)

    api.script = script
    prepare(flow, "abcdef", MARKING)
    child = flow.start(*COMMAND, "--concurrency", 2)
    wait_for(lambda: len(held) == 2)
    assert "Another `flow batch`" in flow(*COMMAND, exit=2).stderr
    child.send_signal(getattr(signal, name))
    child.communicate()
    go.set()
    if name == "SIGINT":
        assert child.returncode == 130
        assert out(flow, "status") == ["completed"] * 2 + ["interrupted"] * 4
        assert out(flow, "turns") == [2, 2, 1, 1, 0, 0]
    else:
        assert not (flow.folder / "out.jsonl").exists()
        # This covers the recorded calls and one more, but not the two that were in flight.
        seen = sum(
            sum(event["usage"].values())
            for trace in flow.folder.glob(".flow/runs/*/trace.jsonl")
            for event in flow.events({"trace": trace}, "model_reply")
        )
        flow(*COMMAND, "--token-budget", seen + 800, exit=1)
        assert api.calls == 8
    flow(*COMMAND)
    assert out(flow, "output") == list("ABCDEF") and sorted(flow.effects()) == list("abcdef")
    assert api.calls == 12 + len(held)


@pytest.mark.parametrize("on_limit", ["stop", "wrap_up"])
def test_a_resume_of_a_row_leaves_the_spending_to_its_batch(flow, api, on_limit):
    api.script = mark_then_echo
    workflow = MARKING.replace(":mark}", ":mark, approval: required}")
    prepare(flow, "ab", workflow + f"    stop: {{on_limit: {on_limit}}}\n")
    flow(*COMMAND, "--token-budget", 50_000, exit=1)
    for run in out(flow, "run"):
        stopped = flow.json("resume", run, "--approve", exit=3)
        assert stopped["reason"] == "token_budget" and "`flow batch`" in stopped["error"]
    flow("resume", run, exit=3)
    assert api.calls == 2 and flow.effects() == ["a", "b"]
    flow(*COMMAND, "--token-budget", api.billed, exit=1)
    assert api.calls == 2
    flow(*COMMAND, "--token-budget", 50_000)
    assert out(flow, "output") == ["A", "B"] and flow.effects() == ["a", "b"]


def test_a_budget_counts_what_the_rows_spent_before_an_edit(flow, api):
    for edit in range(3):
        prepare(flow, map(str, range(40)), ECHO + f"    # {edit}\n")
        flow(*COMMAND, "--token-budget", 500, "--if-changed", "rerun", exit=1)
    assert 0 < api.billed <= 500


@pytest.mark.parametrize("entry", ["out.jsonl", "'{{ inputs.word }}'"])
def test_out_cannot_be_an_attachment(flow, entry):
    prepare(flow, ["out.jsonl"], ECHO + f"    attach: [{entry}]\n")
    kept = flow.write("data", "out.jsonl")
    assert "would overwrite" in flow(*COMMAND, exit=2).stderr and kept.read_text() == "data"
