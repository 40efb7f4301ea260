"""The console of a real `flow serve`, in Chromium. A script error fails any test."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.console_browser import Tabs, button, link
from support.console_desk import HOSTILE, ORDER, auth, desk, start, token  # noqa: F401
from support.driver import wait_for
from support.page_view import browser, expect  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.browser
LOST = "My order never arrived."


@pytest.fixture
def visit(browser, desk):
    tabs = Tabs(browser)
    yield lambda path, caller="support-lead", **options: tabs.open(
        desk.url + path, caller, **options
    )
    tabs.close()
    assert not tabs.problems


def refunds(desk, customer):
    return [effect for effect in desk.flow.effects() if effect.startswith(f"{customer}/")]


def status(desk, run):
    return desk.get(f"/runs/{run}?wait=30", headers=auth("auditor")).json()


def listed(page):
    return page.locator("tbody tr")


def test_signing_in_and_out_leaves_the_token_nowhere(visit, desk):
    page = visit("/", None)
    assert page.url == f"{desk.url}/ui"
    assert "restock" not in page.content()
    page.keyboard.type("not-a-token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no such token")
    page.get_by_label("Token").fill(token("night-shift"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Runs", re.compile("Inbox"), "Quotas"]
    )
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and "token-of" not in cookie["value"]
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == [
        "",
        0,
        0,
    ]

    other = page.context.new_page()
    other.goto("/ui")
    other.get_by_label("Search runs").fill("half typed")
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to flowengine")).to_be_visible()
    expect(other.get_by_role("alert")).to_contain_text("Your session has ended")
    other.get_by_label("Token").fill(token("night-shift"))
    other.keyboard.press("Enter")
    expect(other.get_by_role("dialog")).to_have_count(0)
    expect(other.get_by_label("Search runs")).to_have_value("half typed")


def test_runs_are_filtered_searched_added_up_and_compared(visit, desk):
    first = start(desk, "support", "When do you close?", customer="list-1")
    second = start(desk, "support", "Do you sell soup?", customer="list-1")
    failed = start(desk, "support", "Please fail", customer="list-2")
    page = visit("/ui?q=list-")
    expect(listed(page).locator("code")).to_have_text([failed, second, first])
    spent = sum(status(desk, run)["cost_usd"] for run in (first, second))
    expect(page.locator(".list-totals")).to_have_text(f"3 runs · ${spent:.4f}")
    listed(page).get_by_role("link").first.press("ArrowDown")
    expect(page.get_by_role("link", name=second)).to_be_focused()
    button(page, "Failed 1").click()
    expect(listed(page).locator("code")).to_have_text([failed])
    page.reload()
    expect(listed(page).locator("code")).to_have_text([failed])
    page.get_by_label("Search runs").fill("no such words")
    button(page, "Clear the filters").click()
    page.keyboard.press("/")
    page.keyboard.type("SOUP")
    expect(listed(page).locator("code")).to_have_text([second])

    link(page, "Quotas").click()
    row = (
        page.get_by_role("region", name="customer")
        .get_by_role("listitem")
        .filter(has_text="list-1")
    )
    expect(row).to_contain_text(f"${spent:.4f} of $0.05")
    link(page, "list-1").click()
    page.get_by_label(f"Compare {first}").check()
    page.get_by_label(f"Compare {second}").check()
    link(page, "Compare").click()
    expect(page.locator("#overview")).to_contain_text("Do you sell soup?")
    expect(link(page, "Run B")).to_be_visible()


def test_a_runs_page_follows_it_and_keeps_the_readers_place(visit, desk):
    run = start(desk, "restock", wait=0, depot="live", shelves=40)
    wait_for(lambda: "live" in desk.flow.effects())
    page = visit(f"/ui/runs/{run}#count[1]")
    expect(page.get_by_role("heading", level=1)).to_have_text("Running")
    expect(page.locator(".live")).to_be_visible()
    assert "when the page was made" not in page.locator("#overview").inner_text()
    page.locator("#inspector").get_by_role("button", name="Show all").first.click()
    rows = page.get_by_role("tree")
    rows.focus()
    rows.evaluate("rows => rows.scrollTop = 300")
    page.locator("#overview").evaluate("pane => pane.scrollTop = 150")
    top = rows.bounding_box()["y"]

    (desk.flow.folder / "go").touch()
    expect(page.get_by_role("heading", level=1)).to_have_text("Completed")
    (desk.flow.folder / "go").unlink()
    expect(page.locator(".live")).to_have_count(0)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    expect(button(page.locator("#inspector"), "Show less")).to_be_visible()
    expect(rows).to_be_focused()
    assert rows.evaluate("rows => rows.scrollTop") == 300
    assert rows.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert page.url.endswith("#count[1]")
    page.keyboard.press("End")
    expect(page.locator("#inspector")).to_contain_text("marked live-done")


def test_a_double_click_approves_once_and_a_colleague_is_told(visit, desk):
    run = start(desk, "support", LOST, customer="twice")
    colleague = visit(f"/ui/inbox?run={run}", "night-shift")
    watcher = visit(f"/ui/inbox?run={run}", "auditor")
    page = visit(f"/ui/runs/{run}")
    link(page, "Decide").click()
    expect(page.get_by_label("Arguments")).to_contain_text(f"order{ORDER}number")
    context = page.get_by_role("region", name="What led to it")
    expect(context).to_contain_text(re.compile(f"{LOST}.*get_order.*refund it in full.*refund"))
    expect(watcher.locator(".decision")).to_contain_text("may read this, but not decide")

    # The colleague's denial is on its way when the approval arrives.
    held = []
    colleague.route("**/deny", lambda route: held.append(route))
    button(colleague, "Deny…").click()
    button(colleague, "Deny the call").click()
    wait_for(lambda: colleague.wait_for_timeout(10) or held)
    button(page, "Approve").dblclick()
    expect(page.locator(".decision")).to_contain_text("Approved by support-lead")
    expect(page.locator(".decision")).to_contain_text("The decision was sent once")
    held[0].continue_()
    expect(colleague.locator(".decision")).to_contain_text(
        re.compile("Approved by support-lead.*your click changed nothing")
    )
    expect(watcher.locator(".decision")).to_contain_text("decided elsewhere")
    assert status(desk, run)["status"] == "completed"
    assert refunds(desk, "twice") == [f"twice/{ORDER}/64.5"]
    link(page, "Decided").click()
    expect(page.get_by_role("listitem").first).to_contain_text("Approved by support-lead")


def test_a_second_tab_that_repeats_a_decision_is_told(visit, desk):
    run = start(desk, "support", LOST, customer="tabs")
    page = visit("/ui/start")
    page.clock.install()
    page.goto(f"/ui/inbox?run={run}")
    expect(button(page, "Approve")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 0.5"))  # so that it does not look again
    body = {"at": "main/turn2/call1"}
    desk.post(f"/runs/{run}/approve?wait=30", json=body, headers=auth("support-lead"))
    button(page, "Approve").click()
    expect(page.locator(".decision")).to_contain_text("your click changed nothing")
    assert len(refunds(desk, "tabs")) == 1


def test_arguments_are_changed_and_a_call_is_denied_by_keyboard(visit, desk):
    run = start(desk, "support", LOST, customer="changed")
    page = visit(f"/ui/inbox?run={run}")
    button(page, "Change…").press("Enter")
    expect(page.locator(".choices label")).to_have_text(["order", "amount", "reason", "notify"])
    page.get_by_label("order", exact=True).fill("1.5")
    page.keyboard.press("Enter")
    expect(page.locator(".decision").get_by_role("alert")).to_contain_text("do not fit refund")
    page.get_by_label("order", exact=True).fill(str(ORDER + 2))
    page.get_by_label("amount").fill("20")
    page.keyboard.press("Enter")
    expect(page.locator(".decision")).to_contain_text("Approved with changes by support-lead")
    assert status(desk, run)["status"] == "completed"
    assert refunds(desk, "changed") == [f"changed/{ORDER + 2}/20"]

    run = start(desk, "support", LOST, customer="denied")
    page.goto(f"/ui/inbox?run={run}")
    button(page, "Deny…").press("Enter")
    page.keyboard.type("It was delivered next door.")
    page.keyboard.press("Enter")
    expect(page.locator(".decision")).to_contain_text("Denied by support-lead")
    expect(page.locator(".decision")).to_be_focused()
    assert status(desk, run)["output"] == "I could not refund that."
    assert "next door" in json.dumps(desk.flow.api.requests[-1]) and not refunds(desk, "denied")


def test_a_form_starts_one_run_whose_questions_are_answered_on_a_phone(visit, desk):
    page = visit("/ui/start", width=360)
    page.get_by_role("link", name="notice").click()
    page.get_by_label("days").fill("12")
    button(page, "Start the run").click()
    expect(page.get_by_label("topic")).to_be_focused()
    page.keyboard.type("the storm")
    button(page, "Start the run").click()
    expect(page.get_by_label("days")).to_have_accessible_description(re.compile("does not fit"))
    page.get_by_label("days").fill("5")
    page.get_by_label("urgent").select_option("Yes")
    page.get_by_label("towns").fill("Leeds\nYork\n")
    page.get_by_label("extra").fill(f'{{"id": {ORDER}}}')
    button(page, "Start the run").dblclick()
    link(page, "Decide").click()

    (run,) = desk.get("/runs?workflow=notice", headers=auth("auditor")).json()["runs"]
    (started,) = desk.flow.events({"trace": f".flow/runs/{run['run']}/trace.jsonl"}, "run_started")
    given = {"topic": "the storm", "days": 5, "urgent": True, "towns": ["Leeds", "York"]}
    assert started["inputs"] == given | {"extra": {"id": ORDER}, "region": "everywhere"}
    assert started["defaulted"] == ["region"]
    expect(page.get_by_role("region", name="What led to it")).to_contain_text("an hour late")
    button(page, "App banner").click()
    button(page, "Next that waits").click()
    page.get_by_label("Your answer").fill("The support team")
    button(page, "Send the answer").click()
    expect(page.locator(".decision")).to_contain_text("Answered by support-lead")
    assert status(desk, run["run"])["output"] == {"channel": "App banner", "by": "The support team"}


def test_a_chat_streams_and_its_token_sees_nothing_else(visit, desk):
    foreign = start(desk, "support", "Hello", customer="somebody-else")
    page = visit("/ui/start/support", "shop")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Runs", "Start"])
    page.get_by_label("customer").fill("chatter")
    page.get_by_label("Your first message").fill(LOST)
    page.keyboard.press("Enter")
    expect(page.get_by_text("This waits for a person")).to_be_visible()
    run = page.url.split("/")[-2]
    desk.post(f"/runs/{run}/approve", json={"at": "main/turn2/call1"}, headers=auth("pager"))
    expect(page.get_by_role("log").locator(".bubble")).to_have_text(
        [LOST, "Your refund is on its way."]
    )
    assert "get_order" not in page.content() and "PRIVATE" not in page.content()

    page.keyboard.type("Tell me a story")
    page.keyboard.press("Enter")
    # The model never ends this reply, so its text is in no trace.
    expect(page.locator(".bubble").last).to_have_text(re.compile("^Once upon .* pizzas and$"))
    page.keyboard.type("Are you there?")
    page.keyboard.press("Enter")
    expect(page.locator(".by-user").last).to_contain_text("not read yet")
    button(page, "Cancel run").click()
    button(page, "Cancel the run").click()
    expect(page.get_by_text("The run was cancelled")).to_be_visible()

    link(page, "Runs").click()
    expect(listed(page).locator("code")).to_have_text([run[:12]])
    page.goto(f"/ui/runs/{foreign}")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    page.goto("/ui/inbox")
    expect(page.get_by_role("heading", name="Your token does not allow this")).to_be_visible()


def test_text_stays_text_and_every_screen_fits_a_phone_in_the_dark(visit, desk):
    run = start(desk, "support", f"{HOSTILE} never arrived {'x' * 300}", customer=HOSTILE)
    page = visit("/ui", width=360, color_scheme="dark")
    for path in ("", f"/inbox?run={run}", f"/runs/{run}/chat", f"/runs/{run}", "/quotas", "/inbox"):
        page.goto(f"/ui{path}")
        expect(page.locator("main")).to_contain_text('<img src=x onerror="alert(1)">')
        assert "\u202e" not in page.locator("main").inner_text()
        expect(page.locator("main img")).to_have_count(0)
        wide = "each => each.scrollWidth > each.clientWidth + 1"
        assert not any(
            each.evaluate(wide) for each in page.locator("html, main, .masthead").all()
        ), path
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(13, 15, 19)"
    button(page, "Switch between light and dark").click()
    page.goto(f"/ui/runs/{run}")
    assert page.evaluate(background) == "rgb(246, 247, 249)"
    desk.post(f"/runs/{run}/cancel", headers=auth("pager"))
    page.goto(f"/ui/inbox?run={run}")
    expect(page.locator(".decision")).to_contain_text("no longer waits")


def test_a_server_that_does_not_answer_is_reported_until_it_does(visit, desk):
    start(desk, "support", "Hello", customer="outage")
    page = visit("/ui/start")
    page.route("**/ui/api/**", lambda route: route.abort())
    link(page, "Runs").click()
    expect(page.get_by_role("heading", name="This could not be loaded")).to_be_visible()
    expect(page.locator(".offline")).to_be_visible()
    page.unroute("**/ui/api/**")
    expect(listed(page).first).to_contain_text("outage")
    expect(page.get_by_role("heading", name="This could not be loaded")).to_have_count(0)
    expect(page.locator(".offline")).to_be_hidden()


class _OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_page_on_another_port_cannot_use_the_session_but_can_link(browser, desk):
    run = start(desk, "support", LOST, customer="forged")
    tabs = Tabs(browser)
    page = tabs.open(f"{desk.url}/ui/start", "support-lead")
    with ThreadingHTTPServer(("127.0.0.1", 0), _OtherSite) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    post = (
        "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).then(() => 1)"
    )
    with page.expect_response("**/cancel") as refused:
        page.evaluate(post, f"{desk.url}/runs/{run}/cancel")
    assert refused.value.status == 403 and status(desk, run)["status"] == "waiting"
    page.evaluate("url => location.assign(url)", f"{desk.url}/ui/inbox?run={run}")
    expect(button(page, "Approve")).to_be_visible()
    tabs.close()
    desk.post(f"/runs/{run}/cancel", headers=auth("pager"))
