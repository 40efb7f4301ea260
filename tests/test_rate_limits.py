import asyncio
import itertools
import time

import pytest
from support.batches import COMMAND, ECHO, out, prepare
from support.rate_limit import RateLimit
from support.standin import Error, prompt, say

from flowengine.providers import retries
from flowengine.providers.base import ProviderError

SOON = {"retry-after-ms": "2"}
REFUSAL = Error(429, "rate_limit_error", headers=SOON)


@pytest.mark.slow
def test_a_batch_slows_to_the_limit_and_no_row_fails(flow, api):
    api.script = limit = RateLimit(per_second=40, burst=2)
    prepare(flow, map(str, range(60)))
    flow(*COMMAND, "--concurrency", 30)
    assert limit.accepted == 60 and limit.refused < 90


def test_a_wide_run_backs_off_together_within_its_five_retries(flow, api):
    api.script = limit = RateLimit(per_second=40, burst=2)
    result = flow.run(f"""
        steps:
          each: {{for_each: {list(range(40))}, concurrency: 40, prompt: "{{{{ item }}}}"}}
    """)
    assert result["output"] == ["done"] * 40 and limit.refused < 80


def test_only_a_batch_goes_beyond_five_retries_and_other_errors_keep_theirs(flow, api):
    prepare(flow, "a")
    api.play(REFUSAL)
    flow("run", "w.yaml", "-i", "word=a", exit=1)
    assert api.calls == 6
    api.play(*[REFUSAL] * 12, *[Error(529, "overloaded_error", headers=SOON)] * 5, say("done"))
    flow(*COMMAND)
    assert api.calls == 6 + 18


def test_a_spend_limit_is_not_waited_for(flow, api):
    prepare(flow, "ab")
    api.play(Error(429, "rate_limit_error", code="enforced_spend_limit_reached"))
    flow(*COMMAND, exit=1)
    assert api.calls == 2


def test_a_row_that_is_always_refused_lets_the_others_pass(flow, api):
    others = itertools.count(1)
    passed = [0]

    def script(request):
        if prompt(request) != "a":
            passed[0] = next(others)
        return REFUSAL if prompt(request) == "a" and passed[0] < 5 else say("done")

    api.script = script
    prepare(flow, "abcdef")
    flow(*COMMAND, "--concurrency", 2)
    assert out(flow, "output") == ["done"] * 6


def test_one_refusal_holds_every_call_and_the_refused_one_goes_first():
    refusal = ProviderError("slow down", retryable=True, status=429, retry_after=0.05)

    async def main():
        limiter, order = retries.RateLimiter(), []

        async def call(name):
            await limiter.admit()
            order.append((name, time.monotonic() >= held_until))

        held_until = time.monotonic() + 0.05
        limiter.delay(refusal, 1)
        other, cancelled = (asyncio.create_task(call(name)) for name in ("other", "cancelled"))
        await asyncio.sleep(0)
        cancelled.cancel()
        await call("refused")
        await other
        return order

    assert asyncio.run(main()) == [("refused", True), ("other", True)]


def test_patience_ends_when_nothing_but_refusals_has_come_for_too_long(monkeypatch):
    refusal = ProviderError("slow down", retryable=True, status=429, retry_after=0.001)

    async def main():
        limiter = retries.PatientRateLimiter()
        for tries in range(1, 10):
            assert limiter.delay(refusal, tries) is not None
            limiter.done(refusal)
        monkeypatch.setattr(retries, "MAX_RATE_LIMITED_SECONDS", 0)
        assert limiter.delay(refusal, 10) is None

    asyncio.run(main())


@pytest.mark.slow
def test_waiting_out_a_rate_limit_spends_the_timeout_of_a_run_but_not_of_a_row(flow, api):
    held = Error(429, "rate_limit_error", headers={"retry-after": "2"})
    api.script = lambda request: held if api.calls in (1, 3) else say("ok")
    prepare(flow, "a", ECHO + "    stop: {timeout: 1.5}\n")
    flow(*COMMAND)
    assert flow.json("run", "w.yaml", "-i", "word=a", exit=3)["reason"] == "timeout"
