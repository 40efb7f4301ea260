"""The routes of `flow serve`, on one server that these tests share."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
from support.driver import Flow, wait_for
from support.served import Served, events_of, refusal, write_workflows
from support.standin import StandIn, prompt, say

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with StandIn(lambda request: say(f"Pack for {prompt(request)}")) as api:
        flow = Flow(tmp_path_factory.mktemp("served"), api)
        yield flow
        flow.close()


@pytest.fixture(scope="module")
def server(site):
    served = Served(site, *write_workflows(site))
    yield served
    served.stop()


@pytest.fixture
def word(site):
    (site.folder / "go").unlink(missing_ok=True)
    yield uuid.uuid4().hex
    (site.folder / "go").touch()


def marks(site, word):
    return [mark.removeprefix(word) for mark in site.effects() if mark.startswith(word)]


def test_a_run_is_accepted_and_its_status_is_that_of_its_trace(site, server):
    response = server.start("ask", wait=0, town="Oslo")
    assert response.status_code == 202
    done = server.get(response.headers["location"] + "?wait=30").json()
    assert (done["workflow"], done["output"]) == ("ask", "Pack for Oslo for 3 days")
    replayed = site.json("replay", done["run"])
    del replayed["trace"]
    assert replayed == {name: done[name] for name in replayed}


def test_a_key_starts_one_run_however_many_requests_bring_it(site, server, word):
    (site.folder / "go").touch()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.start("slow", key=word, word=word), range(8)))
    assert sorted(answer.status_code for answer in answers) == [200] * 7 + [202]
    assert len({(answer.json()["run"], answer.json()["status"]) for answer in answers}) == 1
    assert marks(site, word) == ["", "-after"]
    other = refusal(server.start("slow", key=word, word="other"), 409, "conflict")
    assert "other inputs" in other["message"]
    assert server.run("typed", key=word, count=1)["run"] != answers[0].json()["run"]
    refusal(server.start("typed", key="k" * 256, count=1), 422, "invalid")


def test_events_resume_from_a_seq_or_the_last_event_id(site, server):
    run = server.run("ask", town="line\nbreak\u2028 data: x")
    stored = site.events({"trace": f".flow/runs/{run['run']}/trace.jsonl"})
    assert server.events(run) == stored
    assert server.events(run, "?seq=2") == stored[2:]
    assert server.events(run, "?seq=1", headers={"Last-Event-ID": "4"}) == stored[4:]
    url = f"/runs/{run['run']}/events?seq="
    assert server.get(f"{url}{run['seq']}").status_code == 204
    for bad in (run["seq"] + 1, -1, "x"):
        assert refusal(server.get(f"{url}{bad}"), 422, "invalid")["faults"][0]["field"] == "seq"


def test_events_arrive_while_the_run_works(site, server, word):
    run, seen = server.run("slow", wait=0, word=word), []
    with server.stream(run) as response:
        for event in events_of(response):
            seen.append(event)
            if (event["type"], event["at"]) == ("tool_started", "hold/call1"):
                assert server.status(run, wait=0)["status"] == "running"
                (site.folder / "go").touch()
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[-1]["type"], seen[-1]["status"]) == ("run_finished", "completed")


def test_a_decision_sent_twice_does_not_fall_on_the_next_call(site, server, word):
    run = server.run("gated", word=word)
    assert [item["at"] for item in run["pending"]] == ["first/call1"]
    assert refusal(server.decide(run, "approve"), 422, "invalid")["faults"][0]["field"] == "at"
    assert "`first/call1`" in server.decide(run, "approve", at="second/call1").text
    assert "`approve` or `deny`" in server.decide(run, "skip", at="first/call1").text
    with server.stream(run, f"?seq={run['seq']}") as response, ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda _: server.decide(run, "approve", at="first/call1"), range(4)))
        assert [event["type"] for event in events_of(response)].count("decided") == 1
    assert [answer.status_code for answer in sent] == [200] * 4
    assert [item["at"] for item in server.status(run)["pending"]] == ["second/call1"]
    refusal(server.decide(run, "deny", at="first/call1"), 409, "conflict")
    denied = server.decide(run, "deny", at=["second/call1"], text="not today").json()
    assert denied["status"] == "failed"
    assert "not today" in denied["error"]
    assert marks(site, word) == ["1"]
    assert site.json("replay", run["run"], exit=1)["status"] == "failed"


def test_an_answer_is_taken_while_another_branch_works(site, server, word):
    run = server.run("forked", wait=0, word=word)
    wait_for(lambda: marks(site, word) and server.status(run, wait=0)["pending"])
    early = server.decide(run, "approve", at="later/call1")
    refusal(early, 409, "still_running")
    assert early.headers["retry-after"]
    assert server.status(run, wait=0)["pending"][0]["choices"] == ["Red", "Blue"]
    wrong = refusal(server.decide(run, "answer", at="colour", text="green"), 422, "invalid")
    assert "`Red`, `Blue`" in wrong["message"]
    taken = server.decide(run, "answer", wait=0, at="colour", text="red").json()
    assert (taken["status"], taken["pending"]) == ("running", [])
    (site.folder / "go").touch()
    assert server.decide(run, "answer", at="colour", text="red").json()["output"] == "Red"
    refusal(server.decide(run, "answer", at="colour", text="Blue"), 409, "conflict")


@pytest.mark.parametrize("workflow", ["slow", "gated"])
def test_cancelling_ends_a_run_that_works_or_waits(site, server, word, workflow):
    run = server.run(workflow, wait=0, word=word)
    wait_for(lambda: marks(site, word) or server.status(run, wait=0)["pending"])
    for _ in range(2):
        ended = server.cancel(run).json()
        assert (ended["status"], ended["reason"]) == ("interrupted", "cancelled")
    assert not ended["pending"]
    refusal(server.decide(run, "approve", at="first/call1"), 409, "conflict")
    assert marks(site, word) == ([""] if workflow == "slow" else [])


def test_a_run_that_is_over_cannot_be_cancelled(server):
    run = server.run("typed", count=1)
    refusal(server.cancel(run), 409, "conflict")
    assert server.status(run) == run


def test_only_served_runs_are_shown(site, server):
    own = site.json("run", "typed.yaml", "-i", "count=1")["run"]
    served = server.run("typed", count=1)["run"]
    for run in (own, served[:6], "last", "0" * 12, "typed.yaml", "%2E%2E"):
        for rest in ("", "/events", "/trace"):
            error = refusal(server.get(f"/runs/{run}{rest}"), 404, "not_found")
            assert ".flow" not in error["message"]
        refusal(server.cancel({"run": run}), 404, "not_found")
        refusal(server.decide({"run": run}, "approve", at="x"), 404, "not_found")


def test_the_trace_page_holds_inputs_as_text_and_names_no_path(site, server):
    run = server.run("ask", town="<script>alert(1)</script>")
    page = server.get(f"/runs/{run['run']}/trace")
    assert page.headers["content-type"].startswith("text/html")
    assert run["run"] in page.text
    assert "<script>alert(1)" not in page.text
    assert str(site.folder) not in page.text
    assert page.headers["content-security-policy"] == "frame-ancestors 'none'"


def nested(depth):
    return json.loads("[" * depth + "1" + "]" * depth)


@pytest.mark.parametrize(
    ("body", "field", "mend"),
    [
        ({}, "inputs.town", "missing"),
        ({"inputs": {"town": "x", "dayz": 1}}, "inputs.dayz", "did you mean `days`"),
        ({"inputs": {"town": "x", "days": 10}}, "inputs.days", "maximum of 9"),
        ({"inputs": {"town": "x", "extra": nested(65)}}, "inputs.extra", "limit of 64"),
        ({"inputs": []}, "inputs", "object"),
        ({"town": "x"}, "town", '{"inputs": {'),
        ({"inputs": {"town": "x"}, "set": ["stop.max_turns=99"]}, "set", "inputs only"),
        ({"inputs": {"town": "x"}, "workflow": "other.yaml"}, "workflow", "inputs only"),
        ([], "", "must be an object"),
    ],
)
def test_a_bad_body_names_the_field_and_starts_nothing(site, server, body, field, mend):
    before = set(site.folder.glob(".flow/runs/*"))
    error = refusal(server.post("/workflows/ask/runs", json=body), 422, "invalid")
    assert error["faults"][0]["field"] == field
    assert mend in error["faults"][0]["message"]
    assert set(site.folder.glob(".flow/runs/*")) == before


def test_an_input_is_only_ever_data(server):
    for town in ("@kit.py", "{{ env.HOME }}"):
        assert server.run("ask", town=town, extra=nested(64))["output"].startswith(
            f"Pack for {town}"
        )
    body = b'\xef\xbb\xbf{"inputs": {"town": "\\ud800"}}'
    for status in (202, 200):
        headers = {**JSON, "Idempotency-Key": "lone surrogate"}
        assert (
            server.post("/workflows/ask/runs", content=body, headers=headers).status_code == status
        )


def test_what_is_no_request_for_a_route_is_refused_as_json(server):
    url = "/workflows/ask/runs"
    for text in (b"{", b"\xff", b'{"inputs": {"days": NaN}}', b"[" * 100_000):
        refusal(server.post(url, content=text, headers=JSON), 400, "bad_request")
    refusal(server.post(url, data={"town": "x"}), 415, "not_json")
    refusal(server.post(url, content=b" " * 4_000_001, headers=JSON), 413, "too_large")
    chunks = (b" " * 100_000 for _ in range(41))
    refusal(server.post(url, content=chunks, headers=JSON), 413, "too_large")
    refusal(server.post(f"{url}?model=local"), 422, "invalid")
    refusal(server.start("ask", wait="nan", town="x"), 422, "invalid")
    refusal(server.get(url), 405, "method_not_allowed")
    refusal(server.get("/docs"), 404, "not_found")
    assert "did you mean `ask`" in refusal(server.start("asks"), 404, "not_found")["message"]


def test_other_hosts_and_origins_are_refused(server):
    port = server.url.rpartition(":")[2]
    for headers in (
        {"Host": f"other.example:{port}"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example@localhost"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        refusal(server.post("/workflows/typed/runs", headers=headers), 403, "forbidden")
    for headers in ({"Host": f"LocalHost:{port}"}, {"Host": "[::1]"}, {"Origin": server.url}):
        assert server.get("/", headers=headers).json()["workflows"][0]["name"] == "ask"
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    refusal(server.get("/runs/0123456789ab/trace", headers=link), 404, "not_found")


def test_the_openapi_document_describes_what_the_server_takes_and_gives(server, word):
    document = server.get("/openapi.json").json()

    def fits(value, name):
        schema = {"components": document["components"], "$ref": f"#/components/schemas/{name}"}
        return jsonschema_rs.is_valid(schema, value)

    assert document["paths"]["/workflows/ask/runs"]["post"]["description"].startswith("Answer a")
    assert [fits({"count": count}, "typed.Inputs") for count in (5, 6)] == [True, False]
    done = server.run("typed", count=2)
    assert fits(done["output"], "typed.Result")
    assert not fits({"count": "two"}, "typed.Result")
    assert fits(done, "typed.Run")
    for run in (done, server.run("typed", count=0), server.run("gated", word=word)):
        assert fits(run, "Run")
    assert fits(server.start("typed").json(), "Error")
    for path, methods in document["paths"].items():
        response = server.http.request(*methods, path.replace("{run}", done["run"]))
        assert response.status_code in (200, 409, 422), path
