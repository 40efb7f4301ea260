"""The workflows in `workflows/`, and the tools that they bind."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.driver import ROOT
from support.standin import call, results, say, turn, use, words

WORKFLOWS = ROOT / "workflows"


@pytest.fixture
def examples(flow):
    for folder in ("workflows", "tools"):
        unwanted = shutil.ignore_patterns("*.sqlite3*", "__pycache__")
        shutil.copytree(ROOT / folder, flow.folder / folder, ignore=unwanted)
    return flow


def refunds(flow):
    with closing(sqlite3.connect(flow.folder / "tools/data/orders.sqlite3")) as database:
        return database.execute("SELECT order_id, cents FROM refunds").fetchall()


def refunding(*requests):
    """A model that asks for these refunds, one a turn, and answers with the last result."""

    def script(request):
        if not turn(request):
            return call(use("transfer_to_billing"))
        if turn(request) > len(requests):
            return say(words(results(request)[0]["content"]))
        order, amount = requests[turn(request) - 1]
        return call(use("refund_order", order_id=order, amount=amount, reason="asked for"))

    return script


def test_every_example_passes_its_tests_with_no_key(examples):
    del examples.env["ANTHROPIC_API_KEY"]
    report = examples.json("test", "workflows")
    tested = {case["file"] for case in report["cases"] if case["status"] == "passed"}
    names = {path.name.partition(".")[0] for path in WORKFLOWS.glob("*.yaml")}
    assert tested == {f"workflows/{name}.test.yaml" for name in names}
    assert refunds(examples) == []


@pytest.mark.parametrize("path", sorted(WORKFLOWS.glob("recordings/*")), ids=lambda path: path.name)
def test_a_recording_is_of_the_embedded_model_and_replays_alone(flow, path):
    text = path.read_text(encoding="utf-8")
    assert json.loads(text.partition("\n")[0])["model"] == "local"
    assert not re.search(r"""["\s]/(home|root|tmp|Users|work)/|[A-Z]:\\\\""", text)
    del flow.env["ANTHROPIC_API_KEY"]
    result = flow.json("replay", shutil.copy(path, flow.folder))
    assert result["output"] == json.loads(text.splitlines()[-1])["output"]


def test_a_large_refund_waits_and_is_paid_once_even_across_a_crash(examples):
    examples.api.script = refunding(("A-1003", 46.5))
    waiting = examples.json("run", "workflows/support.yaml", exit=4)
    assert waiting["pending"][0]["arguments"]["customer_id"] == "C-1"
    assert not (examples.folder / "tools/data/orders.sqlite3").exists()
    examples("resume", "last", "--approve")

    trace = examples.folder / waiting["trace"]
    lines = trace.read_bytes().splitlines(keepends=True)
    cut = next(at for at, line in enumerate(lines) if b"Refunded $" in line)
    trace.write_bytes(b"".join(lines[:cut]))
    assert examples.json("resume", "last")["output"] == "Refunded $46.50 on order A-1003."
    assert refunds(examples) == [("A-1003", 4650)]


def test_the_database_refuses_what_a_model_should_not_ask_for(examples):
    asked = [("A-1004", 5), ("A-1002", 0.001), ("A-1002", -3), ("A-1001", 15), ("A-1001", 6)]
    examples.api.script = refunding(*asked)
    assert "has had its refund" in examples.json("run", "workflows/support.yaml")["output"]
    assert refunds(examples) == [("A-1001", 1500)]


@pytest.mark.sandbox
def test_the_fixer_repairs_a_repository(examples):
    source = examples.write("def add(a, b):\n    return a - b\n", "shop/sums.py")
    test = "from sums import add\n\ndef test_add():\n    assert add(2, 1) == 3\n"
    examples.write(test, "shop/test_sums.py")
    for arguments in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *arguments], cwd=source.parent, check=True)
    examples.api.play(
        say("I see nothing wrong."),
        call(use("repo__edit", path="sums.py", old="a - b", new="a + b")),
        call(use("repo__shell", command="git diff")),
        say("It subtracted."),
    )
    inputs = ["-i", "repo=shop", "-i", f"venv={sys.prefix}"]
    assert "1 passed" in examples.json("run", "workflows/fixer.yaml", *inputs)["output"]
    first, *_, last = examples.api.requests
    assert "assert 1 == 3" in words(first["messages"][0]["content"])
    assert "+    return a + b" in words(results(last)[0]["content"])
    events = map(json.loads, examples("trace", "export", "-o", "-").stdout.splitlines())
    assert {event["tool"] for event in events if event.get("idempotent")} == {"tests__shell"}


def test_the_test_files_in_the_manual_pass(examples):
    manual = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```yaml\n# (\w+\.test\.yaml)\n(.*?)```", manual, re.DOTALL)
    paths = [examples.write(text, f"workflows/{name}", head="") for name, text in blocks]
    assert examples.json("test", *paths)["counts"]["passed"] > len(blocks) > 0
