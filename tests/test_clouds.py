# ruff: noqa: F811
"""Bedrock and Vertex, against a strict stand-in."""

import json
import subprocess
import sys

import pytest
from support.cloud_standin import (
    BEARER,
    SONNET,
    Broken,
    aws_error,
    exception,
    frame,
    google_error,
)
from support.clouds import BEDROCK, MARK, VERTEX, cloud, run  # noqa: F401
from support.standin import Error, call, say, thinking, use

import flowengine
from flowengine.errors import Invalid

slow = pytest.mark.slow
both = pytest.mark.parametrize("model", [BEDROCK, VERTEX])
SOON = {"retry-after-ms": "1"}
OK = say("ok")


def failures(flow, result):
    return flow.events(vars(result), "model_failed")


@both
def test_a_conversation_keeps_its_thinking_and_moves_its_cache_marker(run, cloud, here, model):
    cloud.play(call(thinking(), use("mark", word="é")), OK)
    result = run(model, f"{MARK}system: Be brief.")
    assert (result.output, here.effects()) == ("ok", ["é"])
    assert result.usage["total_tokens"] == cloud.billed
    first, second = (seen.body for seen in cloud.seen)
    signed = here.events(vars(result), "model_reply")[0]["content"][0]
    assert signed["signature"] and second["messages"][1]["content"][0] == signed
    for body in (first, second):
        marked = [body["system"][-1], body["messages"][-1]["content"][-1]]
        assert [block["cache_control"] for block in marked] == [{"type": "ephemeral"}] * 2
        assert json.dumps(body).count("cache_control") == 2


@slow
@both
def test_the_cache_can_be_long_or_off(run, cloud, model):
    run(model, "prompt: Go.\nparams: {cache_control: {type: ephemeral, ttl: 1h}}")
    run(model, "prompt: Go.\ncache: false")
    long, off = (seen.body for seen in cloud.seen)
    assert long["messages"][0]["content"][0]["cache_control"]["ttl"] == "1h"
    assert "cache_control" not in long and "cache_control" not in json.dumps(off)


@slow
@both
def test_sampling_uses_the_version_that_takes_it(run, cloud, model):
    run(model, "prompt: Go.\nparams: {temperature: 0}")
    assert cloud.seen[0].body["anthropic_version"].startswith(model.partition("/")[0])


@slow
@pytest.mark.parametrize("model", [BEDROCK, VERTEX, "bedrock/us.anthropic.claude-sonnet-4-6"])
def test_a_budget_is_kept_by_the_cloud_s_count(run, cloud, model):
    """At a token for each byte, this prompt would not fit."""
    run(model, f"prompt: {'word ' * 2000}\nmax_tokens: 100\nstop: {{token_budget: 5000}}")
    assert cloud.counts and cloud.billed < 5000


@slow
@pytest.mark.parametrize(
    ("model", "region", "maker", "factor"),
    [
        (BEDROCK, "", "claude-sonnet-4-6", 1),
        ("bedrock/eu.anthropic.claude-sonnet-4-6", "", "claude-sonnet-4-6", 1.1),
        ("bedrock/global.anthropic.claude-sonnet-5-6", "", "claude-sonnet-5-6", 1),
        ("bedrock/us.anthropic.claude-opus-5-6-v1:0", "", "claude-opus-5-6", 1.1),
        (
            f"bedrock/arn:aws:bedrock:eu-west-1:1:inference-profile/{SONNET}",
            "",
            "claude-sonnet-4-6",
            1,
        ),
        (VERTEX, "global", "claude-sonnet-4-6", 1),
        ("vertex/claude-sonnet-5-6", "eu", "claude-sonnet-5-6", 1.1),
        ("vertex/claude-haiku-4-5@20251001", "us-east5", "claude-haiku-4-5", 1.1),
    ],
)
def test_a_model_has_its_maker_s_window_and_price(run, cloud, here, model, region, maker, factor):
    cloud.set(CLOUD_ML_REGION=region)
    workflow = "prompt: Go.\ncache: false\nstop: {cost_budget: 5}\nparams: {service_tier: auto}"
    direct, result = run(maker, workflow), run(model, workflow)
    assert result.cost_usd == pytest.approx(direct.cost_usd * factor)
    asked, asked_directly = (here.events(vars(r), "model_requested")[0] for r in (result, direct))
    assert asked["reserved_usd"] >= asked_directly["reserved_usd"] * factor * 0.999
    assert asked["context_limit"] == asked_directly["context_limit"]


@slow
@pytest.mark.parametrize(
    ("model", "answer", "status", "is_billed"),
    [
        (BEDROCK, aws_error(429, "ThrottlingException", "Too many tokens", **SOON), 429, False),
        (BEDROCK, aws_error(503, "ServiceUnavailableException", "Busy", **SOON), 503, False),
        (BEDROCK, aws_error(408, "ModelTimeoutException", "Slow", **SOON), 408, True),
        (BEDROCK, aws_error(424, "ModelErrorException", "Failed", **SOON), 424, True),
        (BEDROCK, exception("throttlingException", after=1), 429, False),
        (BEDROCK, exception("serviceUnavailableException", after=4), 503, True),
        (BEDROCK, exception("modelStreamErrorException", after=4), 424, True),
        (BEDROCK, exception("internalServerException"), 500, True),
        (BEDROCK, Broken(frame({}, message_type="error", error_code="Odd")), 500, True),
        (BEDROCK, Broken(frame({}, message_type="event")[:-4] + b"oops", 4), None, True),
        (BEDROCK, say("cut", fault="cut"), None, True),
        (BEDROCK, say("stalled", fault="stall"), None, True),
        (VERTEX, google_error(429, "RESOURCE_EXHAUSTED", "Quota exceeded", **SOON), 429, False),
        (VERTEX, Error(529, "overloaded_error", headers=SOON), 529, False),
        (VERTEX, say("broken", fault="error"), 529, True),
    ],
)
def test_a_transient_error_is_retried(run, cloud, here, model, answer, status, is_billed):
    if getattr(answer, "fault", None) == "stall":
        cloud.set(FLOW_IDLE_TIMEOUT="0.5")
    cloud.play(answer, OK)
    result = run(model)
    failed = failures(here, result)[0]
    assert result.output == "ok"
    assert (failed.get("status"), failed.get("billed", False)) == (status, is_billed)
    if getattr(answer, "headers", None):
        assert failed["retry_in"] == 0.001


@slow
@pytest.mark.parametrize(
    ("model", "answer", "said", "falls_back"),
    [
        (
            BEDROCK,
            aws_error(400, "ValidationException", "Bad id"),
            "400 ValidationException: Bad id (request aws-1)",
            False,
        ),
        (
            BEDROCK,
            aws_error(403, "AccessDeniedException", "No"),
            "Check the AWS credentials",
            False,
        ),
        (
            BEDROCK,
            aws_error(403, "ExpiredTokenException", "Old"),
            "Check the AWS credentials",
            False,
        ),
        (BEDROCK, exception("validationException", "Bad"), "400 ValidationException: Bad", False),
        (BEDROCK, exception("modelStreamErrorException", originalStatusCode=400), "424", False),
        (
            BEDROCK,
            aws_error(429, "ThrottlingException", "Too many tokens per day"),
            "used up",
            True,
        ),
        (BEDROCK, aws_error(400, "ServiceQuotaExceededException", "Over"), "used up", True),
        (
            VERTEX,
            google_error(403, "PERMISSION_DENIED", "No"),
            "Check the Google credentials",
            False,
        ),
        (VERTEX, google_error(404, "NOT_FOUND", "No such model"), "Check the model's name", False),
    ],
)
def test_a_lasting_error_is_not_retried(run, cloud, model, answer, said, falls_back):
    cloud.play(answer)
    assert said in run(model, status="failed").error
    assert len(cloud.seen) == 1
    run(f"[{model}, claude-haiku-4-5]", status="completed" if falls_back else "failed")


@slow
def test_thinking_goes_unchanged_from_one_cloud_to_the_other(run, cloud, here):
    busy = aws_error(503, "ServiceUnavailableException", "Busy", **SOON)
    cloud.play(call(thinking(), use("mark", word="a")), busy, busy, OK)
    result = run(f"[{BEDROCK}, {VERTEX}]", MARK)
    assert (result.models, here.effects()) == ({BEDROCK: 1, VERTEX: 1}, ["a"])
    on_aws, on_google = cloud.seen[-2:]
    assert on_google.body["messages"] == on_aws.body["messages"]
    assert on_google.body["messages"][1]["content"][0]["signature"]


@slow
@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (BEDROCK, aws_error(400, "ValidationException", "Input is too long for requested model.")),
        (
            BEDROCK,
            exception("validationException", "prompt is too long: 9000 tokens > 8000 maximum"),
        ),
        (VERTEX, Error(413, "invalid_request_error", "Prompt is too long")),
    ],
)
def test_a_context_that_overflows_is_summarized(run, cloud, here, model, answer):
    turns = [call(use("mark", word=letter * 3000)) for letter in "abc"]
    cloud.play(*turns, answer, say("A summary."), OK)
    result = run(model, MARK)
    assert result.output == "ok" and here.events(vars(result), "context_full")


@slow
def test_an_entry_beats_the_variables(run, cloud):
    cloud.set(TOKEN=BEARER, PLACE="us-east5", ANTHROPIC_VERTEX_PROJECT_ID=None)
    entries = """secrets: [TOKEN]
providers:
  aws: {api: bedrock, region: us-west-2, headers: {X-Amzn-Bedrock-Trace: ENABLED}}
  keyed: {api: bedrock, api_key: '{{ secrets.TOKEN }}'}
  gcp: {api: vertex, region: '{{ env.PLACE }}', project: other, api_key: '{{ secrets.TOKEN }}'}
prompt: Go."""
    for model in (f"aws/{SONNET}", f"keyed/{SONNET}", "gcp/claude-sonnet-4-6", VERTEX):
        assert run(model, entries).cost_usd > 0
    signed, keyed, named, built_in = cloud.seen
    assert "/us-west-2/bedrock/" in signed.headers["authorization"]
    assert keyed.headers["authorization"] == named.headers["authorization"] == f"Bearer {BEARER}"
    assert "/projects/other/locations/us-east5/" in named.path
    assert "/projects/of-the-account/locations/global/" in built_in.path


NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
NO_PROJECT = {"ANTHROPIC_VERTEX_PROJECT_ID": None, "ANTHROPIC_CUSTOM_HEADERS": "Authorization: x"}


@slow
@pytest.mark.parametrize(
    ("model", "variables", "said"),
    [
        (BEDROCK, {"AWS_REGION": None}, "no region is set. Set AWS_REGION"),
        (BEDROCK, {"AWS_REGION": "EU West"}, "`EU West` is not a region"),
        (BEDROCK, NO_KEYS, "none were found. Set AWS_BEARER_TOKEN_BEDROCK"),
        (BEDROCK, {"AWS_SECRET_ACCESS_KEY": None}, "missing: AWS_SECRET_ACCESS_KEY"),
        (BEDROCK, {"AWS_PROFILE": "gone"}, "(gone) could not be found"),
        (BEDROCK, {"AWS_PROFILE": "gone", "AWS_REGION": None}, "Check AWS_PROFILE"),
        (VERTEX, {"CLOUD_ML_REGION": None}, "no region is set. Set CLOUD_ML_REGION"),
        (VERTEX, NO_PROJECT, "no project is set. Set ANTHROPIC_VERTEX_PROJECT_ID"),
        # A file that is named but missing ends google-auth's search.
        (VERTEX, {"GOOGLE_APPLICATION_CREDENTIALS": "gone.json"}, "gone.json was not found. Run"),
    ],
)
def test_what_is_missing_is_named_before_any_call(cloud, flow, model, variables, said):
    cloud.set(**variables)
    message = flow.refuses(f"steps: {{a: {{prompt: Go}}, b: {{prompt: Go, model: {model}}}}}")
    assert said in " ".join(message.split()) and model in message and not cloud.seen


@slow
@pytest.mark.parametrize(
    ("model", "module", "extra"), [(BEDROCK, "botocore", "aws"), (VERTEX, "google.auth", "google")]
)
def test_a_missing_extra_is_named(run, monkeypatch, model, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    error = run(model, status="invalid").error
    assert model in error and f"extra `{extra}`" in error


@slow
def test_only_a_live_run_needs_the_extras_and_the_variables(run, cloud, flow):
    run(f"[{BEDROCK}, {VERTEX}]")
    flow.write("cases: {a: {script: [ok], expect: {output: ok}}}", "w.test.yaml", head="")
    cloud.set(AWS_REGION=None, CLOUD_ML_REGION=None, **NO_KEYS)
    hide = "import sys; sys.modules.update(botocore=None, google=None)"
    command = [sys.executable, "-c", f"{hide}; import flowengine.cli as c; c.main()"]
    for words in (["validate", "w.yaml"], ["replay", "last"], ["test", "w.test.yaml"]):
        done = subprocess.run(command + words, cwd=flow.folder, env=flow.env, capture_output=True)
        assert done.returncode == 0, done.stderr
    assert len(cloud.seen) == 1


@slow
def test_an_unused_extra_is_not_imported(flow):
    flow.write("prompt: Go.")
    flow.env["PYTHONPROFILEIMPORTTIME"] = "1"
    out, imported = flow.start("run", "w.yaml").communicate()
    assert out.strip() == "done" and "flowengine.providers.transport" in imported
    assert "botocore" not in imported and "google.auth" not in imported


@pytest.mark.parametrize(
    ("workflow", "said"),
    [
        ("providers: {a: {api: anthropic, region: eu}}", "`anthropic` takes no `region`"),
        ("providers: {a: {api: bedrock, project: p}}", "`bedrock` takes no `project`"),
        ("system: '{{ env.AWS_SECRET_ACCESS_KEY }}'", "AWS_SECRET_ACCESS_KEY"),
        ("system: '{{ env.AWS_BEARER_TOKEN_BEDROCK }}'", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_a_wrong_file_is_refused(here, workflow, said):
    with pytest.raises(Invalid, match=said):
        flowengine.load(here.write(f"{workflow}\nprompt: Go.", head=f"model: {BEDROCK}\n"))


@slow
@pytest.mark.parametrize(
    ("model", "keys", "exit", "said"),
    [
        ("bedrock/us.anthropic.claude-opus-4-8", "params: {top_k: 1}", 2, "refuses `top_k`"),
        ("vertex/claude-sonnet-5-6", "params: {temperature: 0}", 2, "refuses `temperature`"),
        (VERTEX, "params: {fallbacks: default}", 2, "refuses `fallbacks`"),
        (BEDROCK, "tools: {web: {server: {type: web_search_20260318}}}", 2, "no server tools"),
        ("bedrock/claude-haiku-4-5", "", 0, "`bedrock/global.anthropic.claude-haiku-4-5`?"),
        ("bedrock/global.anthropic.claude-sonet-4-6", "", 0, f"`{BEDROCK}`?"),
        (f"vertex/{SONNET}", "", 0, f"`{VERTEX}`?"),
        ("vertex/gemini-3-pro", "", 0, "only Anthropic's models"),
    ],
)
def test_validate_knows_what_a_cloud_refuses(flow, model, keys, exit, said):
    flow.write(f"prompt: Go.\n{keys}", head=f"model: {model}\n")
    done = flow("validate", "w.yaml", exit=exit)
    assert said in " ".join((done.stdout + done.stderr).split())
