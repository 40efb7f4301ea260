"""Shell completion, and the definition of the pre-commit hook."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.driver import ROOT

SHELLS = {
    "bash": """
        eval "$(_FLOW_COMPLETE=bash_source flow)"
        COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _flow_completion flow; printf '%s\\n' "${COMPREPLY[@]}"
    """,
    # The functions that draw a menu exist only at a prompt, so these print what they are given.
    "zsh": """
        compdef() {}; _describe() { print -l -- ${(P)3} }; compadd() { print -l -- ${(P)${@[-1]}} }
        eval "$(_FLOW_COMPLETE=zsh_source flow)"
        words=(${=1}); CURRENT=$#words; _flow_completion
    """,
    "fish": "_FLOW_COMPLETE=fish_source flow | source; complete --do-complete $argv[-1]",
}


def test_a_run_argument_completes_to_runs_or_else_files(flow):
    run = flow.run("steps: {one: {set: 1}}")["run"]

    def offered(line):
        flow.env |= {"_FLOW_COMPLETE": "bash_complete", "COMP_WORDS": line}
        flow.env["COMP_CWORD"] = str(line.count(" "))
        return flow().stdout.split()

    assert offered("flow resume ") == ["plain,last", f"plain,{run}"]
    assert offered(f"flow trace show {run[:3]}") == [f"plain,{run}"]
    assert offered("flow replay workflows/") == ["file,workflows/"]


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
def test_real_shells_complete_commands_options_and_runs(flow, shell):
    run = flow.run("steps: {one: {set: 1}}")["run"]
    env = flow.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{flow.env['PATH']}"}
    lines = {"flow val": "validate", "flow test --ju": "--junit", f"flow fork {run[:3]}": run}
    for line, wanted in lines.items():
        command = [shell, "-c", SHELLS[shell], shell, line]
        done = subprocess.run(command, cwd=flow.folder, env=env, capture_output=True, text=True)
        assert wanted in done.stdout, done.stderr


def test_the_hook_checks_every_example_and_leaves_other_yaml_alone(flow):
    (hook,) = YAML(typ="safe", pure=True).load(ROOT / ".pre-commit-hooks.yaml")
    examples = [path.relative_to(ROOT).as_posix() for path in (ROOT / "workflows").glob("*.yaml")]
    names = [*examples, ".github/workflows/ci.yaml", "workflows/data/rows.yaml", "compose.yaml"]
    chosen = [n for n in names if re.search(hook["files"], n) and not re.search(hook["exclude"], n)]
    assert chosen == examples
    report = flow.json(*shlex.split(hook["entry"])[1:], *(ROOT / name for name in chosen))
    assert [file["diagnostics"] for file in report["files"]] == [[]] * len(examples)
