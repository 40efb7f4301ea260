"""`import`, and prompts that are lists."""

import json
import sys

import pytest
from support.standin import call, say, use, words

import flowengine

LIBRARY = """
    import: more/models.yaml
    secrets: [SHOP_TOKEN, GATEWAY_KEY]
    tools:
      mark: {python: ../kit.py:mark}
      shop:
        description: Ask the shop something.
        http: {url: "{{ env.SHOP_URL }}", headers: {Authorization: "{{ secrets.SHOP_TOKEN }}"}}
      broken: {python: missing.py:nothing}
    agents:
      clerk:
        system: [{file: clerk.md}, "It is {{ now[:2] }}."]
        attach: note.txt
        output: {file: answer.json}
        model: cheap
        tools: [mark]
    providers:
      gateway: {api: anthropic, base_url: "{{ env.GATEWAY }}", api_key: "{{ secrets.GATEWAY_KEY }}"}
"""
CLERK = "import: [lib/shop.yaml]\nsteps: {a: {agent: clerk, prompt: go}}"


@pytest.fixture
def team(here):
    here.write(LIBRARY, "lib/shop.yaml", head="")
    here.write("models: {cheap: claude-haiku-4-5}", "lib/more/models.yaml", head="")
    here.write("You are a clerk.\n", "lib/clerk.md")
    here.write("A NOTE", "lib/note.txt")
    here.write('{"type": "integer"}', "lib/answer.json")
    return here


def test_paths_are_the_librarys_and_what_is_unused_needs_nothing(team, api):
    api.play(call(use("mark", word="a")), say("3"), say("4"))
    assert team.run(CLERK)["output"] == 3
    request = api.requests[0]
    assert words(request["system"]) == "You are a clerk.\n\nIt is 20."
    assert request["model"] == "claude-haiku-4-5" and "A NOTE" in json.dumps(request)
    assert flowengine.load("w.yaml").warnings == []
    said = team("validate", ".").stdout
    assert "shop.yaml is valid as a library" in said and "w.yaml is valid." in said

    team.write("You are a clerk.\nBe brief.", "lib/clerk.md")
    assert "lib/clerk.md:2:1" in team("replay", "last", "--workflow", "w.yaml", exit=5).stderr
    for name in ("shop.yaml", "more/models.yaml", "clerk.md", "answer.json"):
        (team.folder / "lib" / name).unlink()
    assert team.json("replay", "last")["output"] == 3
    assert team.json("fork", "last", "--at", "a/turn2")["output"] == 4


def test_what_is_used_needs_its_secrets(team):
    said = team.refuses("import: lib/shop.yaml\nsteps: {a: {call: shop}}")
    assert "lib/shop.yaml:2:11: error: the secret `SHOP_TOKEN`" in said and "SHOP_URL" in said
    assert "GATEWAY" not in said.replace("GATEWAY_KEY]", "")
    said = team.refuses(CLERK, "--model", "cheap=gateway/claude-haiku-4-5")
    assert "the secret `GATEWAY_KEY`" in said and "`GATEWAY` is not set" in said
    assert "is a secret" in team.refuses(
        "import: lib/shop.yaml\nsteps: {a: {set: '{{ env.SHOP_TOKEN }}'}}"
    )


def test_a_single_agent_gets_the_tools_that_are_asked_for_and_not_those_that_came_along(team, api):
    team.run("import: [{file: lib/shop.yaml, only: mark}]\nprompt: go")
    team.run(
        "import: [{file: lib/shop.yaml, only: [clerk]}]\nprompt: go\ntools: {c: {agent: clerk}}"
    )
    assert [[tool["name"] for tool in r["tools"]] for r in api.requests] == [["mark"], ["c"]]


def test_two_ways_to_one_file_are_no_clash_and_set_reaches_an_imported_entry(team, api):
    api.play(call(use("mark", word="a")))
    both = CLERK.replace("[lib/shop.yaml]", "[lib/shop.yaml, ./lib/../lib/more/models.yaml]")
    assert team.run(both, "--set", "tools.mark.approval=required", exit=4)["reason"] == "approval"


def test_a_resume_obeys_an_approval_that_a_library_has_gained(team, api):
    api.play(say("hello"), call(use("mark", word="a")))
    team.run("import: [{file: lib/shop.yaml, only: mark}]\nprompt: go")
    team.write(
        LIBRARY.replace("py:mark}", "py:mark, approval: required}"), "lib/shop.yaml", head=""
    )
    team("resume", "last", "--say", "mark it", exit=4)
    assert team.effects() == []


def test_a_binding_that_moves_into_a_library_replays(team, api):
    api.play(call(use("mark", word="a")), say("ok"))
    team.run("prompt: go\ntools: {mark: {python: kit.py:mark}}")
    team.write("import: [{file: lib/shop.yaml, only: mark}]\nprompt: go")
    team("fork", "last", "--workflow", "w.yaml")
    assert (team.effects(), api.calls) == (["a"], 2)


def test_a_librarys_literal_credential_is_not_recorded_and_its_program_runs_beside_it(flow, api):
    program = json.dumps(
        [sys.executable, "-c", "import os; print(os.listdir(), os.environ['A_TOKEN'])"]
    )
    keys = "cwd: data, env: {A_TOKEN: literal-0123456789}, approval: required"
    tool = f"{{command: {program}, {keys}}}"
    flow.write(f"tools: {{t: {tool}}}", "lib/t.yaml", head="")
    flow.write("", "lib/data/here.txt")
    flow.run("import: lib/t.yaml\nsteps: {a: {call: t}}", exit=4)
    assert "here.txt'] [secret A_TOKEN]" in flow.json("resume", "last", "--approve")["output"]
    assert b"literal-0123456789" not in flow.stored()


@pytest.mark.parametrize(
    ("library", "workflow", "said"),
    [
        (
            "tools: {t: {python: a.py:f, timout: 3}}",
            "",
            "lib/a.yaml:1:29: error: unknown key `timout`",
        ),
        ("prompt: go", "", "lib/a.yaml:1:1: error: unknown key `prompt`"),
        ("import: ../w.yaml", "", "in a cycle: w.yaml -> lib/a.yaml -> w.yaml"),
        ("import: shp.yaml", "", "did you mean `shop.yaml`?"),
        ("import: [{file: shop.yaml, only: [clerc]}]", "", "did you mean `clerk`?"),
        ("import: [3]", "", "this names no file to import"),
        (
            "import: shop.yaml\nmodels: {cheap: local}",
            "",
            "also defined at lib/more/models.yaml:1:10",
        ),
        ("agents: {a: {}}", "agents: {a: {}}", "w.yaml:4:10: error: the agent `a` is also defined"),
        ("agents: {b: {system: '{{ inputs.who }}'}}", "handoffs: b", "lib/a.yaml:1:33: error"),
        ("agents: {billing: {}}", "handoffs: biling", "did you mean `billing`?"),
        ("", "system: [a, [b]]", "or a list of those"),
    ],
)
def test_an_error_has_its_file_and_line(team, library, workflow, said):
    team.write(library, "lib/a.yaml", head="")
    team.write(f"import: lib/a.yaml\nprompt: go\n{workflow}")
    assert said in flowengine.run("w.yaml").error


def test_a_part_of_a_prompt_may_be_empty_and_may_read_a_step(here, api):
    steps = {
        "b": {"prompt": ["{% if false %}no{% endif %}", "Say\n", "{{ steps.a.output }}"]},
        "a": {"set": 4},
    }
    flowengine.run({"model": "claude-sonnet-4-6", "steps": steps})
    assert words(api.requests[0]["messages"][0]["content"]) == "Say\n\n4"


def test_a_librarys_secret_is_scrubbed_though_only_a_function_reads_it(here, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2-hunter2")
    here.write("secrets: [DB_PASSWORD]\ntools: {t: {python: kit.py:getenv}}", "lib.yaml", head="")
    steps = {"a": {"call": "t", "with": {"name": "DB_PASSWORD"}}}
    assert (
        flowengine.run({"import": "lib.yaml", "steps": steps}).output
        == "it is [secret DB_PASSWORD]"
    )
