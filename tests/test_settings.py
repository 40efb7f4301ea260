"""What a command is started with: FLOW_… variables, and its standard streams."""

import os

import pytest
from support.standin import call, say, use

import flowengine

pytestmark = pytest.mark.slow
needs_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.mark.parametrize("value", ["soon", "nan", "inf", "1e999", "0", "-3"])
def test_python_refuses_a_malformed_idle_timeout(here, api, monkeypatch, value):
    monkeypatch.setenv("FLOW_IDLE_TIMEOUT", value)
    result = flowengine.run(here.write("prompt: hi"))
    assert result.status == "invalid" and f"FLOW_IDLE_TIMEOUT is `{value}`" in result.error
    assert (api.calls, here.stored()) == (0, b"")


@pytest.mark.parametrize(("name", "value"), [("FLOW_IDLE_TIMEOUT", "5m"), ("FLOW_HOME", "kit.py")])
def test_a_malformed_setting_is_refused_before_anything_runs(flow, api, name, value):
    flow.write("prompt: hi")
    flow.write("{}\n", "rows.jsonl")
    flow.write(f"{name}={value}\n", "settings.env")
    for command in ("run w.yaml", "batch w.yaml rows.jsonl --out out.jsonl", "serve w.yaml"):
        message = flow(*command.split(), "--env-file", "settings.env", exit=2).stderr
        assert f"{name} is `{value}`" in message
    assert (api.calls, flow.stored()) == (0, b"")


@needs_full_disk
def test_a_full_disk_under_standard_output_is_one_line_and_exit_1(flow):
    flow.write("steps: {one: {set: 1}}")
    with open("/dev/full", "w") as full:
        commands = ("run w.yaml", "graph w.yaml", "--help")
        children = [flow.start(*command.split(), stdout=full) for command in commands]
    run, graph, usage = (child.stderr.read().splitlines() for child in children)
    assert [child.wait() for child in children] == [1, 1, 1]
    assert graph == usage == [run[-2]]
    assert run[-2].startswith("Cannot write to standard output: No space left on device.")
    assert run[-1].startswith("completed: ") and "flow trace show" in run[-1]


@needs_full_disk
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_full_or_closed_standard_error_ends_no_run(flow, api, is_closed):
    flow.write('def shout() -> str:\n    """Shout."""\n    print("hey")\n    return "said"', "t.py")
    flow.write("prompt: go\ntools: {shout: {python: t.py:shout}}")
    api.play(call(use("shout")), say("ok"))
    with open("/dev/full", "w") as full:
        options = {"preexec_fn": lambda: os.close(2)} if is_closed else {}
        child = flow.start("run", "w.yaml", stderr=full, **options)
    assert (child.stdout.read(), child.wait()) == ("ok\n", 0)
    assert api.requests[-1]["messages"][-1]["content"][0]["content"] == "said"


def test_an_env_file_fills_a_variable_that_is_empty(flow):
    flow.env |= {"EMPTY": "", "FULL": "shell"}
    flow.write("EMPTY=first\nFULL=first\nLATER=\n", "a.env")
    flow.write("EMPTY=second\nLATER=second\n", "b.env")
    workflow = "steps: {all: {set: '{{ env.EMPTY }} {{ env.FULL }} {{ env.LATER }}'}}"
    run = flow.run(workflow, "--env-file", "a.env", "--env-file", "b.env")
    assert run["output"] == "first shell second"
    flow.write("NUL=a\0b\n" + "#\n" * 4, "a.env")
    assert "Cannot read a.env" in flow.refuses(workflow, "--env-file", "a.env")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such locale")
def test_text_is_utf_8_in_an_ascii_locale(flow):
    flow.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    flow.write("SIGN=€\n", "clés.env")
    workflow = """
        inputs: {city: {type: string}}
        tools: {echo: {description: Echo., command: [echo, "é {{ inputs.city }} {{ env.SIGN }}"]}}
        steps: {said: {call: echo}}
    """
    flow.write(workflow, "größe.yaml")
    child = flow.start("run", "größe.yaml", "-i", "city=東京", "--env-file", "clés.env")
    assert child.communicate()[0] == "é 東京 €\n"
    assert "größe.yaml".encode() in flow.stored()


def test_an_argument_that_is_not_utf_8_is_refused(flow):
    workflow = "inputs: {city: {type: string}}\nsteps: {one: {set: '{{ inputs.city }}'}}"
    run = flow.run(workflow, "-i", "city=K\udcf6ln", exit=2)
    assert "`city=K?ln` is not UTF-8" in run["error"] and not flow.stored()
