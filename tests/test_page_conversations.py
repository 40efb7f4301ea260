"""Hand-offs, guards and messages on the page, in Chromium."""

import pytest
from support import desk
from support.page_view import browser, expect, region, row, view
from support.traces import Story

from flowengine.trace import events as e

__all__ = ["browser", "view"]  # fixtures
pytestmark = pytest.mark.browser


def test_a_conversation_shows_who_spoke_and_what_was_blocked(view, flow):
    page = view(desk.conversation(flow)["run"], at="#main")
    said = ["Where is my order?", "RUDE words", "Refund it, please."]
    expect(page.locator(".message.user .text")).to_have_text(said)
    expect(page.locator(".message.system .text")).to_have_text(["You greet.", "You refund."])
    expect(page.locator(".message.instead .text")).to_have_text(["One moment.", "Be kind."])
    turn = page.locator('.turn[data-at="main/turn2"]')
    for words in ("takes over", "claude-haiku-4-5", "did not get this answer", "'SECRET' in text"):
        expect(turn).to_contain_text(words)
    expect(region(page, "Graph")).to_contain_text("3 checks · 1 blocked")

    passed = page.locator('.guard[data-at="main/message3/guard1"]')
    expect(passed.locator(".call")).to_have_count(0)
    expect(row(page, "main/message3/guard1")).to_have_count(0)
    passed.get_by_role("link", name="Passed guard 1").click()
    expect(passed.locator(".call")).to_contain_text("screen")
    turn.get_by_role("link", name="w.yaml:16").click()
    expect(page.locator(".line.asked")).to_contain_text("One moment.")

    page.locator("#search").fill("You refund.")
    expect(page.locator(".hit b").first).to_have_text("main/turn2")


def test_a_message_that_waits_to_be_read_is_last_and_stays_text(view, flow):
    story = Story().begin().turn("main/turn1", prompt="go").end().finish()
    story.add(e.MessageQueued(text="<b>More</b>", key="k", by="<i>site</i>"))
    page = view(story.save(flow.folder), at="#main")
    expect(region(page, "Outcome")).to_contain_text("1 message waiting to be read")
    last = page.locator(".conversation > :last-child")
    expect(last).to_have_text("User<i>site</i>waiting to be read<b>More</b>")
