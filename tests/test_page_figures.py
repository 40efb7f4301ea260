"""The page's counts, statuses and spending are those of the run, in Chromium."""

import re

import pytest
from support import page_cases
from support.page_view import box_of, browser, expect, expect_selected, region, row, view
from support.served import Served
from support.standin import Reply, call, say, text, turn, use
from support.traces import Story

from flowengine.trace import events as e
from flowengine.trace.codec import Trace
from flowengine.trace.status import SERVED
from flowengine.views.page import render_page

__all__ = ["browser", "view"]  # fixtures
pytestmark = pytest.mark.browser


def total(page, name):
    return page.locator(".totals > div", has=page.get_by_text(name, exact=True)).first.locator("dd")


def test_each_failed_item_has_its_own_error_and_the_graph_counts_them(view, flow):
    page = view(trace := page_cases.two_of_many_fail(flow), at="#rows[217]")
    expect(page.locator(".remarks")).to_contain_text("the account is locked")
    expect(page.locator("#inspector")).not_to_contain_text("postcode")
    expect(page.locator(".box small")).to_have_text(
        ["300 items · 2 failed", "300 times · 2 failed"]
    )
    expect(page.locator(".finding")).to_contain_text(["postcode", "account is locked"])
    assert re.search(r"rows\[217\]: It failed.*locked", flow("trace", "show", trace).stdout)


def test_a_failing_tool_is_told_with_the_error_of_the_selected_call(view, flow):
    story = Story().begin().turn("main/turn1")
    for number, error in enumerate(["no route", "no key"], 1):
        story.call(f"main/turn1/call{number}", output=error, outcome="error")
    page = view(story.end().finish().save(flow.folder), at="#main/turn1/call1")
    expect(page.locator(".remarks")).to_contain_text("2 of 2 calls, here with: no route")


def expect_the_share_that_the_stop_names(page):
    message = page.locator(".why").text_content().replace(",", "")
    spent, limit = map(int, re.search(r"with (\d+) of (\d+) tokens", message).groups())
    share = f"Tokens so far: {round(100 * spent / limit)}% of the budget"
    expect(page.locator("figcaption").last).to_have_text(share)
    paid, reserved, *_ = re.findall(r"\d+", total(page, "Tokens").text_content().replace(",", ""))
    assert int(paid) + int(reserved) == spent
    return int(reserved)


def test_a_request_lost_to_a_kill_counts_against_the_budget(view, flow):
    page = view(trace := page_cases.killed_in_a_request(flow))
    reserved = f"{expect_the_share_that_the_stop_names(page):,} tokens"
    expect(region(page, "Findings")).to_contain_text(re.compile(f"Lost request.*{reserved}"))
    expect(page.locator(".turn.selected")).to_contain_text("A try was cut off")
    assert box_of(page.locator("rect.reserved").last)["height"] > 100
    assert f"Reserved  {reserved}" in flow("trace", "show", trace).stdout


def test_a_reply_that_broke_off_counts_against_the_budget(view, flow):
    flow.api.play(Reply([text("Half")], fault="cut"))
    ran = flow.run("prompt: Go.\nmax_tokens: 10000\nstop: {token_budget: 10200}", exit=3)
    assert expect_the_share_that_the_stop_names(view(ran["trace"])) > 9000


def test_a_tool_that_was_killed_and_run_again_says_so(view, flow):
    page = view(trace := page_cases.killed_in_a_tool(flow))
    expect(page.locator(".call")).to_contain_text("An earlier try was cut off")
    expect(row(page, "main/turn1/call1")).to_contain_text("run again")
    expect(total(page, "Tool calls")).to_contain_text("1 run again")
    assert "1 earlier attempt left no result" in flow("trace", "show", trace).stdout


def test_a_fork_is_compared_as_paid_and_like_for_like(view, flow):
    traces = page_cases.dearer_fork(flow)
    page = view(*traces)
    a, b = (sum(r["cost_usd"] for r in flow.events({"trace": t}, "model_reply")) for t in traces)
    expect(page.get_by_role("row", name="Cost, paid")).to_contain_text("\N{MINUS SIGN}33%")
    whole = page.get_by_role("row", name="Cost, like for like").get_by_role("cell")
    expect(whole).to_have_text([f"${a:.4f}", f"${b:.4f} +33%"])
    expect(page.get_by_role("row", name="Time")).not_to_contain_text("%")


def test_a_step_of_a_fork_counts_what_it_reused_against_its_budget(view, flow):
    flow.api.script = lambda request: call(use("pad", size=2000 + turn(request)))
    workflow = """
        tools: {pad: {python: kit.py:pad}}
        steps:
          a: {prompt: Go., tools: [pad], max_tokens: 100, stop: {token_budget: 5000}}
        """
    flow.run(workflow, exit=3)
    page = view(flow.json("fork", "last", "--at", "a/turn3", exit=3)["trace"])
    spent = re.search(r"with ([\d,]+) of", page.locator(".why").text_content())[1]
    share = round(int(spent.replace(",", "")) / 50)
    expect(page.locator("figcaption").last).to_contain_text(f"{share}% of the budget")


def test_the_call_of_a_cancelled_run_waits_for_nobody(view, flow):
    flow.api.play(call(use("mark", word="refund")), say("Very well."))
    flow.write("prompt: Refund.\ntools: {mark: {python: kit.py:mark, approval: required}}")
    server = Served(flow, "w.yaml")
    run = server.run("w")
    expect(view("last").locator(".call")).to_contain_text("It waits for a person.")
    assert server.cancel(run).is_success
    page = view("last")
    expect(page.locator(".call .result")).to_have_text("It was not run: the run ended first.")
    expect(page.locator(".panes")).not_to_contain_text(re.compile("wait|needs approval"))
    assert "wait" not in flow("trace", "show").stdout


@pytest.mark.parametrize(("verdict", "status"), [("deny", "denied"), ("approve", "queued")])
def test_a_decided_call_no_longer_waits_while_its_run_is_queued(view, flow, verdict, status):
    at, story = "main/turn1/call1", Story(labels={SERVED: "http"}).begin().turn("main/turn1")
    story.add(asked := e.Waiting(at=at, kind="approval", digest="d", tool="refund", arguments={}))
    story.end(status="waiting", settled=False, reason="approval")
    story.finish("waiting", reason="approval", pending=[asked.pending()])
    story.add(e.Decided(at=at, verdict=verdict, by="ada")).save(flow.folder)
    page = view("r1", at=f"#{at}")
    expect(page.locator("h1")).to_have_text("Queued")
    expect(page.locator(".title .badge")).to_have_text(status)
    expect(page.locator(".call")).to_contain_text(re.compile("ada (denied|approved) it"))
    expect(page.locator(".panes")).not_to_contain_text(re.compile("wait|needs approval"))
    assert [node["status"] for node in flow.json("trace", "show")["nodes"]][::2] == [
        "queued",
        status,
    ]


def test_a_live_run_is_timed_up_to_when_the_page_was_made(view, monkeypatch):
    story = Story().begin().ask("main/turn1")
    monkeypatch.setattr(Trace, "status", "running")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: story.now + 90)
        html = render_page(Trace("trace.jsonl", story.events))
    page = view(html=html)
    expect(total(page, "Time")).to_contain_text("1 m 32 sat ")
    expect(row(page, "main/turn1")).to_contain_text("1 m 30 s")
    expect(region(page, "Findings")).to_have_count(0)
    bar, track = (box_of(row(page, "main/turn1").locator(part)) for part in (".bar", ".track"))
    assert bar["width"] > 0.9 * track["width"]


def test_after_a_cost_stop_the_tallest_bar_is_the_dearest_turn(view, flow):
    trace = page_cases.cost_stop(flow)
    replies = flow.events({"trace": trace}, "model_reply")
    dearest = max(replies, key=lambda reply: reply["cost_usd"])
    assert dearest is not max(replies, key=lambda reply: sum(reply["usage"].values()))
    page = view(trace, width=1000)
    expect(page.locator("rect.cost")).to_have_count(len(replies))
    max(page.locator("rect.cost").all(), key=lambda bar: box_of(bar)["height"]).click()
    expect_selected(page, dearest["at"])
    cost = f"${dearest['cost_usd']:.4f}"
    expect(page.locator(".readout")).to_contain_text(f"Cost {cost}")
    region(page, "Usage").get_by_role("button", name="Tokens").click()
    expect(page.locator("text.budget")).to_have_text("token_budget 900k")
    for width in (1000, 360):
        page.set_viewport_size({"width": width, "height": 900})
        expect(row(page, dearest["at"]).get_by_text(cost)).to_be_visible()
