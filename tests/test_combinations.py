"""The four promises, over drawn combinations of features, entry points and histories.

`python tests/test_combinations.py FIRST LAST` plays any range of seeds. `support/combinations`
says where a feature is added.
"""

import multiprocessing
import os
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from support.combinations.history import play

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it forks, and sends SIGKILL")


@pytest.mark.parametrize("seed", range(5))
def test_the_promises_hold(seed, tmp_path):
    play(seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(5, 8), *range(100, 200)])
def test_the_promises_hold_for_more_seeds(seed, tmp_path):
    play(seed, tmp_path)


def main(first, last):
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    preload = ["support.preload", "support.combinations.history", "fastapi", "uvicorn"]
    multiprocessing.set_forkserver_preload(preload)
    failed = {}
    for seed in range(first, last + 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                play(seed, Path(folder))
            except Exception as error:
                traceback.print_exc()
                failed[seed] = str(error).partition("\n")[0][:200]
    for seed, problem in failed.items():
        print(f"{seed}: {problem}")
    print(f"{len(failed)} of {last - first + 1} seeds failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
