"""A program that embeds the engine is left as it was."""

import json
import subprocess
import sys
import textwrap

import pytest
from support.driver import ROOT
from support.fleet import database, postgres  # noqa: F401
from support.standin import call, say, use
from test_otel import collector  # noqa: F401

import flowengine

HOST = """
    import asyncio, builtins, json, logging, os, signal, sys, threading, psutil, flowengine

    def state():
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        me = psutil.Process()
        return {
            "imports": [sys.path, sys.meta_path, sys.path_hooks, builtins.__import__],
            "names": [name for name in ("kit", "helper") if name in sys.modules],
            "signals": [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
            "handlers": [(it.name, h) for it in loggers for h in getattr(it, "handlers", ())
                         if not isinstance(h, logging.NullHandler) or it.name in ("mcp", "client")],
            "streams": [sys.stdin, sys.stdout, sys.stderr],
            "environment": dict(os.environ),
            "threads": threading.enumerate(),
            "children": me.children(recursive=True),
            "connections": me.net_connections("inet"),
            "files": me.open_files(),
            "loop": asyncio.get_event_loop(),
        }

    asyncio.set_event_loop(asyncio.new_event_loop())
    before = {name: repr(part) for name, part in state().items()}
    result = flowengine.run(sys.argv[1])
    changed = {name: repr(part) for name, part in state().items() if repr(part) != before[name]}
    print(json.dumps([result.status, result.error, changed]))
"""


def left_over(flow, workflow):
    flow.write(workflow, "agent/w.yaml")
    flow.write("from helper import WORD\ndef word() -> str:\n    return WORD", "agent/kit.py")
    flow.write("WORD = 'hello'", "agent/helper.py")
    command = [
        sys.executable,
        "-W",
        "error::ResourceWarning",
        "-c",
        textwrap.dedent(HOST),
        "agent/w.yaml",
    ]
    done = subprocess.run(command, cwd=flow.folder, env=flow.env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    status, error, changed = json.loads(done.stdout)
    assert status == "completed", error
    return changed


def test_nothing_is_changed_or_left_over(flow, api):
    api.play(call(use("word"), use("program")), say("ok"))
    program = json.dumps([sys.executable, "-c", "print(1)"])
    tools = f"{{word: {{python: kit.py:word}}, program: {{command: {program}}}}}"
    quotas = "{all: {per: day, cost_budget: 5}}"
    assert left_over(flow, f"prompt: go\ntools: {tools}\nquotas: {quotas}") == {}


@pytest.mark.slow
def test_nor_is_an_mcp_server_or_an_exporter(flow, collector):  # noqa: F811
    flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    server = json.dumps([sys.executable, str(ROOT / "tests/support/mcp_plain_server.py")])
    assert left_over(flow, f"prompt: go\ntools: {{shop: {{mcp: {{command: {server}}}}}}}") == {}
    assert collector.spans


@pytest.mark.servers
def test_nor_is_a_database(flow, database):  # noqa: F811
    assert left_over(flow, "prompt: go\nquotas: {all: {per: day, cost_budget: 5}}") == {}
    assert database.events("run_finished")


def test_a_tool_file_finds_its_neighbours_and_its_package(here):
    files = {
        "one/tool.py": "import shared\ndef f():\n    from shared import NAME\n    return NAME",
        "one/shared.py": "NAME = 'one'",
        "two/tool.py": "def f():\n    import shared\n    return shared.NAME",
        "two/shared.py": "NAME = 'two'",
        "src/shopkit/__init__.py": "",
        "src/shopkit/db/rows.py": "from shopkit import names\nROW = names.NAME",
        "src/shopkit/names.py": "NAME = 'deep'",
        "src/shopkit/tool.py": "import shopkit.db.rows\nfrom . import names\nfrom .db import rows\n"
        "def f():\n    return [shopkit.db.rows is rows, names.NAME, rows.ROW]",
        "my.tool.py": "import dataclasses\n@dataclasses.dataclass\nclass A:\n    x: 'int'\n"
        "def f():\n    return A(1)",
        "broken.py": "import os\nimport nobody_has_this",
    }
    for name, text in files.items():
        here.write(text, name)

    def run(reference):
        return flowengine.run(
            {"tools": {"t": {"python": reference}}, "steps": {"a": {"call": "t"}}}
        )

    path = list(sys.path)
    assert [run(f"{name}/tool.py:f").output for name in ("one", "two")] == ["one", "two"]
    assert run("src/shopkit/tool.py:f").output == [True, "deep", "deep"]
    assert run("my.tool.py:f").output == {"x": 1}
    assert run("two.tool:f").status == "failed"  # As a module, it has no neighbours.
    assert "at broken.py:2: ModuleNotFoundError" in run("broken.py:f").error
    assert sys.path == path and not {"shared", "tool", "shopkit", "two"} & sys.modules.keys()


def test_a_file_that_the_program_imports_is_that_very_module(here, monkeypatch):
    here.write("calls = []\ndef f():\n    calls.append(1)", "own_module.py")
    monkeypatch.syspath_prepend(here.folder)
    here.write("tools: {t: {python: own_module.py:f}}\nsteps: {a: {call: t}}")
    flowengine.run("w.yaml")
    assert sys.modules.pop("own_module").calls == [1]
