"""Links, history and search on the page lead to what they promise, in Chromium."""

import pytest
from support import page_cases
from support.page_view import browser, expect, expect_selected, region, row, view
from support.standin import call, say, turn, use
from support.traces import Story

__all__ = ["browser", "view"]  # fixtures
pytestmark = pytest.mark.browser


def expect_tab(page, name):
    expect(page.get_by_role("tab", selected=True)).to_have_text(name)


def search(page, text):
    page.get_by_role("combobox", name="Search").fill(text)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("width", [1440, 390])
def test_a_link_to_a_call_after_large_images_shows_the_call(view, flow, width):
    page = view(page_cases.two_images(flow), at="#main/turn1/call1", width=width)
    page.set_viewport_size({"width": width, "height": 600})
    page.reload()
    for image in page.locator(".user img").all():
        expect(image).to_have_js_property("naturalWidth", 1600)
    expect(page.locator(".call.selected")).to_be_in_viewport(ratio=1)


def test_back_forward_and_reload_restore_the_tab(view, flow):
    page = view(page_cases.cost_stop(flow))
    region(page, "Outcome").get_by_role("link", name="w.yaml:5").click()
    expect_tab(page, "YAML")
    page.get_by_role("link", name="pad: 6 calls").click()
    page.get_by_role("tab", name="Details").click()
    region(page, "Outcome").get_by_role("link", name="main").click()
    expect_tab(page, "Conversation")
    page.go_back()
    expect_tab(page, "Details")
    page.go_back()
    expect(page.locator(".line.asked")).to_contain_text("cost_budget")
    page.go_back()
    expect_tab(page, "Conversation")
    page.go_forward()
    page.reload()
    expect_tab(page, "YAML")


def test_search_finds_json_as_shown_and_as_written(view, flow):
    page = view(page_cases.an_order(flow))
    for typed, marked in [
        ('"status": "backordered"', '"status": "backordered"'),
        ('{"status":"backordered","note"', '{ "status": "backordered", "note"'),
        ('say "hello"', r"say \"hello\""),
        (r"say \"hello\"", r"say \"hello\""),
        (r"C:\temp\new", r"C:\\temp\\new"),
        (r"C:\\temp\\new", r"C:\\temp\\new"),
        ('"carrier": "Pigeon"', "carrier"),
        ("value89", "value89"),
    ]:
        search(page, typed)
        expect_selected(page, "main/turn1/call1")
        marks = page.locator(".call.selected mark")
        assert " ".join("".join(marks.all_text_contents()).split()) == marked
        expect(marks.first).to_be_in_viewport()
    for absent in ('"status": "shipped"', "((", "\\" * 40, "`", "[" * 50_000):
        search(page, absent)
        expect(page.get_by_role("status")).to_have_text("Not found")


def test_search_reveals_a_match_wherever_it_is_folded_away(view, flow):
    story = Story().begin()
    for number in range(1, 31):
        story.turn(f"main/turn{number}")
    lines = [f"line {number}" for number in range(200)]
    lines[0] = lines[100] = "twice"
    story.call("main/turn30/call1", output="\n".join([*lines, "\x1b[0m"]))
    error = "`main` reached `max_turns`"
    page = view(story.end(status="stopped", error=error).finish("stopped").save(flow.folder))
    for typed, marks in [("twice", 2), (r"\x1b[0m", 1), ("reached max_turns", 2)]:
        search(page, typed)
        expect(page.locator(".panel-body mark")).to_have_count(marks)
        expect(page.locator(".panel-body mark").first).to_be_in_viewport()


def test_search_reaches_the_system_prompt_and_the_tools(view, flow):
    flow.api.script = lambda request: say("Done.") if turn(request) else call(use("pad", size=1))
    ran = flow.run("system: Be terse.\nprompt: Go.\ntools: {pad: {python: kit.py:pad}}")
    page = view(ran["trace"])
    for typed in ("be terse", "many more characters"):
        search(page, typed)
        expect(row(page, "main/turn1")).to_have_attribute("aria-selected", "true")
        expect(page.locator(".conversation mark")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ((), "No `max_turns` is set for it, so the default applies."),
        (
            ("--set", "stop.max_turns=2", "--set", "max_tokens=99"),
            "It comes from `--set stop.max_turns=2`.",
        ),
    ],
)
def test_a_limit_that_no_line_sets_links_to_none(view, flow, arguments, note):
    page = view(trace := page_cases.endless(flow, *arguments))
    expect(page.locator(".origin")).to_have_text(note.replace("`", ""))
    expect(page.locator(".place")).to_have_count(0)
    page.get_by_role("tab", name="YAML").click()
    expect(page.locator(".lines .line").first).to_contain_text("model:")
    expect(page.locator(".line.cause")).to_have_count(0)
    shown = flow("trace", "show", trace).stdout
    assert note in shown and ":1:1" not in shown


def test_a_failure_in_an_override_names_the_override(view, flow):
    override = "steps.a.set={{ 'x' | from_json }}"
    page = view(flow.run("steps: {a: {set: 1}}", "--set", override, exit=1)["trace"])
    expect(page.locator(".origin")).to_have_text(f"It comes from --set {override}.")
    expect(page.locator(".place")).to_have_count(0)
