"""A strict, scriptable stand-in for OpenAI's two protocols, on loopback.

A scripted answer is a list of stream events, or a `Refusal`. What a real server is documented to
refuse is refused, and listed in `refused`.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = "[DONE]"
CHAT_FIELDS = {
    "model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens",
    "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop", "temperature",
    "reasoning_effort", "prompt_cache_options",
}  # fmt: skip
MESSAGE_FIELDS = {
    "role", "content", "tool_calls", "tool_call_id", "reasoning", "reasoning_content",
    "reasoning_details",
}  # fmt: skip
RESPONSES_FIELDS = {
    "model", "input", "instructions", "stream", "store", "include", "max_output_tokens", "tools",
    "tool_choice", "text", "reasoning", "prompt_cache_options",
}  # fmt: skip


@dataclass
class Refusal:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def delta(**fields):
    return {"id": "chatcmpl-1", "choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def finish(reason, **more):
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": reason, **more}]}


def usage(prompt=100, completion=10, **more):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"choices": [], "usage": {**counts, "total_tokens": prompt + completion, **more}}


def chat(*deltas, reason="stop"):
    return [delta(role="assistant", content=""), *deltas, finish(reason), usage(), DONE]


def chat_says(text, reason="stop"):
    return chat(delta(content=text), reason=reason)


def call_part(name=None, arguments=None, **head):
    function = {"name": name, "arguments": arguments}
    function = {key: value for key, value in function.items() if value is not None}
    return delta(tool_calls=[{**head, "function": function}])


def chat_calls(name, /, **arguments):
    part = call_part(name, json.dumps(arguments), index=0, id="call_1")
    return chat(part, reason="tool_calls")


def message(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return {**head, "content": content, **more}


def function_call(name, arguments, number=1):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments}


def response(*items, status="completed", **more):
    counts = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    whole = {"id": "resp_1", "status": status, "output": list(items), "usage": counts, **more}
    return [
        {"type": "response.created", "response": {"status": "in_progress"}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{status}", "response": whole},
    ]


def _is_object(text):
    try:
        return isinstance(text, str) and isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _function_faults(function):
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", function["name"]):
        yield "bad function name"
    if "properties" not in function["parameters"]:
        yield "object schema missing properties"


def _strict_faults(schema):
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "strict mode needs additionalProperties: false"
    if set(properties) != set(schema.get("required", ())):
        yield "strict mode needs every property to be required"
    for inner in [*properties.values(), *filter(None, [schema.get("items")])]:
        yield from _strict_faults(inner)


def chat_faults(request):
    yield from (f"unknown field {name}" for name in request.keys() - CHAT_FIELDS)
    if ("max_tokens" in request) == ("max_completion_tokens" in request):
        yield "exactly one limit is needed"
    if "tool_choice" in request and not (
        request.get("tools") and request["tool_choice"] in ("auto", "none")
    ):
        yield "bad tool_choice"
    for tool in request.get("tools", ()):
        yield from _function_faults(tool["function"])
    if (shape := request.get("response_format", {}).get("json_schema", {})).get("strict"):
        yield from _strict_faults(shape["schema"])
    open_calls, seen = [], set()
    for at, sent in enumerate(request["messages"]):
        yield from (f"unknown key {name}" for name in sent.keys() - MESSAGE_FIELDS)
        if sent["role"] == "system" and at:
            yield "the system message must be the first"
        if sent["role"] == "tool":
            is_text = isinstance(content := sent["content"], str) or all(
                "text" in p for p in content
            )
            if sent["tool_call_id"] not in open_calls or not is_text:
                yield "a tool message must answer a call, with text"
            open_calls = [one for one in open_calls if one != sent["tool_call_id"]]
        elif open_calls:
            yield "a call has no result"
        for call in sent.get("tool_calls", ()):
            if not 0 < len(call["id"]) <= 40 or call["id"] in seen:
                yield "bad call id"
            if not _is_object(call["function"]["arguments"]):
                yield "arguments must be a JSON object in a string"
            seen.add(call["id"])
            open_calls.append(call["id"])
    if open_calls:
        yield "a call has no result"


def responses_faults(request):
    yield from (f"unknown field {name}" for name in request.keys() - RESPONSES_FIELDS)
    for tool in request.get("tools", ()):
        if tool["type"] == "function":
            yield from _function_faults(tool)
            yield from _strict_faults(tool["parameters"]) if tool.get("strict", True) else ()
        elif "name" in tool:
            yield "a built-in tool has no name"
    if shape := request.get("text", {}).get("format"):
        if shape["schema"].get("type") != "object":
            yield "the root of a schema must be an object"
        yield from _strict_faults(shape["schema"]) if shape["strict"] else ()
    items = request["input"]
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    answers = [item["call_id"] for item in items if item["type"] == "function_call_output"]
    if sorted(calls) != sorted(answers) or len(set(calls)) < len(calls):
        yield "each call needs one output"
    for item, after in zip(items, [*items[1:], {}], strict=True):
        if item["type"] == "reasoning" and not item.get("encrypted_content"):
            yield "items are not persisted when store is false"
        if item["type"] == "reasoning" and not after.get("id"):
            yield "a reasoning item needs its following item"
        if item["type"] == "function_call" and not _is_object(item["arguments"]):
            yield "arguments must be a JSON object in a string"


class OpenAIStandIn(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests, self.headers, self.refused, self.counted = [], [], [], []
        self.answers, self.was_proxy = [], False
        self.routes = {}  # from a cloud's paths to OpenAI's

    def play(self, *answers):
        """Answer with these in order, then repeat the last."""
        self.answers = list(answers)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = re.sub(r"^http://[^/]+", "", self.path)  # A proxy is sent the whole URL.
        path = server.routes.get(path, path)
        check = chat_faults if path == "/v1/chat/completions" else responses_faults
        if path not in ("/v1/chat/completions", "/v1/responses", "/v1/responses/input_tokens"):
            faults = [f"no route {path}"]
        else:
            faults = list(check(request)) + ["unknown key _native"] * ("_native" in str(request))
        if faults:
            server.refused += faults
            return self.send(Refusal(400, {"error": {"message": faults[0]}}))
        if path.endswith("input_tokens"):
            server.counted.append(request)
            return self.send(Refusal(200, {"input_tokens": 100}))
        server.requests.append(request)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        server.was_proxy = path != self.path
        answer = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        return self.send(answer(request) if callable(answer) else answer)

    def send(self, answer):
        if isinstance(answer, Refusal):
            status, body = answer.status, json.dumps(answer.body)
            headers = {"content-type": "application/json", **answer.headers}
        else:
            lines = (event if event == DONE else json.dumps(event) for event in answer)
            body = ": still here\n\n" + "".join(f"data: {line}\n\n" for line in lines)
            status, headers = 200, {"content-type": "text/event-stream"}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())
