import json
import os
import shlex
import sys

import pytest
from support.standin import call, say, use
from support.tooling import PYTHON, SECRET, TEXT, agent, last_results, one_turn, repository

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="runs POSIX programs")


@pytest.fixture
def show(flow):
    """`./show` prints each of its arguments in brackets."""
    flow.write('#!/bin/sh\nfor word; do printf "[%s]" "$word"; done\n', "show").chmod(0o755)


def tool(name, command, schema=TEXT, **more):
    keys = "".join(f"  {key}: {value}\n" for key, value in more.items())
    head = f"{name}:\n  description: A tool for this test.\n  input_schema: {schema}\n"
    return f"{head}  command: {command}\n{keys}"


def test_text_arrives_whole_as_an_argument_on_stdin_and_in_a_variable(flow, show):
    text = "a b; touch made $(touch made) `id` {{ 7*7 }}\"'\n*\u2028é"
    tools = (
        tool("word", '[./show, "{{ args.text }}", "x={{ args.text }}"]')
        + tool("pipe", "[cat]", stdin='"{{ args.text }}"')
        + tool("variable", """[sh, -c, 'printf %s "$T"']""", env='{T: "{{ args.text }}"}')
    )
    found = one_turn(flow, agent(tools), *(use(n, text=text) for n in ("word", "pipe", "variable")))
    assert [result.text for result in found] == [f"[{text}][x={text}]", text, text]
    assert not (flow.folder / "made").exists()


def test_absent_arguments_drop_their_words_and_lists_spread(flow, show):
    schema = """{properties: {n: {type: [integer, "null"]}, all: {type: boolean, default: false},
      files: {type: array, items: {type: string}}}}"""
    command = """[./show, "--n={{ args.n }}", "{{ '--all' if args.all }}",
      "{{ ['-m', args.n] if args.n is defined else [] }}", "", "{{ args.files }}"]"""
    uses = [use("t"), use("t", n=None), use("t", n=3, all=True, files=["a b", "c"]), use("t", n="")]
    found = one_turn(flow, agent(tool("t", command, schema)), *uses)
    assert [r.text for r in found[:3]] == ["[]", "[]", "[--n=3][--all][-m][3][][a b][c]"]
    assert found[3].failed and "do not fit" in found[3].text


def test_an_argument_becomes_no_option_and_climbs_no_path(flow, show):
    listed = "{properties: {text: {enum: [--short]}, n: {type: number}, many: {type: array}}}"
    tools = (
        tool("bare", '[./show, "{{ args.text }}"]')
        + tool("ended", '[./show, --, "{{ args.text }}"]')
        + tool("joined", '[./show, "--name={{ args.text }}"]')
        + tool("listed", '[./show, "{{ args.text }}", "{{ args.n }}", "{{ args.many }}"]', listed)
        + tool("file", '[./show, "docs/{{ args.text }}"]')
        + tool("folder", "[pwd]", cwd='"{{ args.text }}"')
    )
    accepted = [
        (use("ended", text="-rf"), "[--][-rf]"),
        (use("joined", text="-rf"), "[--name=-rf]"),
        (use("listed", text="--short", n=-3.5), "[--short][-3.5]"),
        (use("file", text="a/b..c"), "[docs/a/b..c]"),
    ]
    refused = [
        (use("bare", text="--output=x"), "cannot begin with `-`"),
        (use("listed", many=["a", "-x"]), "cannot begin with `-`"),
        (use("file", text="../key"), "climb"),
        (use("file", text="a/../../key"), "climb"),
        (use("folder", text=".."), "climb"),
        (use("folder", text=str(flow.folder)), "relative path"),
    ]
    found = one_turn(flow, agent(tools), *(made for made, _ in accepted + refused))
    assert [r.text for r in found[: len(accepted)]] == [text for _, text in accepted]
    for result, (_, text) in zip(found[len(accepted) :], refused, strict=True):
        assert result.failed and text in result.text


def test_a_dash_that_can_be_no_option_arrives(flow, show):
    flow.write('#!/bin/sh\nprintf %s "$1"\n', "script").chmod(0o755)
    tools = (
        tool("own", '[./script, "{{ args.text }}"]')
        + tool("pinned", '[./script, "{{ args.text }}"]', **{"with": "{text: --all}"})
        + tool("echo", '[echo, "{{ args.text }}"]')
        + tool("shell", """[sh, -eu, -c, 'printf %s "$1"', sh, "{{ args.text }}"]""")
        + tool("module", f'[{PYTHON}, -m, json.tool, "{{{{ args.text }}}}"]')
    )
    accepted = [("own", text) for text in ("- milk\n- eggs", "-5 degrees", "--- a/x")]
    accepted += [("echo", "-rf"), ("shell", "-rf"), ("pinned", "--all")]
    refused = [("own", text) for text in ("-o x", "-1o x", "- -e1", "--")]
    refused += [("echo", "-n"), ("module", "--help")]
    found = one_turn(flow, agent(tools), *(use(n, text=text) for n, text in accepted + refused))
    assert [r.text.strip() for r in found[: len(accepted)]] == [text for _, text in accepted]
    assert all("cannot begin with `-`" in result.text for result in found[len(accepted) :])


#: `A` stands for an argument, and `<` for one on standard input.
RUNS_AS_CODE = """
    sh -c A | /bin/bash -euo pipefail -c A | bash -lc -- A | zsh A | dash scripts/A
    sh < | sh -s x < | A | bin/A | build.BAT A
    env X=1 sh -c A | env -i -u X bash -c A | env -S A | env A | env PATH=A ls | sudo -u bob A
    sudo -s ls A | sudo timeout -s 9 5 nice -n 1 sh -c A | xargs -n 1 sh -c A | xargs -I % sh -c % <
    busybox sh -c A | docker run image sh -c A | find . -exec A ; | find . -exec sh -c A ;
    python3.12 -c A | python -I -W ignore -c A | python -m A | python -cA | python - < | python <
    uv run python -c A | uv run A | node -e A | node --eval=A | deno eval A | perl -e 1 -ne A
    ruby -e A | php -r A | awk A | sed -n A f | PowerShell.exe -Command echo A | pwsh -c - <
    C:\\\\Windows\\\\cmd.exe /c echo A | npm.cmd run A | ssh host ls A | ssh host <
    su -c A | watch ls A | flock lock -c A | npx A | docker exec box cmd /c A
    script -c A | /usr/bin/script -c A
"""
STAYS_DATA = """
    sh -c 'echo "$1"' sh A | bash script.sh A | bash script.sh -c A | sh -c cat < | python -c pass A
    python tool.py A | python -m json.tool A | python -m json.tool < | env X=A ls | sudo -u A ls
    timeout A ls | xargs ls < | grep python A | which sh A | node tool.js A | awk -v x=A '{print}' A
    sed -n 1p A | pwsh -File tool.ps1 A | uv run tool.py A | uv add A | git -c x=y log A
    find A -name x | ssh host cat < | perl -ne print A | build.bat <
"""


def invalid_commands(flow, table):
    cases = [case.strip() for line in table.strip().splitlines() for case in line.split(" | ")]
    lines = []
    for number, case in enumerate(cases):
        words = [word.replace("PATH", "path") for word in shlex.split(case) if word != "<"]
        words = [w if ".BAT" in w else w.replace("A", "{{ args.text }}") for w in words]
        stdin = ', stdin: "{{ args.text }}"' * case.endswith("<")
        lines.append(f"t{number}: {{input_schema: {TEXT}, command: {json.dumps(words)}{stdin}}}")
    flow.write(agent("\n".join(lines)))
    found = flow.json("validate", "w.yaml", exit=None)["files"][0]["diagnostics"]
    errors = [entry for entry in found if entry["severity"] == "error"]
    assert all("`args`" in error["message"] for error in errors)
    return cases, [cases[error["line"] - 4] for error in errors]


def test_arguments_that_would_run_as_code_are_refused(flow):
    cases, refused = invalid_commands(flow, RUNS_AS_CODE)
    assert refused == cases


def test_arguments_beside_a_script_are_accepted(flow):
    assert invalid_commands(flow, STAYS_DATA)[1] == []


def test_a_shell_that_only_the_run_reveals_is_refused_then(flow):
    flow.env["RUNNER"] = "sh"
    tools = tool("t", '["{{ env.RUNNER }}", -c, "{{ args.text }}"]')
    (result,) = one_turn(flow, agent(tools), use("t", text="touch made"))
    assert result.failed and "would run `args` as code" in result.text
    assert not (flow.folder / "made").exists()


def test_a_missing_cwd_is_an_error_unless_a_tool_could_create_it(flow):
    (flow.folder / "build").mkdir()
    tools = tool("a", "[pwd]", cwd="biuld") + "s: {mcp: {command: [cat], cwd: biuld/}}"
    message = flow.refuses(agent(tools))
    assert "w.yaml:8:10: error: there is no directory `biuld`" in message
    assert "error: there is no directory `biuld/`" in message and "mean `build`?" in message
    tools = tool("make", "[mkdir, out]", "{type: object}") + tool("a", "[pwd]", cwd="out")
    steps = "steps: {one: {call: make}, two: {needs: [one], call: a, with: {text: x}}}"
    flow.write(agent(tools, steps).removeprefix("prompt: go\n"))
    done = flow("run", "w.yaml")
    assert done.stdout.strip().endswith("/out")
    assert "warning: there is no directory `out`" in done.stderr


def test_mistakes_in_a_command_are_named(flow):
    optional = "{properties: {n: {type: integer}}}"
    tools = (
        tool("a", '["git status"]')
        + tool("b", '[head, -n, "{{ args.n }}", f]', optional)
        + tool("c", "[ls]", env='{LD_PRELOAD: "{{ args.text }}"}')
        + tool("d", "[ls]", "{text: {type: string}}")
        + tool("e", '[sh, -c, "{% set x = args %}echo {{ x.text }}"]')
        + tool("f", '[sh, -c, "echo {{ inputs.name }}"]')
        + tool("g", "[no-such-program]")
        + 'h: {command: [echo, "{{ args.text }}"]}'
    )
    message = flow.refuses(agent(tools, "inputs: {name: {type: string}}"))
    for part in (
        "list each word: `[git, status]`",
        "warning: `n` is optional, and without it `-n` stands alone",
        "`args` cannot fill `LD_PRELOAD`",
        "put the arguments under `properties`",
        "error: `sh` would run `args` as code",
        "warning: `sh` would run `inputs` as code",
        "warning: there is no program `no-such-program`",
        "`args` has no field `text`",
    ):
        assert part in message


def test_the_environment_is_minimal_and_failures_carry_scrubbed_stderr(flow):
    flow.env |= {"TOKEN": SECRET, "OTHER": "private"}
    env = '{KEY: "{{ secrets.TOKEN }}"}'
    tools = (
        tool("variables", "[env]", env=env)
        + tool("fails", """[sh, -c, 'echo half; echo "bad $KEY" >&2; exit 3']""", env=env)
        + tool("missing", "[no-such-program]")
        + tool("binary", r"[printf, 'a\377b']")
    )
    uses = [use(name, text="") for name in ("variables", "fails", "missing", "binary")]
    variables, fails, missing, binary = one_turn(flow, agent(tools, "secrets: [TOKEN]"), *uses)
    names = {line.partition("=")[0] for line in variables.text.splitlines()}
    assert {"PATH", "HOME", "KEY"} <= names and not names & {"OTHER", "TOKEN", "ANTHROPIC_API_KEY"}
    assert fails.failed
    assert fails.text == "`sh` exited with status 3.\nstderr:\nbad [secret TOKEN]\nstdout:\nhalf\n"
    assert missing.failed and "no program `no-such-program`" in missing.text
    assert binary.text == "a\ufffdb"
    assert SECRET.encode() not in flow.stored()


def test_endless_output_is_cut_with_no_part_of_a_secret_left(flow):
    flow.env["TOKEN"] = "Z" + "Q" * 997 + "Z"
    flood = "import os, sys; sys.stderr.write(os.environ['KEY'] * 3001); sys.exit(1)"
    env = '{KEY: "{{ secrets.TOKEN }}"}'
    tools = tool("out", '[yes, "{{ secrets.TOKEN }}"]') + tool("plain", "[yes]")
    tools += tool("err", f'[{PYTHON}, -c, "{flood}"]', env=env)
    uses = [use(name, text="") for name in ("out", "plain", "err")]
    out, plain, err = one_turn(flow, agent(tools, "secrets: [TOKEN]"), *uses)
    assert out.failed and "limit of 32 MB" in out.text
    assert "y\ny\n" in plain.text and len(plain.text) < 10_000
    assert err.failed and b"QQ" not in flow.stored()


def test_paths_are_relative_to_the_file_and_it_runs_in_the_callers_directory(flow):
    flow.write("#!/bin/sh\npwd\n", "flows/bin/where").chmod(0o755)
    tools = tool("here", "[bin/where]") + tool("there", "[bin/where]", cwd="bin")
    flow.write(agent(tools), "flows/w.yaml")
    flow.api.play(call(use("here", text=""), use("there", text="")), say("ok"))
    flow("run", "flows/w.yaml")
    places = [os.path.realpath(result.text.strip()) for result in last_results(flow.api)]
    assert places == [str(flow.folder.resolve()), str(flow.folder.resolve() / "flows/bin")]


def test_a_script_that_the_directory_lacks_is_found_beside_the_workflow(flow):
    for name in ("flows/only.sh", "flows/both.sh", "both.sh"):
        flow.write(f"printf {name}", name)
    flow.write(agent(tool("a", "[sh, -e, only.sh]") + tool("b", "[sh, both.sh]")), "flows/w.yaml")
    flow.api.play(call(use("a", text=""), use("b", text="")), say("ok"))
    flow("run", "flows/w.yaml")
    assert [result.text for result in last_results(flow.api)] == ["flows/only.sh", "both.sh"]


def test_a_command_waits_for_approval_runs_once_and_replays_without_running(flow):
    flow.env["TOKEN"] = SECRET
    schema = "{properties: {text: {type: string}, key: {type: string}}, required: [text, key]}"
    more = {"with": '{key: "{{ secrets.TOKEN }}"}', "approval": "required"}
    more["stdin"] = '"{{ args.text }} {{ args.key }} {{ idempotency_key }}"'
    flow.api.play(call(use("log", text="once", key="mine")), say("ok"))
    workflow = agent(tool("log", "[tee, -a, effects.log]", schema, **more), "secrets: [TOKEN]")
    assert flow.run(workflow, exit=4)["reason"] == "approval"
    assert flow.effects() == []
    done = flow.json("resume", "last", "--approve")
    key = flow.events(done, "tool_started")[0]["key"]
    assert last_results(flow.api)[0].text == f"once [secret TOKEN] {key}"
    del flow.env["TOKEN"]
    assert flow.json("replay", "last")["output"] == "ok"
    assert flow.effects() == ["once", SECRET, key]
    assert SECRET.encode() not in flow.stored()


def test_a_command_inside_a_workflow_tool_resumes_and_replays(flow):
    inner = tool("log", "[tee, -a, effects.log]", stdin='"{{ args.text }}"', approval="required")
    head = "description: Write a word to the log.\ninputs: {word: {type: string}}"
    steps = 'steps: {write: {call: log, with: {text: "{{ inputs.word }}"}}}'
    flow.write(agent(inner, f"{head}\n{steps}").removeprefix("prompt: go\n"), "inner.yaml")
    flow.api.play(call(use("scribe", word="mine")), say("ok"))
    flow.run(agent("scribe: {workflow: inner.yaml, with: {word: pinned}}"), exit=4)
    flow("resume", "last", "--approve")
    assert flow.json("replay", "last")["output"] == "ok"
    assert flow.effects() == ["pinned"] == [last_results(flow.api)[0].text]


def test_a_command_that_a_signal_ended_is_in_doubt(flow):
    tools = "tools: {pay: {command: [sh, -c, 'echo paid >> effects.log; kill -9 $$']}}"
    result = flow.run(f"{tools}\nsteps: {{a: {{call: pay, retry: 2}}}}", exit=4)
    assert result["reason"] == "in_doubt" and flow.effects() == ["paid"]


def test_a_listed_exit_status_gives_the_output(flow):
    command = """[sh, -c, 'echo out; echo err >&2; exit "$1"', sh, "{{ args.text }}"]"""
    tools = tool("t", command, ok_exit_codes="[1, 3]")
    *fine, failed = one_turn(flow, agent(tools), *(use("t", text=code) for code in "0132"))
    assert [(r.failed, r.text.strip()) for r in fine] == [(False, "out")] * 3
    assert failed.failed and "err" in failed.text


def test_a_dash_arrives_only_where_it_is_certainly_an_options_value(flow, show):
    repository(flow, {"a.txt": "f() -> int\n--version\n"})
    accepted = ["git, grep, -h, -e", "git, -C, ., --no-pager, grep, -Fhe", "grep, -rhe"]
    refused = [
        "git, grep, -n", "git, grep, -f, -e", "git, grep, -e, -e", "git, grep, -e, --",
        "git, grep, -fe", "git, log, --grep", "git, commit, -e", "git, -C, grep, log, -e",
        "./show, -e",
    ]  # fmt: skip
    lines = accepted + refused
    tools = "".join(
        tool(f"t{at}", f'[{line}, "{{{{ args.text }}}}", --, a.txt]')
        for at, line in enumerate(lines)
    )
    uses = [use(f"t{at}", text="->") for at in range(len(lines))]
    *found, version = one_turn(flow, agent(tools), *uses, use("t0", text="--version"))
    assert [r.text.strip() for r in found[: len(accepted)]] == ["f() -> int"] * len(accepted)
    assert all("cannot begin with `-`" in r.text for r in found[len(accepted) :])
    assert version.text.strip() == "--version"
