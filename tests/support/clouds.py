"""Fixtures for tests of the clouds."""

import os

import pytest

import flowengine
from support.cloud_standin import SONNET, CloudStandIn

BEDROCK, VERTEX = f"bedrock/{SONNET}", "vertex/claude-sonnet-4-6"
MARK = "tools: {mark: {python: kit.py:mark}}\nprompt: Go.\n"
_FOREIGN = ("AWS_", "BOTO_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_")


@pytest.fixture
def cloud(here, monkeypatch):
    """The stand-in. Both this process and `flow` reach only it."""
    for name in list(os.environ):
        if name.startswith(_FOREIGN) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with CloudStandIn() as server:

        def set_variables(**values):
            """None unsets one."""
            for name, value in values.items():
                if value is None:
                    monkeypatch.delenv(name)
                    del here.env[name]
                else:
                    monkeypatch.setenv(name, value)
                    here.env[name] = value

        server.set = set_variables
        server.set(**server.variables(here.folder))
        yield server
        server.issuing.set()
    assert not server.refused


@pytest.fixture
def run(here, cloud):
    def run(model, workflow="prompt: Go.", status="completed"):
        result = flowengine.run(here.write(workflow, head=f"model: {model}\n"))
        assert result.status == status, result.error
        return result

    return run


def use_a_role(cloud):
    """Credentials that expire, from the stand-in, as a container gets them."""
    cloud.set(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    cloud.set(AWS_CONTAINER_CREDENTIALS_FULL_URI=f"{cloud.url}/role")
