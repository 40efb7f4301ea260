"""A batch knows its rows and its spending again, whatever happens between its starts."""

import csv
import shutil
import signal
import sys

import pytest
from support.batches import out
from support.driver import wait_for
from support.standin import Error, call, prompt, say, turn, use

pytestmark = pytest.mark.slow
PAY = """
    inputs: {id: {type: string}, amount: {type: number, default: 1}}
    tools: {pay: {python: kit.py:mark}}
    steps:
      pay: {call: pay, with: {word: "{{ inputs.id }}"}}
      thank: {needs: pay, prompt: "{{ inputs.amount }}", max_tokens: 50}
"""
BATCH = ("batch", "w.yaml", "rows.csv", "-o", "out.jsonl")
KEEP = ("--if-changed", "keep")
REFUSED = Error(400, "invalid_request_error")


def batch(flow, rows, *options, workflow=PAY, **expected):
    flow.write(workflow)
    flow.write(rows, "rows.csv")
    return flow(*BATCH, "--concurrency", 1, *options, **expected)


def test_rows_are_their_typed_inputs_with_defaults_filled_in(flow):
    batch(flow, "id,amount\nORD-142986,10.00\nORD-228325,\n")
    batch(flow, "amount,id\n1,ORD-228325\n10,ORD-142986\n2,ORD-228325\n")
    assert flow.effects() == ["ORD-142986", "ORD-228325", "ORD-228325"]


@pytest.mark.parametrize(
    ("workflow", "header", "options", "named"),
    [
        (PAY.replace("inputs: {", "inputs: {town: {}, "), "id", (), "`inputs.town`"),
        (PAY.replace("default: 1", "default: 2"), "id", (), "`inputs.amount`"),
        (PAY, "id", ("-i", "amount=5"), "`inputs.amount`"),
        (PAY.replace("{id:", "{who:").replace(".id", ".who"), "who", (), "`inputs.who`"),
        (PAY + "    name: other\n", "id", (), "`w.yaml`"),
    ],
    ids=["new input", "default", "-i", "renamed input", "name"],
)
def test_a_change_of_the_inputs_is_a_change_of_the_workflow(flow, workflow, header, options, named):
    batch(flow, "id,town\nann,Rome\nbob,Oslo\n")
    rows = f"{header},town\ncy,Bern\nbob,Oslo\nann,Rome\n"
    before = out(flow, "run")
    assert named in batch(flow, rows, *options, workflow=workflow, exit=2).stderr
    batch(flow, rows, *options, *KEEP, workflow=workflow)
    assert flow.effects() == ["ann", "bob", "cy"] and out(flow, "run")[1:] == before[::-1]


def test_another_file_is_a_change_and_another_store_is_refused(flow):
    batch(flow, "id\nann\n")
    shutil.copy(flow.folder / "w.yaml", flow.folder / "pay.yaml")
    assert "`pay.yaml`" in flow("batch", "pay.yaml", *BATCH[2:], exit=2).stderr
    flow.env["FLOW_HOME"] = "elsewhere"
    assert "FLOW_HOME" in flow(*BATCH, "--if-changed", "rerun", exit=2).stderr
    assert flow.effects() == ["ann"]


def test_another_store_is_refused_after_a_kill_too(flow):
    flow.write("import os, kit\ndef pay(word: str):\n    kit.mark(word)\n    os._exit(9)", "t.py")
    batch(flow, "id\nann\n", workflow=PAY.replace("kit.py:mark", "t.py:pay"), exit=9)
    flow.env["FLOW_HOME"] = "elsewhere"
    assert "cut off" in flow(*BATCH, exit=2).stderr and flow.effects() == ["ann"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_pruning_repeats_no_row_and_frees_no_budget(flow, api, name):
    api.play(say('{"n": "=1"}', output_tokens=50))
    workflow = PAY.replace("max_tokens: 50", "max_tokens: 50, output: {type: object}")
    options = ("-o", name, "--token-budget", 230)
    batch(flow, "id\nann\nbob\n", *options, workflow=workflow)
    before = (flow.folder / name).read_bytes()
    assert len(flow.json("trace", "prune", "--keep", 0)["deleted"]) == 2
    flow(*BATCH, *options)
    assert (flow.folder / name).read_bytes() == before and flow.effects() == ["ann", "bob"]
    batch(flow, "id\ncy\ndee\n", *options, workflow=workflow, exit=1)
    assert api.billed <= 230
    batch(flow, "id\nann\n", *options, workflow=workflow, exit=1)
    assert flow.effects().count("ann") == 1
    with open(flow.folder / name, encoding="utf-8-sig") as file:
        assert "ran before" in "".join(list(csv.reader(file))[-1])


def test_pruning_spares_an_unfinished_batch_unless_it_is_named(flow, api):
    api.play(say("ok"), REFUSED)
    batch(flow, "id\nann\nbob\n", exit=1)
    assert list(flow.json("trace", "prune", "--keep", 0)["spared"].values()) == ["batch"] * 2
    label = flow.json("trace", "list")[0]["labels"]["batch"]
    assert len(flow.json("trace", "prune", "--label", f"batch={label}")["deleted"]) == 2
    flow(*BATCH, "--retry-failed", exit=1)
    assert flow.effects() == ["ann", "bob"]


@pytest.mark.parametrize("step", ["pay", "moved"])
def test_keep_goes_on_with_a_failed_row_and_repeats_no_effect(flow, api, step):
    api.play(REFUSED, REFUSED, say("ok"))
    batch(flow, "id\nann\n", exit=1)
    [first] = out(flow, "run")
    edited = PAY.replace("pay: {call", f"{step}: {{call").replace("needs: pay", f"needs: {step}")
    batch(flow, "id\nann\n", *KEEP, workflow=edited + "    # 1\n", exit=1)
    assert out(flow, "run")[0] in flow("resume", first, exit=2).stderr
    batch(flow, "id\nann\n", *KEEP, workflow=PAY)
    assert flow.effects() == ["ann"]
    flow("replay", first, exit=130)
    flow("replay", "last")


def test_keep_asks_before_an_effect_that_an_edit_has_changed(flow, api):
    def script(request):
        return REFUSED if turn(request) else call(use("pay", word=prompt(request)))

    api.script, tools = script, "inputs: {id: {}}\ntools: {pay: {python: kit.py:mark}}\n"
    batch(flow, "id\nann\n", workflow=tools + "prompt: '{{ inputs.id }}'", exit=1)
    batch(flow, "id\nann\n", *KEEP, workflow=tools + "prompt: '{{ inputs.id }}!'", exit=1)
    assert (out(flow, "reason"), flow.effects()) == (["approval"], ["ann"])


def test_keep_leaves_a_call_in_doubt_in_doubt(flow):
    workflow = PAY.replace("kit.py:mark", "kit.py:block, timeout: 0.1")
    batch(flow, "id\nann\n", workflow=workflow, exit=1)
    batch(flow, "id\nann\n", *KEEP, exit=1)
    assert out(flow, "reason") == ["in_doubt"]
    flow("resume", "last", "--skip")
    flow(*BATCH, *KEEP)
    assert flow.effects() == ["ann"]


@pytest.mark.parametrize("entry", ["a.txt", "'{{ inputs.id }}'"])
def test_an_edited_attachment_is_a_change(flow, api, entry):
    api.script = lambda request: say(prompt(request).split("\n")[1])
    workflow = f"inputs: {{id: {{type: string}}}}\nprompt: read\nattach: [{entry}]"
    flow.write("first", "a.txt")
    batch(flow, "id\na.txt\n", workflow=workflow)
    flow("trace", "prune", "--keep", 0)
    flow.write("second", "a.txt")
    assert "`a.txt`" in flow(*BATCH, exit=2).stderr
    for _ in range(2):
        flow(*BATCH, "--if-changed", "rerun")
    assert (out(flow, "output"), api.calls) == (["second"], 2)


def test_a_missing_attachment_of_any_row_is_found_before_it_costs(flow, api):
    flow.write("text", "a.txt")
    workflow = "inputs: {id: {type: string}}\nprompt: read\nattach: ['{{ inputs.id }}']"
    message = batch(flow, "id\na.txt\nb.txt\n", workflow=workflow, exit=2).stderr
    assert "row 3" in message and "`b.txt`" in message and api.calls == 0


def test_a_row_that_began_with_no_budget_is_held_to_a_later_one(flow, api):
    workflow = PAY.replace("kit.py:mark", "kit.py:mark, approval: required")
    batch(flow, "id\nann\n", workflow=workflow, exit=1)
    flow(*BATCH, "--token-budget", 10, exit=1)
    flow("resume", "last", "--approve", exit=3)
    assert api.calls == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_lets_the_calls_in_flight_finish(flow, api):
    flow.write(PAY.replace("kit.py:mark", "kit.py:block"))
    flow.write("id\nann\nbob\n", "rows.csv")
    child = flow.start(*BATCH, "--concurrency", 1)
    wait_for(flow.effects)
    child.send_signal(signal.SIGTERM)
    assert "Waiting up to 8 s" in next(line for line in child.stderr if "Waiting" in line)
    flow.write("", "go")
    assert (child.wait(30), out(flow, "status"), api.calls) == (130, ["interrupted"] * 2, 0)
    flow(*BATCH)
    assert flow.effects() == ["ann", "bob"]
