"""The tree, the findings, the comparison and their layout, on traces written event by event."""

import json
import random

import pytest
from support.traces import Story, outline, plain

from flowengine.errors import Invalid
from flowengine.trace import events as e
from flowengine.trace.codec import read_lines, to_line
from flowengine.trace.events import Cause
from flowengine.trace.spans import Spans
from flowengine.views.address_report import AddressReport
from flowengine.views.comparison import compare
from flowengine.views.dashboard import Dashboard
from flowengine.views.diff_report import DiffReport
from flowengine.views.findings import findings
from flowengine.views.report import Report
from flowengine.views.styled import cells, wrapped
from flowengine.views.tree import Tree

NASTY = "[bold]x[/bold] \x1b[2J\x1b]0;t\x07 \x9b1m \u202e 日本語\r\t\ud800 end"


def fan(items, failing=(), ended=True):
    story = Story("r1", outline("check"), outline("after", line=3)).begin("check", items=items)
    for index in range(items if ended else items // 2):
        at = f"check[{index}]"
        story.begin(at).turn(f"{at}/turn1", prompt=f"item {index}")
        story.end(at, "failed", error="no good") if index in failing else story.end(at)
    return story.end("check").finish() if ended else story


def nasty():
    story = Story("r1", name="w").begin().turn("main/turn1", NASTY, "tool_use", prompt=NASTY)
    story.call("main/turn1/call1", NASTY, NASTY, "error", **{NASTY: NASTY})
    story.turn("main/turn2", NASTY * 30, NASTY).end(status="failed", settled=False, error=NASTY)
    return story.finish("failed", error=NASTY, output=NASTY, reason=NASTY)


def test_a_resume_pays_for_every_try_and_leaves_out_the_pause():
    story = Story().begin().turn("main/turn1", stop="max_tokens")
    story.end(status="stopped", settled=False).finish("stopped")
    story.add(e.RunResumed(), after=86_400).begin().turn("main/turn1").end().finish()
    tree = Tree(story.events)
    turn = tree.nodes["main/turn1"]
    assert (turn.reason, turn.tokens, turn.cost_usd, turn.seconds) == ("end_turn", 200, 0.02, 2)
    assert (tree.root.status, tree.root.seconds, tree.resumes) == ("completed", 10, 1)


def test_rounds_take_their_status_from_the_loop():
    story = Story("r1", outline("loop", "group", max_rounds=3)).begin("loop", "group")
    story.begin("loop/round1/a").end("loop/round1/a").begin("loop/round2/a")
    assert [n.status for n in Tree(story.events).nodes["loop"].children] == ["completed", "running"]
    story.end("loop/round2/a", "failed").end("loop", "failed")
    rounds = Tree(story.events).nodes["loop"].children
    assert [(n.kind, n.status) for n in rounds] == [("round", "completed"), ("round", "failed")]


def test_a_step_may_be_named_like_a_turn():
    assert Tree(Story().begin("turn1").events).nodes["turn1"].kind == "step"


def test_what_a_fork_reused_costs_nothing():
    report = Story().begin().turn("main/turn1", reused=True).end().finish().report()
    assert report.tree.root.cost_usd == 0 and "reused" in plain(report.lines(80))


def found(story):
    return {finding.kind: finding for finding in findings(Tree(story.events))}


def test_a_healthy_run_has_no_findings():
    story = Story().begin()
    for n in range(1, 6):
        story.turn(f"main/turn{n}", input_tokens=9000, cache_read_input_tokens=9000 * (n > 1))
        story.call(f"main/turn{n}/call1", outcome="error" if n == 2 else "ok", page=n)
    assert found(story) == {}


def test_each_finding_has_its_address():
    story = Story().begin()
    for n in (1, 2, 3):
        story.turn(f"main/turn{n}", input_tokens=9000).call(f"main/turn{n}/call1", page=1)
        story.call(f"main/turn{n}/call2", "send", "refused", "error", n=n)
    story.call("main/turn3/call3", "dump", "x" * 50_000).turn("main/turn4", stop="max_tokens")
    assert {kind: finding.at for kind, finding in found(story).items()} == {
        "repeated_call": "main/turn1/call1",
        "failing_tool": "main/turn1/call2",
        "large_result": "main/turn3/call3",
        "cold_cache": "main/turn2",
        "cut_short": "main/turn4",
    }
    assert (
        found(story)["failing_tool"].message == "`send` failed in 3 of 3 calls, last with: refused"
    )


def test_items_share_a_finding():
    finding = found(fan(50, failing={7, 30}))["passed_over"]
    assert (finding.at, finding.also) == ("check[7]", ["check[30]"])


def test_a_large_run_is_folded_around_what_went_wrong():
    report = fan(500, failing={250}).report()
    text = plain(report.lines(80))
    assert "[250]  failed" in text and "⋮ [2] to [249]: 248 completed" in text
    assert "24,800" in text and len(text.splitlines()) < 50
    assert "item 100" not in text and "item 100" in plain(report.lines(80, unfold=True))


def test_the_order_of_parallel_work_is_no_difference():
    def story(*order):
        made = Story("r1", outline("a"), outline("b"))
        for name in order:
            made.begin(name).turn(f"{name}/turn1", name).end(name)
        return Tree(made.finish().events)

    assert compare(story("a", "b"), story("b", "a")).changes == []


def test_the_first_difference_is_the_cause_even_after_retries():
    short = Story().begin().turn("main/turn1").end(output="a").finish(output="a")
    long = Story().begin()
    for _ in range(5):
        long.ask("main/turn1").add(e.ModelFailed(at="main/turn1", error="busy", retry_in=1.0))
    long.turn("main/turn1").turn("main/turn2").end(output="b").finish(output="b")
    changes = compare(Tree(short.events), Tree(long.events)).changes
    expected = [("main/turn2", "presence"), ("main", "output"), ("", "output")]
    assert [(change.at, change.what) for change in changes] == expected


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("see run r1", "see run r2", True),
        ("quote the request ID 4f-a1 to us", "quote the request ID 9c-77 to us", True),
        ("no result for toolu_01AbCdEfGhIjKl", "no result for toolu_01ZyXwVuTsRqPo", True),
        ("Used 29,000. Try again in 1m2.5s.", "Used 31. Try again in 20ms.", True),
        ("down at 2026-01-01T10:00:00Z", "down at 2026-01-02T11:30:07Z", True),
        ("no room, with 70 of 900 tokens spent", "no room, with 85 of 900 tokens spent", True),
        ("no room, with 70 of 900 tokens spent", "no room, with 70 of 500 tokens spent", False),
        ("the API answered 500 (request a)", "the API answered 503 (request b)", False),
        ("there is no order 1234", "there is no order 1235", False),
    ],
)
def test_ids_and_timings_in_an_error_are_no_difference(one, other, is_same):
    def failed(run, error):
        story = Story(run).begin().call("main/call1", output=error, outcome="error")
        return Tree(story.end(status="failed", error=error).finish("failed").events)

    changes = compare(failed("r1", one), failed("r2", other)).changes
    assert [change.what for change in changes] == ([] if is_same else ["result", "error"])


def test_a_reply_that_only_looks_like_an_error_is_compared_whole():
    a, b = (Story().begin().turn("main/turn1", f"I won ({n} tries)").events for n in (2, 3))
    assert compare(Tree(a), Tree(b)).first.what == "reply"


def test_a_difference_deep_in_a_long_line_is_shown():
    a, b = (Story().begin().turn("main/turn1", "x" * 9000 + end).report() for end in "AB")
    head = plain(DiffReport(a, b).lines(80)).split("\n\n")[0]
    assert "xA" in head and "xB" in head and len(head) < 400


@pytest.mark.parametrize("width", [30, 60, 100])
def test_text_stays_text_and_fits(width):
    report, other = nasty().report(), fan(2).report()
    views = [
        report,
        DiffReport(report, other),
        *(AddressReport(report, at) for at in report.tree.nodes if at),
    ]
    for view in views:
        text = plain(view.lines(width))
        assert all(line.isprintable() for line in text.split("\n"))
    assert "[bold]x[/bold] \\x1b[2J" in plain(report.lines(None))
    tree = plain(report.lines(width)).split("time")[1].split("\n\n")[0]
    assert max(map(cells, tree.split("\n"))) <= width


def test_wrapping_loses_nothing():
    chance = random.Random(1)
    for _ in range(200):
        text = "".join(chance.choices("ab  日😀", k=chance.randrange(80)))
        lines = list(wrapped(text, width := chance.randrange(2, 30)))
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
        assert max(map(cells, lines)) <= width


def _spoiled(line, chance):
    event = json.loads(line)
    holder = event
    while isinstance(holder[key := chance.choice(_keys(holder))], dict | list) and holder[key]:
        if chance.random() < 0.3:
            break
        holder = holder[key]
    holder[key] = chance.choice([None, -1, "", "main/turn1", "x]", [], [1], {}, {"a": 1}, 1e300])
    return chance.choice(
        [json.dumps(event).encode() + b"\n"] * 4 + [b"", line[:30] + b"\n", line * 2]
    )


def _keys(holder):
    return list(holder) if isinstance(holder, dict) else range(len(holder))


def test_no_damage_breaks_a_view():
    chance, whole = random.Random(2), fan(2).report()
    for _ in range(150):
        lines = [to_line(event) for event in chance.choice([nasty(), fan(2, {1})]).events]
        for number in chance.sample(range(len(lines)), 3):
            lines[number] = _spoiled(lines[number], chance)
        try:
            trace = read_lines(b"".join(lines).splitlines(keepends=True), "t")
        except Invalid as error:
            assert "format" in str(error)
            continue
        report = Report(trace, "t")
        for view in (
            report,
            DiffReport(report, whole),
            AddressReport(report, max(report.tree.nodes)),
        ):
            assert plain(view.lines(80)) and json.dumps(view.as_json())
        assert bool(trace.damage) <= ("Missing from this trace" in plain(report.lines(80)))
        Spans(lambda span: None, content=True).history(trace.events)


@pytest.mark.parametrize(("width", "height"), [(40, 5), (79, 21), (120, 60)])
def test_a_live_frame_is_bounded(width, height):
    story = fan(400, failing={3}, ended=False)
    for index in range(200, 300):
        story.begin(f"check[{index}]").ask(f"check[{index}]/turn1")
    frame = Dashboard(Tree(story.events), {}, story.now, width).frame(height)
    assert len(frame) <= min(height, 24) and "200/400" in plain(frame)
    assert "20,000 tokens" in plain(frame)


def test_a_live_frame_shows_text_as_it_arrives_and_the_limits():
    limits = {"max_turns": 8, "token_budget": 1000, "cost_budget": 0.5}
    story = Story(limits=limits).begin().turn("main/turn1").ask("main/turn2")
    texts = {"main/turn2": "\n".join(f"line {n}" for n in range(50))}
    text = plain(Dashboard(Tree(story.events), texts, story.now, 100).frame(5))
    assert text.split("\n")[:4] == ["line 46", "line 47", "line 48", "line 49"]
    assert "turn 2 of 8" in text and "100 of 1,000 tokens" in text and "$0.0100 of $0.50" in text


def test_a_served_run_was_not_resumed():
    story, spans = Story().add(e.RunResumed()).begin().end().finish(), []
    observer = Spans(spans.append, content=False)
    for event in story.events:
        observer.event(event)
    assert [span.attributes["flow.status"] for span in spans] == ["completed", "completed"]
    assert "resume" not in plain(story.report().lines(80))


@pytest.mark.parametrize(("labels", "is_offered"), [({}, True), ({"test": "w.test.yaml"}, False)])
def test_the_run_of_a_test_is_never_offered_for_a_resume(labels, is_offered):
    pending = [{"at": "main/turn1/call1", "kind": "approval", "tool": "pay", "arguments": {}}]
    waits = Story(labels=labels).finish("waiting", pending=pending)
    stopped = Story(labels=labels).finish(
        "stopped", error="Over.", cause=Cause(setting="stop.max_turns=2")
    )
    for story in (waits, stopped, Story(labels=labels)):
        assert ("flow resume r1" in plain(story.report().lines(80))) == is_offered
