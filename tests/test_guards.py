"""`guards` on messages and answers."""

import asyncio
import json

import pytest
from support.standin import Reply, call, prompt, say, text, use, words

import flowengine

RUDE = """{block_when: "{{ 'RUDE' in text }}", reply: Be kind.}"""
SECRET = """{block_when: "{{ 'SECRET' in text }}", reply: One moment.}"""
JUDGED = """
    prompt: RUDE words
    system: Help.
    agents:
      judge:
        description: Judges a message.
        output: {type: object, properties: {bad: {type: boolean}}}
    tools: {screen: {agent: judge}}
    guards: {input: [{call: screen, block_when: "{{ verdict.bad }}", reply: Be kind.}]}
"""


def deltas(events):
    async def collect():
        return [event["text"] async for event in events if event["type"] == "text_delta"]

    return asyncio.run(collect())


def judging(request):
    if request.get("system"):
        return say("Helped.")
    return say(json.dumps({"bad": "RUDE" in prompt(request)}))


def test_an_agent_judges_each_message_once_and_its_words_reach_no_reader(here, api):
    api.script = judging
    here.write(JUDGED)
    assert deltas(flowengine.stream("w.yaml")) == ["Be kind."]
    assert "".join(deltas(flowengine.stream_resume("last", say="Sorry"))) == "Helped."
    done = here.json("resume", "last")
    assert (done["reason"], done["turns"], api.calls) == (None, 3, 3)
    assert "RUDE" not in json.dumps(api.requests[-1]) and "tools" not in api.requests[-1]
    assert [event.get("blocked") for event in here.events(done, "guard_checked")] == [True, None]
    assert here.events(done, "guard_checked")[0]["prompt"] == "RUDE words"
    assert here.json("replay", "last", "--workflow", "w.yaml")["output"] == "Helped."
    assert here.json("validate", "w.yaml")["files"][0]["worst_case"]["model_calls"] == 40


def test_a_blocked_answer_is_replaced_in_the_conversation(here, api):
    api.play(call(text("SECRET plan"), use("mark", word="a")), say("It is SECRET."), say("Fine."))
    here.write(
        f"prompt: go\ntools: {{mark: {{python: kit.py:mark}}}}\nguards: {{output: [{SECRET}]}}"
    )
    assert deltas(flowengine.stream("w.yaml")) == ["One moment."]
    assert here.json("resume", "last")["reason"] == "guard"
    assert deltas(flowengine.stream_resume("last", say="Well?")) == ["Fine."]
    sent = api.requests[2]["messages"]
    assert words(sent[3]["content"]) == "One moment." and "It is" not in json.dumps(sent)
    assert here.json("trace", "show", "last", "--at", "main/turn3")["request"]["messages"] == sent
    here("replay", "last")


def test_a_run_that_stops_gives_no_unchecked_text(flow, api):
    api.play(say("The SECRET is", stop_reason="max_tokens"))
    stopped = flow.run(f"prompt: go\nguards: {{output: [{SECRET}]}}", exit=3)
    assert "SECRET" not in json.dumps(stopped)


@pytest.mark.parametrize(("where", "blocked"), [("top", True), ("first", False), ("second", True)])
def test_the_top_level_covers_every_agent_and_an_entry_only_itself(flow, api, where, blocked):
    api.play(call(use("transfer_to_second")), say("SECRET"))
    keys = dict.fromkeys(("top", "first", "second"), "x-none: 0")
    keys[where] = f"guards: {{output: [{SECRET}]}}"
    done = flow.run(f"""
        prompt: go
        start: first
        {keys["top"]}
        agents:
          first: {{handoffs: [second], {keys["first"]}}}
          second: {{description: Answers., {keys["second"]}}}
    """)
    assert done["output"] == ("One moment." if blocked else "SECRET")


def test_a_guard_that_fails_blocks_and_a_resume_asks_it_again(flow, api):
    flow.write("import kit\ndef screen(text: str) -> str:\n    return kit.flaky(text)", "check.py")
    failed = flow.run(
        """
        prompt: hello
        tools: {screen: {python: check.py:screen}}
        guards: {input: [{call: screen, block_when: "{{ verdict == 'bad' }}", reply: No.}]}
        """,
        exit=1,
    )
    assert "the guard `screen` gave no verdict" in failed["error"] and api.calls == 0
    assert flow.json("resume", "last")["output"] == "done"
    flow("replay", "last")


def test_a_guard_in_doubt_is_repeated_only_on_a_persons_word(flow, api):
    body = "    kit.mark(text)\n    raise TimeoutError"
    flow.write(f"import kit\ndef screen(text: str):\n{body}", "check.py")
    guards = "guards: {input: [{call: screen, block_when: false, reply: No.}]}"
    flow.run(f"prompt: a\ntools: {{screen: {{python: check.py:screen}}}}\n{guards}", exit=1)
    flow("resume", "last", "--skip", exit=1)
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt"
    assert (flow.effects(), api.calls) == (["a"], 0)


def test_a_guards_agent_that_fails_is_asked_again_too(flow, api):
    api.play(*[say("no JSON")] * 3, say('{"bad": true}'))
    flow.run(JUDGED, exit=1)
    assert flow.json("resume", "last")["output"] == "Be kind."


def test_each_item_of_a_step_is_guarded_and_a_reply_fits_the_output(flow, api):
    api.play(say('{"label": "fine"}'))
    done = flow.run("""
        steps:
          sort:
            for_each: [RUDE, polite]
            prompt: "{{ item }}"
            output: {type: object, properties: {label: {type: string}}}
            guards:
              input: [{block_when: "{{ 'RUDE' in text }}", reply: {label: "item {{ index }}"}}]
    """)
    assert (done["output"], done["reason"]) == ([{"label": "item 0"}, {"label": "fine"}], "guard")


TOOLS = "tools: {mark: {python: kit.py:mark}, ship: {python: two.py:two}}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("guards: {input: [{block_when: '{{ verdict }}', reply: a}]}", "`verdict`"),
        ("guards: {input: [{block_when: '{{ text }}', reply: a}]}", "must be a boolean"),
        ("guards: {input: [{block_when: true}]}", "`reply` is missing"),
        ("guards: {inputs: []}", "did you mean `input`?"),
        (
            TOOLS + "guards: {input: [{call: mark, block_when: true, reply: a}]}",
            "takes no such text",
        ),
        (TOOLS + "guards: {input: [{call: ship, block_when: true, reply: a}]}", "needs `town` too"),
        (f"output: {{type: object}}\nguards: {{output: [{RUDE}]}}", "does not fit its `output`"),
    ],
)
def test_a_wrong_guard_is_refused(flow, text, said):
    flow.write("def two(text: str, town: str): ...", "two.py")
    assert said in flow.refuses(f"prompt: go\n{text}")


JUDGE = {
    "model": "claude-sonnet-4-6",
    "prompt": "go",
    "max_tokens": 200,
    "agents": {"judge": {"description": "Judges an answer.", "model": "claude-haiku-4-5"}},
    "tools": {"screen": {"agent": "judge"}, "mark": {"python": "kit.py:mark"}},
    "guards": {
        "output": [{"call": "screen", "block_when": "{{ verdict == 'bad' }}", "reply": "No."}]
    },
}


def test_a_judge_that_refuses_fails_the_run_with_no_text_and_is_asked_again(here, api):
    api.play(say("SECRET"), say("I will not judge SECRET", stop_reason="refusal"), say("good"))
    failed = flowengine.run(JUDGE)
    assert (failed.status, failed.output) == ("failed", None) and "SECRET" not in failed.error
    here("replay", "last", exit=1)
    done = flowengine.resume(failed)
    assert (done.output, list(done.models)[-1]) == ("SECRET", "claude-sonnet-4-6")


def test_a_judge_that_meets_a_limit_leaves_no_text(here, api):
    api.play(say("SECRET"), call(text("It says SECRET"), use("nothing")))
    stopped = flowengine.run(JUDGE, set={"agents.judge.stop.max_turns": 1})
    assert (stopped.status, stopped.output) == ("stopped", None)


@pytest.mark.parametrize("budget", [6000, 15000])
def test_a_wrap_up_leaves_room_for_the_judge(here, api, budget):
    def script(request):
        is_last = "haiku" in request["model"] or "tool_choice" in request
        return say("final") if is_last else call(use("mark", word=str(api.calls)))

    api.script = script
    stop = {"token_budget": budget, "on_limit": "wrap_up", "max_turns": 50}
    done = flowengine.run(JUDGE | {"stop": stop})
    assert (done.output, done.reason) == ("final", "token_budget") and api.billed <= budget


def test_a_verdict_that_the_condition_cannot_read_is_asked_for_again(here):
    verdicts = [{"error": "busy"}, {"bad": True}]
    tools = {"screen": lambda text: verdicts.pop(0)}
    guard = {"call": "screen", "block_when": "{{ verdict.bad }}", "reply": "No."}
    workflow = {"tools": {"screen": {"idempotent": True}}, "guards": {"input": [guard]}}
    failed = flowengine.run(workflow | {"model": "claude-sonnet-4-6", "prompt": "go"}, tools=tools)
    assert (failed.status, flowengine.resume(failed, tools=tools).output) == ("failed", "No.")


def test_nothing_of_a_blocked_answer_is_left_in_its_paused_part_or_its_sources(here, api):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    cited = text("SECRET b") | {"citations": [{"url": "https://a.example/SECRET"}]}
    api.play(Reply([text("SECRET a"), search], "pause_turn"), Reply([found, cited]), say("Fine."))
    blocked = flowengine.run(here.write(f"prompt: go\nguards: {{output: [{SECRET}]}}"))
    assert (blocked.output, blocked.citations) == ("One moment.", [])
    flowengine.resume(blocked, say="Well?")
    sent = api.requests[2]["messages"]
    assert len(sent) == 3 and "SECRET" not in json.dumps(sent)
    assert here.json("trace", "show", "last", "--at", "main/turn3")["request"]["messages"] == sent
