"""What each released format stored still shows, replays, resumes and forks."""

import json
import shutil
from pathlib import Path

import psycopg
import pytest
from support import branching, released
from support.fleet import postgres  # noqa: F401
from support.served import Served
from support.servers import sql
from support.standin import prompt

from flowengine.runs.pools import batch_pool
from flowengine.trace.events import EVENT_TYPES

FORMATS = sorted((Path(__file__).parent / "released").glob("format-*"))
EXITS = {"chat": 0, "approval": 4, "fork": 4, "stopped": 3, "failed": 1, "doubt": 4, "served": 0}
EXITS["desk"] = 0  # since format 2
LATER = [pytest.param(folder, marks=pytest.mark.slow) for folder in FORMATS[1:]]


@pytest.fixture(params=[FORMATS[0], *LATER], ids=lambda folder: folder.name)
def fixture(request):
    return request.param


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.servers)])
def runs(request, fixture, flow, api):
    """The recorded project in the test's folder. Gives each scenario's run."""
    shutil.copytree(fixture / request.param, flow.folder, dirs_exist_ok=True)
    for name, text in released.FILES.items():
        flow.write(text, name)
    flow.env["FLOW_HOME"], api.script = "store", released.script
    if request.param == "postgres":
        flow.env["FLOW_DATABASE_URL"] = url = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute((flow.folder / "dump.sql").read_text())
    (flow.folder / "effects.txt").write_text("dies dies-too\n")
    return json.loads((flow.folder / "runs.json").read_text())


def new_effects(flow):
    return (flow.folder / "effects.txt").read_text().split()[2:]


def batch(flow, name, *options, **expected):
    flow("batch", "pay.yaml", f"{name}.csv", "-o", f"{name}.jsonl", *options, **expected)
    return [json.loads(line) for line in (flow.folder / f"{name}.jsonl").read_text().splitlines()]


def test_the_fixtures_hold_every_type_of_event_that_a_command_records():
    traces = [trace for folder in FORMATS for trace in folder.rglob("trace.jsonl")]
    lines = [line for trace in traces for line in trace.read_bytes().splitlines()]
    assert {json.loads(line)["type"] for line in lines} == set(EVENT_TYPES) - {"answer_rejected"}


def test_every_run_shows_and_replays(flow, api, runs):
    assert len(flow.json("trace", "list")) == 6 + len(runs)
    for scenario, run in runs.items():
        shown = flow.json("trace", "show", run)
        replayed = flow.json("replay", run, exit=EXITS[scenario])
        assert shown["gaps"] == []
        assert (replayed["status"], replayed["output"]) == (shown["status"], shown["output"])
    flow("replay", runs["approval"], "--workflow", "order.yaml", exit=4)
    assert (api.calls, new_effects(flow)) == (0, [])


def test_every_run_resumes(flow, api, runs):
    assert flow.json("resume", runs["chat"], "--say", "fourth")["output"].endswith("first:4>")
    assert flow.json("resume", runs["fork"], "--deny", "no", exit=1)["turns"] == 2
    assert flow.json("resume", runs["approval"], "--approve")["output"] == "<paid red:0>"
    assert flow.json("resume", runs["stopped"], "--set", "stop.max_turns=2")["turns"] == 2
    assert flow.json("resume", runs["failed"])["turns"] == 2
    assert flow.json("resume", runs["doubt"], "--skip")["output"] == "<dies 1:0>"
    assert (api.calls, new_effects(flow)) == (6, ["red"])
    for scenario in ("chat", "approval", "stopped", "failed", "doubt"):
        flow("replay", runs[scenario])


@pytest.mark.parametrize("fixture", LATER, ids=lambda folder: folder.name)
def test_a_conversation_goes_on_after_a_hand_off_and_a_summary(flow, api, runs):
    api.script = released.desk_script
    flow("replay", runs["desk"], "--workflow", "desk.yaml")
    assert flow.json("resume", runs["desk"], "--say", "thanks")["output"] == "Paid."
    assert "All checked." in prompt(api.requests[-1]) and new_effects(flow) == []


def test_a_fork_reuses_what_was_made_of_a_recorded_error(flow, api, runs):
    assert flow.json("fork", runs["approval"], exit=4)["reason"] == "approval"
    assert flow.json("fork", runs["doubt"], exit=4)["reason"] == "in_doubt"
    assert (api.calls, new_effects(flow)) == (0, [])


def test_a_finished_batch_is_not_run_again(flow, api, runs):
    before = (flow.folder / "finished.jsonl").read_text().splitlines()
    after = batch(flow, "finished")
    assert [result["run"] for result in after] == [json.loads(line)["run"] for line in before]
    assert (api.calls, new_effects(flow)) == (0, [])


def test_an_unfinished_batch_goes_on(flow, api, runs):
    flow.write("", "fixed")
    results = batch(flow, "unfinished", "--retry-failed", exit=1)
    assert [result["reason"] for result in results] == [None, None, "in_doubt", None]
    assert (api.calls, new_effects(flow)) == (2, ["dee"])


def test_an_unfinished_batch_keeps_what_it_has_spent(flow, api, runs):
    flow.write("", "fixed")
    options = ("--retry-failed", "--token-budget", 60)  # `cy` has spent over half of it.
    assert "token_budget" in [row["reason"] for row in batch(flow, "unfinished", *options, exit=1)]
    assert api.calls == 0


@pytest.mark.servers
def test_what_workers_spent_of_a_batchs_budget_is_migrated(flow, postgres):  # noqa: F811
    flow.env["FLOW_DATABASE_URL"] = url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute((FORMATS[0] / "postgres" / "dump.sql").read_text())
    share = "SELECT flow_share('b', 'token_budget', %s, %s, %s, 0, 9000, NULL, NULL)"
    for run, spent, reserved in [("done", 100, 0), ("cut off", 20, 500)]:
        sql(url, share, (run, spent, reserved))
    flow("trace", "list")
    pool = batch_pool("b", "token_budget", 9000)
    assert sql(url, "SELECT id, spent FROM flow_ledger") == [(pool.id, 620)]


def test_an_idempotency_key_still_finds_its_run(flow, runs):
    response = Served(flow, "pay.yaml").start("pay", key="key-1", id="served")
    assert (response.json()["run"], new_effects(flow)) == (runs["served"], [])


def test_a_trace_that_is_cut_in_half_resumes(flow, api):
    trace, output = FORMATS[0] / "branching.jsonl", [["did fan-a", "did fan-b"], "did round-2"]
    assert flow.json("replay", trace)["output"] == [*output, "did boss"]
    lines = trace.read_bytes().splitlines(keepends=True)
    (flow.folder / "half.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    api.script = branching.script(0)
    assert flow.json("resume", "half.jsonl", "--skip")["output"] == [*output, "did boss"]
