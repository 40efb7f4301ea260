"""What MCP servers answer on each transport. In this process, as the SDK is slow to import."""

import base64
import gzip
import json
import struct
import zlib
from collections import Counter

import pytest
from support.mcp_site import HELLO, JSON, McpSite, answer_to
from support.standin import call, say, use
from support.tooling import PYTHON, Site, agent, last_results

import flowengine

HALVES = "cut \ud83d, \ude00 whole 😀 \\ud83d"
MENDED = "cut \ufffd, \ufffd whole 😀 \\ud83d"
STDIO_SERVER = """
    import json, sys
    results = json.load(open("results.json"))
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = results.get(request["method"], {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def text(value):
    return {"type": "text", "text": value}


def remote(site):
    return f"s: {{mcp: {{url: '{site.url}/mcp', headers: {{X-Key: k}}}}, timeout: 20}}"


def results_of(here, binding, *cases):
    here.api.play(call(*(use("s__op", text=case) for case in cases)), say("ok"))
    result = flowengine.run(here.write(agent(binding)))
    assert result.status == "completed", result.error
    return last_results(here.api)


@pytest.mark.parametrize("transport", ["stdio", "json", "events", "sse"])
def test_half_an_emoji_is_still_a_result(here, transport):
    result = {"content": [text(HALVES)]}
    with McpSite(transport, lambda request: answer_to(request, result=result)) as site:
        site.tools[0]["description"], binding = HALVES, remote(site)
        if transport == "stdio":
            known = {"initialize": HELLO, "tools/list": {"tools": site.tools}, "tools/call": result}
            here.write(json.dumps(known), "results.json")
            here.write(STDIO_SERVER, "server.py")
            binding = f"s: {{mcp: {{command: [{PYTHON}, -S, server.py]}}}}"
        (found,) = results_of(here, binding, "a")
    assert (found.failed, found.text) == (False, MENDED)
    assert here.api.requests[0]["tools"][0]["description"] == MENDED


def test_an_answer_may_be_compressed_or_cut_inside_a_character(here):
    def on_call(request):
        body = answer_to(request, result={"content": [text("paid X")]}).replace(b"X", b"\xf0\x9f")
        return 200, JSON | {"content-encoding": "gzip"}, gzip.compress(body)

    with McpSite("json", on_call) as site:
        assert results_of(here, remote(site), "a")[0].text == "paid \ufffd"


@pytest.mark.parametrize("transport", ["json", "events", "sse"])
def test_only_a_refused_call_is_repeated(here, transport):
    refusal = {"code": -32602, "message": "no"}
    unknown = {
        "cut": lambda request: answer_to(request, result={"content": []})[:-2],
        "no_object": lambda request: answer_to(request, result=7),
        "holds_a_code": lambda request: answer_to(request, result={"a": {"code": -32700}})[:-1],
        "gateway": lambda request: (502, {}, b""),
        "redirect": lambda request: (303, {"location": "/done"}, b""),
        "hangup": lambda request: None,
    }
    known = {
        "error": lambda request: answer_to(request, error=refusal),
        "half_an_error": lambda request: answer_to(request, error=refusal | {"message": HALVES}),
        "bad_request": lambda request: (400, JSON, answer_to(request, error=refusal)),
        "forbidden": lambda request: (403, {}, b"<p>No"),
        "busy": lambda request: (429, JSON, b'{"error": "slow down"}'),
    }
    cases = unknown | known
    step = {"call": "s__op", "retry": 1, "on_error": "continue"}
    steps = {case: step | {"with": {"text": case}} for case in cases}
    with McpSite(
        transport, lambda asked: cases[asked["params"]["arguments"]["text"]](asked)
    ) as site:
        result = flowengine.run(
            here.write(f"tools: {{{remote(site)}}}\nsteps: {json.dumps(steps)}")
        )
    assert Counter(site.calls) == dict.fromkeys(unknown, 1) | dict.fromkeys(known, 2)
    assert (result.reason, len(result.pending)) == ("in_doubt", len(unknown))
    assert b'"outcome":"timeout"' not in here.stored()


def test_an_sse_server_whose_stream_ends_is_reached_again(here):
    def on_call(request):
        if len(site.calls) > 1:
            return answer_to(request, result={"content": [text("back")]})
        site.events.put(None)
        return 202, {}, b""

    with McpSite("sse", on_call) as site:
        lost, again = results_of(here, remote(site), "a", "b")
    assert "may have happened" in lost.text and again.text == "back"
    assert site.calls == ["a", "b"] and all(seen.headers["x-key"] == "k" for seen in site.seen)


def test_a_url_that_serves_neither_transport_is_explained(here, monkeypatch):
    with McpSite("sse") as site, Site() as other:
        other.answer = lambda seen: (404, {}, b"")
        missing = flowengine.run(here.write(agent(remote(other)))).error
        other.seen.clear()
        site.endpoint = f"{other.url}/messages"
        monkeypatch.setattr("flowengine.bindings.mcp_http._ENDPOINT_SECONDS", 0.3)
        error = flowengine.run(here.write(agent(remote(site)))).error
    assert other.seen == []
    assert "HTTP 405" in error and "SSE transport, it named no `endpoint` on its own host" in error
    assert missing.count("HTTP 404") == 2


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 404])
def test_each_row_of_a_batch_lists_afresh_also_after_a_restart(flow, status):
    def script(request):
        site.tools = [{"name": f"op{flow.api.calls}", "inputSchema": {"type": "object"}}]
        if flow.api.calls == 2:
            site.session, site.status_for_old_session = "second", status
        return say("ok")

    with McpSite("json") as site:
        flow.api.script = script
        flow.write(agent(remote(site), "inputs: {n: {type: integer}}"))
        flow.write('{"n": 1}\n{"n": 2}\n{"n": 3}\n', "rows.jsonl")
        flow("batch", "w.yaml", "rows.jsonl", "-o", "out.jsonl", "--concurrency", "1")
    offered = [request["tools"][0]["name"] for request in flow.api.requests]
    assert offered == ["s__op", "s__op1", "s__op2"]
    assert sum(b'"initialize"' in seen.body for seen in site.seen) == 2


def png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 255, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(range(256))))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + head + pixels + chunk(b"IEND", b"")).decode()


def test_binary_content_is_sent_once_and_never_as_text(here):
    data, sound = png(), base64.b64encode(b"sound" * 100).decode()
    image = {"type": "image", "mimeType": "image/png", "data": data}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": sound}
    blob = {"type": "resource", "resource": {"uri": "file:///a", "blob": data}}
    escaped = json.dumps({"png": data}).replace("/", "\\/")
    cases = {
        "mirrored": {"content": [image, audio], "structuredContent": {"content": [image, audio]}},
        "resource": {"content": [image, blob]},
        "untyped": {"content": [blob]},
        "mislabelled": {"content": [image | {"mimeType": "image/jpg"}]},
        "only_structured": {"content": [], "structuredContent": {"shots": [image, audio]}},
        "data_url": {"content": [image, text(f"![](data:image/png;base64,{data})")]},
        "json": {"content": [text(escaped), image], "structuredContent": {"png": data}},
    }

    def on_call(request):
        return answer_to(request, result=cases[request["params"]["arguments"]["text"]])

    with McpSite("json", on_call) as site:
        found = results_of(here, remote(site), *cases)
    for result in found:
        assert [block["source"]["data"] for block in result.raw[1:]] == [data]
        assert data[:16] not in result.text and sound[:16] not in result.text


def test_a_number_that_json_lacks_does_not_end_the_run(here):
    result = {"content": [], "structuredContent": {"mean": float("nan"), "n": 0}}
    with McpSite("json", lambda request: answer_to(request, result=result)) as site:
        (found,) = results_of(here, remote(site), "a")
    assert '"n": 0' in found.text
