"""Connections to a model's server: reuse, TLS, proxies, and servers that hang up."""

import json
import select
import socket
import ssl
import sys
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
import trustme
from support.standin import StandIn, call, say, stream_events, text, turn, use

import flowengine

MARK = "prompt: go\ntools: {mark: {python: kit.py:mark}}"


class Counting(StandIn):
    connections = 0

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)


def three_turns(request):
    return call(use("mark", word=f"w{turn(request)}")) if turn(request) < 2 else say("end")


@contextmanager
def answering(answer, host="127.0.0.1"):
    """A server that sends these bytes to every request, and hangs up."""
    requests = []

    def serve():
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                requests.append(connection.recv(65536))
                connection.sendall(answer)
                connection.shutdown(socket.SHUT_WR)
                connection.recv(65536)  # Closing on an unread request would reset the connection.

    with socket.create_server((host, 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://{host}:{listener.getsockname()[1]}", requests


def test_one_tls_connection_serves_every_turn_and_its_certificate_is_checked(flow):
    authority, server = trustme.CA(), Counting(three_turns)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    authority.cert_pem.write_to_path(flow.folder / "ca.pem")
    with server:
        flow.env["ANTHROPIC_BASE_URL"] = f"https://localhost:{server.server_port}"
        assert "CERTIFICATE_VERIFY_FAILED" in flow.run(MARK, exit=1)["error"]
        flow.env["SSL_CERT_FILE"] = "ca.pem"
        assert (flow.run(MARK)["output"], server.connections) == ("end", 1)
        flow.env["ANTHROPIC_BASE_URL"] = f"https://127.0.0.1:{server.server_port}"
        assert "mismatch" in flow.run(MARK, exit=1)["error"]
        assert server.calls == 3


def test_a_connection_that_the_server_has_closed_is_not_used_again(flow):
    server = Counting(three_turns)
    server.RequestHandlerClass = type("Brief", (server.RequestHandlerClass,), {"timeout": 0.1})
    flow.write("import time\ndef mark(word: str): time.sleep(0.5)", "kit.py")
    with server:
        flow.env["ANTHROPIC_BASE_URL"] = server.url
        run = flow.run(MARK)
    assert (run["output"], server.connections) == ("end", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"", "hung up without an answer"),
        (b"SSH-2.0-server\r\n\r\n", "is not HTTP"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\ndata: {", "before its answer was complete"),
        (b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 502 Bad\r\n\r\n<html>down", "502: <html>down"),
    ],
)
def test_a_server_that_breaks_off_is_tried_again(flow, answer, said):
    with answering(answer) as (url, _):
        flow.env["ANTHROPIC_BASE_URL"] = url
        run = flow.run("prompt: go\nstop: {timeout: 1.5}", exit=3)
    first = flow.events(run, "model_failed")[0]
    assert said in first["error"] and first["retry_in"]


OK = b"HTTP/1.1 200 OK\r\n"
ANSWERS = {
    "a repeated length": OK + b"Content-Length: 2\r\ncontent-length: 2, 2\r\n\r\nhi",
    "both framings": OK
    + b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    "a trailer": OK + b"Transfer-Encoding: chunked\r\n\r\n2 \r\nhi\r\n0\r\nA: b\r\n\r\n",
    "a folded header": OK + b"A: b\r\n c\x7f\r\nContent-Length: 2\r\n\r\nhi",
    "bare line feeds": b"HTTP/1.0 200 OK\nA: b\n\nhi",
    "an interim answer": b"HTTP/1.0 100 Go on\r\n\r\nHTTP/1.2 200 OK\r\n\r\nhi",
    "more than was asked for": OK + b"Content-Length: 2\r\n\r\nhi, and more",
}


@pytest.mark.parametrize("form", ANSWERS)
def test_an_old_or_sloppy_servers_answer_is_read(here, form):
    with answering(ANSWERS[form]) as (url, _):
        tool = {"http": {"url": url}, "description": "Reads one page."}
        workflow = {"tools": {"get": tool}, "steps": {"a": {"call": "get"}}}
        result = flowengine.run(workflow)
    assert (result.error, result.output) == (None, "hi")


def test_a_last_event_needs_no_blank_line(flow):
    message = {"content": [text("hi")], "stop_reason": "end_turn", "usage": {"output_tokens": 1}}
    stream = "\n".join(f"data: {json.dumps(event)}\n" for event in stream_events(message))
    with answering(b"HTTP/1.1 200 OK\r\n\r\n" + stream.encode()) as (url, _):
        flow.env["ANTHROPIC_BASE_URL"] = url
        assert flow.run("prompt: go")["output"] == "hi"


def test_a_proxy_is_used(flow):
    with answering(b"HTTP/1.1 400 No\r\n\r\nfrom the proxy") as (url, requests):
        flow.env |= {"HTTP_PROXY": url, "ANTHROPIC_BASE_URL": "http://models.invalid"}
        assert "from the proxy" in flow.run("prompt: go", exit=1)["error"]
    assert requests[0].startswith(b"POST http://models.invalid/v1/messages ")


@contextmanager
def socks_proxy(port):
    """It leads every connection to this loopback port, and notes the hosts that were asked for."""
    hosts = []

    class Handler(BaseRequestHandler):
        def handle(self):
            client = self.request
            client.recv(3)
            client.sendall(b"\5\0")
            hosts.append(client.recv(300)[5:-2].decode())
            client.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                other = {client: server, server: client}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}", hosts
        proxy.shutdown()


def calling(binding):
    call = "t__ping" if binding.startswith("mcp") else "t"
    return f"tools: {{t: {{description: Ask., {binding}}}}}\nsteps: {{one: {{call: {call}}}}}"


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy_is_used(flow, api, scheme):
    api.play(say("through"))
    with socks_proxy(api.server_port) as (address, hosts):
        flow.env |= {"ALL_PROXY": f"{scheme}://{address}", "ANTHROPIC_BASE_URL": "http://m.invalid"}
        assert (flow.run("prompt: go")["output"], hosts) == ("through", ["m.invalid"])


@pytest.mark.parametrize("kind", ["http", pytest.param("mcp", marks=pytest.mark.servers)])
def test_a_tool_goes_through_a_socks_proxy_or_says_why_not(flow, kind):
    workflow = calling(f"{kind}: {{url: 'http://tool.invalid/'}}")
    with answering(b"HTTP/1.1 403 No\r\n\r\n") as (url, _):
        with socks_proxy(int(url.rpartition(":")[2])) as (address, hosts):
            flow.env["ALL_PROXY"] = f"socks5://{address}"
            assert "403" in flow.run(workflow, exit=1)["error"] and hosts[0] == "tool.invalid"
        flow.env["ALL_PROXY"] = url.replace("http", "socks5")
        assert "did not answer in SOCKS5" in flow.run(workflow, exit=1)["error"]
        flow.env["ALL_PROXY"] = url.replace("http://", "socks4://me:hunter2@")
        error = flow.run(workflow, exit=1)["error"]
    assert "ALL_PROXY begins with `socks4://`" in error and "hunter2" not in error


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has only one loopback address")
@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("127.0.0.2", "corp.example, 127.0.0.1/8", True),
        ("127.0.0.2", "127.0.0.4/30,fd00::/8,1/x", False),
        ("[::ffff:127.0.0.2]", "::ffff:0:0/96", True),
    ],
)
def test_no_proxy_takes_address_ranges(flow, host, no_proxy, is_direct):
    ok = b"HTTP/1.1 200 OK\r\n\r\n"
    with answering(ok) as (proxy, proxied), answering(ok, "127.0.0.2") as (url, _):
        flow.env |= {"HTTP_PROXY": proxy, "NO_PROXY": no_proxy}
        address = url.replace("127.0.0.2", host)
        flow.run(calling(f"http: {{url: '{address}'}}"), exit=None if "[" in host else 0)
    assert bool(proxied) != is_direct
