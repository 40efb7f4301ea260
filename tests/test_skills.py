import json
import shutil
import sys

import pytest
from support.standin import call, say, use
from support.tooling import agent, one_turn

SKILL = "---\nname: NAME\ndescription: Use when: it's about issue #12\n---\nCheck the invoice.\n"
HOWTO = agent("howto: {skills: skills}")


def save(flow, name, text=SKILL, encoding="utf-8", file="SKILL.md"):
    path = flow.write("", f"skills/{name}/{file}")
    path.write_bytes(text.replace("NAME", name).encode(encoding))
    return path.parent


def test_a_skill_reads_the_same_however_it_is_saved(flow, api):
    save(flow, "plain")
    save(flow, "windows", SKILL.replace("\n", "\r\n"), "utf-8-sig")
    save(flow, "wide", encoding="utf-16")
    save(flow, "cased", SKILL.replace("description", "Description"), file="skill.md")
    save(flow, "spaced", "\n" + SKILL.replace("---", "--- ").replace(" about", "\n  about"))
    save(flow, "hinted", SKILL.replace("NAME", "NAME\nargument-hint: [a] [b]"))
    save(flow, "pasted", SKILL.replace(": ", ":\xa0"))
    names = ["pasted", "plain", "windows", "wide", "cased", "spaced", "hinted"]
    found = one_turn(flow, HOWTO, *(use("howto", name=name.title()) for name in names))
    assert {result.text for result in found} == {"Check the invoice."}
    listed = api.requests[0]["tools"][0]["description"].splitlines()[-len(names) :]
    assert listed == [f"- {name}: Use when: it's about issue #12" for name in sorted(names)]


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
def test_further_files_are_listed_and_none_is_outside(flow):
    folder, private = save(flow, "bills"), flow.write("PRIVATE", "private.txt")
    flow.write("Net 30.", "skills/bills/references/terms.md")
    flow.write("PRIVATE", "skills/bills/.env")
    (folder / "link.md").symlink_to(private)
    (folder / "loop").symlink_to("loop")
    (folder / "logo.bin").write_bytes(b"\1\0\2")
    (folder / "huge.txt").write_bytes(b"a" * 1_000_001)
    refused = {
        "../../private.txt": "inside", str(private): "inside", "link.md": "inside",
        "loop/../link.md": "Cannot load", ".env": "hidden", "logo.bin": "binary",
        "huge.txt": "1 MB", "references": "a folder", "a\0": "not a path", "a" * 5000: "no such",
    }  # fmt: skip
    files = [None, "references/terms.md", *refused]
    body, terms, *found = one_turn(
        flow, HOWTO, *(use("howto", name="bills", file=f) for f in files)
    )
    assert body.text.endswith("- huge.txt\n- logo.bin\n- references/terms.md")
    assert terms.text == "Net 30."
    for result, text in zip(found, refused.values(), strict=True):
        assert result.failed and text in result.text and len(result.text) < 400


def test_a_broken_skill_is_a_warning_and_leaves_the_others(flow, api):
    broken = {
        "bare": ("Only words.", "1:1", "no front matter"),
        "open": ("---\nname: open\n", "1:1", "never ends"),
        "mute": ("---\nname: mute\n---\n", "2:1", "no `description`"),
        "quote": ('---\nname: quote\ndescription: "a\n---\n', "3:14", "not valid YAML"),
    }
    for name, (text, _, _) in broken.items():
        save(flow, name, text)
    save(flow, "good")
    workflow = agent("howto: {skills: skills, description: The procedures of the shop.}")
    uses = (use("howto", name=name) for name in ("good", "god", *broken))
    good, unknown, *found = one_turn(flow, workflow, *uses)
    assert not good.failed and "did you mean `good`" in unknown.text
    assert "- good: Use when" in json.dumps(api.requests[0]["tools"])
    report = flow("validate", "w.yaml")
    for result, (name, (_, place, cause)) in zip(found, broken.items(), strict=True):
        assert result.failed and cause in result.text
        assert f"skills/{name}/SKILL.md:{place}: warning" in report.stdout + report.stderr


def test_a_missing_or_empty_folder_is_an_error(flow):
    (flow.folder / "skills").mkdir()
    message = flow.refuses(agent("a: {skills: skills}\nb: {skills: skils}\nc: {skills: kit.py}"))
    assert "holds no skill" in message and "did you mean `skills`" in message
    assert "not a directory" in message


def test_the_trace_holds_what_was_loaded_and_a_replay_needs_no_files(flow, api):
    save(flow, "used")
    save(flow, "unused", SKILL + "NEVER LOADED")
    flow.write(agent("howto: {skills: ../skills}"), "flows/w.yaml")
    api.play(call(use("howto", name="used")), say("ok"))
    run = flow.json("run", "flows/w.yaml")
    assert b"Check the invoice." in flow.stored() and b"NEVER LOADED" not in flow.stored()
    shutil.rmtree(flow.folder / "skills")
    assert flow.json("replay", run["trace"])["output"] == "ok"
