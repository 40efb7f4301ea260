"""What `flow trace diff` says of forks, shifted lists and large edits."""

import random

from support.traces import Story, outline, plain

from flowengine.views.diff_report import DiffReport
from flowengine.views.line_diff import diff_lines


def three_turns(last_cost, reused=0, first_cost=0.01):
    story = Story().begin()
    for number, cost in enumerate([first_cost, 0.01, last_cost], 1):
        story.turn(f"main/turn{number}", cost=cost, reused=number <= reused)
    return story.end().finish().report()


def test_a_fork_is_compared_as_paid_and_like_for_like():
    report = DiffReport(three_turns(0.01), three_turns(0.02, reused=2))
    lines = [" ".join(line.split()) for line in plain(report.lines(100)).split("\n")]
    assert "paid 300 100 -67% $0.0300 $0.0200 -33%" in lines
    assert "like for like 300 300 +0% $0.0300 $0.0400 +33%" in lines
    a, b = (report.as_json()[side] for side in "ab")
    assert (b["cost_usd"], b["reused_turns"]) == (0.02, 2)
    assert b["paid"] == {"total_tokens": 100, "cost_usd": 0.02}
    assert b["like_for_like"] == {"total_tokens": 300, "cost_usd": 0.04}
    assert a["paid"] == a["like_for_like"]
    assert "like for like" not in plain(DiffReport(three_turns(0.01), three_turns(0.02)).lines(100))


def test_a_reused_turn_of_unknown_price_leaves_the_like_for_like_cost_unknown():
    fork = DiffReport(three_turns(0.01), three_turns(0.02, 2, first_cost=None)).as_json()["b"]
    assert (fork["paid"]["cost_usd"], fork["like_for_like"]["cost_usd"]) == (0.02, None)


def test_items_are_named_by_what_they_were_asked():
    def visits(*towns):
        story = Story("r1", outline("visit")).begin("visit", items=len(towns))
        for index, town in enumerate(towns):
            story.begin(at := f"visit[{index}]").turn(f"{at}/turn1", prompt=f"Is {town} near?")
        return story.report()

    report = DiffReport(visits("Oslo", "Turku"), visits("Oslo", "San Marino", "Turku"))
    assert "visit[2] is Turku in B, which A has at visit[1]" in plain(report.lines(100))
    assert report.as_json()["items"] == [
        {"at": "visit[1]", "a": "Turku", "b": "San Marino", "moved_from": None},
        {"at": "visit[2]", "a": None, "b": "Turku", "moved_from": "visit[1]"},
    ]


def test_a_large_edit_shows_both_sides_and_a_change_far_below():
    def written(word):
        lines = [f"{word}{n}" for n in range(100)] + [f"kept {n}" for n in range(3000)]
        return Story().begin().turn("main/turn1", "\n".join([*lines, f"the {word} end"])).report()

    shown = plain(DiffReport(written("old"), written("new")).lines(100, unfold=True))
    assert "⋮ line 3,099\n    kept 2998\n    kept 2999\n  - the old end\n  + the new end" in shown
    assert "+ new0" in plain(DiffReport(written("old"), written("new")).lines(100))


def test_a_diff_holds_both_texts_and_little_but_the_edits_as_changed():
    chance = random.Random(3)
    for size, kinds in [(5, 3), (40, 9), (700, 2), (700, 30), (700, 9000)] * 3:
        a = [f"a {chance.randrange(kinds)},  b" for _ in range(size)]
        b = list(a)
        for _ in range(3):
            at = chance.randrange(len(b) + 1)
            b[at : at + chance.randrange(2)] = [f"a {chance.random()} b"] * chance.randrange(2)
        lines = list(diff_lines(a, b))
        for text, other_sign in ((a, "+"), (b, "-")):
            assert ["".join(line.pieces) for line in lines if line.sign != other_sign] == text
        assert sum(line.sign != " " for line in lines) <= 12
