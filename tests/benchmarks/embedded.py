"""The memory of a program that makes 10,000 runs, against the stand-in API.

uv run python tests/benchmarks/embedded.py [RUNS]
"""

import asyncio
import gc
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pydantic

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.driver import KEY
from support.standin import StandIn, call, say, turn, use

import flowengine

AT_ONCE = 20


class Answer(pydantic.BaseModel):
    user: str


def who(context: flowengine.Context[dict]) -> str:
    """Name the user who is signed in."""
    return context.deps["user"]


def serve(pipe):
    def script(request):
        api.requests.clear()
        return say('{"user": "a"}') if turn(request) else call(use("who"))

    with StandIn(script) as api:
        pipe.send(api.url)
        pipe.recv()


async def measure(runs):
    definition = {"model": "claude-sonnet-4-6", "system": "Tell who the user is."}
    given = {"tools": {"who": who}, "output": Answer}
    workflow, process = flowengine.load(definition, **given), psutil.Process()

    async def one(number):
        """Most use the loaded workflow, half of those stream, and every tenth loads its own."""
        options = {"say": f"I am {number}", "deps": {"user": f"u{number}", "blob": bytes(50_000)}}
        if number % 10 == 0:
            return (await flowengine.arun(definition, **given, **options)).status
        if number % 2:
            return [event async for event in flowengine.stream(workflow, **options)][-1]["status"]
        return (await flowengine.arun(workflow, **options)).status

    began = time.monotonic()
    for first in range(0, runs, AT_ONCE):
        statuses = await asyncio.gather(*map(one, range(first, first + AT_ONCE)))
        assert set(statuses) == {"completed"}, statuses
        if (done := first + AT_ONCE) % (runs // 10) == 0:
            gc.collect()
            print(
                f"{done:>6,} runs: {process.memory_info().rss / 1e6:.1f} MB, "
                f"{threading.active_count()} threads, {len(process.net_connections())} "
                f"connections, {time.monotonic() - began:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,))
    server.start()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": ours.recv(),
            "FLOW_HOME": home,
        }
        try:
            asyncio.run(measure(int(sys.argv[1]) if sys.argv[1:] else 10_000))
        finally:
            ours.send(None)
            server.join()
