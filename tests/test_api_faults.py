"""Faults of the API and of its stream."""

import json
import random
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import openai_standin as openai
from support.standin import Error, call, say, stream_events, text, use

from flowengine.net.sse import EventStream
from flowengine.providers.anthropic import MessageBuilder
from flowengine.providers.base import Endpoint, StreamState
from flowengine.trace.codec import read_lines

SOON = {"retry-after-ms": "5"}
APIS = ("anthropic", "openai-chat", "openai-responses")
NAN = float("nan")
DEEP = json.loads("[" * 200 + "]" * 200)


class Verbatim(BaseHTTPRequestHandler):
    """Sends what `server.answer(body)` gives: a status, or events and raw lines."""

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        answer = 404 if self.path.endswith("_tokens") else self.server.answer(body)
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        with suppress(ConnectionError):
            for event in () if isinstance(answer, int) else answer:
                line = event if isinstance(event, str) else f"data: {json.dumps(event)}"
                self.wfile.write(f"{line}\n\n".encode())


@pytest.fixture
def verbatim(flow):
    """`verbatim.head` declares a provider for each protocol, named after it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Verbatim) as server:
        url = f"http://127.0.0.1:{server.server_address[1]}"
        providers = {api: {"api": api, "base_url": url} for api in APIS}
        server.head = f"providers: {json.dumps(providers)}\n"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def messages(*blocks, usage=None, **fields):
    usage = {"input_tokens": 7, "output_tokens": 3, **(usage or {})}
    return [
        {"type": "message_start", "message": {"usage": {"input_tokens": 7}}},
        *(
            {"type": "content_block_start", "index": index, "content_block": block}
            for index, block in enumerate(blocks or [text("ok")])
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn", **fields}, "usage": usage},
        {"type": "message_stop"},
    ]


def chunks(*first, reason="stop", **usage):
    return [*first, openai.delta(content="ok"), openai.finish(reason), openai.usage(**usage)]


def items(*output, **fields):
    return openai.response(*(output or [openai.message("ok")]), **fields)


WHOLE = dict(zip(APIS, (messages(), chunks(), items()), strict=True))
BAD_COUNTERS = (NAN, float("inf"), "12", 10**400, -1, 1.5, True)
MALFORMED = {
    "anthropic": [
        *((messages(usage={"output_tokens": n}), "`output_tokens` is") for n in BAD_COUNTERS),
        (messages(usage={"iterations": [{"input_tokens": NAN}]}), "`input_tokens` is NaN"),
        (messages(usage={"server_tool_use": {"web_search_requests": -2}}), "requests` is -2"),
        (messages(stop_reason=4), "`stop_reason` is 4, not a string"),
        (messages("words"), '`content_block` is "words", not an object'),
        (messages({"type": ["text"]}), "`content[].type` is an array"),
        (messages(text(None)), "`text.text` is null"),
        (messages({**use("mark"), "id": 9}), "`tool_use.id` is 9"),
        (messages(use("mark", word=NAN)), "the content holds NaN"),
        (messages({"type": "new", "inner": DEEP}), "nested deeper than 128"),
        (messages({**text("ok"), "_native": 1}), "`_native`"),
        (messages(container={"id": 5}), "`container.id` is 5"),
        (messages(stop_details={"score": NAN}), "the message holds NaN"),
        (['data: {"type": ' + "[" * 100_000], "nested deeper"),
    ],
    "openai-chat": [
        *((chunks(completion_tokens=n), "`completion_tokens` is") for n in BAD_COUNTERS),
        (chunks(prompt_tokens_details={"cached_tokens": NAN}), "`cached_tokens` is NaN"),
        (chunks(reason=4), "`finish_reason` is 4"),
        (chunks(openai.delta(content=0)), "`content` is 0"),
        (chunks({"choices": [7]}), "`choices[]` is 7"),
        (chunks(openai.call_part("mark", "{}", id=[1])), "`tool_calls[].id` is an array"),
        (chunks(openai.delta(reasoning_details=[{"a": NAN}])), "the content holds NaN"),
        (chunks({"model": 4}), "`model` is 4"),
    ],
    "openai-responses": [
        *((items(usage={"input_tokens": n}), "`input_tokens` is") for n in BAD_COUNTERS),
        (items(status="incomplete", incomplete_details={"reason": 4}), "`stop_reason` is 4"),
        (items(3), "`item` is 3"),
        (items(openai.message(5)), "`text` is 5"),
        (items(openai.function_call("mark", {"word": NAN})), "the content holds NaN"),
        (items({"type": "tool_use"}), "`tool_use.id` is null"),
        (items(openai.message("ok", extra=DEEP)), "nested deeper than 128"),
        (items(id={}, model=[1]), "`model` is an array"),
    ],
}


def test_transient_errors_are_retried_and_half_a_reply_is_never_used(flow, api):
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
def test_a_permanent_error_fails_the_run(flow, api, error, calls, said):
    api.play(error)
    assert said in flow.run("prompt: hi", exit=1)["error"]
    assert api.calls == calls


def test_a_silent_stream_is_given_up_and_asked_again(flow, api):
    flow.env["FLOW_IDLE_TIMEOUT"] = "1"
    api.play(say("lost", fault="stall"), say("found"))
    assert flow.run("prompt: hi")["output"] == "found"


def test_pings_are_no_progress_but_a_slow_reply_is(flow, verbatim):
    pings = {
        "anthropic": {"type": "ping"},
        "openai-chat": openai.delta(content=""),
        "openai-responses": {"type": "response.in_progress"},
    }
    asked = set()

    def answer(body):
        model = json.loads(body)["model"]
        if model == "slow":
            for _ in range(15):
                time.sleep(0.1)
                yield openai.delta(content=".")
            yield from chunks()
        elif model in asked:
            yield from WHOLE[model]
        else:
            asked.add(model)
            while True:
                yield from (pings[model], ": still here")
                time.sleep(0.05)

    verbatim.answer, flow.env["FLOW_IDLE_TIMEOUT"] = answer, "1"
    steps = {api[-4:]: {"model": f"{api}/{api}", "prompt": "hi"} for api in APIS}
    steps["slow"] = {"model": "openai-chat/slow", "prompt": "hi"}
    run = flow.run(f"{verbatim.head}steps: {json.dumps(steps)}")
    failed = flow.events(run, "model_failed")
    assert run["output"] == "." * 15 + "ok"
    assert sorted(event["at"] for event in failed) == ["chat/turn1", "nses/turn1", "opic/turn1"]
    assert all("no progress for 1 s" in event["error"] and event["billed"] for event in failed)


def test_only_a_gateways_status_may_have_been_billed(flow, verbatim):
    statuses = [502, 503, 504, 524, 529]
    left = {api: list(statuses) for api in APIS}

    def answer(body):
        model = json.loads(body)["model"]
        return left[model].pop(0) if left[model] else WHOLE[model]

    verbatim.answer = answer
    steps = {api[-4:]: {"model": f"{api}/{api}", "prompt": "hi"} for api in APIS}
    failed = flow.events(flow.run(f"{verbatim.head}steps: {json.dumps(steps)}"), "model_failed")
    billed = sorted(event["status"] for event in failed if event.get("billed"))
    assert (len(failed), billed) == (15, sorted([502, 504, 524] * 3))


@pytest.mark.parametrize("protocol", APIS)
def test_a_malformed_reply_fails_only_its_row(flow, verbatim, protocol):
    cases = [*MALFORMED[protocol], (WHOLE[protocol], None)]
    verbatim.answer = lambda body: cases[int(re.search(r"case (\d+)", body)[1])][0]
    workflow = "inputs: {n: {type: integer}}\nprompt: case {{ inputs.n }}"
    flow.write(workflow, head=f"model: {protocol}/m\n{verbatim.head}")
    flow.write("".join(f'{{"n": {n}}}\n' for n in range(len(cases))), "rows.jsonl")
    flow("batch", "w.yaml", "rows.jsonl", "--out", "out.jsonl", exit=1)
    *bad, good = map(json.loads, (flow.folder / "out.jsonl").read_text().splitlines())
    assert good["output"] == "ok"
    for row, (_, said) in zip(bad, MALFORMED[protocol], strict=True):
        assert row["status"] == "failed" and said in row["error"], row["error"]
        lines = (flow.folder / row["trace"]).read_bytes().splitlines(keepends=True)
        assert not read_lines(lines, "trace").damage
        (failed,) = flow.events(row, "model_failed")
        assert failed["billed"] and all(0 <= n <= 100 for n in failed.get("usage", {}).values())


def test_a_missing_counter_is_unknown_usage_and_not_zero(flow, verbatim):
    answers = {
        "anthropic": messages(usage={"output_tokens": None}),
        "openai-chat": chunks(completion_tokens=None, total_tokens=None),
        "openai-responses": items(usage={"output_tokens": 3}),
    }
    verbatim.answer = lambda body: answers[json.loads(body)["model"]]
    steps = {api[-4:]: {"model": f"{api}/{api}", "prompt": "hi"} for api in APIS}
    replies = flow.events(flow.run(f"{verbatim.head}steps: {json.dumps(steps)}"), "model_reply")
    assert [reply["usage"] for reply in replies] == [{}, {}, {}]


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
        stream, builder = EventStream(), MessageBuilder(Endpoint("", ""), StreamState(len))
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            for event in stream.feed(data[start:end]):
                builder.add(event)
        reply = builder.reply()
        assert (reply.content, reply.stop_reason) == (content, "tool_use"), seed
