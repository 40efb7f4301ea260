"""`load`, `run`, `arun`, `resume` and `aresume`."""

import asyncio
import subprocess
import sys

import pytest
from support.standin import say

import flowengine

ASK = "inputs: {n: {type: integer}}\nsteps: {q: {ask: 'Is it {{ inputs.n }}?'}}"


def test_the_public_names():
    classes = ["Context", "OutcomeUnknown", "Result", "Workflow"]
    functions = ["aresume", "arun", "load", "resume", "run", "stream", "stream_resume"]
    assert flowengine.__all__ == classes + functions
    assert [
        getattr(flowengine, name).__name__ for name in flowengine.__all__
    ] == classes + functions


def test_a_result_has_the_fields_of_json(here):
    here.write(ASK)
    waiting = flowengine.run(flowengine.load(here.folder / "w.yaml"), {"n": 3})
    assert (waiting.status, waiting.pending[0]["question"]) == ("waiting", "Is it 3?")
    done = flowengine.resume(waiting.run, answer="yes")
    assert done.output == "yes" and vars(done) == here.json("resume", "last")


def test_bad_input_is_a_result_too(here):
    here.write(ASK)
    assert "`n` does not fit" in flowengine.run("w.yaml", {"n": "three"}).error
    assert flowengine.run("missing.yaml").status == flowengine.resume("nothing").status == "invalid"


def test_runs_share_a_loop_and_the_blocking_call_works_inside_one(here):
    here.write("prompt: go")

    async def main():
        runs = await asyncio.gather(*(flowengine.arun("w.yaml") for _ in range(3)))
        return [*runs, flowengine.run("w.yaml")]

    runs = asyncio.run(main())
    assert [run.output for run in runs] == ["done"] * 4 and len({run.run for run in runs}) == 4


def test_a_cancelled_run_can_be_resumed(here, api):
    api.play(say("never", fault="stall"), say("later"))
    here.write("prompt: go")

    async def main():
        task = asyncio.create_task(flowengine.arun("w.yaml"))
        while not api.billed:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await flowengine.aresume("last")

    assert asyncio.run(main()).output == "later"


def test_help_loads_none_of_the_engine():
    program = (
        "import sys; from flowengine.cli import main; main(['--help'], standalone_mode=False); "
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    heavy = {"pydantic", "httpx", "asyncio", "rich", "jinja2", "networkx", "ruamel"}
    assert not heavy & set(done.stderr.split())


def test_an_answer_that_is_no_text_is_taken_as_its_text(here):
    here.write("steps: {a: {ask: How many?, choices: [0, 1]}}")
    assert flowengine.resume(flowengine.run("w.yaml"), answer=0).output == "0"
