"""The four promises under `--managed`, over drawn workflows, behaviours and histories."""

import sys

import pytest
from support.combinations.managed import play

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it forks, and sends SIGKILL")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 8))
def test_the_promises_hold_in_a_hosted_session(seed, tmp_path):
    play(seed, tmp_path)
