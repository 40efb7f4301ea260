# ruff: noqa: F811
import base64
import json
import random
from itertools import pairwise

import pytest
from support.openai_standin import (
    DONE,
    Refusal,
    call_part,
    chat,
    chat_calls,
    chat_says,
    delta,
    finish,
    message,
    response,
    usage,
)
from support.providers import KEY, MARK, PDF, PNG, TOWN, run, server  # noqa: F401
from support.standin import call, say, thinking, use

import flowengine
from flowengine.providers.retries import RateLimiter
from flowengine.providers.routes import Route, built_in_endpoint

A, B = '{"word": "a"}', '{"word": "b"}'


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    delay = RateLimiter.delay
    monkeypatch.setattr(RateLimiter, "delay", lambda *given: delay(*given) and 0.001)


def test_a_tool_is_called_and_the_key_stays_out_of_the_trace(run, server, here):
    server.play(chat_calls("mark", word="a"), chat_says("Done."))
    result = run("system: Be brief.\n" + MARK)
    assert (result.output, result.turns, result.cost_usd) == ("Done.", 2, None)
    made = {"name": "mark", "arguments": '{"word":"a"}'}
    assert server.requests[1]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go."},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_1", "type": "function", "function": made}],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": "marked a"},
    ]
    assert server.requests[0]["stream_options"] == {"include_usage": True}
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert KEY.encode() not in here.stored()


STYLES = {
    "interleaved": [
        call_part("mark", "", index=0, id="x"), call_part("mark", B[:4], index=1, id="y"),
        call_part(None, A, index=0), call_part(None, B[4:], index=1),
    ],
    "no index": [call_part("mark", id="x"), call_part(None, A), call_part("mark", B, id="y")],
    "no index, empty ids": [call_part("mark", A, id=""), call_part("mark", B, id="")],
    "one index": [call_part("mark", A, index=0, id="x"), call_part("mark", B, index=0, id="y")],
    "one index, no ids": [call_part("mark", A, index=0), call_part("mark", B, index=0)],
    "one id": [call_part("mark", A, index=0, id="x"), call_part("mark", B, index=1, id="x")],
    "objects": [call_part("mark", {"word": word}, index=at) for at, word in enumerate("ab")],
    "repeated heads": [
        call_part("mark", A[:4], index=0, id="x"), call_part("mark", A[4:], index=0, id="x"),
        call_part("mark", "", index=0, id="x"), call_part("mark", B, index=1, id="y"),
    ],
}  # fmt: skip


@pytest.mark.parametrize("style", STYLES)
def test_each_way_to_stream_calls_gives_the_same_calls(run, server, here, style):
    calls = chat(*STYLES[style], reason="stop")
    server.play(calls, calls, chat_says("Done."))  # The second turn repeats the first one's ids.
    run(MARK)
    assert sorted(here.effects()) == ["a", "a", "b", "b"]


def test_any_split_of_text_and_arguments_gives_the_same_reply(run, server, here):
    chance, word = random.Random(5), 'é\U0001f600\\"x'

    def pieces(text):
        units = [chr(unit) for unit in memoryview(text.encode("utf-16")).cast("H")[1:]]
        cuts = [0, *sorted(chance.choices(range(len(units)), k=5)), len(units)]
        return ["".join(units[start:end]) for start, end in pairwise(cuts)]

    arguments = json.dumps({"word": word}, ensure_ascii=False)
    turns = [
        chat(
            call_part("mark", index=0, id="x"),
            *(call_part(None, p, index=0) for p in pieces(arguments)),
        )
        for _ in range(12)
    ]
    server.play(*turns, chat(*(delta(content=piece) for piece in pieces(word))))
    assert run(MARK + "stop: {max_repeats: null}").output == word
    assert here.effects() == [word] * 12


def test_content_may_come_as_a_list_of_parts(run, server):
    server.play(chat(delta(content=[{"type": "text", "text": "Do"}]), delta(content="ne.")))
    assert run(MARK).output == "Done."


def test_errors_of_tools_and_arguments_go_back_as_text(run, server, here):
    parts = [call_part("mark", '{"word": ', index=0), call_part("crash", "", index=1)]
    server.play(chat(*parts), chat_says("Done."))
    run("prompt: Go.\ntools: {mark: {python: kit.py:mark}, crash: {python: kit.py:crash}}")
    malformed, crashed = (sent["content"] for sent in server.requests[1]["messages"][-2:])
    assert malformed.startswith("Error: ") and "JSON" in malformed
    assert crashed.startswith("Error: ") and "the depot is shut" in crashed
    assert here.effects() == []


@pytest.mark.parametrize(
    ("ending", "named"),
    [
        ([finish("length")], "`max_tokens`"),
        ([finish("content_filter")], "`refusal`"),
        ([delta(refusal="I will not."), finish("stop")], "I will not."),
        ([finish("novel")], "`novel`"),
    ],
)
def test_calls_are_not_run_when_the_reply_did_not_end_well(run, server, here, ending, named):
    server.play([call_part("mark", A, index=0, id="x"), *ending, usage(), DONE])
    result = run(MARK, status="stopped")
    assert result.reason == "allowed_stop_reasons" and named in result.error
    assert here.effects() == []


@pytest.mark.parametrize(
    "fault",
    [
        [],
        [finish("error"), DONE],
        [finish("abort"), DONE],
        [{"error": {"code": 502, "message": "upstream"}, "choices": []}],
    ],
)
def test_a_reply_that_breaks_is_asked_for_again(run, server, here, fault):
    server.play([call_part("mark", A, index=0, id="x"), *fault], chat_says("Done.", reason=""))
    assert run(MARK).output == "Done."
    assert here.effects() == []


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (Refusal(429, {"error": {"code": "insufficient_quota", "message": "Pay."}}), "Pay"),
        (Refusal(401, {"error": {"message": "Who?"}}), "providers.chat.api_key"),
        (Refusal(400, [{"error": {"code": 400, "message": "In a list."}}]), "400: In a list"),
        (Refusal(200, {"error": {"code": 402, "message": "No credit."}}), "No credit"),
        ([{"error": {"code": "context_length_exceeded", "message": "Long."}}], "Long"),
    ],
)
def test_a_permanent_error_is_not_tried_again(run, server, answer, named):
    server.play(answer)
    assert named in run("prompt: Go.", status="failed").error
    assert len(server.requests) == 1


def test_usage_counts_cache_and_hidden_reasoning_once(run, server):
    cached = {"cached_tokens": 600, "cache_write_tokens": 100}
    last = usage(1000, 20, total_tokens=1050, prompt_tokens_details=cached)
    server.play(
        [delta(content="Hi") | {"usage": usage(1000, 1)["usage"]}, finish("stop"), last, DONE]
    )
    result = run(
        "prompt: Go.\nprices: {m: {input: 10, output: 100, cache_read: 1, cache_write: 20}}"
    )
    assert result.usage == {
        "input_tokens": 300,
        "cache_creation_input_tokens": 100,
        "cache_read_input_tokens": 600,
        "output_tokens": 50,
        "total_tokens": 1050,
    }
    assert result.cost_usd == pytest.approx((3000 + 2000 + 600 + 5000) / 1e6)


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("chat/m", "max_tokens"),
        ("ollama/gpt-5", "max_tokens"),
        ("chat/gpt-5.5", "max_completion_tokens"),
    ],
)
def test_a_budget_lowers_the_limit_that_the_server_obeys(run, server, model, limit):
    server.play(
        lambda asked: [delta(content="Cut"), finish("length"), usage(9, asked[limit]), DONE]
    )
    result = run("prompt: Go.\nstop: {token_budget: 500}", model, "stopped")
    assert result.reason == "token_budget" and result.usage["total_tokens"] <= 500


def test_a_refused_field_is_replaced_from_then_on(run, server):
    def refusal(text):
        return Refusal(400, {"error": {"message": text}})

    server.play(
        refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refusal("stream_options: extra inputs are not permitted"),
        chat_calls("mark", word="a"),
        chat_says("Done."),
    )
    run(MARK + "max_tokens: 77")
    for asked in server.requests[2:]:
        assert asked["max_completion_tokens"] == 77 and "stream_options" not in asked


def test_a_server_without_schemas_is_asked_in_words(run, server):
    refusal = Refusal(400, {"error": {"message": "This response_format type is unavailable"}})
    server.play(refusal, chat_says('{"town": "Oslo"}'))
    assert run("prompt: Go.\n" + TOWN).output == {"town": "Oslo"}
    held, told = server.requests
    assert held["response_format"]["json_schema"]["strict"] and "response_format" not in told
    assert '"town"' in told["messages"][0]["content"]


def test_a_schema_does_not_keep_a_model_from_its_tools(run, server):
    server.play(chat_calls("mark", word="a"), chat_says("Oslo."), chat_says('{"town": "Oslo"}'))
    assert run(MARK + TOWN).output == {"town": "Oslo"}
    assert ["response_format" in asked for asked in server.requests] == [False, False, True]


def test_openai_gets_a_schema_with_tools_and_no_reasoning_where_it_must(run, server):
    server.play(chat_says("{}"))
    run(MARK + "output: {type: object, properties: {town: {type: string}}}", "chat/gpt-6-sol")
    assert server.requests[0]["reasoning_effort"] == "none"
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is False
    server.play(Refusal(400, {"error": {"message": "Tools with reasoning are not supported."}}))
    assert "api: openai-responses" in run(MARK, "chat/gpt-6-astra", "failed").error


@pytest.mark.parametrize(
    ("model", "expected"), [("chat/m", ("none", True)), ("ollama/m", (None, False))]
)
def test_a_wrap_up_can_call_no_tool(run, server, model, expected):
    server.play(chat_calls("mark", word="a"), chat_says("So far."))
    assert run(MARK + "stop: {max_turns: 2, on_limit: wrap_up}", model).reason == "max_turns"
    assert (server.requests[1].get("tool_choice"), "tools" in server.requests[1]) == expected


def test_anthropics_params_are_translated(run, server):
    server.play([delta(content="Hi"), finish("stop", stop_reason="END"), usage(), DONE])
    params = (
        "{stop_sequences: [END], output_config: {effort: low}, cache_control: {type: ephemeral}}"
    )
    workflow = f"prompt: Go.\nparams: {params}\nstop: {{allowed_stop_reasons: [stop_sequence]}}"
    run(workflow)
    assert (server.requests[0]["stop"], server.requests[0]["reasoning_effort"]) == (["END"], "low")


def test_images_and_pdfs_are_attached(run, server, here):
    (here.folder / "a.png").write_bytes(PNG)
    (here.folder / "b.pdf").write_bytes(PDF)
    server.play(chat_says("Seen."))
    run("prompt: Go.\nattach: [a.png, b.pdf]")
    image, pdf, text = server.requests[0]["messages"][0]["content"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    assert pdf["file"]["file_data"].startswith("data:application/pdf;base64,")
    assert text == {"type": "text", "text": "Go."}


def test_a_server_tool_is_refused_before_anything_is_sent(run, server):
    result = run("prompt: Go.\ntools: {web: {server: {type: web_search}}}", status="failed")
    assert "web_search" in result.error and not server.requests


SIGNATURE = {"google": {"thought_signature": "c2ln"}}
GATED = "prompt: Go.\ntools: {mark: {python: kit.py:mark, approval: required}}\n"
THOUGHTFUL = chat(
    delta(reasoning_content="Let me "),
    delta(reasoning_content="see."),
    call_part("mark", A, index=0, id="functions.mark:0"),
    delta(tool_calls=[{"extra_content": SIGNATURE}]),
)


def test_reasoning_and_signatures_survive_a_resume(run, server):
    server.play(THOUGHTFUL, chat_says("Done."))
    assert flowengine.resume(run(GATED, status="waiting"), approve=True).output == "Done."
    _, said, answer = server.requests[1]["messages"]
    assert said["reasoning_content"] == "Let me see."
    assert said["tool_calls"][0]["extra_content"] == SIGNATURE
    assert said["tool_calls"][0]["id"] == answer["tool_call_id"] == "functions.mark:0"


def test_openrouters_reasoning_goes_back_in_whole_blocks(run, server):
    def detail(**fields):
        return delta(
            reasoning=fields.get("text"),
            reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}],
        )

    parts = detail(text="Let "), detail(text="me."), detail(signature="s"), call_part("mark", A)
    server.play(chat(*parts), chat_says("Done."))
    run(MARK)
    whole = {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "s"}
    assert server.requests[1]["messages"][1]["reasoning_details"] == [whole]


def test_a_conversation_moves_between_providers(run, server, here, api):
    server.play(THOUGHTFUL, chat_says("Done."))
    api.play(call(thinking(), use("mark", word="b")), say("unused"))
    first = run(GATED, status="waiting")
    second = flowengine.resume(first, approve=True, set={"model": "claude-sonnet-4-6"})
    assert second.status == "waiting" and not api.refused
    [block] = api.requests[0]["messages"][1]["content"]
    assert block.keys() == {"type", "id", "name", "input"} and block["id"].isidentifier()
    assert flowengine.resume(first, approve=True, set={"model": "chat/other"}).output == "Done."
    assert "c2ln" not in str(server.requests[1]) and "see." not in str(server.requests[1])
    assert here.effects() == ["a", "b"]


def test_gemini_gets_a_stand_in_for_a_missing_signature(run, server, monkeypatch):
    monkeypatch.setattr("flowengine.providers.openai_chat.is_at", lambda _, name: "google" in name)
    server.play(chat_calls("mark", word="a"), chat_says("Done."))
    run(MARK)
    assert "google" in server.requests[1]["messages"][1]["tool_calls"][0]["extra_content"]


@pytest.mark.parametrize(("host", "is_proxied"), [("127.1", True), ("127.0.0.1", False)])
def test_the_proxy_is_used_for_all_but_this_machine(here, server, monkeypatch, host, is_proxied):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "elsewhere")
    server.play(chat_says("Done."))
    url = f"http://me:pass@{host}:{server.server_port}/v1"  # The stand-in, by either name.
    head = f"model: g/m\nproviders: {{g: {{api: openai-chat, base_url: '{url}'}}}}\n"
    assert flowengine.run(here.write("prompt: Go.", head=head)).output == "Done."
    assert server.was_proxy == is_proxied
    assert server.headers[0]["authorization"] == "Basic bWU6cGFzcw=="


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("box", "http://box:11434/v1"),
        ("https://box/v1/", "https://box/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url):
    assert built_in_endpoint(Route("ollama", "m"), {"OLLAMA_HOST": host}).base_url == url


def test_claude_behind_openrouter_gets_cache_markers_unless_they_are_refused(run, server):
    server.play(chat_calls("mark", word="a"), chat_says("Done."))
    run("system: Be brief.\n" + MARK, model="chat/anthropic/claude-sonnet-4.6")
    marked = {"type": "text", "cache_control": {"type": "ephemeral"}}
    system, prompt, _, result = (sent["content"] for sent in server.requests[1]["messages"])
    assert (system, result) == ([marked | {"text": "Be brief."}], [marked | {"text": "marked a"}])
    assert prompt == [{"type": "text", "text": "Go."}]
    server.play(Refusal(400, {"error": {"message": "unknown: cache_control"}}), chat_says("Done."))
    run(MARK, model="chat/anthropic/claude-sonnet-4.6")
    assert server.requests[-1]["messages"] == [{"role": "user", "content": "Go."}]


@pytest.mark.parametrize("provider", ["chat", "resp"])
def test_cache_false_turns_off_the_writes_that_openai_charges_for(run, server, provider):
    server.play(chat_says("Done.") if provider == "chat" else response(message("Done.")))
    for model, cache in [("gpt-6-sol", "false"), ("gpt-5.5", "false"), ("gpt-6-sol", "true")]:
        run(f"prompt: Go.\ncache: {cache}", model=f"{provider}/{model}")
    options = [request.get("prompt_cache_options") for request in server.requests]
    assert options == [{"mode": "explicit"}, None, None]
