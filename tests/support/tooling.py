"""What the tests of bindings share: a recording web server, and one turn of tool calls."""

import json
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil

from support.standin import call, results, say, words

PYTHON = json.dumps(sys.executable)
TEXT = "{type: object, properties: {text: {type: string}}, required: [text]}"
SECRET = "tok-9f8e/7d6c+5b4a"


def agent(tools, head=""):
    """A single agent with these bindings, the first of them on line 4."""
    return f"prompt: go\ntools:\n{textwrap.indent(textwrap.dedent(tools).strip(), '  ')}\n{head}"


def one_turn(flow, workflow, *uses, arguments=()):
    """The results that the model gets for these calls."""
    flow.api.play(call(*uses), say("ok"))
    flow.run(workflow, *arguments)
    return last_results(flow.api)


def last_results(api):
    return [
        SimpleNamespace(
            text=words(found["content"]), failed=bool(found.get("is_error")), raw=found["content"]
        )
        for found in results(api.requests[-1])
    ]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.seen.append(seen)
        answer = self.server.answer(seen)
        if answer is None:  # It hangs up.
            return
        status, headers, chunks = answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [chunks] if isinstance(chunks, bytes) else chunks:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """`answer` gives a request's status, headers and body."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seen, self.url = [], f"http://127.0.0.1:{self.server_port}"
        self.answer = lambda request: (200, {}, b"fine")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def repository(flow, changes):
    """A git repository in the test's folder, whose branch is one commit ahead of `main`."""

    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=flow.folder, env=flow.env, check=True)

    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    git("switch", "-q", "-c", "change")
    for name, text in changes.items():
        flow.write(text, name)
    git("add", "--", *changes)
    git("commit", "-q", "-m", "Make the change")
