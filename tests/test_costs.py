"""What a call is billed, what is reserved for it, and which errors are tried again."""

import base64
import json
from datetime import UTC, datetime

import genai_prices
import pytest
from support.openai_standin import (
    DONE,
    Refusal,
    chat_calls,
    chat_says,
    delta,
    finish,
    message,
    response,
    usage,
)
from support.providers import MARK, run, server  # noqa: F401
from support.standin import Error, call, prompt, say, text, use
from support.tooling import Site
from support.wire import Claude, claude, png

import flowengine

# ruff: noqa: F811


def listed(model, vendor, context=None, at=None):
    """The table's own price for the stand-in's usage."""
    used = genai_prices.Usage(input_tokens=100, output_tokens=10)
    options = {"provider_id": vendor, "price_context": context, "genai_request_timestamp": at}
    return pytest.approx(float(genai_prices.calc_price(used, model, **options).total_price))


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.2}}, 0.25),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 3 * 10**9}, 0.3),
        ({"cost": 0}, 0),
        ({"cost": -1}, None),
        ({"cost": "free"}, None),
    ],
)
def test_a_servers_own_figure_is_the_cost(run, server, fields, cost):
    server.play([delta(content="ok"), finish("stop"), usage(**fields), DONE])
    assert run("prompt: Go.").cost_usd == pytest.approx(cost)


def test_what_a_server_billed_above_the_price_is_reserved_for_the_next_call(run, server):
    server.play([*chat_calls("mark", word="a")[:-2], usage(cost=0.6), DONE])
    prices = "prices: {chat/m: {input: 1, output: 1}}\nstop: {cost_budget: 1}"
    assert run(MARK + prices, status="stopped").cost_usd == 0.6


def test_the_tier_that_served_a_call_sets_its_price(run, server):
    for tier in ("priority", "flex"):
        server.play(response(message("ok"), service_tier=tier))
        result = run("prompt: Go.", "openai/gpt-5")
        assert result.cost_usd == listed("gpt-5", "openai", {"service_tier": tier})


def test_only_searches_carry_the_search_fee(run, server):
    acts = [{"type": "web_search_call", "action": {"type": a}} for a in ("search", "open_page")]
    server.play(response(*acts, message("ok")))
    assert run("prompt: Go.", "openai/gpt-5").cost_usd - 0.01 == listed("gpt-5", "openai")


def named(server, vendor, model, here):
    entry = f"{{api: openai-chat, base_url: '{server.url}/v1'}}"
    head = f"model: {vendor}/{model}\nproviders: {{{vendor}: {entry}}}\n"
    return flowengine.run(here.write("prompt: Go.", head=head))


def test_a_fee_for_each_request_and_the_time_of_day_count(here, server, monkeypatch):
    server.play(chat_says("ok"))
    assert named(server, "perplexity", "sonar", here).cost_usd == listed("sonar", "perplexity")
    costs, reserved = [], set()
    for hour in (2, 20):
        at = datetime(2025, 6, 2, hour, tzinfo=UTC)
        monkeypatch.setattr("time.time", at.timestamp)
        result = named(server, "deepseek", "deepseek-chat", here)
        costs.append(result.cost_usd)
        reserved.add(here.events(vars(result), "model_requested")[0]["reserved_usd"])
        assert result.cost_usd == listed("deepseek-chat", "deepseek", at=at)
    assert costs[0] != costs[1] and len(reserved) == 1


def test_a_provider_is_found_by_its_url(flow):
    entry = "{api: openai-chat, base_url: 'https://api.groq.com/openai/v1'}"
    head = f"model: fast/llama-3.3-70b-versatile\nproviders: {{fast: {entry}}}\n"
    flow.write("prompt: Go.\nstop: {cost_budget: 1}", head=head)
    assert flow.json("validate", "w.yaml")["valid"]


def test_inference_in_the_us_costs_more_though_no_request_asked_for_it(flow):
    with Claude(flow, claude(text("ok")), claude(text("ok"), inference_geo="us")):
        anywhere, in_the_us = (flow.run("prompt: Go.")["cost_usd"] for _ in range(2))
    assert in_the_us == pytest.approx(anywhere * 1.1)


def test_a_file_that_is_cut_off_or_mislabelled_is_not_sent(flow, api):
    files = [
        ("image/png", png()[:-4]),
        ("image/svg+xml", b"<svg/>"),
        ("application/pdf", b"<html>"),
    ]
    with Site() as site:
        site.answer = lambda request: (200, {"content-type": files[0][0]}, files.pop(0)[1])
        api.play(call(*(use("get", n=n) for n in range(3))), say("ok"))
        get = f"{{http: {{url: '{site.url}'}}, input_schema: {{type: object}}}}"
        flow.run(f"prompt: Go.\ntools: {{get: {get}}}")
    assert not files and "base64" not in json.dumps(api.requests[-1])


def test_fast_mode_is_reserved_and_billed(flow):
    runs = []
    for params, served in (("{}", "standard"), ("{speed: fast}", "fast")):
        with Claude(flow, claude(text("ok"), speed=served)):
            runs.append(flow.run(f"prompt: Go.\nparams: {params}", "--model", "claude-opus-4-8"))
    slow, fast = (flow.events(one, "model_requested")[0]["reserved_usd"] for one in runs)
    assert fast >= 2 * slow and runs[1]["cost_usd"] == pytest.approx(2 * runs[0]["cost_usd"])


@pytest.mark.parametrize(
    ("declined_output", "cost", "tokens"), [(0, 0.0075, 1100), (500, 0.0425, 2600)]
)
def test_an_attempt_that_declined_is_billed_if_it_had_output(flow, declined_output, cost, tokens):
    served = {"input_tokens": 1000, "output_tokens": 100}
    first = served | {
        "type": "message",
        "model": "claude-fable-5",
        "output_tokens": declined_output,
    }
    attempts = [first, served | {"type": "fallback_message", "model": "claude-opus-4-8"}]
    workflow = "prompt: Go.\nmax_tokens: 1000\nparams: {fallbacks: [{model: claude-opus-4-8}]}"
    with Claude(flow, claude(text("ok"), iterations=attempts, **served)):
        result = flow.run(workflow, "--model", "claude-fable-5")
    assert (result["cost_usd"], result["usage"]["total_tokens"]) == (pytest.approx(cost), tokens)
    assert flow.events(result, "model_requested")[0]["reserved_usd"] > 0.05 + 0.025


def test_a_request_is_counted_without_its_server_tools_and_with_its_edits(flow):
    (flow.folder / "a.pdf").write_bytes(b"%PDF-1.7" + bytes(100_000))
    with Claude(flow, claude(text("ok"))) as api:
        flow.run("""
            prompt: Go.
            attach: a.pdf
            tools: {web: {server: {type: web_search_20260318}}, mark: {python: kit.py:mark}}
            params: {context_management: {edits: [{type: clear_tool_uses_20250919}]}}
            stop: {token_budget: 20000}
        """)
    assert [tool["name"] for tool in api.counted[0]["tools"]] == ["mark"]
    assert api.counted[0]["context_management"] == api.sent[0]["context_management"]


def test_an_image_is_reserved_by_its_pixels(run, server, here):
    reserved = []
    server.play(chat_says("ok"))
    for image in (png(300, 300, padding=500_000), png(2000, 2000)):
        (here.folder / "a.png").write_bytes(image)
        result = run("prompt: Go.\nattach: a.png\nmax_tokens: 100")
        reserved.append(here.events(vars(result), "model_requested")[0]["reserved_tokens"])
    assert reserved[0] < 2000 and 2000 * 2000 / 750 < reserved[1] < 20_000


@pytest.mark.parametrize(("side", "sent"), [(2000, 22), (2001, 20), (8001, 0)])
def test_no_image_is_sent_that_the_api_would_refuse(flow, api, side, sent):
    with Site() as site:
        site.answer = lambda request: (200, {"content-type": "image/jpeg"}, png(side))
        shots = [call(*(use("shot", n=n + turn) for n in range(11))) for turn in (0, 11)]
        api.play(*shots, say("ok"))
        shot = f"{{http: {{url: '{site.url}'}}, input_schema: {{type: object}}}}"
        flow.run(f"prompt: Go.\ntools: {{shot: {shot}}}")
    last = json.dumps(api.requests[-1])
    assert last.count(base64.b64encode(png(side)).decode()) == sent
    assert last.count("is left out") == 22 - sent and "image/jpeg" not in last
    flow("replay", "last")
    assert flow.json("fork", "last")["cost_usd"] == 0


def test_an_attachment_that_claude_would_refuse_is_reported_before_the_run(flow):
    (flow.folder / "map.png").write_bytes(png(9000))
    assert "9000×4 pixels" in flow.refuses("prompt: Go.\nattach: map.png")
    given = "inputs: {file: {}}\nprompt: Go.\nattach: '{{ inputs.file }}'"
    assert "9000×4 pixels" in flow.refuses(given, "-i", "file=map.png")


def test_an_overload_spends_the_budget_only_once_output_has_begun(flow):
    whole, busy = claude(text("ok")), {"type": "error", "error": {"type": "overloaded_error"}}
    with Claude(flow, [whole[0], busy], [*whole[:2], busy], whole):
        result = flow.run("prompt: Go.")
    assert [e.get("billed", False) for e in flow.events(result, "model_failed")] == [False, True]


def wrapped(inner):
    metadata = {"raw": json.dumps({"error": inner}), "provider_name": "Acme"}
    return {"error": {"message": "Provider returned error", "metadata": metadata}}


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": "credit_balance_exhausted"}},
        {"error": {"code": "project_spend_limit_exceeded"}},
        {"error": {"type": "insufficient_quota", "code": None}},
        {"error": {"details": {"error_code": "contract_spend_limit_reached"}}},
        {"error": "Your team has used all available credits."},
        [{"error": {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}}],
        wrapped({"type": "exceeded_current_quota_error"}),
    ],
)
def test_a_spent_account_is_not_tried_again(run, server, body):
    server.play(Refusal(429, body), chat_says("ok"))
    assert "used up" in run("prompt: Go.", status="failed").error


@pytest.mark.parametrize(
    "body",
    [
        [
            {
                "error": {
                    "message": "You exceeded your current quota.",
                    "details": [{"retryDelay": "0.03s"}],
                }
            }
        ],
        {"error": {"code": "rate_limit_exceeded", "message": "Please try again in 30ms. See docs"}},
        {"error": {"code": "ramp_limit_exceeded", "metadata": {"retry_after_seconds": 0.03}}},
        wrapped({"message": "Retry after 0m0.03s."}),
        wrapped(
            {"code": "insufficient_quota", "message": "/error-code#token-limit; retry in 30ms"}
        ),
    ],
)
def test_a_wait_in_the_body_is_obeyed(run, server, here, body):
    server.play(Refusal(429, body), chat_says("ok"))
    (failed,) = here.events(vars(run("prompt: Go.")), "model_failed")
    assert failed["retry_in"] == pytest.approx(0.03)


def test_the_cause_behind_a_gateway_is_told(run, server):
    server.play(Refusal(400, wrapped({"message": "Tool `x` has no schema."})))
    error = run("prompt: Go.", status="failed").error
    assert "Provider returned error: Tool `x` has no schema (from Acme)" in error


def test_a_rate_limit_holds_only_its_own_model(flow, api):
    limited = Error(429, "rate_limit_error", headers={"retry-after": "600"})
    api.script = lambda request: limited if prompt(request) == "a" else say("ok", delay=0.1)
    steps = """
        steps:
          a: {prompt: a}
          b: {prompt: b, model: claude-haiku-4-5}
          c: {prompt: c, model: claude-haiku-4-5, needs: [b]}
          end: {fail: both answered, needs: [c]}
    """
    assert "both answered" in flow.run(steps, exit=1)["error"]
