"""A conversation that outgrows its context."""

import json
import re

import pytest
from support.openai_standin import Refusal, chat_calls, chat_says, function_call, message, response
from support.providers import run, server  # noqa: F401
from support.standin import Error, Reply, call, count, say, text, thinking, use, words
from support.tooling import Site
from support.wire import png

# ruff: noqa: F811
TASK = (
    "prompt: Survey the coast.\ntools: {pad: {python: kit.py:pad}, mark: {python: kit.py:mark}}\n"
)
LIMIT = TASK + "context: {limit: 6000, instructions: Keep the depths.}\n"


def asks_summary(request):
    return "Answer with the summary alone" in words(request["messages"][-1]["content"])


def surveyor(api, legs, size=6000, window=10**9, summaries=()):
    """Goes by the last leg that the request names, so it is the same after any resume or fork."""
    summaries = list(summaries)

    def script(request):
        if (tokens := count(request)) > window:
            return Error(
                400,
                "invalid_request_error",
                f"prompt is too long: {tokens} tokens > {window} maximum",
            )
        done = max(map(int, re.findall(r"leg(\d+)", json.dumps(request["messages"]))), default=0)
        if asks_summary(request):
            return summaries.pop(0) if summaries else say(f"Reached leg{done}.")
        if done == legs or request.get("tool_choice"):
            return say(f"Charted {done}")
        leg = f"leg{done + 1}"
        return call(thinking(), use("pad", size=size, tag=leg), use("mark", word=leg))

    api.script = script


def legs(last):
    return [f"leg{number}" for number in range(1, last + 1)]


def test_a_summary_keeps_every_request_under_the_limit(flow, api):
    surveyor(api, 9)
    result = flow.run(LIMIT + "stop: {max_turns: 10}")
    assert (result["output"], flow.effects()) == ("Charted 9", legs(9))
    assert max(map(count, api.requests)) <= 6000 and result["usage"]["total_tokens"] == api.billed
    at = next(at for at, request in enumerate(api.requests) if asks_summary(request))
    before, asking, after = api.requests[at - 1 : at + 2]
    # The marker moves from the request's end to the block that was last then.
    assert asking["messages"][-2]["content"][-1].pop("cache_control") == before.pop("cache_control")
    assert asking == before | {"messages": [*before["messages"], asking["messages"][-1]]}
    assert "Keep the depths." in words(asking["messages"][-1]["content"])
    (opening,) = after["messages"]
    said = words(opening["content"])
    assert said.startswith("Survey the coast.\n") and f"Reached leg{at - 1}." in said
    assert f"leg{at}" + "x" * 6000 in said and after["tools"] == before["tools"]
    for number in (at + 1, at + 2, at + 3):
        shown = flow.json("trace", "show", "--at", f"main/turn{number}")
        assert shown["request"]["messages"] == api.requests[number - 1]["messages"]
    assert f"turn{at + 1}  summary" in flow("trace", "show", "--all").stdout


def test_a_run_that_is_cut_off_anywhere_goes_on_and_pays_for_no_summary_twice(flow, api):
    surveyor(api, 5, window=6000)
    whole = flow.run(TASK)
    lines = (flow.folder / whole["trace"]).read_bytes().splitlines(keepends=True)
    first = next(at for at, line in enumerate(lines) if b'"model_failed"' in line)
    for cut in range(first, first + 7):
        (flow.folder / "cut.jsonl").write_bytes(kept := b"".join(lines[:cut]))
        calls = api.calls
        assert flow.json("resume", "cut.jsonl")["output"] == "Charted 5"
        assert any(map(asks_summary, api.requests[calls:])) == (b"Reached leg" not in kept)
        assert flow.json("replay", "cut.jsonl")["output"] == "Charted 5"


def test_a_replay_and_a_fork_follow_the_recorded_summaries(flow, api):
    surveyor(api, 5)
    result, calls = flow.run(LIMIT), api.calls
    for words_ in (
        ["replay"],
        ["replay", "--workflow", "w.yaml"],
        ["fork", "--workflow", "w.yaml"],
    ):
        assert flow.json(*words_, result["run"])["output"] == "Charted 5"
    assert (api.calls, flow.effects()) == (calls, legs(5))
    flow("fork", result["run"], "--set", "context.limit=60000")
    assert not any(map(asks_summary, api.requests[calls:]))


@pytest.mark.parametrize("context", ["{limit: 5000}", "{}"])
def test_a_result_that_would_fill_the_context_alone_is_cut(flow, api, context):
    surveyor(api, 3, size=90_000, window=5000)
    result = flow.run(f"{TASK}context: {context}")
    assert (result["output"], flow.effects()) == ("Charted 3", legs(3))
    assert "characters are left out" in json.dumps(api.requests[-1])
    flow("replay", "last")


def test_a_stop_names_the_setting_that_goes_on(flow, api):
    surveyor(api, 5)
    stopped = flow.run(TASK + "context: {limit: 6000, when_full: stop}", exit=3)
    assert stopped["reason"] == flow.json("replay", "last", exit=3)["reason"] == "context"
    setting = stopped["error"].rpartition("--set ")[2]
    assert flow.json("resume", "last", "--set", setting)["output"] == "Charted 5"
    assert flow.effects() == legs(5) and flow.json("replay", "last")["output"] == "Charted 5"


def test_a_full_context_is_wrapped_up(flow, api):
    surveyor(api, 9)
    result = flow.run(TASK + "context: {limit: 6000, when_full: stop}\nstop: {on_limit: wrap_up}")
    assert result["reason"] == "context" and count(api.requests[-1]) <= 6000
    assert flow.json("replay", "last", "--workflow", "w.yaml")["output"] == result["output"]


@pytest.mark.parametrize("more", [[], ["--set", "context.limit=60000"]])
def test_two_bad_summaries_stop_the_run_with_its_history_whole(flow, api, more):
    surveyor(api, 5, summaries=[call(text("Hm."), use("mark", word="stray")), say(" ")])
    stopped = flow.run(LIMIT, exit=3)
    assert (stopped["reason"], stopped["output"]) == ("context", None)
    assert [request.get("tool_choice") for request in api.requests[-2:]] == [None, {"type": "none"}]
    flow("replay", "last", exit=3)
    assert flow.json("resume", "last", *more)["output"] == "Charted 5"
    assert flow.effects() == legs(5) and flow.json("replay", "last")["output"] == "Charted 5"
    last = flow.json("trace", "show", "--at", f"main/turn{api.calls}")
    assert last["request"]["messages"] == api.requests[-1]["messages"]


@pytest.mark.parametrize(("on_limit", "exit"), [("stop", 3), ("wrap_up", 0)])
def test_a_summary_is_within_the_budget(flow, api, on_limit, exit):
    surveyor(api, 9)
    for budget in (15_000, 17_000, 20_000):
        api.billed = 0
        stop = f"max_tokens: 200\nstop: {{token_budget: {budget}, on_limit: {on_limit}}}"
        assert flow.run(LIMIT + stop, exit=exit)["reason"] == "token_budget"
        assert api.billed <= budget
        flow("replay", "last", exit=exit)


def test_a_reply_that_fills_the_context_is_asked_for_again(flow, api):
    api.play(
        *(call(use("pad", size=3000, tag=tag)) for tag in "ab"),
        Reply([text("The coast i")], "model_context_window_exceeded", output_tokens=2000),
        say("Padded."),
        say("The coast is long."),
    )
    assert flow.run(TASK)["output"] == flow.json("replay", "last")["output"] == "The coast is long."


def test_a_chat_keeps_its_latest_message_an_image_and_its_schema(flow, api):
    with Site() as site:
        site.answer = lambda request: (200, {"content-type": "image/png"}, png())
        too_long = Error(400, "invalid_request_error", "prompt is too long")
        shots = [call(use("shot", n=n)) for n in (1, 2)]
        api.play(say("1"), *shots, too_long, say("One shot."), say("2"))
        shot = f"{{http: {{url: '{site.url}'}}, input_schema: {{type: object}}}}"
        flow.run(f"prompt: Count.\noutput: {{type: integer}}\ntools: {{shot: {shot}}}")
        assert flow.json("resume", "last", "--say", "Now the photos.")["output"] == 2
    asking, after = api.requests[-2:]
    image, said = after["messages"][0]["content"]
    assert image["type"] == "image" and "Now the photos." in said["text"]
    assert "output_config" in after and "output_config" not in asking
    flow("replay", "last")


def test_a_server_that_manages_the_context_is_left_alone(flow, api):
    surveyor(api, 5, window=6000)
    assert (
        "too long" in flow.run(TASK + "params: {context_management: {edits: []}}", exit=1)["error"]
    )


@pytest.mark.parametrize(
    "error",
    [
        {"code": "context_length_exceeded", "message": "Your input exceeds the context window."},
        {"message": "This model's maximum context length is 32768 tokens."},
        {
            "type": "exceed_context_size_error",
            "message": "request exceeds the available context size",
        },
    ],
)
def test_a_refusal_is_met_on_the_other_protocols(run, server, error):
    pads = [json.dumps({"size": size}) for size in (10, 20)]
    scripts = {
        "chat/m": ([chat_calls("pad", size=size) for size in (10, 20)], chat_says),
        "resp/m": (
            [response(function_call("pad", a)) for a in pads],
            lambda s: response(message(s)),
        ),
    }
    for model, (calls, says) in scripts.items():
        server.play(*calls, Refusal(400, {"error": error}), says("Padded once."), says("Done."))
        assert run(TASK, model).output == "Done."
        last = server.requests[-1]
        (opening,) = last.get("messages") or last["input"]
        assert "Padded once." in json.dumps(opening)


def test_a_limit_holds_where_the_server_cannot_count(run, server):
    server.play(chat_calls("pad", size=30_000), chat_says("Done."))
    assert run(TASK + "context: {limit: 4000}").output == "Done."
    assert len(json.dumps(server.requests[-1])) < 4000 * 3


def test_cutting_ends_when_nothing_can_shrink(flow, api):
    api.play(call(*(use("pad", size=300, tag=str(n)) for n in range(80))), say("ok"))
    assert "nothing more" in flow.run(TASK + "context: {limit: 3000}", exit=3)["error"]
    flow("replay", "last", exit=3)


def test_a_refusal_of_a_reply_that_is_asked_for_again_fails_the_run(flow, api):
    refusal = Error(400, "invalid_request_error", "input and `max_tokens` exceed context limit")
    api.play(call(use("pad", size=9)), say("The coa", output_tokens=500), refusal)
    flow.run(TASK + "max_tokens: 100", exit=3)
    assert (
        "context limit" in flow.json("resume", "last", "--set", "max_tokens=900", exit=1)["error"]
    )
    assert api.calls == 3


def test_summaries_from_before_a_change_of_the_limit_are_reused(flow, api):
    surveyor(api, 9)
    first = flow.run(LIMIT + "stop: {max_turns: 6}", exit=3)
    flow("resume", "last", "--set", "stop.max_turns=20", "--set", "context.limit=7000")
    calls = api.calls
    for command in ("replay", "fork"):
        flow(command, first["run"], "--workflow", "w.yaml")
    assert (api.calls, flow.effects()) == (calls, legs(9))


def test_a_summary_that_is_cut_short_is_asked_for_again(flow, api):
    surveyor(api, 5, summaries=[say("So far I", stop_reason="max_tokens")])
    assert flow.run(LIMIT)["output"] == "Charted 5"
    assert "So far I" not in json.dumps(api.requests[-1])


def test_a_summary_that_a_budget_cuts_short_is_not_taken(flow, api):
    surveyor(api, 5, summaries=[say("So far I", output_tokens=5000, stop_reason="max_tokens")])
    stop = "stop: {token_budget: 25000}"
    assert flow.run(LIMIT + stop, exit=3)["reason"] == "token_budget"
    assert next(filter(asks_summary, api.requests))["max_tokens"] < 8192
    assert flow.json("resume", "last", "--set", "stop.token_budget=90000")["output"] == "Charted 5"
    assert "So far I" not in json.dumps(api.requests[-1]) and flow.effects() == legs(5)


def test_a_wrap_up_that_would_exceed_the_limit_is_not_sent(flow, api):
    api.play(call(use("pad", size=1, tag="x" * 30_000)), say("ok"))
    workflow = TASK + "context: {limit: 6000, when_full: stop}\nstop: {on_limit: wrap_up}"
    assert (flow.run(workflow, exit=3)["reason"], api.calls) == ("context", 1)
    flow("replay", "last", exit=3)
