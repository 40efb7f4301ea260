"""What runs in a process that the driver's fork server has started."""

import asyncio
import json
import os
import runpy
import sys

FIELDS = ("run", "status", "reason", "output", "error", "pending")


def enter(folder, env, streams, bytecode, work, *arguments):
    if sys.dont_write_bytecode:  # Compiling what is not preloaded would take most of the time.
        sys.dont_write_bytecode, sys.pycache_prefix = False, bytecode
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate([os.devnull, *streams]):
        with open(path, "ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    work(*arguments)


def command(words):
    sys.argv = ["flow", *words]
    runpy.run_module("flowengine", run_name="__main__")


def function(name, arguments, options):
    import flowengine

    async def last_of(events):
        return [event async for event in events][-1]

    if "tools" in options:
        act = runpy.run_path(os.path.abspath("tools.py"))["act"]

        def given(word: str, context: flowengine.Context, memo: str = "") -> str:
            """Have an effect."""
            return context.deps(word, memo)

        options |= {"tools": dict.fromkeys(options["tools"], given), "deps": act}
    found = getattr(flowengine, name)(*arguments, **options)
    result = asyncio.run(last_of(found)) if name.startswith("stream") else vars(found)
    print(json.dumps({field: result[field] for field in FIELDS}))
