"""`flow ui`: the console over runs that other commands started."""

import os
import re
import sys

import httpx
import psutil
import pytest
from support.console_browser import Tabs, Ui, button, link
from support.console_desk import ORDER, lose_a_call, write_desk
from support.driver import wait_for
from support.page_view import browser, expect  # noqa: F401
from support.standin import call, say, use

GATED = """
    inputs: {word: {type: string}}
    tools: {mark: {python: kit.py:mark, approval: required}}
    steps: {write: {call: mark, with: {word: "{{ inputs.word }}"}}}
"""
FORKED = """
    tools: {block: {python: kit.py:block}, mark: {python: kit.py:mark, approval: required}}
    steps:
      hold: {call: block, with: {word: held}}
      write: {call: mark, with: {word: beside}}
"""
HANDING_OFF = """
    prompt: A refund, please.
    start: triage
    agents:
      triage: {system: Route., handoffs: [billing]}
      billing: {description: Refunds., system: Refund.}
    guards:
      input: [{block_when: "{{ 'card' in text }}", reply: Leave your card out.}]
"""


@pytest.fixture
def tabs(browser):  # noqa: F811
    opened = Tabs(browser)
    yield opened
    opened.close()
    assert not opened.problems


def statuses(flow):
    return {run["run"]: run["status"] for run in flow.json("trace", "list")}


def signed_in(ui):
    client = httpx.Client(base_url=ui.url, headers={"X-Flow-Console": "1"}, trust_env=False)
    assert client.post("/ui/session", json={"link": ui.link.partition("=")[2]}).is_success
    return client


@pytest.mark.browser
def test_the_link_works_once_and_a_file_can_be_chatted_with(flow, tabs):
    write_desk(flow)
    ui = Ui(flow, "support.yaml")
    page = tabs.open(ui.link)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    assert page.url == f"{ui.url}/ui"

    second = tabs.open(ui.link)
    expect(second.get_by_role("alert")).to_contain_text("This link has been used")
    assert second.request.get("/runs").status == second.request.get("/ui/api/runs").status == 401
    button(second, "Print a link in its terminal").click()
    second.goto(wait_for(lambda: ui.links()[1:])[0])
    link(second, "Inbox").click()
    expect(second.get_by_role("heading", name="Nothing waits")).to_be_visible()

    page.goto("/ui/start/support")
    page.get_by_label("customer").fill("C-1")
    page.get_by_label("Your first message").fill("My order never arrived.")
    page.keyboard.press("Enter")
    button(second, "Approve").click()
    expect(page.locator(".bubble").last).to_have_text("Your refund is on its way.")
    assert flow.effects() == [f"C-1/{ORDER}/64.5"]
    ui.stop()


@pytest.mark.browser
def test_runs_of_other_commands_go_on_from_a_decision_and_from_nothing_else(flow, tabs):
    write_desk(flow)
    again, without = (lose_a_call(flow, depot) for depot in ("again", "without"))
    for run in (again, without):
        flow("resume", run, exit=4)
    killed = lose_a_call(flow, "killed")
    alone = flow.run(GATED, "-i", "word=alone", exit=4)["run"]
    flow.write("word\nrow\n", "rows.csv")
    flow("batch", "w.yaml", "rows.csv", "-o", "out.jsonl", exit=None)
    (row,) = statuses(flow).keys() - {again, without, killed, alone}
    flow.write(GATED.replace("inputs.word }}", "inputs.word }}-edited"))
    (flow.folder / "go").touch()

    ui = Ui(flow)
    page = tabs.open(ui.link)
    expect(page.locator("tbody tr")).to_have_count(5)
    page.get_by_role("link", name=re.compile("Inbox")).click()
    expect(page.get_by_role("listitem")).to_have_count(4)
    expect(page.get_by_role("heading", name="Did block have its effect?")).to_be_visible()
    for label in ("Run it again", "Skip it", "Approve"):
        button(page, label).click()
        button(page, "Next that waits").click()
    button(page, "Approve").click()
    wait_for(lambda: statuses(flow)[row] == "completed")
    ui.stop()
    now = statuses(flow)
    assert (now[again], now[alone], now[killed]) == ("completed", "completed", "unfinished")
    assert now[without] != "waiting"
    effects = flow.effects()
    assert [effects.count(w) for w in ("again", "without", "killed", "alone", "row")] == [
        2,
        1,
        1,
        1,
        1,
    ]


@pytest.mark.browser
def test_a_chat_shows_hand_offs_and_guards(flow, tabs):
    flow.api.play(call(use("transfer_to_billing")), say("Billing here."))
    run = flow.run(HANDING_OFF)["run"]
    ui = Ui(flow)
    page = tabs.open(ui.link)
    page.get_by_role("link", name=run).click()
    link(page, "Chat").click()
    page.get_by_label("Message").fill("My card is 4242.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("log").locator("> *")).to_have_text(
        [
            "UserA refund, please.",
            "Handed over to billing",
            "billingBilling here.",
            "UserMy card is 4242.",
            "A guard blocked this message",
            "AgentLeave your card out.",
        ]
    )
    ui.stop()


@pytest.mark.slow
def test_a_run_at_work_elsewhere_takes_a_decision_and_is_never_taken_over(flow):
    flow.write(FORKED)
    process = flow.start("run", "w.yaml")
    ui = Ui(flow)
    client = signed_in(ui)
    (item,) = wait_for(lambda: client.get("/ui/api/inbox?limit=9").json()["items"])
    run, body = item["run"], {"at": item["at"], "seq": item["seq"]}
    assert client.post(f"/runs/{run}/approve", json=body).is_success
    wait_for(lambda: "beside" in flow.effects())
    assert client.post(f"/runs/{run}/cancel").status_code == 409
    process.kill()
    process.wait()
    # A repeat and a refusal are answered only once the server has looked at the run again.
    assert client.post(f"/runs/{run}/approve?wait=30", json=body).json()["status"] == "unfinished"
    assert client.post(f"/runs/{run}/deny", json=body).status_code == 409
    assert client.get(f"/runs/{run}?wait=30").json()["status"] == "unfinished"
    assert [found["run"] for found in client.get("/runs").json()["runs"]] == [run]
    ui.stop()


@pytest.mark.slow
def test_a_run_that_cannot_go_on_here_keeps_waiting_and_says_why(flow):
    flow.env["DEPOT_KEY"] = "a-secret-of-the-depot"
    run = flow.run(
        "secrets: [DEPOT_KEY]\n" + re.sub(r"(?m)^    ", "", GATED), "-i", "word=a", exit=4
    )
    del flow.env["DEPOT_KEY"]
    ui = Ui(flow)
    refused = signed_in(ui).post(
        f"/runs/{run['run']}/approve", json={"at": run["pending"][0]["at"]}
    )
    assert refused.status_code == 409 and "DEPOT_KEY" in refused.json()["error"]["message"]
    assert not flow.events(run, "decided") and statuses(flow) == {run["run"]: "waiting"}
    ui.stop()


@pytest.mark.slow
def test_a_damaged_run_is_listed_and_says_where_to_look(flow):
    flow.write("garbage\n", ".flow/runs/0123456789ab/trace.jsonl")
    ui = Ui(flow)
    client = signed_in(ui)
    assert [run["status"] for run in client.get("/ui/api/runs").json()["runs"]] == ["damaged"]
    assert "flow trace view 0123456789ab" in client.get("/ui/runs/0123456789ab").text
    ui.stop()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It needs a pseudo-terminal.")
def test_at_a_terminal_a_browser_opens_and_outlives_the_console(flow):
    write_desk(flow)
    program = flow.write(
        '#!/bin/sh\necho "$$ $1" > opened.tmp\nmv opened.tmp opened\nexec sleep 60\n', "browser"
    )
    program.chmod(0o700)
    flow.env["BROWSER"] = str(program)
    terminal, device = os.openpty()
    ui = Ui(flow, "support.yaml", stdin=device, stdout=device)
    wait_for((flow.folder / "opened").exists)
    pid, url = (flow.folder / "opened").read_text().split()
    opened = psutil.Process(int(pid))
    body = {"inputs": {"customer": "C-1"}, "message": "Hello"}
    assert signed_in(ui).post("/workflows/support/runs?wait=30", json=body).is_success
    ui.stop()
    assert url == ui.link and opened.status() != psutil.STATUS_ZOMBIE
    opened.kill()
    for descriptor in (terminal, device):
        os.close(descriptor)


def test_options_for_workflows_need_a_file(flow):
    assert "name one" in flow("ui", "--set", "max_tokens=9", exit=2).stderr
