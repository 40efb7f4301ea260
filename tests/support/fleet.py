"""Fixtures for tests with real servers. A test module imports those that it uses."""

import json
import uuid

import pytest

from support.driver import wait_for
from support.servers import Postgres, Temporal, sql


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def temporal():
    with Temporal() as server:
        yield server


class Database:
    """What is stored, read without flowengine."""

    def __init__(self, url):
        self.url = url

    def sql(self, statement, *values):
        return sql(self.url, statement, values or None)

    def events(self, kind=None, run=None):
        if not self.sql("SELECT to_regclass('flow_lines')")[0][0]:
            return []
        rows = self.sql("SELECT run, line FROM flow_lines ORDER BY run, seq")
        events = [json.loads(line) | {"run": found} for found, line in rows if run in (None, found)]
        return [event for event in events if kind in (None, event["type"])]

    @property
    def only_run(self):
        [started] = wait_for(lambda: self.events("run_started"))
        return started["run"]


@pytest.fixture
def database(postgres, flow):
    """An empty database, which `flow` uses."""
    flow.env["FLOW_DATABASE_URL"] = postgres.new_database()
    return Database(flow.env["FLOW_DATABASE_URL"])


class Fleet:
    """A task queue of its own. Only its workers have the API key."""

    def __init__(self, flow, temporal):
        self.flow, self.flag = flow, ("--temporal", temporal.address)
        flow.env["FLOW_TASK_QUEUE"] = uuid.uuid4().hex
        self.worker_env = dict(flow.env)
        del flow.env["ANTHROPIC_API_KEY"]
        self._logs = {}

    def worker(self, *arguments, **options):
        path = self.flow.folder / f"worker{len(self._logs)}.log"
        with path.open("w") as log:
            options = {"env": self.worker_env, "stderr": log, **options}
            process = self.flow.start("worker", *self.flag, *arguments, **options)
        self._logs[process] = path
        wait_for(lambda: self.log(process), 60)
        assert "takes runs" in self.log(process), self.log(process)
        return process

    def take_over_soon(self):
        self.flow.env["FLOW_TAKEOVER_SECONDS"] = "6"

    def log(self, worker):
        text = self._logs[worker].read_text()
        assert "Traceback" not in text, text
        return text

    def run(self, workflow, *arguments, **options):
        return self.flow.run(workflow, *self.flag, *arguments, **options)

    def start(self, workflow, *arguments):
        self.flow.write(workflow)
        return self.flow.start("run", "w.yaml", "--json", *self.flag, *arguments)


@pytest.fixture
def fleet(flow, database, temporal):
    return Fleet(flow, temporal)


def outcome(process, exit=0):
    """The `--json` object of a process that was started."""
    out, err = process.communicate(timeout=120)
    assert process.returncode == exit and "Traceback" not in err, f"{out}\n{err}"
    return json.loads(out)
