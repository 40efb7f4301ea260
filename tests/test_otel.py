"""Spans as a collector on loopback receives them, read with the official OTLP classes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from support.cloud_standin import SONNET, CloudStandIn
from support.standin import call, say, use
from support.traces import Story

AGENT = """
    prompt: a private question
    tools:
      mark: {python: kit.py:mark, approval: {when: "{{ args.word == 'ask' }}"}}
      crash: {python: kit.py:crash}
"""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["content-length"])), self.server
        server.answers.wait()
        server.requests.append((self.path, self.headers, body))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            server.service = values(resource.resource)["service.name"]
            server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(server.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.requests, server.status = [], [], 200
        server.url, server.answers = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.answers.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.answers.set()
        server.shutdown()


def values(holder):
    def plain(value):
        kind = value.WhichOneof("value")
        return (
            list(map(plain, value.array_value.values))
            if kind == "array_value"
            else getattr(value, kind)
        )

    return {pair.key: plain(pair.value) for pair in holder.attributes}


def test_a_run_is_sent_live_and_export_sends_the_same_spans(flow, api, collector):
    first = call(use("mark", word="private"), use("crash"))
    api.play(first, say("a private answer"))
    flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    flow.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=blue"
    run = flow.run(AGENT)
    live, collector.spans = collector.spans, []
    named = {span.name: span for span in live}
    root, agent = named["invoke_workflow w"], named["invoke_agent w"]
    chats = [span for span in live if span.name == "chat claude-sonnet-4-6"]
    tool, crashed = named["execute_tool mark"], named["execute_tool crash"]
    assert len(live) == 6 and {span.trace_id for span in live} == {root.trace_id}
    assert (root.parent_span_id, agent.parent_span_id) == (b"", root.span_id)
    assert {span.parent_span_id for span in (*chats, tool, crashed)} == {agent.span_id}
    assert all(root.start_time_unix_nano <= span.start_time_unix_nano for span in live)
    assert (chats[0].kind, tool.kind) == (Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_INTERNAL)
    assert values(chats[0])["gen_ai.provider.name"] == "anthropic"
    assert values(chats[0])["gen_ai.response.finish_reasons"] == ["tool_use"]
    used = (
        values(chat)[f"gen_ai.usage.{way}_tokens"] for chat in chats for way in ("input", "output")
    )
    assert sum(used) == api.billed
    assert values(tool)["gen_ai.tool.call.id"] == first.content[0]["id"]
    assert (crashed.status.code, values(crashed)["error.type"]) == (
        Status.STATUS_CODE_ERROR,
        "error",
    )
    path, headers, _ = collector.requests[0]
    assert (path, headers["x-team"], collector.service) == ("/v1/traces", "blue", "flowengine")
    assert not any(b"private" in body or b"depot" in body for _, _, body in collector.requests)

    flow("replay", run["run"])
    assert collector.spans == []
    done = flow.json("trace", "export")
    assert collector.spans == live and done["trace_id"] == root.trace_id.hex()


@pytest.mark.slow
def test_a_resume_joins_the_trace_and_content_is_sent_when_asked_for(flow, api, collector):
    api.play(call(use("mark", word="ask")), say("a private answer"))
    flow.env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{collector.url}/custom"
    flow.env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    flow.run(AGENT, exit=4)
    flow("resume", "last", "--approve")
    spans = collector.spans
    first, second = (span for span in spans if span.name == "invoke_workflow w")
    assert second.parent_span_id == first.span_id and values(first)["flow.status"] == "waiting"
    assert len({span.span_id for span in spans}) == len(spans) == 7
    last = values([span for span in spans if span.name.startswith("chat")][-1])
    assert json.loads(last["gen_ai.input.messages"])[0]["parts"][0]["response"] == "marked ask"
    assert (
        json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "a private answer"
    )


@pytest.mark.slow
def test_a_collector_that_never_answers_does_not_fail_a_run(flow, collector):
    collector.answers.clear()
    flow.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "900"}
    flow.write("prompt: go\n")
    done = flow("run", "w.yaml")
    assert done.stdout == "done\n" and done.stderr.count("Some spans were not sent") == 1


@pytest.mark.slow
def test_export_marks_an_unfinished_run_and_reports_a_refusal(flow, collector):
    Story().begin().ask("main/turn1").save(flow.folder)
    flow("trace", "export", "--endpoint", collector.url)
    assert [values(span)["error.type"] for span in collector.spans] == ["unfinished"] * 3
    collector.status = 401
    assert "401" in flow("trace", "export", "--endpoint", collector.url, exit=1).stderr


def test_nothing_is_sent_unless_asked_for(flow, collector):
    flow.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SDK_DISABLED": "true"}
    flow.run("prompt: go\n")
    assert collector.requests == []
    del flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
    assert "--endpoint" in flow("trace", "export", exit=2).stderr


def test_a_test_that_plays_a_recording_sends_nothing(flow, collector):
    flow.run("prompt: go\n")
    flow("trace", "export", "last", "-o", "a.jsonl")
    flow.write("cases: {a: {recording: a.jsonl}}", "w.test.yaml", head="")
    flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    flow("test")
    assert collector.requests == []


def test_a_span_names_the_provider_behind_an_entry_of_providers(flow, api, collector):
    flow.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    for alias, name in (("desk", "anthropic"), ("xai", "x_ai")):
        entry = f"{{api: anthropic, base_url: '{api.url}', api_key: k}}"
        flow.write("prompt: go", head=f"model: {alias}/m\nproviders: {{{alias}: {entry}}}\n")
        flow("run", "w.yaml")
        chats = [span for span in collector.spans if span.name == "chat m"]
        assert values(chats[-1])["gen_ai.provider.name"] == name


@pytest.mark.slow
def test_a_span_names_the_cloud(flow, collector):
    models = {"aws.bedrock": f"bedrock/{SONNET}", "gcp.vertex_ai": "vertex/claude-sonnet-4-6"}
    with CloudStandIn() as cloud:
        flow.env |= cloud.variables(flow.folder) | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        for name, model in models.items():
            flow.write("prompt: go", head=f"model: {model}\n")
            flow("run", "w.yaml")
            chats = [span for span in collector.spans if span.name.startswith("chat ")]
            assert values(chats[-1])["gen_ai.provider.name"] == name
