"""Conversations over HTTP: messages, their answers, and text as it arrives."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
from support.driver import Flow, wait_for
from support.served import Served, events_of, refusal, texts_of, write_workflows
from support.standin import StandIn, call, results, say, use, words

pytestmark = pytest.mark.slow

CHAT = """
    system: You chat.
    tools:
      block: {python: kit.py:block}
      pay: {python: kit.py:mark, approval: required}
      helper: {agent: helper}
    agents:
      helper: {description: Looks things up., system: You look up.}
"""
GUARDS = """
    guards:
      input: [{block_when: "{{ 'RUDE' in text }}", reply: Be kind.}]
      output: [{block_when: "{{ 'HIDDEN' in text }}", reply: One moment.}]
"""
LONG = " ".join(f"word{number}\u2028" for number in range(100))
SHOP, LEAD = "token-of-the-shop-0123", "token-of-the-lead-0123"


def script(request):
    said = words(request["messages"][-1]["content"])
    verb, _, word = said.partition(" ")
    if words(request["system"]) == "You look up.":
        return say("HIDDEN findings")
    if verb in ("block", "pay", "helper") and not results(request):
        return call(use(verb, **{"task" if verb == "helper" else "word": word}))
    if verb == "leak":
        return say("The HIDDEN code is 7.")
    if verb == "trickle":
        return say(LONG, fault="trickle")
    return say(f"Re: {said}", delay=1 if verb == "ponder" else 0)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with StandIn(script) as api:
        flow = Flow(tmp_path_factory.mktemp("chat"), api)
        yield flow
        flow.close()


@pytest.fixture(scope="module")
def lead(site):
    site.write(CHAT, "chat.yaml")
    site.write(CHAT + GUARDS, "guarded.yaml")
    site.write(
        "prompt: go\nsystem: S\nmax_tokens: 500\nquotas: {q: {per: month, token_budget: 1000}}"
    )
    site.write("shop: {env: SHOP, may: run}", "tokens.yaml", head="")
    site.env |= {"SHOP": SHOP, "FLOW_SERVE_TOKEN": LEAD}
    files = "chat.yaml", "guarded.yaml", "w.yaml", *write_workflows(site, "typed")
    server = Served(site, *files, "--tokens", "tokens.yaml")
    yield server.with_token(LEAD)
    server.stop()


@pytest.fixture(scope="module")
def shop(lead):
    return lead.with_token(SHOP)


@pytest.fixture
def word(site):
    (site.folder / "go").unlink(missing_ok=True)
    yield uuid.uuid4().hex
    (site.folder / "go").touch()


def said(server, run):
    return [event["text"] for event in server.events(run) if event["type"] == "user_said"]


def test_a_key_sends_one_message_and_always_gives_its_answer(site, shop, word):
    run = shop.chat("chat", "one", key=word).json()
    assert (run["status"], run["output"], run["answered"]) == ("completed", "Re: one", True)
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: shop.say(run, "two", key="k").json(), range(6)))
    assert {(answer["status"], answer["output"]) for answer in answers} == {
        ("completed", "Re: two")
    }
    assert shop.say(run, "two").json()["output"] == "Re: two"
    assert shop.say(run, "three").json()["output"] == "Re: three"
    assert shop.say(run, "two", key="k", wait=0).json()["output"] == "Re: two"
    assert shop.chat("chat", "one", key=word).json()["output"] == "Re: one"
    refusal(shop.say(run, "other", key="k"), 409, "conflict")
    refusal(shop.chat("chat", "other", key=word), 409, "conflict")
    assert said(shop, run) == ["one", "two", "two", "three"]
    assert site.json("replay", run["run"])["output"] == "Re: three"


def test_each_waiting_request_gets_the_answer_to_its_own_message(site, shop, word):
    calls = site.api.calls
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(shop.chat, "chat", "ponder", word)
        wait_for(lambda: site.api.calls > calls)
        run = shop.chat("chat", "ponder", word, wait=0).json()
        second = shop.say(run, "and this").json()
    assert (first.result().json()["output"], second["output"]) == ("Re: ponder", "Re: and this")


def test_a_run_that_works_or_waits_takes_messages_up_to_a_limit(site, shop, lead, word):
    run = shop.chat("chat", f"block {word}", wait=0).json()
    wait_for(lambda: word in site.effects())
    taken = shop.say(run, "hurry", key="k", wait=0.05).json()
    assert (taken["status"], taken["answered"], taken["output"]) == ("running", False, None)
    (site.folder / "go").touch()
    assert shop.say(run, "hurry", key="k").json()["output"] == "Re: hurry"

    shop.say(run, "pay 5")
    for number in range(20):
        waiting = shop.say(run, f"news {number}?").json()
        assert (waiting["status"], waiting["answered"]) == ("waiting", False)
    assert "20 messages" in refusal(shop.say(run, "more"), 429, "busy")["message"]
    done = lead.decide(run, "approve", at=lead.status(run)["pending"][0]["at"]).json()
    assert done["output"].endswith("news 19?")
    assert said(shop, run)[3:] == [f"news {number}?" for number in range(20)]


def test_what_cannot_take_a_message_says_so(shop, lead):
    run = shop.chat("chat", "pay 1", user="ann").json()
    for response in (
        shop.start("chat"),
        shop.chat("w", "hello"),
        shop.chat("typed", "hello", inputs={"count": 1}),
        shop.chat("chat", " "),
        shop.say(run, 7),
        shop.say(run, "x" * 100_001),
        shop.post(f"/runs/{run['run']}/messages"),
    ):
        assert refusal(response, 422, "invalid")["faults"][0]["field"] == "message"
    refusal(shop.say(shop.run("typed", count=1), "hello"), 409, "conflict")
    refusal(shop.say(run, "hello", user="bob"), 404, "not_found")
    refusal(shop.say(lead.chat("chat", "mine").json(), "hello"), 404, "not_found")
    refusal(shop.get(f"/runs/{run['run']}/events?deltas=maybe"), 422, "invalid")
    shop.cancel(run)
    assert "cancelled" in refusal(shop.say(run, "hello"), 409, "conflict")["message"]


def test_a_caller_is_told_when_a_quota_has_room_again(shop):
    run = shop.run("w")
    while run["status"] == "completed":
        run = shop.say(run, "more").json()
    assert (run["status"], run["reason"], run["output"]) == ("stopped", "quota", None)
    assert "room again at" in run["error"]


@pytest.mark.parametrize("caller", ["shop", "lead"])
def test_text_arrives_in_order_and_is_right_after_a_reconnection(request, caller):
    server = request.getfixturevalue(caller)
    run, seen = server.chat("chat", "trickle", wait=0).json(), []
    with server.stream(run, "?deltas=true") as response:
        for event in events_of(response):
            seen.append(event)
            if event["type"] == "text_delta":
                break
    last = max(event.get("seq", 0) for event in seen)
    seen += server.events(run, "?deltas=true", headers={"Last-Event-ID": str(last)})
    assert texts_of(seen) == [LONG]
    kinds = [event["type"] for event in seen]
    assert kinds.index("user_said") < kinds.index("text_delta")
    assert "text_delta" not in kinds[kinds.index("answered") :]
    assert [event for event in seen if "seq" in event] == server.events(run)
    assert texts_of(server.events(run, "?deltas=true")) == [LONG]


def test_a_sub_agent_is_streamed_only_to_those_who_may_read(shop, lead):
    run = shop.chat("chat", "helper look").json()
    assert texts_of(lead.events(run, "?deltas=true")) == ["HIDDEN findings", "Re: "]
    events = shop.events(run, "?deltas=true")
    assert texts_of(events) == ["Re: "]
    assert "HIDDEN" not in json.dumps(events)


def test_a_guard_answers_its_own_message_and_no_blocked_answer_is_shown(site, shop, lead, word):
    run = shop.chat("guarded", f"block {word}", key=word, wait=0).json()
    wait_for(lambda: word in site.effects())
    shop.say(run, "RUDE", key="k", wait=0)
    (site.folder / "go").touch()
    answers = [
        shop.chat("guarded", f"block {word}", key=word).json(),
        shop.say(run, "RUDE", key="k").json(),
        shop.say(run, "leak").json(),
    ]
    expected = [("Re: ", None), ("Be kind.", "guard"), ("One moment.", "guard")]
    assert [(answer["output"], answer["reason"]) for answer in answers] == expected
    events = shop.events(run, "?deltas=true")
    assert texts_of(events) == ["Be kind.", "Re: ", "One moment."]
    assert "HIDDEN" not in json.dumps([answers, events, shop.get("/runs").json()])
    schema = shop.get("/openapi.json").json() | {"$ref": "#/components/schemas/guarded.Run"}
    assert all(jsonschema_rs.is_valid(schema, answer) for answer in answers)


def test_a_kill_loses_no_message_and_the_broken_reply_is_taken_back(flow):
    flow.write("system: You chat.")
    flow.api.play(say("never finished", fault="stall"), say("cut off", fault="cut"), say("Both."))
    server, seen = Served(flow, "w.yaml"), []
    run = server.chat("w", "one", wait=0).json()
    with server.stream(run, "?deltas=true") as response:
        for event in events_of(response):
            seen.append(event)
            if event["type"] == "text_delta":
                break
    assert texts_of(seen) == ["never finished"]
    server.say(run, "two", key="k", wait=0)
    server.stop("kill")
    server = Served(flow, "w.yaml")
    seen += server.events(run, f"?deltas=true&seq={seen[-2]['seq']}")
    assert set(texts_of(seen)) == {"Both."}
    assert server.say(run, "two", key="k").json()["output"] == "Both."
    assert said(server, run) == ["one", "two"]


def test_a_start_that_was_cut_off_before_its_message_gets_it_when_repeated(flow):
    flow.write("system: You chat.")
    server = Served(flow, "w.yaml")
    run = server.chat("w", "one", key="k").json()
    server.stop("kill")
    trace = flow.folder / f".flow/runs/{run['run']}/trace.jsonl"
    trace.write_bytes(trace.read_bytes().splitlines(keepends=True)[0])
    server = Served(flow, "w.yaml")
    server.status(run)
    assert server.chat("w", "one", key="k").json()["output"] == "done"
    assert said(server, run) == ["one"]


def test_a_conversation_keeps_its_text_but_not_its_freedom_from_approval(flow):
    workflow = "system: First.\ntools: {pay: {python: kit.py:mark}}"
    flow.api.script = script
    flow.write(workflow)
    server = Served(flow, "w.yaml")
    old = server.chat("w", "one").json()
    server.stop()
    flow.write(workflow := workflow.replace("First", "Second"))
    server = Served(flow, "w.yaml")
    new = server.chat("w", "one").json()
    for run in (old, new):
        server.say(run, "two")
    systems = [words(request["system"]) for request in flow.api.requests]
    assert systems == ["First.", "Second.", "First.", "Second."]
    flow.write(workflow.replace("mark}", "mark, approval: required}"))
    assert (server.say(new, "pay 5").json()["reason"], flow.effects()) == ("approval", [])


def test_messages_past_the_rate_are_refused_for_that_user_alone(flow):
    flow.write("system: You chat.")
    server = Served(flow, "w.yaml", "--message-rate", 1)
    run = server.chat("w", "one", user="ann").json()
    refused = server.say(run, "two", user="ann")
    assert "1 message a minute for each user" in refusal(refused, 429, "rate_limited")["message"]
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    refusal(server.chat("w", "two", user="ann"), 429, "rate_limited")
    assert server.chat("w", "one", user="bob").status_code == 202
    assert [server.say(run, "three").status_code for _ in range(2)] == [200, 429]
    assert said(server, run) == ["one", "three"]
