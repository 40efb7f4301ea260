"""Diffs, long errors, right-to-left text, images and the theme on the page, in Chromium."""

import re

import pytest
from support import page_cases
from support.page_view import box_of, browser, expect, region, row, view
from support.traces import Story

__all__ = ["browser", "view"]  # fixtures
pytestmark = pytest.mark.browser


@pytest.fixture
def diff(view, flow):
    def first_difference(one, other):
        stories = [
            Story(run).begin().turn("main/turn1", text)
            for run, text in zip("ab", (one, other), strict=True)
        ]
        return region(view(*(story.save(flow.folder) for story in stories)), "First difference")

    return first_difference


def test_a_diff_stresses_the_right_words_and_numbers_its_lines(diff):
    before = [f"Line {number}: the quick brown fox." for number in range(1, 101)]
    after = list(before)
    after[49:51] = [
        "A new neighbour.",
        "Line 50: the quick red fox.",
        "Line 51: a quick brown fox.",
    ]
    shown = diff("\n".join(before), "\n".join(after))
    expect(shown.locator(".side-a em")).to_have_text(["brown", "the"])
    expect(shown.locator(".side-b em")).to_have_text(["red", "a"])
    expect(shown.locator(".side-a .number:first-child")).to_have_text(["50", "51"])
    expect(shown.locator(".side-b .number + .number")).to_have_text(["50", "51", "52"])
    expect(shown).not_to_contain_text("Line 20:")
    shown.get_by_role("button", name="Show 47 unchanged lines").first.click()
    expect(shown).to_contain_text("Line 20:")
    low = box_of(shown.locator(".diff"))["height"]
    shown.get_by_role("button", name="Expand").click()
    assert box_of(shown.locator(".diff"))["height"] > 2 * low


def test_a_diff_shows_every_change_in_a_long_line(diff):
    line = " ".join(f"word{number}" for number in range(3000))
    shown = diff(line, line.replace("word20 ", "early ").replace("word2800", "late"))
    expect(shown.locator(".side-b em")).to_have_text(["early", "late"])
    expect(shown.locator(".side-b em").last).to_be_in_viewport()
    shown.locator(".side-b .gap").nth(1).click()
    expect(shown.locator(".side-b")).to_contain_text("word1500 ")


def test_a_large_edit_shows_both_sides_and_what_follows_it(diff):
    same = [f"kept {number}" for number in range(5000)]
    one, other = ([f"{word}{number}" for number in range(300)] for word in ("old", "new"))
    shown = diff("\n".join([*one, *same, "the end"]), "\n".join([*other, *same, "the finish"]))
    expect(shown.locator(".side-b code").first).to_be_in_viewport()
    expect(shown.locator("em")).to_have_text(["end", "finish"])
    shown.get_by_role("button", name="Show 292 more lines").last.click()
    expect(shown).to_contain_text("new150")


def test_compared_items_are_named_so_that_a_shift_is_seen(view, flow):
    page = view(*page_cases.shifted_list(flow))
    expect(page.locator(".item-names")).to_have_text(
        ["A Bergen B Malmo", "A Turku B Bergen ([1] in A)", "B Turku ([2] in A)"]
    )
    row(page, "visit[2]/turn1").click()
    expect(page.locator(".remarks .item-note")).to_have_text("visit[2] A Turku B Bergen ([1] in A)")


def test_a_traceback_keeps_its_last_line(view, flow):
    cause = "KeyError: 'the real cause'"
    page = view(failed := page_cases.long_traceback(flow))
    for part in (".why", ".result"):
        expect(page.locator(part)).to_contain_text(cause)
        expect(page.locator(part)).not_to_contain_text("level15")
    passed_over = page_cases.long_traceback(flow, ", on_error: continue")
    expect(region(view(passed_over), "Findings")).to_contain_text(cause)
    expect(region(view(failed, passed_over), "Outcome")).to_contain_text(cause)
    assert re.search(f"→ error: .*\n +{cause}", flow("trace", "show", failed).stdout)


def left_to_right(element, *words):
    """The words in the order in which they are drawn."""
    script = """(element, word) => {
        const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
        while (!texts.nextNode().data.includes(word));
        const [range, at] = [new Range(), texts.currentNode.data.indexOf(word)];
        range.setStart(texts.currentNode, at);
        range.setEnd(texts.currentNode, at + word.length);
        return range.getBoundingClientRect().left;
    }"""
    return sorted(words, key=lambda word: element.evaluate(script, word))


def test_right_to_left_text_is_in_order(view, flow):
    first, code, _, last = page_cases.HEBREW.split()
    answer = view(page_cases.hebrew_answer(flow)).locator(".why")
    assert left_to_right(answer, first, code, last) == [last, code, first]
    page = view(page_cases.hebrew_error(flow))
    for part in (".why", ".result"):
        order = left_to_right(page.locator(part), "ValueError", first, code, last)
        assert order == ["ValueError", last, code, first]
    story = Story().finish("failed", error=f"no entry {first} was found in the list")
    english = view(story.save(flow.folder)).locator(".why")
    assert left_to_right(english, "entry", first, "found") == ["entry", first, "found"]


def test_a_transparent_image_is_seen_in_the_dark_and_can_be_enlarged(view, flow):
    page = view(page_cases.two_images(flow), color_scheme="dark")
    small = page.locator(".user img").first
    expect(small).to_have_css("background-image", re.compile(r"gradient\(rgb\(185, 190, 199\)"))
    page.locator(".picture").first.press("Enter")
    large = page.get_by_role("dialog").locator("img")
    expect(large).to_have_js_property("naturalWidth", 1600)
    assert 2 * box_of(small)["width"] < box_of(large)["width"] < 1440
    page.get_by_role("button", name="Actual size").click()
    assert box_of(large)["width"] == 1600
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".picture").first).to_be_focused()


def test_the_theme_outlasts_a_reload(view, flow):
    page = view(Story().finish().save(flow.folder), color_scheme="light")
    page.get_by_role("button", name="light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 19)")
