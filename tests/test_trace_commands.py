"""`flow trace list`, `show`, `diff`, `stats`, `prune` and `export -o`."""

import json
import sys
import time

import pytest
from support.driver import wait_for
from support.standin import Error, call, say, use
from support.traces import NOON, Story

pytestmark = pytest.mark.slow
AGENT = """
    system: Be brief.
    prompt: go
    tools:
      mark: {python: kit.py:mark}
      block: {python: kit.py:block}
"""


def stored(flow, run, status="completed", reason=None, cost=0.01, **start):
    story = Story(run, **start).begin().turn("main/turn1", cost=cost, cache_read_input_tokens=10)
    story.call("main/turn1/call1", outcome="ok" if status == "completed" else "error")
    return (story.finish(status, reason=reason) if status else story).save(flow.folder)


def test_show_leads_with_the_outcome_and_opens_any_address(flow, api):
    api.play(call(use("mark", word="a")), call(use("mark", word="b")))
    run = flow.run(AGENT + "    stop: {max_turns: 2}\n", exit=3)
    text = flow("trace", "show").stdout
    assert text.startswith("■ stopped (max_turns)") and "--set stop.max_turns=4" in text
    assert 'mark(word="a")' in text and "→ marked a" in text and 'not run: mark(word="b")' in text
    shown = flow.json("trace", "show", run["trace"])
    for key in ("run", "status", "reason", "usage", "cost_usd", "turns"):
        assert shown[key] == run[key]
    assert [node["kind"] for node in shown["nodes"]] == ["step", "turn", "call", "turn"]

    turn = flow.json("trace", "show", "last", "--at", "main/turn2")
    assert turn["request"]["messages"] == api.requests[1]["messages"]
    assert turn["reply"]["content"][0]["input"] == {"word": "b"}
    text = flow("trace", "show", "last", "--at", "main/turn2").stdout
    assert text.index("Be brief.") < text.index("marked a") < text.index('"word": "b"')
    assert "`main/turn1`" in flow("trace", "show", "--at", "main/turn9", exit=2).stderr


def test_a_damaged_trace_shows_what_is_there_and_says_what_is_not(flow):
    path = stored(flow, "r1")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:3], b"{broken\n", *lines[4:-1], lines[-1][:25]]))
    text = flow("trace", "show", "r1").stdout
    assert text.startswith("… unfinished") and "→ seen" in text
    assert "line 4 is damaged" in text and "last line is cut off" in text and "no end" in text
    flow.write("prompt: go\n")
    assert "is it a trace file?" in flow("trace", "show", "w.yaml", exit=2).stderr


def test_diff_ignores_ids_and_leads_with_the_first_difference(flow, api):
    runs = []
    for word in "aab":
        api.play(call(use("mark", word=word)), say("ok"))
        runs.append(flow.run(AGENT)["run"])
    assert flow.json("trace", "diff", runs[0], runs[1])["same"]
    first, removed, added, *_ = flow("trace", "diff", runs[0]).stdout.splitlines()
    assert first == "First difference  main/turn1  reply"
    assert (removed, added) == ('  - mark({"word": "a"})', '  + mark({"word": "b"})')


def test_diff_finds_a_setting_that_a_resume_changed(flow, api):
    replies = [call(use("mark", word="a")), call(use("mark", word="b")), say("ok")]
    api.play(*replies)
    plain = flow.run(AGENT)["run"]
    api.play(replies[0], Error(400, "invalid_request_error"), *replies[1:])
    flow.run(AGENT, exit=1)
    flow("resume", "last", "--set", "max_tokens=77")
    (change,) = flow.json("trace", "diff", plain)["differences"]
    assert (change["at"], change["what"]) == ("main/turn2", "settings")
    assert change["b"]["max_tokens"] == 77


def test_diff_ignores_the_request_id_and_the_tries_of_an_error(flow, api):
    workflow = """
        steps:
          ask: {prompt: go, on_error: continue}
          note: {needs: [ask], set: "It said: {{ steps.ask.error }}"}
    """
    busy = Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
    runs = []
    for tries, message in enumerate(["no", "no", "never"]):
        refusal = Error(400, "invalid_request_error", message, {"request-id": f"id-{tries}"})
        api.play(*[busy] * tries, refusal)
        runs.append(flow.run(workflow)["run"])
    assert flow.json("trace", "diff", runs[0], runs[1])["same"]
    assert flow.json("trace", "diff", runs[0], runs[2])["first"]["what"] == "error"


def test_list_filters(flow):
    stored(flow, "old", began=NOON)
    stored(flow, "cut", "stopped", "max_turns", began=NOON + 60, labels={"batch": "b1"})
    stored(flow, "new", None, began=time.time() - 60, name="other\x1b[2J")

    def listed(*filters):
        return [run["run"] for run in flow.json("trace", "list", *filters)]

    assert listed("--status", "STOPPED", "--status", "unfinished") == ["new", "cut"]
    assert listed("--workflow", "./w.yaml", "--until", "1h", "-n", "1") == ["cut"]
    assert listed("--label", "batch=b1", "--reason", "max_turns") == ["cut"]
    assert listed("--since", "1h") == ["new"]
    _, new, cut, _ = flow("trace", "list").stdout.splitlines()
    assert "other\\x1b[2J" in new and "stopped (max_turns)" in cut and "$0.0100" in cut
    assert "7d" in flow("trace", "list", "--since", "yesterday", exit=2).stderr


def test_stats_never_counts_an_unknown_cost_as_nothing(flow):
    stored(flow, "a", cost=0.01)
    stored(flow, "b", "stopped", "max_turns", cost=0.03)
    stored(flow, "c", cost=None)
    stats = flow.json("trace", "stats")
    assert stats["cost_usd"] == {"total": 0.04, "median": 0.01, "p95": 0.03, "max": 0.03}
    assert (stats["runs"], stats["cost_unknown"], stats["cache_hit_rate"]) == (3, 1, 0.1)
    assert (stats["tools"]["look"]["errors"], stats["stop_reasons"]) == (1, {"end_turn": 3})
    assert {"status": "stopped", "reason": "max_turns", "runs": 1} in stats["outcomes"]
    text = flow("trace", "stats").stdout
    assert "$0.0400+" in text and "1 run of unknown cost" in text and "1 (33%)" in text


def test_prune_spares_what_waits_and_what_a_fork_needs(flow):
    stored(flow, "old")
    stored(flow, "source", began=NOON + 100)
    stored(flow, "waits", "waiting", "approval", began=NOON + 200, forked_from="source")
    stored(flow, "new", began=time.time() - 60)

    def left():
        return {path.name for path in (flow.folder / ".flow" / "runs").iterdir()}

    flow("trace", "prune", exit=2)
    assert "Would delete 1 run." in flow("trace", "prune", "--keep", "1", "--dry-run").stdout
    assert len(left()) == 4
    done = flow.json("trace", "prune", "--older-than", "1h")
    assert done["spared"] == {"waits": "waiting", "source": "forked"}
    assert left() == {"source", "waits", "new"}
    flow("trace", "prune", "--status", "waiting")
    assert left() == {"source", "new"}


def test_a_live_run_is_followed_to_its_end_and_never_pruned(flow, api):
    api.play(call(use("block", word="a")), say("ok"))
    flow.write(AGENT)
    run = flow.start("run", "w.yaml")
    wait_for(flow.effects)
    assert flow("trace", "show").stdout.startswith("● running")
    assert list(flow.json("trace", "prune", "--keep", "0")["spared"].values()) == ["running"]
    follower = flow.start("trace", "show", "--follow")
    while "block" not in (line := follower.stdout.readline()):
        assert line
    (flow.folder / "go").touch()
    assert "✓ completed" in follower.stdout.read() and run.wait() == follower.wait() == 0
    events = flow("trace", "show", "--follow", "--json").stdout.splitlines()
    assert json.loads(events[-1])["type"] == "run_finished"


def test_export_writes_the_trace_for_its_owner_alone(flow):
    path, copy = stored(flow, "r1"), flow.write("before", "copy.jsonl")
    assert flow.json("trace", "export", "r1", "-o", "copy.jsonl")["events"] == 7
    assert copy.read_bytes() == path.read_bytes()
    assert sys.platform == "win32" or copy.stat().st_mode & 0o777 == 0o600
    assert "Cannot write" in flow("trace", "export", "-o", "nowhere/x", exit=2).stderr
    assert "stored runs" in flow("trace", "export", "-o", path, exit=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_closed_pipe_gives_no_traceback(flow):
    Story().begin().turn("main/turn1", "line\n" * 100_000).save(flow.folder)
    child = flow.start("trace", "show", "--at", "main/turn1")
    assert child.stdout.readline()
    child.stdout.close()
    assert child.stderr.read() == ""


def test_prune_spares_a_run_that_a_server_has_queued(flow):
    result = flow.run("prompt: go")
    first = flow.events(result)[0] | {"labels": {"served": "http"}}
    (flow.folder / result["trace"]).write_text(json.dumps(first) + "\n")
    assert flow.json("trace", "prune", "--keep", 0)["spared"] == {result["run"]: "queued"}
    assert flow.json("trace", "prune", "--status", "queued")["deleted"] == [result["run"]]
