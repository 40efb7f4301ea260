"""The console's own routes: who is let in, and what each role gets of them."""

import pytest
from support.console_desk import auth, desk, start, token  # noqa: F401
from support.served import Served, refusal

# ruff: noqa: F811
pytestmark = pytest.mark.slow
SCRIPT = {"X-Flow-Console": "1"}


def sign_in(desk, caller, **headers):
    response = desk.post("/ui/session", json={"token": token(caller)}, headers=headers)
    desk.http.cookies.clear()
    return response


def cookie_of(response):
    return {"Cookie": response.headers["set-cookie"].partition(";")[0]}


def test_a_cookie_counts_only_from_the_consoles_own_script_and_until_sign_out(desk):
    cookie = cookie_of(sign_in(desk, "auditor"))
    for path in ("/runs", "/ui/api/runs"):
        assert desk.get(path, headers=cookie | SCRIPT).is_success
        refusal(desk.get(path, headers=cookie), 401, "unauthorized")
        for foreign in (
            {"Origin": "http://other.example"},
            {"Host": "rebound.example"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            refusal(desk.get(path, headers=cookie | SCRIPT | foreign), 403, "forbidden")
    refusal(sign_in(desk, "auditor", Origin="http://other.example"), 403, "forbidden")
    refusal(desk.get("/ui", headers={"Host": "rebound.example"}), 403, "forbidden")
    assert desk.http.delete("/ui/session", headers=cookie).status_code == 204
    refusal(desk.get("/runs", headers=cookie | SCRIPT), 401, "unauthorized")


def test_the_cookie_is_secure_behind_a_proxy_with_tls(desk):
    assert "Secure" not in sign_in(desk, "shop").headers["set-cookie"]
    behind = sign_in(desk, "shop", Origin=desk.url.replace("http", "https"))
    assert "Secure" in behind.headers["set-cookie"]


def test_each_role_gets_only_its_own_share(desk):
    own = start(desk, "support", "My order never arrived.", "shop", customer="C-PRIVATE")
    failed = start(desk, "support", "Please fail", "shop", customer="C-1")
    foreign = start(desk, "support", "Hello", customer="C-2")
    reading = ["inbox", "quotas", f"runs/{own}/page", f"runs/{own}/wait"]
    talking = ["runs", "totals", f"runs/{own}/chat", f"runs/{failed}/chat"]
    for path in (*reading, *talking):
        url = f"/ui/api/{path}"
        refusal(desk.get(url), 401, "unauthorized")
        refusal(desk.get(url, headers=auth("pager")), 403, "forbidden")
        assert desk.get(url, headers=auth("auditor")).is_success
        answer = desk.get(url, headers=auth("shop"))
        assert answer.status_code == (403 if path in reading else 200)
        assert not any(word in answer.text for word in ("PRIVATE", "get_order", foreign))
    assert desk.get("/ui/api/runs?q=PRIVATE", headers=auth("shop")).json()["runs"] == []
    assert desk.get("/ui/api/totals", headers=auth("shop")).json()["runs"] == 2
    refusal(desk.get(f"/ui/api/runs/{foreign}/chat", headers=auth("shop")), 404, "not_found")
    for path in (f"/ui/runs/{own}", f"/ui/runs/{own}/compare/{foreign}"):
        assert "PRIVATE" in desk.get(path, headers=auth("auditor")).text
        for headers in ({}, auth("shop"), auth("pager")):
            assert "PRIVATE" not in desk.get(path, headers=headers).text


def test_a_run_that_the_server_did_not_start_is_not_shown(desk):
    run = desk.flow.json("run", "notice.yaml", "-i", "topic=unserved", exit=4)["run"]
    for path in ("runs", "runs?q=unserved", "inbox?limit=9"):
        assert run not in desk.get(f"/ui/api/{path}", headers=auth("auditor")).text
    assert desk.get(f"/ui/runs/{run}", headers=auth("auditor")).status_code == 404


@pytest.mark.parametrize("query", ["limit=-1", "limit=1001", "since=soon", "sort=cost"])
def test_a_bad_query_is_refused_by_name(desk, query):
    error = refusal(desk.get(f"/ui/api/runs?{query}", headers=auth("auditor")), 422, "invalid")
    assert error["faults"][0]["field"] == query.partition("=")[0]


def test_a_server_with_no_token_needs_no_sign_in_and_shows_a_prompt_once(flow):
    server = Served(flow, flow.write("prompt: Hello").name)
    run = server.run("w")["run"]
    assert server.post(f"/runs/{run}/messages?wait=30", json={"message": "Hello"}).is_success
    entries = server.get(f"/ui/api/runs/{run}/chat").json()["entries"]
    assert [entry["text"] for entry in entries] == ["Hello", "done", "Hello", "done"]
    assert '"signIn":null,"caller"' in server.get("/ui").text
    server.stop()
