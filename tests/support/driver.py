"""Runs `flow` in a process of its own, in a test's folder."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEY = "sk-ant-for-tests-0123456789"
FLOW = [sys.executable, "-m", "flowengine"]
_INHERITED = ("PATH", "SYSTEMROOT", "TEMP", "TMP")

# Forking from a server that has imported the engine makes a call several times quicker.
_processes = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
_processes.set_forkserver_preload(["support.preload"])


def _child(arguments, folder, env, streams):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, (name, mode) in enumerate([("in", "rb"), ("out", "wb"), ("err", "wb")]):
        with open(Path(streams, name), mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    from flowengine.cli import main

    main(arguments, prog_name="flow")


class Flow:
    """`flow("run", "w.yaml", exit=3)` checks the exit code, and that no traceback was shown."""

    def __init__(self, folder, api):
        self.folder, self.api, self.children = folder, api, []
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.env |= {"HOME": str(folder), "LANG": "C.UTF-8"}
        self.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": api.url}
        shutil.copy(Path(__file__).with_name("sample_tools.py"), folder / "kit.py")

    def write(self, text, name="w.yaml", head="model: claude-sonnet-4-6\n"):
        """A `.yaml` file gets `head` as its line 1."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = textwrap.dedent(text).lstrip("\n")
        path.write_text(head * name.endswith(".yaml") + text, encoding="utf-8", newline="\n")
        return path

    def __call__(self, *arguments, exit=0, stdin="", timeout=60):
        with tempfile.TemporaryDirectory() as streams:
            Path(streams, "in").write_bytes(stdin.encode())
            words = [str(argument) for argument in arguments]
            child = _processes.Process(target=_child, args=(words, self.folder, self.env, streams))
            child.start()
            child.join(timeout)
            if child.is_alive():
                child.kill()
                child.join()
            out, err = (Path(streams, name).read_bytes().decode() for name in ("out", "err"))
        assert exit is None or child.exitcode == exit, f"exit {child.exitcode}\n{out}\n{err}"
        assert "Traceback" not in err, err
        assert not self.api.refused
        return subprocess.CompletedProcess(words, child.exitcode, out, err)

    def start(self, *arguments, **options):
        """A freshly started process, for tests of signals and of start-up."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.folder, "env": self.env, "encoding": "utf-8", **pipes, **options}
        self.children.append(subprocess.Popen([*FLOW, *map(str, arguments)], **options))
        return self.children[-1]

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def run(self, workflow, *arguments, **options):
        """Write `w.yaml`, run it, and give the `--json` object."""
        self.write(workflow)
        return self.json("run", "w.yaml", *arguments, **options)

    def refuses(self, workflow, *arguments):
        """The message with which a workflow is refused before any model call."""
        self.write(workflow)
        calls = self.api.calls
        message = self("run", "w.yaml", *arguments, exit=2).stderr
        assert self.api.calls == calls
        return message

    def events(self, result, kind=None):
        lines = (self.folder / result["trace"]).read_bytes().splitlines()
        return [event for event in map(json.loads, lines) if kind in (None, event["type"])]

    def effects(self):
        log = self.folder / "effects.log"
        return log.read_text(encoding="utf-8").split() if log.exists() else []

    def stored(self):
        """Every byte under `.flow`."""
        paths = (self.folder / ".flow").rglob("*")
        return b"".join(path.read_bytes() for path in paths if path.is_file())

    def close(self):
        for child in self.children:
            child.kill()
            child.communicate()


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found
