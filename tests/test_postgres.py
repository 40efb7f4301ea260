"""The trace store in PostgreSQL, against a real server."""

import asyncio
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.driver import wait_for
from support.fleet import database, outcome, postgres  # noqa: F401
from support.servers import PASSWORD, Standby, free_port, sql
from support.standin import call, say, use

from flowengine.compiler.workflows import compile_file
from flowengine.errors import TraceError
from flowengine.runs import launch
from flowengine.trace.journal import Observer
from flowengine.trace.postgres import open_store
from flowengine.trace.postgres_schema import prepare
from flowengine.trace.postgres_session import Address, Session
from flowengine.trace.store import RunBusy, RunExists

# ruff: noqa: F811
pytestmark = pytest.mark.servers

AGENT = "prompt: Go.\ntools:\n  mark: {python: 'kit.py:mark'}\n"
BLOCKING = """
    tools:
      block: {python: 'kit.py:block'}
    steps:
      hold: {call: block, with: {word: once}}
"""


def line(seq, kind="user_said", **fields):
    event = {"seq": seq, "time": "2026-01-01T00:00:00+00:00", "type": kind, "at": "", **fields}
    return json.dumps(event).encode() + b"\n"


def first_line(run):
    about = {"format": 1, "run": run, "name": "w", "workflow": "w.yaml"}
    return line(1, "run_started", **about, inputs={}, sources={})


def test_every_trace_command_works_and_no_trace_file_is_written(flow, api, database):
    api.play(call(use("mark", word="a")), say("first \x00 \u2028 é"), say("second"))
    first, second = flow.run(AGENT)["run"], flow.run(AGENT)["run"]
    assert [row["run"] for row in flow.json("trace", "list")] == [second, first]
    assert "second" in flow("trace", "show", "last").stdout
    assert "marked a" in flow("trace", "show", first[:8]).stdout
    assert "second" in flow("trace", "diff", first, second, exit=None).stdout
    assert "mark" in flow("trace", "stats").stdout
    flow("trace", "view", first, "-o", "page.html")
    assert "marked a" in (flow.folder / "page.html").read_text(encoding="utf-8")
    assert flow.json("replay", first)["output"] == "first \x00 \u2028 é"
    assert flow.json("fork", first)["output"] == "first \x00 \u2028 é"
    flow("trace", "prune", "--keep", "1")
    assert len(flow.json("trace", "list")) == 1
    assert not database.events(run=first)
    assert not (flow.folder / ".flow").exists()


def test_a_run_exports_to_the_ordinary_trace_file(flow, api, database):
    api.play(call(use("mark", word="a")), say("done"))
    flow.run(AGENT)
    flow("trace", "export", "last", "-o", "copy.jsonl")
    stored = b"".join(row for (row,) in database.sql("SELECT line FROM flow_lines ORDER BY seq"))
    assert (flow.folder / "copy.jsonl").read_bytes() == stored
    del flow.env["FLOW_DATABASE_URL"]
    assert flow.json("replay", "copy.jsonl")["output"] == "done"


def test_a_live_run_is_refused_and_a_killed_one_resumes_in_doubt(flow, database):
    flow.write(BLOCKING)
    running = flow.start("run", "w.yaml")
    wait_for(flow.effects)
    assert "Another process is still running" in flow("resume", "last", exit=2).stderr
    assert flow.json("trace", "list")[0]["status"] == "running"
    running.kill()
    wait_for(lambda: flow.json("trace", "list")[0]["status"] == "unfinished")
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt"
    (flow.folder / "go").touch()
    assert flow.json("resume", "last", "--rerun")["output"] == "marked once"
    assert flow.effects() == ["once", "once"]


def test_a_run_outlasts_a_crash_of_the_database_and_keeps_its_lock(flow, database, postgres):
    flow.write(BLOCKING)
    running = flow.start("run", "w.yaml", "--json")
    wait_for(flow.effects)
    postgres.stop()
    postgres.start()
    wait_for(lambda: flow.json("trace", "list")[0]["status"] == "running")
    postgres.stop()
    (flow.folder / "go").touch()  # Its result is ready while the database is down.
    postgres.start()
    assert outcome(running)["output"] == "marked once"
    assert flow.effects() == ["once"]


def test_a_writer_that_slept_through_a_takeover_writes_nothing_more(flow, database, postgres):
    flow.write(BLOCKING + "      next: {call: block, with: {word: twice}, needs: [hold]}\n")
    running = flow.start("run", "w.yaml", "--json")
    wait_for(flow.effects)
    running.send_signal(signal.SIGSTOP)
    postgres.stop()  # Its lock goes with its connection.
    postgres.start()
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt"
    before = database.events()
    (flow.folder / "go").touch()
    running.send_signal(signal.SIGCONT)
    assert "another process has taken it over" in outcome(running, exit=1)["error"]
    assert database.events() == before
    assert flow.effects() == ["once"]


def test_a_writer_replaced_just_after_tool_started_does_not_start_the_tool(here, database):
    class Usurper(Observer):
        def event(self, event):
            if event.type == "tool_started":
                database.sql("UPDATE flow_runs SET writer = NULL")

    setup = launch.Setup(store=open_store(database.url), observers=[Usurper()])
    (here.folder / "go").touch()
    result = asyncio.run(launch.start(compile_file(here.write(BLOCKING)), {}, setup).execute())
    assert (result.status, here.effects()) == ("failed", [])


def test_one_writer_at_a_time(database):
    store = open_store(database.url)
    store.create("r").close()  # A start that died before its first line leaves the id free.
    old = store.create("r")
    old.append(1, first_line("r"))
    old.append(1, first_line("r"))  # as when the answer was lost
    for refused in (store.create, store.reopen, store.delete):
        with pytest.raises(RunBusy):
            refused("r")
    old.close()
    with pytest.raises(RunExists):
        store.create("r")
    trace, new = store.reopen("r")
    assert len(trace.events) == 1
    for replaced in (lambda: old.append(2, line(2, text="old")), old.sync):
        with pytest.raises(TraceError):
            replaced()
    lines = [line(seq, text="é" * seq) for seq in range(2, 1100)]
    for seq, text in enumerate(lines, 2):
        new.append(seq, text)
    new.close()
    assert list(store.lines("r", after=1)) == lines


def test_listing_pages_through_many_runs_without_reading_their_lines(database):
    store = open_store(database.url)
    opening = json.dumps({"time": "t", "name": "w", "workflow": "w.yaml"})
    database.sql(
        """INSERT INTO flow_runs (run, started, lines, opening, latest)
        SELECT lpad(n::text, 4, '0'), to_timestamp(n / 7), 1, %s, %s
        FROM generate_series(1, 1234) AS n""",
        *(opening, '{"time": "t"}'),
    )
    assert [int(summary.run) for summary in store.summaries()] == list(range(1234, 0, -1))
    assert sorted(store.ids("123")) == ["1230", "1231", "1232", "1233", "1234"]
    assert store.ids("%") == store.ids("\x00") == []


def test_first_starts_at_the_same_time_create_one_schema(database):
    address = Address(database.url)
    sessions = [Session(address) for _ in range(8)]
    for session in sessions:
        session.rows("SELECT")
    with ThreadPoolExecutor(len(sessions)) as threads:
        list(threads.map(lambda session: prepare(session, address), sessions))
    assert database.sql("SELECT version FROM flow_schema ORDER BY 1") == [(1,), (2,), (3,)]


def test_a_later_schema_is_refused_by_name(flow, api, database):
    flow("trace", "list")
    database.sql("UPDATE flow_schema SET version = 4")
    assert "has schema version 4, and this flowengine reads" in flow.refuses(AGENT)


def test_no_message_or_trace_holds_the_password(flow, api, database, postgres):
    done = flow("run", flow.write(AGENT), "--json")
    assert f"127.0.0.1:{postgres.port}" in json.loads(done.stdout)["trace"]
    assert PASSWORD not in done.stdout + done.stderr + json.dumps(database.events())
    faults = {
        postgres.url(password=PASSWORD + "x"): "password authentication failed",
        postgres.url("absent"): 'database "absent" does not exist',
        f"postgresql://flow:{PASSWORD}@127.0.0.1:{free_port()}/x": "Cannot reach the database",
        postgres.url(password=f"a@{PASSWORD}"): "as %40",
        postgres.url(password=f"a/{PASSWORD}"): "as %40",
        postgres.url(password=f"%zz{PASSWORD}"): "as %40",
        postgres.url().replace("postgresql", "mysql"): "is no PostgreSQL URL",
    }
    for flow.env["FLOW_DATABASE_URL"], cause in faults.items():
        message = flow.refuses(AGENT)
        assert cause in message and PASSWORD not in message


def test_a_standby_is_read_and_a_list_of_hosts_leads_to_the_primary(flow, database, postgres):
    first = flow.run("steps: {one: {set: 1}}")["run"]
    with Standby(postgres) as standby:
        sql(standby.url(), "SELECT pg_wal_replay_pause()")
        alone = database.url.replace(f":{postgres.port}", f":{standby.port}")
        flow.env["FLOW_DATABASE_URL"] = alone
        assert [row["run"] for row in flow.json("trace", "list")] == [first]
        assert flow.json("replay", first)["output"] == 1
        assert "is read-only, as a standby is" in flow.refuses("steps: {one: {set: 1}}")
        both = alone.replace(f":{standby.port}", f":{standby.port},127.0.0.1:{postgres.port}")
        flow.env["FLOW_DATABASE_URL"] = both
        assert flow.run("steps: {two: {set: 2}}")["output"] == 2
        assert len(flow.json("trace", "list")) == 2


@pytest.mark.parametrize("reconnects", [True, False])
def test_a_run_waits_while_the_database_is_read_only(flow, database, postgres, reconnects):
    def set_read_only(value):
        sql(postgres.url(), f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        sql(postgres.url(), "SELECT pg_reload_conf()")

    flow.write(BLOCKING)
    running = flow.start("run", "w.yaml", "--json")
    wait_for(flow.effects)
    set_read_only("on")
    try:
        if reconnects:
            ours = "pg_stat_activity WHERE application_name = 'flowengine'"
            database.sql(f"SELECT pg_terminate_backend(pid) FROM {ours}")
        (flow.folder / "go").touch()
        time.sleep(1.5)
        assert not database.events("tool_finished")
    finally:
        set_read_only("off")
    assert (outcome(running)["output"], flow.effects()) == ("marked once", ["once"])


@pytest.mark.parametrize(
    ("default", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
def test_commits_are_synchronous_whatever_the_default(flow, database, default, used):
    name = database.url.rpartition("/")[2]
    database.sql(f"ALTER ROLE flow IN DATABASE {name} SET synchronous_commit = {default}")
    flow("trace", "list")
    database.sql(
        "ALTER TABLE flow_lines ADD how text DEFAULT current_setting('synchronous_commit')"
    )
    flow.run("steps: {one: {set: 1}}")
    assert database.sql("SELECT DISTINCT how FROM flow_lines") == [(used,)]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
def test_any_database_encoding_holds_any_text(flow, postgres, encoding):
    flow.env["FLOW_DATABASE_URL"] = postgres.new_database(f"ENCODING {encoding} TEMPLATE template0")
    run = flow.run("name: Köln 東京 🚲\nsteps: {end: {fail: ошибка 🚲}}", exit=1)["run"]
    assert "Köln 東京 🚲" in flow("trace", "list").stdout
    assert "ошибка 🚲" in flow("trace", "show", run[:8]).stdout
    assert "no run" in flow("trace", "show", "🚲", exit=2).stderr
    flow.write("{}\n", "строки.jsonl")
    flow.write("steps: {one: {set: 🚲}}")
    flow("batch", "w.yaml", "строки.jsonl", "-o", "🚲.jsonl")
    assert "🚲.jsonl" in flow.json("trace", "list")[0]["labels"]["out"]
