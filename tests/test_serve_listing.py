"""`GET /runs`, on both stores."""

import pytest
from support.driver import wait_for
from support.fleet import database, postgres  # noqa: F401
from support.served import Served, refusal, write_workflows


@pytest.mark.parametrize(
    "store",
    [
        pytest.param("files", marks=pytest.mark.slow),
        pytest.param("database", marks=pytest.mark.servers),
    ],
)
def test_runs_are_listed_as_they_stand_whoever_changes_them(flow, request, store):
    if store == "database":
        request.getfixturevalue("database")
    server = Served(flow, *write_workflows(flow, "gated", "typed", "slow"), "--max-waiting", 1)
    assert server.listed() == []
    first, second, third = (server.run("gated", word=word)["run"] for word in "abc")
    failed = server.run("typed", count=0)["run"]
    odd = {"inputs": {"count": 1}, "user": '100%_"\\é'}
    done = server.post("/workflows/typed/runs?wait=30", json=odd).json()["run"]
    flow("run", "typed.yaml", "-i", "count=1")
    working = server.run("slow", wait=0, word="w")["run"]
    wait_for(flow.effects)

    newest_first = [working, done, failed, third, second, first]
    statuses = [server.status({"run": run}, wait=0) for run in newest_first]
    assert server.get("/runs?status=&workflow=&limit=&before=").json() == {"runs": statuses}
    assert server.listed("status=running,failed") == [working, failed]
    assert server.listed("workflow=typed") == [done, failed]
    assert server.listed("user=100%25_%22%5C%C3%A9") == [done]
    assert server.listed("status=waiting&limit=2") == [third, second]
    assert server.listed(f"status=waiting&limit=2&before={second}") == [first]

    flow("resume", second, "--deny", "no", exit=1)
    flow("resume", failed, "--set", "steps.check.when=false")
    assert server.listed("status=failed") == [second]
    assert server.listed("status=waiting") == [third, first]
    assert server.listed("status=completed") == [done, failed]
    server.cancel({"run": working})
    assert server.listed("status=interrupted") == [working]
    flow("trace", "prune", "--status", "completed", "--keep", 0)
    assert server.listed() == [working, third, second, first]

    for query in ("status=wating", "workflow=x", "limit=0", "limit=1001", f"before={done}", "x=1"):
        error = refusal(server.get(f"/runs?{query}"), 422, "invalid")
        assert error["faults"][0]["field"] == query.partition("=")[0]
    server.stop()
