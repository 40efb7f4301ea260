# ruff: noqa: F811
import pytest
from support.openai_standin import function_call, message, response
from support.providers import KEY, MARK, PDF, PNG, TOWN, run, server  # noqa: F401
from support.standin import say

import flowengine
from flowengine.providers.base import Endpoint, Request
from flowengine.providers.openai_chat import ChatCompletions
from flowengine.providers.openai_responses import Responses

MODEL = "resp/m"
CALL = function_call("mark", '{"word":"a"}')
SUMMARY = [{"type": "summary_text", "text": "Hm."}]
REASONING = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "e30="}
GATED = "prompt: Go.\ntools: {mark: {python: kit.py:mark, approval: required}}\n"


def test_openai_models_are_built_in_and_priced(run, server, here):
    counts = {
        "input_tokens": 100,
        "output_tokens": 9,
        "input_tokens_details": {"cached_tokens": 60},
    }
    server.play(response(CALL), response(message("Done."), usage=counts))
    result = run("system: Be brief.\nmax_tokens: 300\n" + MARK, "openai/gpt-5")
    assert result.output == "Done." and result.cost_usd > 0 and here.effects() == ["a"]
    assert (result.usage["cache_read_input_tokens"], result.usage["total_tokens"]) == (60, 219)
    asked = server.requests[1]
    assert (asked["instructions"], asked["store"]) == ("Be brief.", False)
    assert asked["max_output_tokens"] == 300
    assert asked["input"][-1] == {
        "type": "function_call_output",
        "call_id": "call_1",
        "output": "marked a",
    }
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_a_missing_key_names_both_ways_out(run, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    error = run("prompt: Go.", "openai/gpt-5", "invalid").error
    assert "OPENAI_API_KEY" in error and "--model local" in error


def test_items_go_back_unchanged_after_a_resume(run, server):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    items = [REASONING, search, message("Marking.", phase="commentary"), CALL]
    server.play(response(*items), response(message("Done.")))
    tools = GATED.replace("}}", "}, web: {server: {type: web_search}}}")
    waiting = run(tools + "prices: {m: {input: 0, output: 0}}", MODEL, "waiting")
    assert waiting.cost_usd == 0.01
    assert flowengine.resume(waiting, approve=True).output == "Done."
    assert server.requests[1]["input"][1:-1] == items


def test_reasoning_that_cannot_be_sent_back_takes_the_ids_with_it(run, server):
    server.play(response({**REASONING, "encrypted_content": None}, CALL), response(message("Hi")))
    run(MARK, MODEL)
    assert [item.get("id") for item in server.requests[1]["input"]] == [None] * 3


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "resp/other"])
def test_another_model_gets_no_reasoning_items(run, server, api, model):
    server.play(response(REASONING, message("Marking."), CALL), response(message("Done.")))
    api.play(say("Done."))
    result = flowengine.resume(run(GATED, MODEL, "waiting"), approve=True, set={"model": model})
    assert result.output == "Done." and not api.refused
    sent = str((api.requests or server.requests)[-1])
    assert "Marking." in sent and not any(word in sent for word in ("e30=", "fc_1", "_native"))


def incomplete(reason):
    return response(CALL, status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (incomplete("max_output_tokens"), "`max_tokens`"),
        (incomplete("content_filter"), "`refusal`"),
        (response(message("", content=[{"type": "refusal", "refusal": "Never."}]), CALL), "Never."),
        (response(CALL, usage={"input_tokens": 9, "output_tokens": 8192}), "`max_tokens`"),
    ],
)
def test_calls_are_not_run_when_the_reply_did_not_end_well(run, server, here, answer, named):
    server.play(answer)
    assert named in run(MARK, MODEL, "stopped").error
    assert here.effects() == []


def test_a_cut_stream_is_tried_again_and_a_permanent_error_is_not(run, server, here):
    failed = response(status="failed", error={"code": "invalid_prompt", "message": "Not that."})
    server.play(response(CALL)[:-1], failed)
    assert "invalid_prompt: Not that" in run(MARK, MODEL, "failed").error
    assert len(server.requests) == 2 and here.effects() == []


def test_malformed_arguments_are_named_to_the_model(run, server):
    server.play(response(function_call("mark", '{"word')), response(message("Sorry.")))
    run(MARK, MODEL)
    assert server.requests[1]["input"][-1]["output"].startswith("Error: ")


def test_output_and_a_wrap_up(run, server):
    server.play(response(CALL), response(message('{"town": "Oslo"}')))
    result = run(MARK + TOWN + "stop: {max_turns: 2, on_limit: wrap_up}", MODEL)
    assert result.output == {"town": "Oslo"}
    assert server.requests[1]["tool_choice"] == "none"
    assert server.requests[1]["text"]["format"]["strict"]


def test_a_schema_that_is_no_object_is_asked_for_in_words(run, server):
    server.play(response(message("[1]")))
    assert run("prompt: Go.\noutput: {type: array, items: {type: integer}}", MODEL).output == [1]
    assert '"array"' in server.requests[0]["instructions"]


def test_a_tight_budget_asks_for_a_count(run, server, here):
    (here.folder / "a.png").write_bytes(PNG)
    (here.folder / "b.pdf").write_bytes(PDF)
    server.play(response(message("Seen.")))
    run("prompt: Go.\nattach: [a.png, b.pdf]\nstop: {token_budget: 400}", MODEL)
    assert server.counted and server.requests[0]["max_output_tokens"] <= 300
    kinds = [part["type"] for part in server.requests[0]["input"][0]["content"]]
    assert kinds == ["input_image", "input_file", "input_text"]


def test_a_tools_image_reaches_the_model_on_both_protocols():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "x",
        "content": [{"type": "text", "text": "A map."}, image],
    }
    request = Request("m", 99, [{"role": "user", "content": [result]}], [])
    endpoint = Endpoint("", "http://model.invalid")
    [item] = Responses(endpoint).fields(request)["input"]
    assert [part["type"] for part in item["output"]] == ["input_text", "input_image"]
    answer, shown = ChatCompletions(endpoint).fields(request)["messages"]
    assert (answer["role"], answer["content"], shown["role"]) == ("tool", "A map.", "user")
    assert shown["content"][1]["image_url"] == {"url": "data:image/png;base64,AA"}
