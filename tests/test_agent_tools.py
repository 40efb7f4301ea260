"""An entry of `agents` as a tool, and `now`."""

import re

from support.standin import call, prompt, results, say, turn, use, words

DESK = """
    inputs: {town: {type: string, default: Bergen}}
    tools:
      scout: {agent: scout}
      mark: {python: kit.py:mark, approval: required}
    agents:
      scout:
        description: Looks into one question.
        system: You know {{ inputs.town }}.
        tools: [mark]
        stop: {max_turns: 2}
    steps:
      lead: {prompt: Plan., tools: [scout]}
"""


def desk(request):
    if turn(request):
        return say(f"{prompt(request)} {words(results(request)[0]['content'])}")
    if prompt(request) == "Plan.":
        return call(use("scout", task="Tides?"))
    return call(use("mark", word="tides"))


def test_it_has_its_own_conversation_and_goes_on_after_a_wait(flow, api):
    api.script = desk
    waiting = flow.run(DESK, exit=4)
    assert waiting["pending"][0]["at"] == "lead/turn1/call1/scout/main/turn1/call1"
    (tool,) = api.requests[0]["tools"]
    assert (tool["description"], tool["input_schema"]["required"]) == (
        "Looks into one question.",
        ["task"],
    )
    assert words(api.requests[1]["system"]) == "You know Bergen."
    result = flow.json("resume", "last", "--approve")
    assert result["output"] == flow.json("replay", "last")["output"] == "Plan. Tides? marked tides"
    assert (api.calls, result["usage"]["total_tokens"]) == (4, api.billed)
    assert "scout" in flow("graph", "w.yaml").stdout + flow("trace", "show").stdout


def test_a_test_scripts_it_and_a_step_calls_it(flow, api):
    flow.write(
        DESK.replace("{prompt: Plan., tools: [scout]}", "{call: scout, with: {task: Tides?}}")
    )
    case = "{script: {lead/scout/main: [At noon.]}, expect: {output: At noon.}}"
    flow.write(f"cases: {{asks: {case}}}", "w.test.yaml", head="")
    flow("test")


def test_what_cannot_work_is_refused(flow):
    assert "did you mean `scout`" in flow.refuses(DESK.replace("agent: scout", "agent: scuot"))
    assert "cycle: scout -> scout" in flow.refuses(DESK.replace("tools: [mark]", "tools: [scout]"))
    assert "args.task" in flow.refuses(DESK.replace("system:", "prompt:"))


def test_now_is_the_start_and_stays_through_a_resume_a_replay_and_a_fork(flow, api):
    first = flow.run("steps: {q: {ask: Why?}, a: {prompt: 'It is {{ now }}', needs: [q]}}", exit=4)
    trace = flow.folder / first["trace"]
    now = flow.events(first)[0]["now"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", now)
    trace.write_bytes(trace.read_bytes().replace(now.encode(), b"2020-02-02T20:20:20Z"))
    flow("resume", "last", "--answer", "So.")
    for command in ("replay", "fork", "fork"):
        flow(command, "last")
    assert [prompt(request) for request in api.requests] == ["It is 2020-02-02T20:20:20Z"]


def test_neither_a_model_nor_a_caller_chooses_a_workspaces_folder(flow):
    reader = """
        description: Reads a folder and reports.
        inputs: {where: {type: string}}
        prompt: Read.
        tools: {files: {workspace: {path: "{{ inputs.where }}"}}}
    """
    flow.write(reader, "reader.yaml")
    lead = "prompt: Go.\ntools: {reader: {workflow: reader.yaml}}"
    assert "a model could give `files` any folder" in flow.refuses(lead)
    assert "a caller could give `files` any folder" in flow("serve", "reader.yaml", exit=2).stderr
    flow.run(lead.replace("reader.yaml", "reader.yaml, with: {where: .}"))
    flow.write(reader.replace("type: string", "enum: [., docs]"), "reader.yaml")
    flow.run(lead)


def test_a_fork_says_that_it_reuses_a_write_and_the_env_file_is_out_of_sight(flow, api):
    flow.write("TOKEN=kept-from-the-model", "keys.txt")
    api.play(
        call(use("files__write", path="a.txt", text="A"), use("files__read", path="keys.txt")),
        say("ok"),
    )
    flow.run(
        "prompt: Go.\ntools: {files: {workspace: {path: ., write: true}}}", "--env-file", "keys.txt"
    )
    assert results(api.requests[1])[1]["is_error"] and b"kept-from" not in flow.stored()
    assert "note:" not in flow("fork", "last").stderr
    assert "reuse 1 write to a workspace" in flow("fork", "last", "--at", "main/turn2").stderr
