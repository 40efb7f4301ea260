"""Faults of the API and of its stream."""

import json
import random

import pytest
from support.standin import Error, call, say, stream_events, text, use

from flowengine.providers.anthropic import MessageBuilder
from flowengine.providers.base import Arrival, Endpoint
from flowengine.providers.transport import EventStream

SOON = {"retry-after-ms": "5"}


def test_passing_faults_are_retried_and_half_a_reply_is_never_used(flow, api):
    half, whole = use("mark", word="half"), call(use("mark", word="whole"))
    busy = Error(529, "overloaded_error", headers=SOON)
    api.play(busy, call(half, fault="cut"), whole, call(half, fault="error"), say("ok"))
    run = flow.run("prompt: go\ntools: {mark: {python: kit.py:mark}}")
    assert (run["output"], run["turns"], flow.effects()) == ("ok", 2, ["whole"])
    assert flow.events(run, "model_failed")[0]["retry_in"] == 0.005


@pytest.mark.parametrize(
    ("error", "calls", "said"),
    [
        (Error(401, "authentication_error"), 1, "ANTHROPIC_API_KEY"),
        (Error(400, "invalid_request_error", "prompt is too long"), 1, "prompt is too long"),
        (Error(429, "rate_limit_error", code="enforced_spend_limit_reached"), 1, "429"),
        (Error(500, "api_error", headers={"x-should-retry": "false"}), 1, "req_standin"),
        (Error(500, "api_error", headers=SOON), 6, "6 tries"),
        (Error(400, "odd", headers={"x-should-retry": "true", **SOON}), 6, "400"),
    ],
)
def test_a_fault_that_lasts_fails_the_run(flow, api, error, calls, said):
    api.play(error)
    assert said in flow.run("prompt: hi", exit=1)["error"]
    assert api.calls == calls


def test_a_silent_stream_is_given_up_and_asked_again(flow, api):
    flow.env["FLOW_IDLE_TIMEOUT"] = "1"
    api.play(say("lost", fault="stall"), say("found"))
    assert flow.run("prompt: hi")["output"] == "found"


def test_text_survives_a_trickle_and_the_trace(flow, api):
    answer = "Ελληνικά 日本語 🙂 a\u2028b\x85c"
    api.play(say(answer, fault="trickle"))
    run = flow.run("prompt: hi")
    lines = (flow.folder / run["trace"]).read_text(encoding="utf-8").splitlines()
    assert run["output"] == json.loads(lines[-1])["output"] == answer


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_split_of_the_stream_gives_the_same_reply(line_end):
    content = [text("é🙂\u2028\n data: x" * 9), use("tool", word="ß\u2029" * 30), use("bare")]
    message = {"content": content, "stop_reason": "tool_use", "usage": {"output_tokens": 9}}
    events = (json.dumps(event, ensure_ascii=False) for event in stream_events(message))
    lines = "".join(f": comment\nevent: e\ndata: {event}\n\n" for event in events)
    data = lines.replace("\n", line_end).encode()
    for seed in range(100):
        chance = random.Random(seed)
        cuts = sorted(chance.sample(range(1, len(data)), chance.choice([1, 30, 1500])))
        stream, builder = EventStream(), MessageBuilder(Endpoint("", ""), Arrival(len))
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            for event in stream.feed(data[start:end]):
                builder.add(event)
        reply = builder.reply()
        assert (reply.content, reply.stop_reason) == (content, "tool_use"), seed
