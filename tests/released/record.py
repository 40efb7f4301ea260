"""Records what a release stores, as a fixture that every later release must open.

    python tests/released/record.py PATH/TO/flow tests/released/format-N

The folder gets a project with its store, `runs.json` with each scenario's run, and the same
scenarios as a PostgreSQL dump. It needs PostgreSQL's programs on PATH.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import driver, released
from support.served import Served
from support.servers import Postgres
from support.standin import Error, StandIn


def record(flow, api):
    """Gives each scenario's run."""

    def command(*words, stdin=""):
        child = flow.start(*words, "--json", stdin=subprocess.PIPE)
        return json.loads(child.communicate(stdin)[0] or "{}").get("run")

    def last():
        return json.loads(flow.start("trace", "list", "--json").communicate()[0])[0]["run"]

    for name, text in released.FILES.items():
        flow.write(text, name)
    runs = {"chat": command("chat", "chat.yaml", stdin="second\n")}
    command("resume", runs["chat"], "--say", "third")
    runs["approval"] = command("run", "order.yaml")
    command("resume", runs["approval"], "--answer", "red")
    runs["fork"] = command("fork", runs["approval"], "--set", "steps.last.prompt=other")
    runs["stopped"] = command("run", "chat.yaml", "--set", "stop.max_turns=1")

    busy = Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
    api.play(busy, Error(400, "invalid_request_error"))
    runs["failed"] = command("run", "chat.yaml")
    api.script = released.script

    command("run", "pay.yaml", "-i", "id=dies")
    runs["doubt"] = command("resume", last())

    command("batch", "pay.yaml", "finished.csv", "-o", "finished.jsonl")
    budget = ("--token-budget", 100_000, "--concurrency", 1)
    command("batch", "pay.yaml", "unfinished.csv", "-o", "unfinished.jsonl", *budget)

    server = Served(flow, "pay.yaml")
    runs["served"] = server.run("pay", key="key-1", id="served")["run"]
    server.stop()

    api.script = released.desk_script
    runs["desk"] = command("run", "desk.yaml")
    command("resume", runs["desk"], "--approve", "--say", "rude")
    api.script = released.script
    return runs


def main(program, target):
    driver.FLOW[:] = [program]
    with StandIn(released.script) as api, Postgres() as postgres:
        for store in ("files", "postgres"):
            with tempfile.TemporaryDirectory() as folder:
                flow, kept = driver.Flow(Path(folder), api), Path(target, store)
                flow.env["FLOW_HOME"] = "store"
                if store == "postgres":
                    flow.env["FLOW_DATABASE_URL"] = url = postgres.new_database()
                runs = record(flow, api)
                litter = ("*.lock", ".gitignore", "__pycache__", "serve*.log", "kit.py", "*.cache")
                ignored = shutil.ignore_patterns(*litter, *released.FILES)
                shutil.copytree(folder, kept, ignore=ignored)
                (kept / "runs.json").write_text(json.dumps(runs, indent=2) + "\n")
        dump = ["pg_dump", "--no-owner", "--no-privileges", "--inserts", url]
        lines = subprocess.check_output(dump, text=True).splitlines(keepends=True)
        statements = [line for line in lines if not line.startswith(("--", "\\"))]
        (kept / "dump.sql").write_text("".join(statements))


if __name__ == "__main__":
    main(*sys.argv[1:])
