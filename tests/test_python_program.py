"""What a Python program gives a run: functions, `deps`, an output type, a mapping, a script."""

import asyncio
import contextvars
import datetime
import json
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Optional

import pydantic
import pytest
from support.served import texts_of
from support.standin import call, results, say, use, words

import flowengine

GO = {"model": "claude-sonnet-4-6", "prompt": "go"}
GATED = GO | {"tools": {"who": {"approval": "required"}}}
ASKS_WHO = [{"call": "who"}, "ok"]


def who(context: flowengine.Context[list[str]]) -> str:
    """Note that the signed-in user was asked for."""
    context.deps.append(f"{context.run}/{context.at}/{len(context.idempotency_key)}")
    return "noted"


class Answer(pydantic.BaseModel):
    day: datetime.date

    @pydantic.field_validator("day")
    @classmethod
    def is_a_weekday(cls, day):
        if day.weekday() > 4:
            raise ValueError("we are closed then")
        return day


def streamed(events):
    async def collect():
        return [event async for event in events]

    return asyncio.run(collect())


def test_deps_reach_the_tool_and_nothing_else(here, api):
    def leaky(context: flowengine.Context, **more: str) -> object:
        """Return the context itself, by mistake."""
        return [context, more]

    api.play(call(use("who"), use("leaky", context="forged")), say("ok"))
    deps = ["PRIVATE"]
    result = flowengine.run(GO, tools={"who": who, "leaky": leaky}, deps=deps)
    assert deps[1].startswith(f"{result.run}/main/turn1/call1/") and not deps[1].endswith("/0")
    assert [tool["input_schema"]["properties"] for tool in api.requests[0]["tools"]] == [{}, {}]
    assert "forged" not in words(results(api.requests[1])[1]["content"])
    assert b"PRIVATE" not in here.stored()
    assert here.json("replay", "last")["output"] == "ok"
    assert "who" in here("trace", "show", "last").stdout


@pytest.mark.parametrize(
    "annotation",
    [
        "flowengine.Context[OnlyForCheckers]",
        "flowengine.Context | None",
        Optional["flowengine.Context"],
        flowengine.Context["OnlyForCheckers"],
        Annotated[flowengine.Context[int], "the user"],
    ],
)
def test_any_spelling_of_a_context_is_hidden(here, annotation):
    def tool(given):
        """Tell what the program has given."""
        return given.deps

    tool.__annotations__ = {"given": annotation}
    script = [{"call": "tool"}, {"sees": "41", "text": "ok"}]
    assert flowengine.run(GO, tools={"tool": tool}, deps=41, script=script).output == "ok"


def test_a_function_takes_the_place_of_any_binding_and_keeps_its_keys(here):
    def pay(amount: int, customer: str) -> str:
        return f"{customer} got {amount}"

    here.write("""
        secrets: [UNSET_TOKEN]
        prompt: go
        tools:
          pay:
            description: Pay an amount to the customer.
            http: {url: "http://127.0.0.1:1", headers: {Authorization: "{{ secrets.UNSET_TOKEN }}"}}
            with: {customer: C-1}
            approval: {when: "{{ args.amount > 5 }}"}
    """)
    script = [{"call": {"pay": {"amount": 9}}}, {"sees": "C-1 got 4", "text": "ok"}]
    first = flowengine.run("w.yaml", tools={"pay": pay}, script=script)
    assert first.pending[0]["arguments"] == {"amount": 9, "customer": "C-1"}
    options = {"tools": {"pay": pay}, "arguments": {"amount": 4}, "by": "lead", "script": script}
    done = flowengine.resume(first, approve=True, **options)
    assert done.output == "ok" and here.events(vars(done), "decided")[0]["by"] == "lead"
    assert here.json("replay", "last", "--workflow", "w.yaml")["output"] == "ok"


def test_a_resume_that_lacks_a_function_or_its_deps_is_refused_by_name(here):
    deps = []
    first = flowengine.run(GATED, tools={"who": who}, deps=deps, script=ASKS_WHO)
    before = here.stored()
    assert "`who`" in flowengine.resume(first, approve=True, deps=deps).error
    assert "`deps` for `who`" in flowengine.resume(first, approve=True, tools={"who": who}).error
    for command in (["resume", "last", "--approve"], ["fork", "last"]):
        assert "function of `who`" in here(*command, exit=2).stderr
    assert (deps, here.stored()) == ([], before)
    later = {"who": who, "added_since": who}
    done = flowengine.resume(first, approve=True, tools=later, deps=deps, script=["ok"])
    assert (done.output, len(deps)) == ("ok", 1)
    assert here.json("resume", "last")["output"] == "ok"


def test_a_function_may_take_over_a_call_that_waits(here, api):
    api.play(call(use("mark", word="a")), say("ok"))
    here.run("prompt: go\ntools: {mark: {python: kit.py:mark, approval: required}}", exit=4)
    seen = []
    done = flowengine.resume("last", approve=True, tools={"mark": lambda word: seen.append(word)})
    assert (done.output, seen, here.effects()) == ("ok", ["a"], [])


def test_a_declared_function_validates_and_is_stubbed_in_a_test(flow):
    flow.write("prompt: go\ntools: {who: {function: true, approval: required}}")
    flow("validate", "w.yaml", "--connect")
    assert "who  [function, approval]" in flow("tools", "w.yaml").stdout
    flow.write("{}", "rows.jsonl")
    for command in (
        ["run"],
        ["serve"],
        ["batch", "rows.jsonl", "-o", "out.jsonl"],
        ["tools", "--call", "who"],
    ):
        assert "function of `who`" in flow(command[0], "w.yaml", *command[1:], exit=2).stderr
    case = "{script: [call: who, ok], approvals: {who: approve}, expect: {called: who}}"
    flow.write(f"tools: {{who: {{returns: a}}}}\ncases: {{a: {case}}}", "w.test.yaml", head="")
    assert flow.json("test")["cases"][0]["status"] == "passed"


def test_a_validator_corrects_the_model_and_the_trace_replays_without_it(here, api):
    api.play(say('{"day": "2027-01-02"}'), say('{"day": "2027-01-04"}'))
    events = streamed(flowengine.stream(flowengine.load(GO, output=Answer)))
    assert "we are closed then" in words(api.requests[1]["messages"][-1]["content"])
    assert texts_of(events) == ['{"day": "2027-01-04"}'] and json.dumps(events)
    assert here.json("replay", "last")["output"] == events[-1]["output"] == {"day": "2027-01-04"}
    assert flowengine.resume("last", output=Answer).output == Answer(day="2027-01-04")
    assert "not the type that this run" in flowengine.resume("last", output=list[int]).error


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "value"), [(list[Point], [Point(1)]), (int, 3), (Point | None, None), (str, "a")]
)
def test_any_type_that_pydantic_reads_is_an_output(here, kind, value):
    result = flowengine.run(flowengine.load(GO), output=kind, script=[{"output": value}])
    assert (result.status, result.output) == ("completed", value)


def test_a_run_that_stops_has_no_typed_output(here):
    result = flowengine.run(GO, output=Answer, script=[{"text": "{", "stop_reason": "max_tokens"}])
    assert (result.status, result.output) == ("stopped", None)


class Unreadable:
    def method(self, word: str) -> str:
        """Give the word back unchanged."""


def opaque(thing: Unreadable) -> str:
    """Take something that has no JSON form."""


WEEKEND = {"block_when": True, "reply": {"day": "2027-01-02"}}
LOOP = {"prompt": "go"}
LOOP["params"] = LOOP


@pytest.mark.parametrize(
    ("workflow", "options", "said"),
    [
        (GO | {"promt": "x"}, {}, "<mapping>:4:3: error: unknown key `promt`"),
        (GO | {"system": "{{ inputs.nobody }}"}, {}, "unknown input `nobody`"),
        (GO | {"tools": {"who": who}}, {}, "`tools.who` is of the type function"),
        (GO | {"max_tokens": float("nan")}, {}, "`max_tokens` is of the type float"),
        (LOOP, {}, "contains itself"),
        (GO, {"tools": {"a": opaque}}, "a parameter's type has no JSON form"),
        (GO, {"tools": {"a": Unreadable.method}}, "has no instance to run on"),
        (GO, {"tools": {"a": 3}}, "`a` is not a function"),
        (GO, {"tools": {"a.b": who}}, "the APIs refuse `a.b`"),
        (GO, {"tools": [who]}, "`tools` maps names to functions"),
        (GO, {"output": Unreadable}, "`output` has no JSON form"),
        ({"steps": {"a": {"set": 1}}}, {"output": int}, "single agent"),
        (GO | {"result": 1}, {"output": int}, "this has `result`"),
        (GO, {"script": [{"call": "nobody"}]}, "<script>:3:13: error: unknown tool `nobody`"),
        (GO | {"guards": {"input": [WEEKEND]}}, {"output": Answer}, "we are closed then"),
        (GO, {"say": " "}, "has no text"),
    ],
)
def test_what_is_wrong_is_named_before_any_call(here, api, workflow, options, said):
    result = flowengine.run(workflow, **options)
    assert (result.status, api.calls) == ("invalid", 0) and said in result.error, result.error


def test_a_misspelt_keyword_raises_at_the_call():
    for function in (flowengine.load, flowengine.run, flowengine.stream, flowengine.resume):
        with pytest.raises(TypeError, match="'dpes'"):
            function("w.yaml", dpes=1)


def test_a_mapping_keeps_any_text_and_hides_its_key(here, api):
    text = "Grüße \x7f\x85\u2028 'a' \"b\" \\ \t #c 😀\n: d"
    own = {"api": "anthropic", "base_url": api.url, "api_key": "sk-literal-0123456789"}
    result = flowengine.run({"model": "own/m", "providers": {"own": own}, "prompt": text})
    assert result.status == "completed" and words(api.requests[0]["messages"][0]["content"]) == text
    assert b"sk-literal" not in here.stored()
    here("replay", "last")


def test_a_script_that_runs_out_says_what_the_model_was_sent(here):
    result = flowengine.run(GO, tools={"who": who}, deps=[], script=[{"call": "who"}])
    assert result.status == "diverged" and "ends after 1 turn" in result.error
    assert "noted" in result.error


def test_runs_at_once_share_no_deps_and_no_context_variable(here):
    user = contextvars.ContextVar("user")

    def in_thread(context: flowengine.Context) -> str:
        """Tell who is signed in, from a thread."""
        seen = f"{user.get()}={context.deps}"
        user.set("spoilt")
        return seen

    async def on_loop(context: flowengine.Context) -> str:
        """Tell who is signed in, from the loop."""
        await asyncio.sleep(0)
        return f"{user.get()}={context.deps}"

    steps = {"a": {"call": "in_thread"}, "b": {"call": "on_loop", "needs": "a"}}
    workflow = flowengine.load(
        {"steps": steps, "result": "{{ steps.a.output }} {{ steps.b.output }}"},
        tools={"in_thread": in_thread, "on_loop": on_loop},
    )

    async def one(number):
        user.set(number)
        if number == 0:
            return flowengine.run(workflow, deps=number).output
        if number % 2:
            return [event async for event in flowengine.stream(workflow, deps=number)][-1]["output"]
        return (await flowengine.arun(workflow, deps=number)).output

    async def main():
        return await asyncio.gather(*map(one, range(12)))

    assert asyncio.run(main()) == [f"{n}={n} {n}={n}" for n in range(12)]


def test_a_stream_has_the_traces_events_and_takes_back_a_broken_try(here, api):
    broken = say("first try " * 20, fault="cut")
    api.play(broken, say("word " * 30), say("more"))
    *events, result = streamed(flowengine.stream(GO))
    assert texts_of(events) == ["word " * 30]
    assert [event for event in events if "seq" in event] == here.events(result)
    assert result == {"type": "result", **here.json("resume", "last")}
    later = streamed(flowengine.stream_resume("last", say="And?"))
    assert (later[0]["type"], texts_of(later)) == ("run_resumed", ["more"])
    assert [event["status"] for event in streamed(flowengine.stream("no.yaml"))] == ["invalid"]


def test_closing_a_stream_interrupts_its_run(here, api):
    api.play(say("never", fault="stall"), say("later"))

    async def main():
        async with aclosing(flowengine.stream(GO)) as events:
            async for event in events:
                if event["type"] == "model_requested":
                    while not api.billed:
                        await asyncio.sleep(0.01)
                    break
        return len(asyncio.all_tasks())

    assert asyncio.run(main()) == 1
    assert here.json("trace", "list")[0]["status"] == "interrupted"
    later = streamed(flowengine.stream_resume("last"))
    assert texts_of([{"type": "text_delta", "at": "main/turn1", "text": "nev"}, *later]) == [
        "later"
    ]


def test_a_function_makes_no_unapproved_twin_of_a_sub_workflows_tool(here):
    here.write("prompt: go\ntools: {who: {python: kit.py:mark, approval: required}}", "sub.yaml")
    workflow = GO | {"tools": {"sub": {"workflow": "sub.yaml"}}}
    assert "sub.yaml:3:9: `who` is a tool" in flowengine.run(workflow, tools={"who": who}).error


def test_a_script_that_is_used_up_repeats_no_call(here):
    options = {"tools": {"who": who}, "deps": [], "script": ASKS_WHO}
    more = flowengine.resume(flowengine.run(GO, **options), say="more", **options)
    assert (more.status, len(options["deps"])) == ("diverged", 1)
