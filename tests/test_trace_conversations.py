"""Hand-offs, guards, messages, fallback and programs, in the views of the terminal."""

import re

import pytest
from support import desk
from support.standin import call, use
from support.traces import Story, outline, plain

import flowengine
from flowengine.compiler.outline import outline as outline_of
from flowengine.compiler.workflows import compile_file
from flowengine.trace import events as e
from flowengine.trace.spans import Spans
from flowengine.views.comparison import compare
from flowengine.views.diagram import dot, mermaid
from flowengine.views.item_names import item_names
from flowengine.views.page import page_data
from flowengine.views.progress import addressed_line
from flowengine.views.report import Report


def shown(report, unfold=False):
    return plain(report.lines(None, unfold))


def spans_of(events):
    found = []
    spans = Spans(found.append, content=True)
    for event in events:
        spans.event(event)
    return found


def verdict(at, blocked=False):
    stage = "input" if "/message" in at else "output"
    return e.GuardChecked(at=at, stage=stage, place="w.yaml:2:1", blocked=blocked)


@pytest.mark.slow
def test_a_guarded_team_reads_as_it_happened(here):
    report = Report.of(desk.conversation(here)["run"])
    text = shown(report)
    rows = [
        "turn1  triage  claude-sonnet-4-6",
        "⇢ triage hands off to billing",
        "⊘ turn2  billing  claude-haiku-4-5  blocked",
        "blocked: The SECRET is out.",
        "the user got: One moment.",
        "w.yaml:16  - {block_when:",
        "⊘ message2 blocked: RUDE words",
        "the user got: Be kind.",
        'approved it, and changed its arguments: word="less"',
    ]
    assert re.search(".*".join(map(re.escape, rows)), text, re.DOTALL), text
    assert (text.count("Where is my order?"), text.count("Refund it, please.")) == (1, 1)
    assert "unfinished" not in text and 'screen(text="Refund it' in shown(report, unfold=True)
    found = report.as_json()
    assert [(f["kind"], f["at"]) for f in found["findings"]] == [
        ("failed_notice", "main/turn3/call1")
    ]
    nodes = {node["at"]: node for node in found["nodes"]}
    assert nodes["main/turn1/call1"]["handed_to"] == nodes["main/turn2"]["agent"] == "billing"
    assert nodes["main/message2"]["guard_reply"] == "Be kind."

    progress = "\n".join(filter(None, map(addressed_line, report.trace.events)))
    assert "blocks it" in progress and not re.search("RUDE|SECRET", progress)

    spans = {span.attributes.get("flow.at"): span for span in spans_of(report.trace.events)}
    guard = spans["main/message2/guard1"]
    assert (guard.name, guard.attributes["flow.guard.blocked"]) == ("guard input", True)
    assert spans["main/message2/guard1/call1"].parent == guard.id
    assert len({span.id for span in spans.values()}) == len(spans)
    assert [s.name for s in spans.values() if "error.type" in s.attributes] == ["execute_tool page"]
    assert spans["main/turn1/call1"].attributes["flow.handoff.to"] == "billing"
    assert "One moment." in spans["main/turn3"].attributes["gen_ai.input.messages"]

    stats = here.json("trace", "stats")
    assert stats["handoffs"] == [{"from": "triage", "to": "billing", "times": 1}]
    assert stats["guards"]["w.yaml:14 input"] == {"checks": 3, "blocked": 1}
    assert stats["agents"]["billing"]["calls"] == 3 and "transfer_to_billing" not in stats["tools"]


def test_the_graph_has_a_teams_agents_and_guards(here):
    desk.write_desk(here)
    steps = outline_of(compile_file("w.yaml", None, ()))
    drawn = mermaid(steps)
    assert 's0a1["billing<br>claude-haiku-4-5<br>tools: mark"]' in drawn
    assert "s0a0 -->|hands off| s0a1" in drawn and drawn.count("input guard: screen") == 1
    assert "s0a1 -> s0g1 [style=dashed]" in dot(steps)


def test_a_blocked_prompt_is_no_limit_and_no_failure():
    story = Story().begin().add(verdict("main/message1/guard1", blocked=True))
    story.add(e.Answered(at="main/message1", output="No.", reason="guard"))
    report = story.end(reason="guard").finish(reason="guard", output="No.").report()
    assert "The guard at w.yaml:2 blocked `main/message1`" in shown(report)
    assert "⊘ message1 blocked: the prompt" in shown(report)
    (run,) = page_data(report.trace)["runs"]
    assert "error" not in run["nodes"][0] and run["focus"] == "main/message1"


def test_a_guard_with_no_verdict_ends_with_its_step():
    story = Story().begin().call("main/message1/guard1/call1", outcome="error", text="Hello")
    tree = story.end(status="failed", settled=False).finish("failed").report().tree
    message = tree.nodes["main/message1"]
    assert (message.output, message.status, message.children[0].status) == (
        "Hello",
        "failed",
        "failed",
    )
    assert not any("Hello" in (addressed_line(event) or "") for event in story.events)


def test_each_message_is_shown_once_and_is_no_resume():
    story = Story().add(e.MessageQueued(text="Early", key="a", by="site")).add(e.RunResumed())
    story.begin().add(e.UserSaid(at="main/message2", text="Early", key="a", before="main/turn1"))
    story.turn("main/turn1", prompt="The task").events[-2].added.append({"text": "Early"})
    story.end().finish().add(e.MessageQueued(text="Next", key="b")).add(e.RunResumed()).begin()
    story.add(e.UserSaid(at="main/message3", text="Next", key="b")).turn(
        "main/turn2", prompt="Next"
    )
    story.end(status="waiting", settled=False).finish("waiting")
    story.add(e.MessageQueued(text="Still there?", key="c", by="site")).finish("waiting")
    text = shown(story.report())
    assert re.findall("The task|Early|Next", text) == ["The task", "Early", "Next"]
    assert "sent from site while the agent worked" in text and "resume" not in text
    assert "Waiting to be read\n  site: Still there?" in text
    starts = [s.attributes for s in spans_of(story.events) if s.name == "invoke_workflow w"]
    assert [("flow.resumed" in a, "flow.next_message" in a) for a in starts] == [
        (False, False),
        (False, True),
    ]


def falling_back(run):
    story = Story(run, outline("main", detail="claude-x")).begin().ask("main/turn1", "go")
    story.add(e.ModelFailed(at="main/turn1", error="overloaded"))
    story.add(e.FellBack(at="main/turn1", model="claude-x", to="claude-y", why="overloaded"))
    asked = story.turn("main/turn1", prompt="go").events[-2]
    asked.model, asked.fell_from = "claude-y", "claude-x"
    return story.end().finish()


def test_a_fallback_names_the_model_that_answered(flow):
    story = falling_back("r1")
    text = shown(story.report())
    assert "turn1  claude-y (fallback)" in text
    assert "Fell back from claude-x to claude-y: overloaded" in text
    usual = Story("r2").begin().turn("main/turn1", prompt="go").end().finish()
    first = compare(usual.report().tree, story.report().tree).first
    assert (first.what, first.b) == ("fallback", "claude-y")
    story.save(flow.folder)
    models = flow.json("trace", "stats")["models"]
    assert (models["claude-x"]["errors"], models["claude-y"]["errors"]) == (1, 0)


def test_a_programs_run_is_advised_to_go_on_from_the_program(here, api):
    def track(order: str) -> str:
        """Track an order."""
        return order

    api.play(call(use("track", order="a")))
    workflow = {"model": "claude-sonnet-4-6", "prompt": "go", "stop": {"max_turns": 1}}
    stopped = flowengine.run(workflow, tools={"track": track})
    advice = f"flowengine.resume('{stopped.run}', set={{'stop.max_turns': 2}}, tools=…)"
    text = shown(Report.of(stopped.run))
    assert advice in text and advice in stopped.error
    assert "gave the function `track`" in text and not re.search("--set|flow resume", text)


@pytest.mark.parametrize(
    ("override", "line"),
    [
        ('output={"title":"Day"}', "Program   gave the output type `Day`"),
        ("output={type: string}", "--set output={type: string}"),
    ],
)
def test_an_output_type_is_told_from_a_setting(override, line):
    assert line in shown(Story(overrides=[override]).report())


def test_items_are_named_by_their_values(here):
    here.write("steps: {visit: {for_each: [New York, New Delhi], set: 1}}")
    tree = Report.of(flowengine.run("w.yaml").run).tree
    assert item_names(tree) == {"visit[0]": "New York", "visit[1]": "New Delhi"}
