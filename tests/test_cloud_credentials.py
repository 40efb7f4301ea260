# ruff: noqa: F811
"""The clouds' credentials: shared, refreshed, and kept out of traces."""

import asyncio
import socket

import pytest
from support.cloud_standin import KEY_ID, SECRET, Refusal, aws_error, google_error
from support.clouds import BEDROCK, MARK, VERTEX, cloud, run, use_a_role  # noqa: F401
from support.standin import call, say, use

import flowengine

pytestmark = pytest.mark.slow
both = pytest.mark.parametrize("model", [BEDROCK, VERTEX])
EXPIRED = {
    BEDROCK: aws_error(403, "ExpiredTokenException", "Expired", **{"retry-after-ms": "1"}),
    VERTEX: google_error(401, "UNAUTHENTICATED", "Expired", **{"retry-after-ms": "1"}),
}


def tokens(cloud):
    """The number of each call's token, in the order of issue."""
    sent = (s.headers.get("x-amz-security-token") or s.headers["authorization"] for s in cloud.seen)
    return [cloud.issued.index(text.removeprefix("Bearer ")) for text in sent]


def test_runs_share_one_fetch_and_the_loop_goes_on_meanwhile(cloud, here):
    workflow = here.write("prompt: Go.", head=f"model: {VERTEX}\n")
    cloud.issuing.clear()

    async def main():
        runs = [asyncio.create_task(flowengine.arun(workflow)) for _ in range(6)]
        while not cloud.asked_to_issue:
            await asyncio.sleep(0.01)
        assert not cloud.issued
        runs.pop(0).cancel()  # The others do not depend on the one that began the fetch.
        cloud.issuing.set()
        return await asyncio.gather(*runs)

    assert [result.status for result in asyncio.run(main())] == ["completed"] * 5
    assert (cloud.asked_to_issue, tokens(cloud)) == (1, [0] * 5)


@both
def test_credentials_near_their_end_are_refreshed(run, cloud, model):
    use_a_role(cloud)
    cloud.lifetime = 100
    cloud.play(call(use("mark", word="a")), say("ok"))
    run(model, MARK)
    first, second = tokens(cloud)
    assert first < second


@both
def test_refused_credentials_are_renewed_once_for_all_calls(run, cloud, model):
    use_a_role(cloud)
    cloud.script = lambda request: EXPIRED[model] if len(cloud.issued) == 1 else say("ok")
    run(model, "steps: {a: {for_each: [1, 2, 3, 4], prompt: Go.}}")
    assert len(cloud.issued) == 2 and tokens(cloud).count(1) == 4


@both
def test_a_second_refusal_ends_the_run(run, cloud, model):
    use_a_role(cloud)
    cloud.play(EXPIRED[model])
    assert "credentials and their permissions" in run(model, status="failed").error
    assert tokens(cloud) == [0, 1]


def test_a_profile_is_read_again_after_a_new_sign_in(run, cloud, here):
    cloud.set(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_REGION=None, AWS_PROFILE="me")
    here.write("[profile me]\nregion = ap-south-1", ".aws/config")

    def sign_in(token):
        keys = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n"
        here.write(f"[me]\n{keys}aws_session_token = {token}", ".aws/credentials")

    def script(request):
        sign_in("second")
        return EXPIRED[BEDROCK] if len(cloud.seen) == 1 else say("ok")

    sign_in("first")
    cloud.script = script
    run(BEDROCK)
    assert [seen.headers["x-amz-security-token"] for seen in cloud.seen] == ["first", "second"]
    assert "/ap-south-1/bedrock/" in cloud.seen[0].headers["authorization"]


def test_a_revoked_sign_in_fails_before_any_model_call(run, cloud, api):
    cloud.issuer_refusal = Refusal(400, {"error": "invalid_grant", "error_description": "Revoked"})
    steps = f"steps: {{a: {{prompt: Go}}, b: {{prompt: Go, needs: [a], model: {VERTEX}}}}}"
    error = run("claude-sonnet-4-6", steps, status="failed").error
    assert "Revoked. Run `gcloud auth application-default login`" in error and not api.calls
    cloud.issuer_refusal = None
    assert run(VERTEX).output == "done"


def test_an_issuer_that_is_unreachable_leads_to_the_next_model(run, cloud, here):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        account = here.folder / "account.json"
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        account.write_text(account.read_text().replace(cloud.url, url))
        result = run(f"[{VERTEX}, claude-haiku-4-5]")
    assert result.models == {"claude-haiku-4-5": 1}
    assert not any(failed.get("billed") for failed in here.events(vars(result), "model_failed"))


@both
def test_no_key_or_token_reaches_a_trace_or_an_error(cloud, flow, model):
    use_a_role(cloud)
    flow.write("def leak() -> str:\n    return open('leak.txt').read()\n", "leaky.py")

    def script(request):
        secrets = cloud.issued[-1] + f" {SECRET}" * (model == BEDROCK)
        flow.write(secrets, "leak.txt")
        quoted = Refusal(403, {"message": f"The request should have been {secrets}"})
        return call(use("leak")) if len(cloud.seen) == 1 else quoted

    cloud.script = script
    flow.write("tools: {leak: {python: leaky.py:leak}}\nprompt: Go.", head=f"model: {model}\n")
    done = flow("run", "w.yaml", exit=1)
    everything = done.stdout + done.stderr + flow.stored().decode(errors="replace")
    assert "[secret " in done.stderr and "[secret " in str(cloud.seen[1].body)
    assert "t0k/+" not in everything and SECRET not in everything


@both
def test_the_rows_of_a_batch_share_their_credentials(cloud, flow, model):
    use_a_role(cloud)
    flow.write("inputs: {n: {type: integer}}\nprompt: '{{ inputs.n }}'", head=f"model: {model}\n")
    flow.write("n\n1\n2\n3\n", "rows.csv")
    flow("batch", "w.yaml", "rows.csv", "--out", "out.jsonl")
    assert (cloud.asked_to_issue, tokens(cloud)) == (1, [0] * 3)
