"""`flow eval` on workers, against real Temporal and PostgreSQL servers."""

import pytest
from support.driver import KEY
from support.fleet import database, fleet, postgres, temporal  # noqa: F401
from test_eval import EVAL, JUDGE, RIGHT, TWO, means, prepare, spent

# ruff: noqa: F811
pytestmark = pytest.mark.servers


def test_rows_run_on_workers_and_share_a_budget_with_the_judges(flow, api, fleet):
    prepare(flow, RIGHT + JUDGE + TWO)
    fleet.worker()
    command = (*EVAL, *fleet.flag, "--token-budget")
    assert "ANTHROPIC_API_KEY" in flow(*command, 900, exit=2).stderr  # for the judge
    flow.env["ANTHROPIC_API_KEY"] = KEY
    report = flow.json(*command, 900, exit=1)
    assert report["status"] == "incomplete" and 0 < spent(report) <= 900
    report = flow.json(*command, 50_000)
    assert means(report) == means(report, "kind") == {"big": 1, "small": 0.5}
    assert api.calls == 16
