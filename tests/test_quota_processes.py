"""Quotas across processes, which race, die and pause."""

import asyncio
import random
import signal
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.driver import wait_for
from support.fleet import database, fleet, outcome, postgres, temporal  # noqa: F401
from support.quotas import EACH, anywhere, spent  # noqa: F401
from support.standin import Error, call, count, prompt, say, turn, use

import flowengine
from flowengine.trace import ledger

# ruff: noqa: F811
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]


def held_back(api):
    """The first reply waits for the event that this gives."""
    release = threading.Event()

    def script(request):
        api.play(say("ok", output_tokens=400))
        release.wait(60)
        return say("ok", output_tokens=100)

    api.script = script
    return release


@pytest.mark.parametrize("seed", SEEDS)
def test_no_quota_is_exceeded(anywhere, api, seed):
    """Each thread has its own event loop, and so its own shares, as a process has."""
    chance, bills, lock = random.Random(seed), Counter(), threading.Lock()
    each, total, most = chance.randint(900, 4000), chance.randint(2500, 7000), 300
    on_limit, turns = chance.choice(["stop", "wrap_up"]), chance.randint(0, 2)

    def script(request):
        with lock:
            tokens, delay, fault = chance.randint(1, most), chance.random() / 50, chance.random()
            if fault < 0.05:
                return Error(529, "overloaded_error", headers={"retry-after-ms": "1"})
            bills[prompt(request)] += count(request) + min(tokens, request["max_tokens"])
        if fault < 0.1:  # It is billed all the same.
            return Error(504, "timeout_error", headers={"retry-after-ms": "1"})
        if turn(request) < turns and "tool_choice" not in request:
            return call(use("pad", size=tokens), output_tokens=tokens, delay=delay)
        return say("ok", output_tokens=tokens, delay=delay)

    api.script = script
    anywhere.write(f"""
        inputs: {{who: {{type: string}}}}
        prompt: "{{{{ inputs.who }}}}"
        max_tokens: {most}
        cache: false
        prices: {{claude-sonnet-4-6: {{input: 1, output: 1}}}}
        tools: {{pad: {{python: 'kit.py:pad'}}}}
        stop: {{on_limit: {on_limit}}}
        quotas:
          each: {{per: month, by: "{{{{ inputs.who }}}}", token_budget: {each}}}
          all: {{per: month, cost_budget: {total / 1e6:f}}}
    """)
    workflow = flowengine.load("w.yaml")
    loops = [chance.choices(["ann", "bob", "cy"], k=6) for _ in range(3)]

    async def together(customers):
        return await asyncio.gather(*(flowengine.arun(workflow, {"who": c}) for c in customers))

    with ThreadPoolExecutor(len(loops)) as threads:
        groups = list(threads.map(lambda customers: asyncio.run(together(customers)), loops))
    reasons = {(result.status, result.reason) for group in groups for result in group}
    assert ("stopped", "quota") in reasons
    assert reasons <= {("completed", None), ("completed", "quota"), ("stopped", "quota")}
    counted = spent()
    assert 0 < bills.total() <= round(counted.pop(None) * 1e6) <= total
    assert all(bills[who] <= counted[who] <= each for who in bills)


@pytest.mark.slow
def test_processes_that_start_together_use_a_quota_up(anywhere, api):
    api.play(say("ok", output_tokens=400, delay=0.2))
    anywhere.write(EACH)
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda _: anywhere.json("run", "w.yaml", exit=None), range(6))
        assert Counter(result["reason"] for result in results) == {None: 3, "quota": 3}
    assert spent() == {"ann": api.billed} and api.billed <= 1500


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_call_waits_for_another_process_only_while_that_lives(anywhere, api, is_killed):
    release = held_back(api)
    anywhere.write(EACH.replace("1500", "600"))
    first = anywhere.start("run", "w.yaml")
    wait_for(lambda: api.calls)
    reserved = spent()["ann"]

    async def second():
        waiting = asyncio.ensure_future(flowengine.arun("w.yaml"))
        await asyncio.sleep(0.3)
        assert not waiting.done() and api.calls == 1
        first.kill() if is_killed else release.set()
        return await asyncio.wait_for(waiting, ledger.LEASE_SECONDS / 2)

    result = asyncio.run(second())
    release.set()
    if is_killed:
        assert result.reason == "quota" and reserved <= spent()["ann"] <= 600
    else:
        assert result.output == "ok" and spent() == {"ann": 117 + 417}
    first.wait(30)
    assert not list(anywhere.folder.glob(".flow/ledger/*.lock"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGSTOP")
def test_nobody_waits_long_for_a_paused_process(here, api, monkeypatch):
    monkeypatch.setattr("flowengine.trace.sqlite_ledger.LEASE_SECONDS", 0.3)
    release = held_back(api)
    here.write(EACH.replace("1500", "460"))
    first = here.start("run", "w.yaml", "--json")
    wait_for(lambda: api.calls)
    first.send_signal(signal.SIGSTOP)
    stopped = flowengine.run("w.yaml")
    assert stopped.reason == "quota" and api.calls == 1
    first.send_signal(signal.SIGCONT)
    release.set()
    assert outcome(first)["output"] == "ok" and spent() == {"ann": 117}


@pytest.mark.servers
def test_a_quota_holds_across_workers_and_a_local_run(fleet, flow, api):
    workers = [fleet.worker("--concurrency", "2") for _ in range(2)]
    api.play(say("ok", output_tokens=400, delay=0.3))
    flow.write(EACH)
    flow.write('{"who": "ann"}\n{"who": ""}\n', "rows.jsonl")
    command = ("batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl", *fleet.flag)
    assert "In row 2" in flow(*command, exit=2).stderr
    flow.write('{"who": "ann"}\n' * 6 + '{"who": "bob"}\n', "rows.jsonl")
    assert flow.json(*command, exit=1)["statuses"] == {"completed": 4, "stopped": 3}
    assert all("taken" in fleet.log(worker) for worker in workers)
    flow.env = fleet.worker_env
    assert flow.json("run", "w.yaml", exit=3)["reason"] == "quota" and api.billed <= 1500 + 417
