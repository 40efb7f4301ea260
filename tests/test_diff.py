"""`flow diff`: the files that it compares, git, its forms, and stored runs."""

import json
import os
import shutil

import pytest
from support import released
from support.driver import ROOT
from support.repository import changes, commit, git
from support.standin import call, say, use

slow = pytest.mark.slow
BASE = """
    system: Be brief.
    prompt: go
    tools:
      pay: {python: "kit.py:mark", approval: required}
    stop: {cost_budget: 1}
"""
UNAPPROVED = BASE.replace(", approval: required", "")


def edit(flow, name, old, new):
    path = flow.folder / name
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def told(flow, **options):
    return [(c["file"], c["line"], c["widens"]) for c in changes(flow, **options)]


def test_a_review_needs_no_key_and_writes_nothing(flow):
    def everything():
        return {path: path.read_bytes() for path in flow.folder.rglob("*") if path.is_file()}

    flow.write("open('imported', 'w')\ndef mark(word: str): ...", "kit.py")
    commit(flow, BASE)
    flow.write(UNAPPROVED.replace("budget: 1", "budget: 0.5"))
    del flow.env["ANTHROPIC_API_KEY"]
    before = everything()
    found = flow.json("diff", "w.yaml", "--check", exit=1)
    assert [list(change.values()) for change in found["changes"]] == [
        ["the tool `pay`: `approval` is gone (it was `required`)", "w.yaml", 5, True],
        ["the agent: `cost_budget` was `1`, and is now `0.5`", "w.yaml", 6, False],
    ]
    assert [worst["cost_usd"] for worst in found["worst_case"].values()] == [1, 0.5]
    assert (found["runs"], everything()) == ({"same": 0, "different": []}, before)


@slow
def test_another_spelling_is_no_change(flow):
    flow.write("print(1)", "bin/tool.py")
    commit(
        flow,
        """
        inputs: {n: {type: integer, enum: [1, 2]}}
        secrets: [TOKEN]
        tools:
          pay: {python: "kit.py:mark", approval: {when: "{{ args.word == 'a' }}"}, timeout: 60}
          run: {command: [python, bin/tool.py], env: {A: "{{ secrets.TOKEN }}", B: b}}
          repo: {workspace: {path: bin}, only: [read, list]}
        steps:
          a: {system: Be brief., prompt: "{{ inputs.n }}", tools: [pay, run, repo]}
          b: {system: Be brief., prompt: go, output: {type: object}}
        result: done
        """,
    )
    library = """
        secrets: [TOKEN]
        models: {usual: claude-sonnet-4-6}
        tools:
          repo: {workspace: {only: [list, read], path: ../bin/}}
          run: {env: {B: b, A: "{{secrets.TOKEN}}"}, command: [python, ../bin/tool.py]}
          pay: {timeout: 1m, python: "../kit.py:mark", approval: {when: '{{args.word=="a"}}'}}
    """
    flow.write(library, "lib/shop.yaml", head="")
    flow.write("Be brief.\n", "brief.md")
    flow.write('{"type": "object"}', "answer.json")
    edited = """
        x-brief: &brief {system: {file: brief.md}, model: usual}
        result: done
        import: lib/shop.yaml
        stop: {max_turns: 20}
        agents: {first: {tools: [repo, run, pay], <<: *brief}}
        steps:
          b: {<<: *brief, prompt: [go], output: {file: answer.json}, retry: 0, when: true}
          a: {agent: first, prompt: "{{inputs.n}}"}
        inputs: {n: {enum: [2, 1], type: integer}}
    """
    flow.write(edited, head="")
    edit(flow, "kit.py", "def mark(", "# A comment.\ndef  mark( ")
    assert changes(flow) == []


@slow
def test_the_examples_are_unchanged_in_a_crlf_checkout_and_from_a_folder(flow):
    for name in ("workflows", "tools"):
        shutil.copytree(ROOT / name, flow.folder / name)
    commit(flow)
    for path in [*flow.folder.glob("workflows/**/*"), *flow.folder.glob("tools/*.py")]:
        if path.suffix in (".yaml", ".md", ".py", ".json"):
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    flow.folder /= "workflows"
    for name in ("support.yaml", "fixer.yaml", "review.yaml"):
        assert "No change." in flow("diff", name, "--check").stdout


@slow
def test_the_files_behind_a_workflow(flow):
    files = {
        "tool.py": 'from shop import bank\ndef pay():\n    "Pay."\n',
        "shop/bank.py": "from . import limits\n",
        "shop/limits.py": "import os\nMOST = 5\n",
        "run.sh": "true\necho a\n",
        "tone.md": "Be brief.\nBe kind.\n",
        "args.json": '{"type": "object", "properties": {"n": {"maximum": 5}}}',
        "skills/a/SKILL.md": "---\nname: a\ndescription: A skill.\n---\nAsk first.\n",
    }
    for name, text in files.items():
        flow.write(text, name)
    workflow = """
        prompt: {file: tone.md}
        tools:
          pay: {python: "tool.py:pay"}
          run: {command: [sh, run.sh], input_schema: {file: args.json}}
          how: {skills: skills}
    """
    commit(flow, workflow)
    edit(flow, "tool.py", "Pay.", "Pay a bill.")
    edit(flow, "shop/limits.py", "5", "500")
    edit(flow, "run.sh", "echo", "rm")
    edit(flow, "tone.md", "kind", "rude")
    edit(flow, "args.json", "5", "6")
    edit(flow, "skills/a/SKILL.md", "first", "later")
    assert told(flow) == [
        ("run.sh", 2, True),
        ("shop/limits.py", 2, True),
        ("w.yaml", 5, True),
        ("skills/a/SKILL.md", 5, False),
        ("tone.md", 2, False),
        ("tool.py", 3, False),
    ]


@slow
def test_an_openapi_document_is_compared_by_the_operations_that_are_offered(flow):
    def write(server, *paths, more=""):
        who = [{"name": "who", "in": "query", "schema": {"type": "string"}}]
        listed = {f"/{p}": {"get": {"operationId": p, "parameters": who}} for p in paths}
        document = {"openapi": "3.1.0", "servers": [{"url": server}], "paths": listed}
        flow.write(json.dumps(document), "api.json")
        flow.write(f"prompt: go\ntools:\n  shop: {{openapi: {{spec: api.json}}, {more}}}")

    write("https://a.example", "a")
    commit(flow)
    write("https://a.example", "a", "b", more="only: [a], with: {who: ann}")
    assert {change["widens"] for change in changes(flow)} == {False}
    write("https://b.example", "a", "b")
    assert [change["message"] for change in changes(flow) if change["widens"]] == [
        "the operation `shop__a`: its server was `https://a.example`, and is now `https://b.example`",
        "the operation `shop__b` is new",
    ]


@slow
def test_what_git_lacks_is_said(flow, tmp_path_factory):
    def refusal(*arguments):
        return flow("diff", "w.yaml", *arguments, exit=2).stderr

    flow.write(BASE)
    flow.env["GIT_CEILING_DIRECTORIES"] = str(flow.folder.parent)
    assert "not in a git repository" in refusal()
    git(flow, "init")
    assert "no commit yet" in refusal()
    commit(flow)
    commit(flow, UNAPPROVED)
    assert "`nope` names no commit" in refusal("--base", "nope")
    assert "names no commit" in refusal("--base=--output=written")
    assert flow.json("diff", "w.yaml", "--base", "HEAD:w.yaml", exit=2)["status"] == "invalid"
    assert "Did you mean `w.yaml`?" in flow("diff", "v.yaml", exit=2).stderr
    assert [change["widens"] for change in changes(flow, "--base", "HEAD~1")] == [True]
    git(flow, "clone", "--depth=1", flow.folder.as_uri(), clone := tmp_path_factory.mktemp("clone"))
    flow.folder = clone
    assert "fetch-depth: 0" in refusal("--base", "HEAD~1")
    flow.env["PATH"] = str(clone)
    assert "Cannot run git" in refusal()


@slow
def test_a_new_a_renamed_and_an_invalid_file(flow):
    flow.write("promt: go", "broken.yaml")
    commit(flow, BASE)
    flow.write(BASE, "broken.yaml")
    assert "not valid in `HEAD`" in flow("diff", "broken.yaml", "--check", exit=1).stdout
    flow.write(BASE, "new.yaml")
    found = flow.json("diff", "new.yaml", "--check", exit=1)
    assert found["worst_case"]["before"] is None and "is not in `HEAD`" in found["notes"][0]
    assert "the tool `pay` is new" in [change["message"] for change in found["changes"]]
    flow.write(BASE.replace("kit.py:mark", "kit.py:makr"))
    assert "w.yaml:5:17: error: `kit.py` has no `makr`" in flow("diff", "w.yaml", exit=2).stderr
    (flow.folder / "w.yaml").unlink()
    shown = flow("diff", "new.yaml", "--check").stdout
    assert "No change." in shown and "is compared with `w.yaml`" in shown
    flow.write("models: {a: local}", "lib.yaml", head="")
    assert "is a library" in flow("diff", "lib.yaml", exit=2).stderr


@slow
@pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")
def test_links_and_submodules_are_followed(flow):
    flow.write("def mark(word: str): ...", "shared/tool.py")
    top, flow.folder = flow.folder, flow.folder / "shared"
    commit(flow)
    flow.folder = top
    (top / "lib").symlink_to("shared")
    commit(flow, "prompt: go\ntools: {mark: {python: 'lib/tool.py:mark'}}")
    assert changes(flow) == []
    edit(flow, "shared/tool.py", "...", "return 1")
    assert told(flow) == [("lib/tool.py", 1, True)]


@slow
def test_a_file_that_git_ignores_is_named(flow):
    flow.write("Be brief.", "tone.log")
    commit(flow, "prompt: {file: tone.log}")
    found = flow.json("diff", "w.yaml")
    assert found["changes"] == [] and "`tone.log`" in found["notes"][0]


@slow
def test_no_credential_is_printed(flow):
    workflow = """
        x-key: &key hunter2-@
        prompt: go
        description: *key
        tools:
          a: {http: {url: "https://me:hunter3-@@a.io/?sig=hunter4-@", headers: {X-Api-Key: *key}}}
          b:
            command: [curl, --token, hunter5-@]
            env: {DB: hunter6-@}
            input_schema: {properties: {password: {}}}
            with: {password: hunter7-@}
        params: {mcp_servers: [{authorization_token: hunter8-@}]}
    """
    commit(flow, workflow.replace("-@", "-old"))
    flow.write(workflow.replace("-@", "-new"))
    for form in ([], ["--json"], ["--markdown"]):
        shown = flow("diff", "w.yaml", *form).stdout
        assert "http.headers.X-Api-Key" in shown and "hunter" not in shown
    flow.write(workflow.replace("headers", "haeders"))
    shown = flow("diff", "w.yaml", exit=2).stderr
    assert "w.yaml:6" in shown and "hunter" not in shown
    flow.write(workflow.replace("{X-Api-Key: *key}", "'Authorization: Bearer hunter9'"))
    assert "hunter" not in flow("diff", "w.yaml", exit=2).stderr


@slow
def test_markdown_keeps_text_as_text_and_fits_a_comment(flow):
    commit(flow, "prompt: go")
    names = ["a` <img src=x> @team `b", "[a](https://a.example)", *(f"q{n}" for n in range(1500))]
    quotas = "".join(f"  '{name}': {{per: day, cost_budget: 1}}\n" for name in names)
    commit(flow, "prompt: go\nquotas:\n" + quotas)
    flow.write("prompt: go")
    shown = flow("diff", "w.yaml", "--markdown").stdout
    prose = "".join(shown.split("`")[::2])
    assert "<img" in shown and not set(prose) & set("<@[")
    assert len(shown) < 65_536 and "1,502 widen" in shown and "more. `flow diff` lists" in shown


LATE = """
    inputs: {late: {type: boolean}}
    steps:
      a: {prompt: hello}
      b: {when: "{{ inputs.late }}", prompt: sorry}
    result: done
"""


@slow
def test_runs_are_blamed_on_an_edit_only_if_they_are_its_doing(flow, api):
    def run(late, name="w.yaml"):
        return flow.json("run", name, "-i", f"late={late}")

    flow.write(LATE.replace("hello", "hi"))
    run("true")
    commit(flow, LATE)
    flow.write(LATE, "other/w.yaml")
    run("true", "other/w.yaml")
    late = [run("true")["run"], run("true")["run"]]
    run("false")
    for spoil in (lambda lines: lines[:-2], lambda lines: [*lines[:2], b"?\n", *lines[2:]]):
        trace = flow.folder / run("true")["trace"]
        trace.write_bytes(b"".join(spoil(trace.read_bytes().splitlines(keepends=True))))
    flow.write(LATE.replace("sorry", "'sorry {{ env.UNSET }}'"))
    calls, stored = api.calls, flow.stored()
    different = [{"run": run, "at": "b/turn1", "file": "w.yaml", "line": 5} for run in late[::-1]]
    assert flow.json("diff", "w.yaml")["runs"] == {
        "same": 1,
        "different": different,
        "already_different": 1,
        "skipped": 2,
    }
    assert flow.json("diff", "w.yaml", "--runs", 3)["runs"]["different"] == []
    assert "w.yaml:5  2 runs at `b/turn1`: the prompt differs" in flow("diff", "w.yaml").stdout
    shown = flow("diff", "w.yaml", "--markdown").stdout
    assert "`w.yaml:5` 2 runs" in shown and late[0] not in shown
    assert (api.calls, flow.stored()) == (calls, stored)
    flow.env["FLOW_HOME"], flow.folder = str(flow.folder / ".flow"), flow.folder / "other"
    found = flow.json("diff", "../w.yaml")["runs"]["different"]
    assert [run["file"] for run in found] == ["../w.yaml"] * 2


@slow
def test_what_else_makes_a_run_go_otherwise(flow, api):
    def lines(workflow):
        flow.write(workflow)
        return [run["line"] for run in flow.json("diff", "w.yaml")["runs"]["different"]]

    base = UNAPPROVED + "    inputs: {n: {type: integer}}\n"
    flow.write("LIMIT = 1", "helper.py")
    flow.write('import helper\ndef mark(word: str):\n    "Mark a word."\n', "kit.py")
    commit(flow, base)
    api.play(call(use("pay", word="a")), say("ok"))
    flow.json("run", "w.yaml", "-i", "n=3")
    shutil.rmtree(flow.folder / "__pycache__", ignore_errors=True)
    assert lines(base.replace('mark"', 'mark", idempotent: true')) == []
    assert lines(base.replace('mark"', 'mark", approval: required')) == [5]
    assert lines(base.replace("cost_budget: 1", "token_budget: 1")) == [6]
    assert lines(base.replace("integer", "integer, maximum: 2")) == [7]
    edit(flow, "kit.py", '."\n', '."\n    return word\n')
    assert lines(base) == []
    edit(flow, "kit.py", "Mark a word.", "Mark it.")
    assert lines(base) == [5] and not list(flow.folder.rglob("__pycache__"))
    edit(flow, "helper.py", "1", "__import__('os').environ['UNSET']")
    assert "could not be loaded" in flow("diff", "w.yaml").stdout


@slow
def test_runs_of_format_1_are_replayed(flow):
    shutil.copytree(ROOT / "tests/released/format-1/files", flow.folder, dirs_exist_ok=True)
    flow.env["FLOW_HOME"] = "store"
    for name, text in released.FILES.items():
        flow.write(text, name)
    commit(flow)
    edit(flow, "chat.yaml", "first", "second")
    different = flow.json("diff", "chat.yaml")["runs"]["different"]
    assert {(run["file"], run["line"]) for run in different} == {("chat.yaml", 2)}


@slow
def test_a_run_of_a_python_program_is_replayed_without_it(here, api):
    import flowengine

    def pay(word: str) -> str:
        """Pay for a word."""
        return word

    commit(here, "prompt: go\ntools: {pay: {function: true}}")
    api.play(call(use("pay", word="a")), say("ok"))
    flowengine.run("w.yaml", tools={"pay": pay})
    here.write("prompt: go\ntools: {pay: {function: true, concurrent: true}}")
    assert here.json("diff", "w.yaml")["runs"] == {"same": 1, "different": []}
