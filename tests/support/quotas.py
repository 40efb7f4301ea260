"""What the tests of quotas share."""

import time
from datetime import datetime

import pytest

from flowengine.runs.budgets import quota_usage
from flowengine.trace.locate import default_store

#: With `say(…, output_tokens=400)` a run is billed 417 tokens, so three fit.
EACH = """
inputs: {who: {type: string, default: ann}}
prompt: go
max_tokens: 400
quotas: {each: {per: month, by: "{{ inputs.who }}", token_budget: 1500}}
"""


def spent(*plans):
    """By the value of `by`, in the store that the environment names."""
    return {row["by"]: row["spent"] for row in quota_usage(default_store(), plans)}


@pytest.fixture
def set_clock(monkeypatch):
    """Moves this process's clock, which goes on from there."""
    real = time.time

    def move(moment):
        offset = datetime.fromisoformat(f"{moment}+00:00").timestamp() - real()
        monkeypatch.setattr(time, "time", lambda: real() + offset)

    return move


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.servers)])
def anywhere(request, here, monkeypatch):
    """`here`, with each kind of store. A module that uses it imports `postgres` too."""
    if request.param == "postgres":
        here.env["FLOW_DATABASE_URL"] = url = request.getfixturevalue("postgres").new_database()
        monkeypatch.setenv("FLOW_DATABASE_URL", url)
    return here
