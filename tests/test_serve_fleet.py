"""`flow serve --temporal`, with real servers and a worker."""

import time

import pytest
from support.driver import wait_for
from support.fleet import database, fleet, postgres, temporal  # noqa: F401
from support.served import Served, texts_of, write_workflows
from support.standin import call, say, turn, use, words

pytestmark = pytest.mark.servers


def test_workers_run_what_a_server_with_no_key_accepts(flow, fleet):  # noqa: F811
    arguments = *write_workflows(flow, "ask", "gated", "slow"), *fleet.flag
    server = Served(flow, *arguments)
    early = server.run("ask", wait=0, key="k", town="Oslo")
    dropped = server.run("slow", wait=0, word="dropped")
    assert server.cancel(dropped).json()["reason"] == "cancelled"
    assert server.status(early, wait=0)["status"] == "queued"
    server.stop("kill")

    fleet.worker()
    server = Served(flow, *arguments)
    assert server.events(early)[-1]["output"] == "done"
    assert server.start("ask", key="k", town="Oslo").json()["run"] == early["run"]
    gated = server.run("gated", word="g")
    for at in ("first/call1", "first/call1", "second/call1"):
        status = server.decide(gated, "approve", at=at).json()
    assert status["output"] == "marked g2"
    assert "postgres" not in server.get(f"/runs/{gated['run']}/trace").text

    kept, cancelled = (server.run("slow", wait=0, word=word) for word in ("kept", "cancelled"))
    wait_for(lambda: {"kept", "cancelled"} <= set(flow.effects()))
    server.stop()
    server = Served(flow, *arguments)
    assert server.cancel(cancelled).json()["reason"] == "cancelled"
    (flow.folder / "go").touch()
    assert server.status(kept)["status"] == "completed"
    assert sorted(flow.effects()) == ["cancelled", "g1", "g2", "kept", "kept-after"]
    assert flow.api.calls == 1
    server.stop()


def test_a_conversation_is_held_on_workers(flow, fleet):  # noqa: F811
    def script(request):
        if turn(request) == 1:
            return call(use("block", word="held"), use("mark", word="much"))
        return say(f"Re: {words(request['messages'][-1]['content'])}")

    flow.api.script = script
    flow.write(
        "tools: {block: {python: kit.py:block}, mark: {python: kit.py:mark, approval: required}}"
    )
    server = Served(flow, "w.yaml", *fleet.flag)
    run = server.chat("w", "one", wait=0).json()
    fleet.worker()
    assert server.status(run)["output"] == "Re: one"
    server.say(run, "two", wait=0)
    wait_for(flow.effects)
    at = server.status(run, wait=0)["pending"][0]["at"]
    assert server.say(run, "three", key="k", wait=0).json()["status"] == "running"
    changed = server.decide(run, "approve", wait=0, at=at, arguments={"word": "little"})
    assert changed.json()["pending"] == []
    (flow.folder / "go").touch()
    assert server.say(run, "three", key="k").json()["output"] == "Re: three"
    assert (flow.effects(), flow.api.calls) == (["held", "little"], 3)
    assert texts_of(server.events(run, "?deltas=true")) == ["Re: one", "Re: three"]
    server.stop()


def test_a_run_is_cancelled_at_any_moment_of_its_submission(flow, fleet):  # noqa: F811
    server = Served(flow, *write_workflows(flow, "slow"), *fleet.flag)
    for milliseconds in range(60):
        run = server.run("slow", wait=0, word="dropped")
        time.sleep(milliseconds / 2000)
        answer = server.cancel(run)
        assert answer.json().get("reason") == "cancelled", answer.text
    server.stop()
