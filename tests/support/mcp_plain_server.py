"""An MCP server over stdio with no SDK, and with the bad habits of real ones."""

import json
import os
import subprocess
import sys

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
TOOLS = {
    "echo": TEXT,
    "files.read": {
        "type": "object",
        "properties": {"$path": {"type": "string"}, "size": {"type": "int"}},
        "required": ["$path"],
    },
    "files_read": TEXT,
    "either": {
        "oneOf": [
            {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
            {"properties": {"name": {"type": "string"}}, "required": ["name"]},
        ],
    },
    "long" * 20: None,
    **dict.fromkeys(["fail", "refuse", "die", "hang", "image", "data", "flood", "key"], TEXT),
}


def note(word):
    with open("effects.log", "a", encoding="utf-8") as log:
        print(word, file=log)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def called(name, arguments):
    note(name)
    if name == "die":
        sys.exit("the disk is on fire")
    if name == "flood":
        return text("x" * 33_000_000)
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": "c291bmQ="}
    return {
        "fail": text("no such order") | {"isError": True},
        "image": {"content": [image, audio]},
        "data": {"content": [], "structuredContent": {"total": 12, "note": None}},
        "key": text(os.environ.get("KEY", "")),
    }.get(name, text(f"{name} {json.dumps(arguments)}"))


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        page = [
            {"name": n, "description": f"Does {n}.", "inputSchema": s} for n, s in TOOLS.items()
        ]
        more = {"nextCursor": str(start + 5)} if page[start + 5 :] else {}
        return {"result": {"tools": page[start : start + 5], **more}}
    if method == "tools/call" and params["name"] != "refuse":
        return {"result": called(params["name"], params.get("arguments"))}
    if method == "server/discover" and "--touchy" in sys.argv:
        sys.exit("a request came before the handshake")
    return {"error": {"code": -32601, "message": "not today"}}


if __name__ == "__main__":
    helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open("pids", "a", encoding="utf-8") as pids:
        print(os.getpid(), helper.pid, file=pids)
    print("Starting up…\n{not json}\n[1]", flush=True)
    for request in map(json.loads, sys.stdin):
        params = request.get("params") or {}
        if params.get("name") == "hang":
            note("hang")
        elif "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], params)}
            print("working... " + json.dumps(reply), flush=True)
