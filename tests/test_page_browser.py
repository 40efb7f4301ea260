"""The trace page in Chromium. Every test also fails on a script error or a request."""

import random
import re

import pytest
from support import page_runs
from support.driver import wait_for
from support.page_view import box_of, browser, expect, expect_selected, region, row, view
from support.standin import Error, call, say, turn, use

__all__ = ["browser", "view"]  # fixtures
pytestmark = pytest.mark.browser


def test_a_tool_that_keeps_failing_is_found_from_the_outcome(view, flow):
    page = view(page_runs.review(flow))
    expect(page.locator("h1")).to_have_text("Stopped max_turns")
    expect(region(page, "Outcome")).to_contain_text("--set steps.check.stop.max_turns=10")
    expect(page.locator(".call.unrun")).to_contain_text("not run")
    region(page, "Findings").get_by_text("Failing tool").click()
    expect(page.locator(".call.selected .arguments")).to_have_text("servicebillingwindow24h")
    expect(page.locator(".call.selected .result")).to_contain_text("lacks the scope")
    page.get_by_role("link", name="Next").first.click()
    expect_selected(page, "check[1]/turn3/call1")
    page.get_by_role("link", name="review.yaml:25").click()
    expect(page.locator(".line.cause")).to_contain_text("stop: {max_turns: 5}")
    expect(page.locator(".line.within").first).to_contain_text("check:")


def test_a_flood_is_found_from_a_budget_stop(view, flow):
    page = view(page_runs.flooded(flow))
    chart = region(page, "Usage")
    expect(chart.locator("text.budget")).to_have_text("token_budget 80k")
    heights = [box_of(bar)["height"] for bar in chart.locator("rect.cache_read_input_tokens").all()]
    assert heights[0] == 0 < heights[2] * 10 < heights[3]
    chart.locator(".column").nth(3).click()
    expect_selected(page, "main/turn4")
    region(page, "Findings").get_by_text("Large result").click()
    result = page.locator(".call.selected .result")
    expect(result).not_to_contain_text("request 700 ")
    result.get_by_role("button", name="Show all").click()
    expect(result).to_contain_text("request 700 ")


def test_the_chart_draws_the_budget_of_a_step_as_a_resume_left_it(view, flow):
    flow.api.script = lambda request: call(use("pad", size=2000 + turn(request)))
    workflow = """
        tools: {pad: {python: kit.py:pad}}
        steps:
          a: {prompt: Go., tools: [pad], max_tokens: 100, stop: {token_budget: 4000}}
        """
    trace = flow.run(workflow, exit=3)["trace"]
    expect(view(trace).locator("text.budget")).to_have_text("token_budget 4k")
    flow("resume", "last", "--set", "steps.a.stop.token_budget=9000", exit=3)
    expect(view(trace).locator("text.budget")).to_have_text("token_budget 9k")


def test_a_reply_cut_short_is_found_from_a_later_failure(view, flow):
    page = view(page_runs.cut_short(flow))
    expect(page.locator("h1")).to_have_text("Failed")
    expect(page.locator("#inspector")).to_contain_text('From extract{"rows": [{"sku": "A-1"}, {"sk')
    region(page, "Findings").get_by_text("Cut short", exact=True).click()
    expect(page.locator(".turn.selected .tag")).to_have_text("max_tokens")


def test_the_graph_is_coloured_by_status_and_leads_to_the_yaml(view, flow):
    page = view(page_runs.review(flow))
    graph = region(page, "Graph")
    names = "plan: completed", "check: stopped", "draft: not started"
    boxes = [graph.get_by_role("link", name=name).locator("..") for name in names]
    colours = {box.evaluate("box => getComputedStyle(box).backgroundColor") for box in boxes}
    assert len(colours) == 3
    assert box_of(boxes[0])["x"] < box_of(boxes[1])["x"] < box_of(boxes[2])["x"]
    graph.get_by_role("link", name="announce").click()
    expect(page.locator(".line.within")).to_contain_text(["announce:", "call: publish", "with:"])
    graph.get_by_role("link", name="scan").click()
    page.get_by_role("tab", name="YAML").click()
    expect(page.locator(".line.within")).to_contain_text("List new dependencies")


def test_the_waterfall_overlaps_what_ran_in_parallel(view, flow):
    flow.api.play(call(use("pair", word="a"), use("pair", word="b")), say("Both.", delay=0.3))
    tools = "tools: {pair: {python: kit.py:pair, concurrent: true}}"
    page = view(flow.run(f"prompt: Go.\n{tools}")["trace"])

    def bar(at):
        box = box_of(row(page, at).locator(".bar"))
        return box["x"], box["x"] + box["width"]

    one, two, after = map(bar, ["main/turn1/call1", "main/turn1/call2", "main/turn2"])
    assert max(one[0], two[0]) < min(one[1], two[1])
    assert after[0] >= max(one[0], two[0])
    row(page, "main/turn2").click()
    page.get_by_role("button", name="Zoom").click()
    assert bar("main/turn2")[0] < after[0]


def test_the_keyboard_reaches_rows_tabs_the_chart_and_search(view, flow):
    page = view(page_runs.review(flow))
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.role") == "tree":
            break
    for key, at in [("Home", ""), ("j", "plan"), ("ArrowRight", "plan"), ("j", "plan/turn1")]:
        page.keyboard.press(key)
        expect_selected(page, at)
    page.keyboard.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", name="Details")).to_be_focused()
    expect(page.get_by_role("tabpanel")).to_contain_text("Stop reasonend_turn")
    page.keyboard.press("Escape")
    expect(page.get_by_role("tree")).to_be_focused()
    page.locator("figure").first.press("ArrowRight")
    expect(page.locator(".readout")).not_to_contain_text("plan/turn1")
    page.keyboard.press("/")
    page.keyboard.type("SEARCH/pool.py")
    expect(page.get_by_role("status")).to_have_text("Found in 1 place")
    page.keyboard.press("Enter")
    expect_selected(page, "check[2]/turn1/call1")
    expect(page.locator(".call.selected mark").first).to_have_text("search/pool.py")


def test_a_link_opens_an_address_and_back_returns(view, flow):
    page = view(page_runs.review(flow), at="#check%5B0%5D/turn2/call1")
    expect(page.locator(".call.selected")).to_contain_text("p95_ms")
    row(page, "plan").click()
    assert page.url.endswith("#plan")
    page.go_back()
    expect_selected(page, "check[0]/turn2/call1")
    page.goto(page.url.partition("#")[0] + "#plan/turn9%")
    expect(page.locator("#inspector")).to_contain_text("The trace has nothing at plan/turn9%")


def test_two_runs_lead_with_their_first_difference(view, flow):
    page = view(page_runs.approved(flow), bad := page_runs.review(flow))
    expect(page.locator("h1")).to_have_text("First difference at plan/turn1")
    expect(region(page, "First difference").locator(".side-b em")).to_contain_text("billing")
    row(page, "check[1]/turn2/call1").click()
    expect(page.locator(".call.selected .result")).to_contain_text(["p95_ms", "PermissionError"])
    expect(row(page, "check[0]")).to_have_count(0)
    page.get_by_label("Differences only").uncheck()
    expect(row(page, "check[0]")).to_have_count(1)
    page.get_by_role("link", name="Run B").click()
    page.reload()
    expect(page.locator("h1")).to_have_text("Stopped max_turns")
    expect(view(bad, bad).locator("h1")).to_have_text("The two runs did the same")


def test_markup_and_escapes_stay_text(view, flow):
    trace = page_runs.marked_up(flow)
    page = view(trace)
    spelled = page_runs.MARKUP.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")
    for part in (".user .text", ".arguments .text", ".result .text", ".answer"):
        expect(page.locator(part).first).to_contain_text(spelled)
    page.get_by_role("tab", name="YAML").click()
    page.get_by_role("combobox", name="Search").fill("<img src=x")
    expect(page.locator(".hit mark").first).to_have_text("<img src=x")
    for each in (page, view(trace, page_runs.cut_short(flow))):
        expect(each.locator("script")).to_have_count(2)
        expect(each.locator("img")).to_have_count(0)
        assert each.title().startswith("</title><i>x</i>: completed")


def test_images_nested_workflows_and_further_tries(view, flow):
    page = view(page_runs.mixed(flow), at="#look")
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 96)
    page.get_by_role("link", name="look/turn1/call1/helper").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("Found the root.")
    expect(row(page, "ring/call1").locator(".bar")).to_have_count(2)
    row(page, "ring/call1").click()
    expect(page.get_by_role("tabpanel")).to_contain_text(re.compile("line is busy.*marked ring"))
    events = flow.events({"trace": next(flow.folder.glob(".flow/runs/*/trace.jsonl"))})
    first = next(e for e in events if e["type"] == "model_reply" and e["at"] == "look/turn1")
    row(page, "look/turn1").click()  # whose bar leaves out the workflow that it called
    sent = first["usage"]["input_tokens"]
    expect(page.locator(".readout")).to_contain_text(f"Uncached input {sent}")


def test_long_numbers_and_odd_json_keep_every_character(view, flow):
    workflow = """steps: {a: {set: [{"9": 12345678901234567891, "1": 'a\\", {b}: [', "": []}]}}"""
    page = view(flow.run(workflow)["trace"], at="#a")
    shown = page.locator(".panel .text").text_content()
    assert shown == (
        '[\n  {\n    "9": 12345678901234567891,\n    "1": "a\\\\\\", {b}: [",\n    "": []\n  }\n]'
    )


def test_a_crash_its_resume_and_a_fork(view, flow):
    trace = page_runs.crashed(flow)
    page = view(trace)
    expect(page.locator("h1")).to_have_text("Unfinished")
    expect(page.locator(".call.selected")).to_contain_text("no result is recorded")
    flow("resume", "last", exit=4)
    expect(view(trace).locator(".pending .command")).to_contain_text(["--rerun", "--skip"])
    flow.write("", "go")
    flow("resume", "last", "--rerun")
    page = view(trace)
    expect(page.locator(".call")).to_contain_text("said to run it again")
    expect(row(page, "main").locator(".pause")).to_have_count(2)
    page = view(flow.json("fork", "last", "--at", "main/turn2")["trace"])
    expect(row(page, "main/turn1")).to_contain_text("reused")
    expect(region(page, "Outcome")).to_contain_text("A fork of the run")


def test_a_live_run_is_not_called_dead(view, flow):
    flow.api.play(call(use("block", word="slow")))
    flow.write("prompt: Go.\ntools: {block: {python: kit.py:block}}")
    flow.start("run", "w.yaml")
    wait_for(flow.effects)
    page = view("last")
    expect(page.locator("h1")).to_have_text("Running")
    expect(page.locator(".command")).to_have_count(0)


def test_a_refused_request_and_a_chat(view, flow):
    flow.api.play(Error(401, "authentication_error", "invalid x-api-key"))
    page = view(flow.run("prompt: Go.", exit=1)["trace"])
    expect(page.locator(".turn.selected")).to_contain_text("invalid x-api-key")
    flow.api.script = lambda request: say(f"Answer {turn(request)}")
    flow.write("system: Be brief.")
    flow("chat", "w.yaml", stdin="One\nTwo\n")
    texts = ["Be brief.", "One", "Answer 0", "Two", "Answer 1"]
    expect(view("last").locator(".conversation .text")).to_have_text(texts)


def test_a_damaged_trace_shows_every_address_that_is_left(view, flow):
    whole = page_runs.approved(flow)
    lines = (flow.folder / whole).read_bytes().splitlines(keepends=True)
    chance = random.Random(6)
    for first in (lines[0], b"?\n"):
        kept = [line if chance.random() < 0.7 else b"?\n" for line in lines[1:-1]]
        (flow.folder / "damaged.jsonl").write_bytes(b"".join([first, *kept, lines[-1][:30]]))
        page = view("damaged.jsonl")
        expect(region(page, "What is missing")).to_contain_text("is damaged: it is not JSON")
        expect(page.locator(".command")).to_have_count(0)
        page.get_by_role("button", name="Expand all").click()
        page.get_by_role("tree").press("Home")
        visited = page.evaluate("""() => {
            const seen = new Set();
            while (!seen.has(location.hash)) {
                seen.add(location.hash);
                for (const tab of document.querySelectorAll("[role=tab]")) tab.click();
                const down = new KeyboardEvent("keydown", {key: "ArrowDown"});
                document.querySelector("[role=tree]").dispatchEvent(down);
            }
            return seen.size;
        }""")
        assert visited > 25
        expect(view("damaged.jsonl", whole).locator("h1")).to_contain_text("First difference")


def test_light_dark_and_a_narrow_screen(view, flow):
    page = view(page_runs.review(flow), width=360, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 19)")
    page.get_by_role("button", name="light and dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    expect(page.locator("figure svg")).to_have_count(2)
    for part in ("html", "main"):
        assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth")
    expect(page.locator("#inspector")).to_be_hidden()
    finding = region(page, "Findings").get_by_role("link").first
    finding.click()
    expect(page.locator(".call.selected")).to_be_in_viewport()
    page.get_by_role("button", name="Close").click()
    expect(finding).to_be_focused()


def test_ten_thousand_events_draw_only_what_is_in_sight(view, flow):
    trace = page_runs.wide(flow, 500)
    assert len(flow.events({"trace": trace})) > 10_000
    page = view(trace)
    page.get_by_role("button", name="Expand all").click()
    page.get_by_role("tree").press("End")
    expect_selected(page, "each[499]/turn5")
    page.get_by_role("combobox", name="Search").fill("row321-2")
    page.get_by_role("option", name="each[321]").click()
    expect(row(page, "each[321]/turn3/call1")).to_be_in_viewport()
    assert page.locator("*").count() < 5000


def test_a_long_conversation_opens_around_the_selected_turn(view, flow):
    flow.api.script = lambda request: call(use("pad", size=turn(request)))
    workflow = "prompt: Go.\ntools: {pad: {python: kit.py:pad}}\nstop: {max_turns: 70}"
    page = view(flow.run(workflow, exit=3)["trace"], at="#main/turn30")
    expect(page.locator(".turn.selected")).to_be_in_viewport()
    expect(page.locator(".turn")).to_have_count(20)
    for name in ("Show earlier turns", "Show more", "Show more"):
        page.get_by_role("button", name=name).click()
    expect(page.locator(".turn > .message > header > a")).to_have_text(
        [f"Turn {number}" for number in range(1, 71)]
    )
