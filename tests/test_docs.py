"""The docs' examples are checked, and their reference matches the product.

`python tests/test_docs.py` rewrites the part of docs/cli.md that comes from `--help`.
"""

import csv
import json
import re
import shlex
import shutil
import textwrap

import click
import pytest
from support.driver import ROOT
from support.guide import guide_blocks, guide_files
from support.standin import prompt, say

import flowengine
from flowengine.cli import main
from flowengine.spec.parse import keys_of
from flowengine.spec.steps import STEP_KINDS
from flowengine.spec.tools import TOOL_KINDS
from flowengine.spec.workflow import Stop, WorkflowSpec
from flowengine.trace.events import EVENT_TYPES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = "## Reference\n"


def blocks(language):
    return list(_blocks(language))


def _blocks(language):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for found in re.finditer(
            rf"^ *```{language}\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE
        ):
            line = text.count("\n", 0, found.start()) + 1
            yield pytest.param(textwrap.dedent(found[1]), id=f"{page.name}:{line}")


@pytest.fixture
def project(here):
    for name in ("workflows", "tools"):
        shutil.copytree(ROOT / name, here.folder / name)
    return here


def write_the_classifier(flow, folder=""):
    (rows,) = guide_blocks("classify.md", "csv")
    for name, text in {**guide_files("classify.md"), "messages.csv": rows}.items():
        flow.write(text, folder + name, head="")
    return {row["message"]: row["label"] for row in csv.DictReader(rows.splitlines())}


@pytest.mark.slow
def test_the_guide_to_classifying_can_be_typed_along_with(flow, api):
    labels = write_the_classifier(flow)

    def reply(request):
        wrong = "haiku" in request["model"] and "size" in prompt(request)
        return say(json.dumps({"intent": "other" if wrong else labels[prompt(request)]}))

    api.script = reply
    commands = "".join(guide_blocks("classify.md", "sh")).splitlines()
    printed = [flow(*shlex.split(command)[1:]).stdout for command in commands]
    (table,) = guide_blocks("classify.md", "text")
    assert table in printed[2]
    assert "output.intent" in (flow.folder / "sorted.csv").read_text(encoding="utf-8")
    # One run, the batch and two variants. Saving and comparing a baseline reuse those.
    assert api.calls == 1 + 3 * len(labels)


@pytest.mark.parametrize("block", blocks("yaml"))
def test_a_yaml_example_is_valid(project, block):
    from ruamel.yaml import YAML

    named = re.match(r"# (\S+\.ya?ml)\n", block)
    if named and named[1].endswith(".test.yaml"):
        project("test", project.write(block, f"workflows/{named[1]}", head=""))
    elif named and named[1].endswith(".eval.yaml"):
        write_the_classifier(project, "workflows/")
        project("validate", project.write(block, f"workflows/{named[1]}", head=""))
    elif named and named[1].startswith("."):
        assert isinstance(YAML(typ="safe", pure=True).load(block), dict)
    else:
        assert flowengine.load(project.write(block, "workflows/example.yaml", head="")).name


def resolve(words):
    command, context = main, None
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        context = click.Context(command, parent=context)
        command, words = command.get_command(context, words[0]), words[1:]
        assert command, "no such command"
    return command, words


@pytest.mark.parametrize("block", blocks("sh"))
def test_a_command_has_only_flags_that_exist(block):
    for line in block.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\| |\S=\S+ |uv run (?:--\S+ \S+ )*)flow (.*)", line):
            words = shlex.split(re.split(r" [|>&]", found[1])[0], comments=True)
            command, rest = resolve(words)
            command.make_parser(click.Context(command)).parse_args(rest)
    assert block.strip()


@pytest.mark.parametrize("block", blocks("python"))
def test_a_python_example_runs(project, block):
    names = {}
    if re.match(r"# \S+\.py\n", block):  # test_python_guide.py runs these files together.
        assert block in guide_files().values()
        return
    exec(compile(block, "example", "exec"), names)
    assert getattr(names.get("result"), "status", "completed") == "completed"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = target.partition("#")
            path = page.parent / file if file else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {target}"


def test_every_key_and_event_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    models = [WorkflowSpec, Stop, *STEP_KINDS.values(), *TOOL_KINDS.values()]
    names = {*EVENT_TYPES, *(key for model in models for key in keys_of(model))}
    assert [name for name in names if not re.search(f"`{name}[`:]", text)] == []


def reference(command=main, parent=None, name="flow"):
    context = click.Context(command, parent, name, terminal_width=96, max_content_width=96)
    if not isinstance(command, click.Group):
        return f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    names = command.list_commands(context)
    return "".join(reference(command.get_command(context, n), context, n) for n in names)


def test_the_reference_is_the_help():
    page = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    assert page.partition(REFERENCE)[2] == reference(), "run: python tests/test_docs.py"


if __name__ == "__main__":
    path = ROOT / "docs/cli.md"
    head = path.read_text(encoding="utf-8").partition(REFERENCE)[0]
    path.write_text(head + REFERENCE + reference(), encoding="utf-8", newline="\n")
