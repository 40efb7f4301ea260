"""`flow serve --tokens`: what each role may do, and what it sees."""

import json

import pytest
from support.driver import Flow
from support.served import Served, refusal, write_workflows
from support.standin import StandIn, call, prompt, say, turn, use

ROLES = {
    "shop": "run",
    "rival": "[run]",
    "auditor": "[read]",
    "pager": "[decide]",
    "lead": "[run, read]",
}
DESK = """
    inputs: {ask: {type: string}}
    system: HIDDEN system prompt
    prompt: "{{ inputs.ask }} HIDDEN"
    tools: {HIDDEN_tool: {python: kit.py:mark, approval: required}}
"""
PEEK = """
    inputs: {name: {type: string}}
    tools: {getenv: {python: kit.py:getenv}}
    steps: {peek: {call: getenv, with: {name: "{{ inputs.name }}"}}}
"""


def token(name):
    return f"token-of-{name}-0123456789"


def script(request):
    if prompt(request).startswith("stop"):
        return say("HIDDEN draft", stop_reason="max_tokens")
    return say("Paid.") if turn(request) else call(use("HIDDEN_tool", word="HIDDEN-argument"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with StandIn(script) as api:
        flow = Flow(tmp_path_factory.mktemp("roles"), api)
        yield flow
        flow.close()


@pytest.fixture(scope="module")
def as_(site):
    """Gives the server as the named caller reaches it."""
    entries = (f"{name}: {{env: {name.upper()}, may: {may}}}" for name, may in ROLES.items())
    site.write("\n".join(entries), "tokens.yaml", head="")
    site.env |= {name.upper(): token(name) for name in ROLES}
    site.env["FLOW_SERVE_TOKEN"] = token("operator")
    site.write(DESK, "desk.yaml")
    site.write(PEEK, "peek.yaml")
    files = "desk.yaml", "peek.yaml", *write_workflows(site, "typed", "gated")
    server = Served(site, *files, "--tokens", "tokens.yaml")

    yield lambda name: server.with_token(name and token(name))
    server.stop()
    assert "token-of" not in server.log
    assert b"token-of" not in site.stored()


def test_each_role_has_its_routes(as_):
    run = as_("shop").run("gated", word="w")
    url = f"/runs/{run['run']}"
    expected = {
        "shop": [202, 200, 200, 403, 403],
        "rival": [202, 404, 404, 403, 403],
        "auditor": [403, 200, 200, 200, 403],
        "pager": [403, 403, 403, 403, 409],
        "operator": [202, 200, 200, 200, 409],
        "nobody": [401] * 5,
    }
    for name, statuses in expected.items():
        caller = as_(name)
        answers = [
            caller.start("typed", count=1),
            *(caller.get(url + rest) for rest in ("", "/events", "/trace")),
            caller.decide(run, "approve", at="nowhere"),
        ]
        assert [answer.status_code for answer in answers] == statuses, name
    refused = [as_(name).cancel(run).status_code for name in ("rival", "auditor", "lead")]
    assert refused == [404, 403, 403]
    assert as_("shop").cancel(run).json()["reason"] == "cancelled"
    assert as_("pager").cancel(as_("shop").run("gated", word="w")).json()["reason"] == "cancelled"


def test_who_starts_a_run_sees_nothing_of_prompts_and_tools(as_):
    shop, auditor = as_("shop"), as_("auditor")
    waiting, stopped = shop.run("desk", ask="pay"), shop.run("desk", ask="stop")
    failed = shop.run("peek", name="HIDDEN")
    assert waiting["pending"] == [{"kind": "approval"}]
    assert (stopped["status"], failed["status"]) == ("stopped", "failed")
    at = auditor.status(waiting)["pending"][0]["at"]
    decided = as_("pager").decide(waiting, "approve", at=at).json()
    assert (decided["status"], decided["output"]) == ("completed", None)
    assert shop.status(waiting)["output"] == shop.events(waiting)[-1]["output"] == "Paid."
    for run in (waiting, stopped, failed):
        assert "HIDDEN" not in json.dumps([run, shop.status(run), shop.events(run)])
        assert "HIDDEN" in json.dumps(auditor.events(run))
    assert (
        "HIDDEN" not in shop.get("/openapi.json").text + shop.get("/").text + shop.get("/runs").text
    )


def test_a_decision_says_who_made_it_and_may_change_the_arguments(site, as_):
    run, pager = as_("shop").run("gated", word="much"), as_("pager")
    for wrong in ({"wrod": "x"}, {"word": ["x"]}):
        error = refusal(
            pager.decide(run, "approve", at="first/call1", arguments=wrong), 422, "invalid"
        )
        assert error["faults"][0]["field"] == "arguments"
    for _ in range(2):
        change = {"at": "first/call1", "arguments": {"word": "little"}, "user": "maria"}
        assert pager.decide(run, "approve", **change).status_code == 200
    assert (
        "maria"
        in refusal(pager.decide(run, "approve", at="first/call1"), 409, "conflict")["message"]
    )
    as_("operator").decide(run, "deny", at="second/call1")
    decided = [event for event in as_("auditor").events(run) if event["type"] == "decided"]
    assert [event["by"] for event in decided] == ["pager:maria", "FLOW_SERVE_TOKEN"]
    assert {"little", "much1"} & set(site.effects()) == {"little"}


def test_keys_and_runs_belong_to_a_caller_and_its_user(as_):
    def start(name, **user):
        body, key = {"inputs": {"word": "w"}, **user}, {"Idempotency-Key": "k"}
        return as_(name).post("/workflows/gated/runs?wait=30", json=body, headers=key).json()["run"]

    ann = start("shop", user="ann")
    others = start("shop", user="bob"), start("shop"), start("rival", user="ann"), start("operator")
    assert len({ann, *others}) == 5
    assert start("shop", user="ann") == ann
    shop = as_("shop")
    for rest in ("", "/events"):
        assert shop.get(f"/runs/{ann}{rest}?user=ann").status_code == 200
        refusal(shop.get(f"/runs/{ann}{rest}?user=bob"), 404, "not_found")
    refusal(as_("operator").get(f"/runs/{ann}?user=bob"), 404, "not_found")
    refusal(shop.post(f"/runs/{ann}/cancel", json={"user": "bob"}), 404, "not_found")
    refusal(shop.post(f"/runs/{ann}/cancel?user=ann", json={"user": "bob"}), 422, "invalid")
    for query in ("user=", "user=bob&user=ann", "user=%00"):
        refusal(shop.get(f"/runs/{ann}?{query}"), 422, "invalid")
    assert shop.listed("user=ann") == [ann]
    assert as_("auditor").listed("user=ann") == [others[2], ann]
    assert set(shop.listed()) & {ann, *others} == {ann, *others[:2]}
    refusal(shop.get(f"/runs?before={others[2]}"), 422, "invalid")
    refusal(as_("pager").get("/runs"), 403, "forbidden")
    assert shop.get(f"/runs/{ann}").json()["status"] == "waiting"


def test_a_run_with_no_owner_belongs_to_the_token_that_has_every_role(site, as_):
    operator = as_("operator")
    run = operator.run("gated", key="old", word="old")
    trace = site.folder / f".flow/runs/{run['run']}/trace.jsonl"
    first, rest = trace.read_bytes().split(b"\n", 1)
    as_released = json.loads(first) | {"labels": {"served": "http"}}
    trace.write_bytes(json.dumps(as_released, separators=(",", ":")).encode() + b"\n" + rest)
    assert operator.start("gated", key="old", word="old").json() == run
    assert as_("auditor").status(run) == run
    refusal(as_("shop").get(f"/runs/{run['run']}"), 404, "not_found")
    assert operator.decide(run, "deny", at="first/call1").json()["status"] == "failed"


def test_no_tool_finds_a_token(as_):
    assert "KeyError" in as_("lead").run("peek", name="SHOP")["error"]


def test_a_browser_is_sent_to_the_console_from_this_host_only(as_):
    nobody, browser = as_(None), {"Accept": "text/html"}
    assert nobody.get("/", headers=browser).headers["location"] == "/ui"
    refusal(nobody.get("/ui", headers={"Host": "other.example"}), 403, "forbidden")
    refusal(nobody.post("/ui/x", headers={"Origin": "https://other.example"}), 403, "forbidden")
    for path in ("/uix", "/openapi.json"):
        refusal(nobody.get(path, headers=browser), 401, "unauthorized")


def test_every_error_of_the_tokens_file_is_reported_and_shows_no_token(flow):
    flow.env |= {"GOOD": token("good"), "WEAK": "s3cret"}
    entries = f"""
        a: {{env: GOOD, may: [run, reed]}}
        b: {{env: GOOD, may: []}}
        c: {{env: WEAK, may: run}}
        d: {{env: UNSET, may: run}}
        e: {{env: {token("pasted")}, may: run}}
        f: {{token: {token("pasted")}, may: run}}
        anonymous: {token("pasted")}
    """
    flow.write(entries, "tokens.yaml", head="")
    message = flow("serve", "none.yaml", "--tokens", "tokens.yaml", exit=2).stderr
    for expected in (
        "tokens.yaml:1:27: error: unknown role `reed`",
        "`b` has the same token as `a`",
        "`may` is empty",
        "`WEAK` needs at least 16",
        "`UNSET` is not set",
        "must be the name of an environment variable",
        "unknown key `token`",
        "`anonymous` is reserved",
    ):
        assert expected in message
    assert "token-of" not in message
    assert "s3cret" not in message
    flow.write("# nobody yet", "tokens.yaml", head="")
    assert "no caller" in flow("serve", "none.yaml", "--tokens", "tokens.yaml", exit=2).stderr
