"""`flow test` with recordings, and with a live model."""

import shutil
import signal

import pytest
from support.driver import wait_for
from support.standin import Error, call, say, turn, use

WORKFLOW = """
system: {file: system.md}
prompt: Mark it.
tools:
  mark: {python: ../kit.py:mark, approval: required}
"""
CASES = """
tools: {mark: live}
cases:
  marks:
    recording: recordings/marks.jsonl
    approvals: {mark: approve}
    expect: {called: {mark: {word: a}}, output: Done.}
"""


@pytest.fixture
def project(flow):
    flow.write(WORKFLOW, "flows/w.yaml")
    flow.write("You mark words.\nBe brief.\n", "flows/system.md")
    flow.write(CASES, "flows/w.test.yaml", head="")
    flow.api.script = lambda request: say("Done.") if turn(request) else call(use("mark", word="a"))
    return flow


def edit(flow, name, old, new):
    path = flow.folder / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_recording_replays_anywhere_with_no_key_and_no_tool(project):
    assert "flow test flows/w.test.yaml --record" in project("test", exit=2).stderr
    assert "wrote flows/recordings/marks.jsonl" in project("test", "--record").stdout
    recording = project.folder / "flows/recordings/marks.jsonl"
    assert project.folder.name not in recording.read_text()
    del project.env["ANTHROPIC_API_KEY"]
    assert project("replay", recording, "-q").stdout == "Done.\n"
    shutil.move(project.folder / "flows", project.folder / "moved")
    assert "passed    marks (recording)" in project("test").stdout
    assert (project.api.calls, project.effects()) == (2, ["a"])

    edit(project, "moved/system.md", "Be brief.", "Be thorough.")
    shown = project("test", exit=5).stdout
    assert "moved/system.md:2:1: the recording is outdated at `main/turn1`" in shown
    assert "-system: Be brief.\n" in shown
    assert "+system: Be thorough.\n" in shown
    assert "flow test moved/w.test.yaml -k marks --record" in shown


def test_a_replay_checks_approvals_and_real_tools_afresh(project):
    project("test", "--record")
    edit(project, "flows/w.yaml", ", approval: required", "")
    assert "the run never asked a person for this" in project("test", exit=1).stdout
    edit(project, "flows/w.test.yaml", "mark: live", "mark: real")
    edit(project, "kit.py", 'return f"marked {word}"', 'return f"noted {word}"')
    shown = project("test", exit=5).stdout
    assert "such as a tool's result, differs" in shown
    assert "noted a" in shown


def test_a_failed_run_leaves_the_recording_as_it_was(project):
    project("test", "--record")
    recording = project.folder / "flows/recordings/marks.jsonl"
    before = recording.read_bytes()
    project.api.play(Error(400, "invalid_request_error", "no credit"))
    shown = project("test", "--record", exit=1).stdout
    assert "no credit" in shown
    assert "flow resume" not in shown
    assert recording.read_bytes() == before


def test_a_recording_made_from_afar_under_another_model_holds_no_path(project):
    outer = project.folder
    project.folder = outer / "elsewhere"
    project.folder.mkdir()
    project("test", outer / "flows", "--record", "--model", "claude-haiku-4-5")
    project.folder = outer
    assert outer.name not in (outer / "flows/recordings/marks.jsonl").read_text()
    assert {request["model"] for request in project.api.requests} == {"claude-haiku-4-5"}
    project("test")


def test_a_call_step_of_a_sub_workflow_is_read_from_the_recording(flow):
    sub = """
    inputs: {word: {type: string}}
    tools: {mark: {python: kit.py:mark}}
    steps: {note: {call: mark, with: {word: "{{ inputs.word }}"}}}
    """
    flow.write(sub, "sub.yaml")
    flow.write("steps:\n  inner: {workflow: sub.yaml, with: {word: a}}")
    result = flow.json("run", "w.yaml")
    shutil.copy(flow.folder / result["trace"], flow.folder / "run.jsonl")
    cases = "cases: {again: {recording: run.jsonl, expect: {output: marked a}}}"
    flow.write(cases, "w.test.yaml", head="")
    flow("test")
    edit(flow, "w.yaml", "word: a", "word: b")
    assert "+arguments.word: b" in flow("test", exit=5).stdout
    assert flow.effects() == ["a"]


def test_live_repeats_are_held_to_a_pass_rate(flow):
    flow.write("prompt: Say yes.")
    cases = """
    cases:
      strict: {expect: {output: "yes"}, pass_rate: 1}
      lenient: {expect: {output: "yes"}}
      scripted: {script: [no]}
    """
    flow.write(cases, "w.test.yaml", head="")
    flow.api.script = lambda request: say("no" if flow.api.calls % 4 == 0 else "yes")
    report = flow.json("test", "--live", "--repeat", 4, "--pass-rate", 0.75, exit=1)
    assert [(case["status"], case["pass_rate"]) for case in report["cases"]] == [
        ("failed", 0.75),
        ("passed", 0.75),
        ("passed", 1),
    ]
    assert flow.api.calls == 8
    del flow.env["ANTHROPIC_API_KEY"]
    assert "ANTHROPIC_API_KEY" in flow("test", "--live", exit=2).stderr
    assert "goes with --live" in flow("test", "--model", "local", exit=2).stderr


@pytest.mark.slow
def test_an_interrupted_recording_writes_nothing(project):
    edit(project, "flows/w.yaml", "kit.py:mark", "kit.py:block")
    child = project.start("test", "--record")
    wait_for(project.effects)
    child.send_signal(signal.SIGINT)
    assert "Interrupted" in child.communicate(timeout=30)[0]
    assert child.returncode == 130
    assert not (project.folder / "flows/recordings").exists()


def test_what_a_recorded_fork_reused_counts_toward_a_limit(flow):
    tokens = flow.run("prompt: go")["usage"]["total_tokens"]
    flow("fork", "last")
    flow("trace", "export", "last", "-o", "fork.jsonl")
    for most, code in ((tokens, 0), (tokens - 1, 1)):
        case = f"cases: {{a: {{recording: fork.jsonl, expect: {{max_tokens: {most}}}}}}}"
        flow.write(case, "w.test.yaml", head="")
        flow("test", exit=code)
