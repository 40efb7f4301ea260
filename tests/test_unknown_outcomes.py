"""Which failures `retry` repeats, and which leave an unsafe call in doubt."""

import json
import subprocess
import sys
from collections import Counter

import pytest
from support.tooling import PYTHON, TEXT, Site

import flowengine

ABOUT = f"description: Fail in the way that the text names., input_schema: {TEXT}"


@pytest.fixture
def site():
    with Site() as server:
        yield server


def each_with_a_retry(binding, cases, tool="t"):
    step = {"call": tool, "retry": 1, "on_error": "continue"}
    steps = {f"case_{case}": step | {"with": {"text": case}} for case in cases}
    return f"tools:\n  t: {binding}\nsteps: {json.dumps(steps)}"


def tries(unknown, known):
    return dict.fromkeys(unknown, 1) | dict.fromkeys(known, 2)


def test_http(flow, site):
    def to(status, path):
        return status, {"location": path}, b""

    unknown = {
        **{str(status): (status, {}, b"") for status in (502, 504, 520, 524)},
        "see_other": to(303, "/end/404"),
        "found": to(302, "/end/503"),
        "see_nothing": (303, {}, b""),
        "see_nonsense": to(303, "http://["),
        "kept_to_gateway": to(307, "/end/502"),
        "no_gzip": (200, {"content-encoding": "gzip"}, b"plain"),
        "no_charset": (200, {"content-type": "text/plain; charset=hex"}, b"done"),
    }
    known = {
        **{str(status): (status, {}, b"") for status in (400, 429, 500, 503)},
        "moved": to(301, "/end/200"),
        "kept": to(307, "/end/404"),
    }
    cases = unknown | known
    site.answer = lambda seen: cases.get(seen.path[1:]) or (int(seen.path[-3:]), {}, b"")
    binding = f"{{{ABOUT}, http: {{method: POST, url: '{site.url}/{{{{ args.text }}}}'}}}}"
    result = flow.run(each_with_a_retry(binding, cases), exit=4)
    paths = [seen.path[1:] for seen in site.seen if seen.path[1:] in cases]
    assert Counter(paths) == tries(unknown, known)
    assert (result["reason"], len(result["pending"])) == ("in_doubt", len(unknown))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs `sh`")
def test_command(flow):
    unknown, known = ["killed", "124", "129", "143", "247"], ["1", "127", "128", "255"]
    script = """
        echo "$1" >> effects.log
        if [ "$1" = killed ]; then sh -c 'kill -9 $$'; exit $?; fi
        exit "$1"
    """
    flow.write(script, "end.sh")
    binding = f"{{{ABOUT}, command: [sh, end.sh, '{{{{ args.text }}}}']}}"
    flow.run(each_with_a_retry(binding, unknown + known), exit=4)
    assert Counter(flow.effects()) == tries(unknown, known)


FUNCTIONS = """
    import http.client, socket, sqlite3, subprocess, urllib.error, urllib.request
    import flowengine, httpx, kit, requests

    class OperationalError(Exception): pass
    class APITimeoutError(Exception): pass
    class APIConnectionError(Exception): pass

    def throw(error, cause=None):
        if cause:
            raise error from cause
        raise error

    def handling(first, then):
        try:
            throw(first)
        except Exception:
            then()

    def post(client, path):
        client.post("OPEN/" + path).raise_for_status()

    def run(text):
        kit.mark(text)
        return eval(CASES[text])
"""
UNKNOWN = {
    "said_so": "throw(flowengine.OutcomeUnknown('no receipt'), ConnectionRefusedError())",
    "timeout": "throw(TimeoutError())",
    "reset": "throw(ConnectionResetError())",
    "connection": "throw(ConnectionError())",
    "half_read": "throw(http.client.IncompleteRead(b''))",
    "child_slow": "throw(subprocess.TimeoutExpired('pay', 1))",
    "child_killed": "throw(subprocess.CalledProcessError(-9, 'pay'))",
    "cause": "throw(RuntimeError(), httpx.ReadTimeout(''))",
    "context": "handling(TimeoutError(), lambda: throw(ValueError()))",
    "reason": "throw(urllib.error.URLError(TimeoutError()))",
    "group": "throw(ExceptionGroup('', [ConnectionRefusedError(), BrokenPipeError()]))",
    "then_refused": "handling(TimeoutError(), lambda: requests.post('CLOSED'))",
    "after_refused": "handling(ConnectionRefusedError(), lambda: post(requests, 'hangup'))",
    "httpx_hangup": "post(httpx, 'hangup')",
    "requests_502": "post(requests, '502')",
    "requests_303": "post(requests, '303')",
    "urllib_504": "urllib.request.urlopen('OPEN/504', b'')",
    "sdk": "throw(APITimeoutError())",
    "driver": "throw(OperationalError('server closed the connection unexpectedly'))",
    "unreadable": "(1 / n for n in [0])",
}
KNOWN = {
    "value": "throw(ValueError('the timeout must be a number'))",
    "refused": "throw(ConnectionRefusedError())",
    "no_host": "throw(urllib.error.URLError(socket.gaierror()))",
    "child_failed": "throw(subprocess.CalledProcessError(1, 'pay'))",
    "httpx_refused": "httpx.post('CLOSED')",
    "requests_refused": "requests.post('CLOSED')",
    "urllib_refused": "urllib.request.urlopen('CLOSED')",
    "slow_to_connect": "throw(httpx.ConnectTimeout(''), TimeoutError())",
    "sdk_refused": "throw(APIConnectionError(), httpx.ConnectError(''))",
    "requests_503": "post(requests, '503')",
    "deadlock": "throw(OperationalError('deadlock detected'))",
    "sqlite": "sqlite3.connect(':memory:').execute('select timeout')",
}


def test_python(flow, site):
    with Site() as closed:
        pass
    site.answer = lambda seen: (
        None if seen.path == "/hangup" else (int(seen.path[1:]), {"location": "/404"}, b"")
    )
    source = f"{FUNCTIONS}\n    CASES = {UNKNOWN | KNOWN!r}"
    flow.write(source.replace("OPEN", site.url).replace("CLOSED", closed.url), "t.py")
    result = flow.run(each_with_a_retry("{python: 't.py:run'}", UNKNOWN | KNOWN), exit=4)
    assert Counter(flow.effects()) == tries(UNKNOWN, KNOWN)
    said = [event["output"] for event in flow.events(result, "tool_finished")]
    assert any(text.startswith("OutcomeUnknown: no receipt\nIts effect may") for text in said)
    assert not any(text.startswith(("NameError", "SyntaxError")) for text in said)


@pytest.mark.parametrize(
    "function",
    [
        "async def run(text):\n    kit.mark(text)\n    raise getattr(builtins, text)",
        "def run(text):\n    yield kit.mark(text)\n    raise getattr(builtins, text)",
    ],
    ids=["async", "generator"],
)
def test_other_kinds_of_function(flow, function):
    flow.write(f"import builtins, kit\n{function}", "t.py")
    flow.run(each_with_a_retry("{python: 't.py:run'}", ["TimeoutError", "KeyError"]), exit=4)
    assert Counter(flow.effects()) == tries(["TimeoutError"], ["KeyError"])


def test_the_exception_loads_no_engine():
    code = (
        "import sys; from flowengine import OutcomeUnknown; print('flowengine.api' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def message(**fields):
    """`"ID"` stands for the id of the request."""
    return json.dumps({"jsonrpc": "2.0", "id": "ID", **fields})


def error(code, text="no"):
    return message(error={"code": code, "message": text})


ABOUT_SERVER = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
OPENING = {
    "server/discover": error(-32601),
    "initialize": message(result={"protocolVersion": "2025-06-18", **ABOUT_SERVER}),
    "tools/list": message(result={"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}),
}
UNREADABLE = {
    "cut": message(result={"content": []})[:-3],
    "no_object": message(result=7),
    "misshapen": message(result={"content": "paid"}),
    "passed_on": error(-32001, "Request timed out"),
}
REFUSED = {
    "bad_params": error(-32602),
    "bad_request": error(-32600),
    "own_code": error(-32000),
    "is_error": message(result={"content": [], "isError": True}),
}
STDIO_SERVER = """
    import json, sys
    answers = json.load(open("answers.json"))
    for request in map(json.loads, sys.stdin):
        key = request["method"]
        if key == "tools/call":
            key = request["params"]["arguments"]["text"]
            with open("effects.log", "a") as log:
                print(key, file=log)
        if "id" in request:
            print(answers[key].replace('"ID"', json.dumps(request["id"])), flush=True)
"""


@pytest.mark.slow
def test_mcp_on_stdio(here):
    here.write(json.dumps(OPENING | UNREADABLE | REFUSED), "answers.json")
    here.write(STDIO_SERVER, "server.py")
    binding = f"{{mcp: {{command: [{PYTHON}, -S, server.py]}}, timeout: 20}}"
    result = flowengine.run(here.write(each_with_a_retry(binding, UNREADABLE | REFUSED, "t__pay")))
    assert Counter(here.effects()) == tries(UNREADABLE, REFUSED)
    assert result.reason == "in_doubt" and b'"outcome":"timeout"' not in here.stored()


def test_mcp_over_http(here, site):
    plain, events = {"content-type": "application/json"}, {"content-type": "text/event-stream"}
    unknown = {
        **{case: (200, plain, text) for case, text in UNREADABLE.items()},
        **{str(status): (status, {}, "") for status in (202, 502, 524)},
        "gateway_json": (504, plain, error(-32603)),
        "see_other": (303, {"location": "/done"}, ""),
        "page": (200, {"content-type": "text/html"}, "<p>Paid"),
        "bad_event": (200, events, "data: {\n\n"),
        "no_event": (200, events, ""),
    }
    known = {
        **{case: (200, plain, text) for case, text in REFUSED.items()},
        **{str(status): (status, {}, "") for status in (401, 500, 503)},
        "error_event": (200, events, f"data: {error(-32602)}\n\n"),
    }
    called = []

    def answer(seen):
        request = json.loads(seen.body or "{}")
        if "id" not in request:
            return 202, {}, b""
        if request["method"] in OPENING:
            status, headers, text = 200, plain, OPENING[request["method"]]
        else:
            called.append(case := request["params"]["arguments"]["text"])
            status, headers, text = (unknown | known)[case]
        return status, headers, text.replace('"ID"', json.dumps(request["id"])).encode()

    site.answer = answer
    binding = f"{{mcp: {{url: '{site.url}'}}, timeout: 20}}"
    result = flowengine.run(here.write(each_with_a_retry(binding, unknown | known, "t__pay")))
    assert Counter(called) == tries(unknown, known)
    assert result.reason == "in_doubt" and b'"outcome":"timeout"' not in here.stored()
