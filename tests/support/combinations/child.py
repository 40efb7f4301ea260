"""What runs in a process that the driver's fork server has started."""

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

    result = getattr(flowengine, name)(*arguments, **options)
    print(json.dumps({field: getattr(result, field) for field in FIELDS}))
