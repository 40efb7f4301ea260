"""Against public servers, which `.ci/mcp-servers.sh` installs once."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from support.driver import ROOT, wait_for
from support.standin import call, say, use
from support.tooling import SECRET, Site, agent, last_results, one_turn, repository

pytestmark = pytest.mark.servers

# server-everything takes no host, and would listen on every interface.
ON_LOOPBACK = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log("port", this.address().port));
};
"""
SDK_SERVER = '''
import socket, sys, uvicorn
from mcp.server import MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

if sys.argv[1:] == []:
    server.run()
    sys.exit()
app = server.sse_app() if sys.argv[2] == "sse" else server.streamable_http_app()

async def guarded(scope, receive, send):
    if scope["type"] == "http" and (b"x-key", sys.argv[1].encode()) not in scope["headers"]:
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})
    await app(scope, receive, send)

listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])
'''


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    from filelock import FileLock

    with FileLock(tmp_path_factory.getbasetemp().parent / "mcp-servers.lock"):
        return subprocess.check_output(["sh", ROOT / ".ci/mcp-servers.sh"], text=True).strip()


@pytest.fixture(autouse=True)
def on_path(flow, programs):
    flow.env["PATH"] = programs + os.pathsep + flow.env["PATH"]


def serve(flow, *command):
    """Start a server that prints its port, and give its URL."""
    log = flow.folder / "server.log"
    with log.open("w") as out:
        flow.children.append(subprocess.Popen(command, env=flow.env, stdout=out, stderr=out))
    lines = wait_for(lambda: [x for x in log.read_text().splitlines() if x.startswith("port ")], 60)
    assert {c.laddr.ip for c in psutil.Process(flow.children[-1].pid).net_connections()} == {
        "127.0.0.1"
    }
    return f"http://127.0.0.1:{lines[0].split()[1]}/mcp"


def running_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [process.info for process in found if process.info["cwd"] == str(folder)]


def test_the_history_example_reads_a_repository_through_mcp_server_git(flow, api):
    repository(flow, {"price.py": "rate = 2\n"})
    uses = [use("repo__git_log", max_count=1), use("repo__git_show", revision="nowhere")]
    api.play(call(*uses, use("repo__git_reset")), say("It sets the rate."))
    assert flow.json("run", ROOT / "workflows/history.yaml")["output"] == "It sets the rate."
    names = [tool["name"] for tool in api.requests[0]["tools"]]
    assert names == ["repo__git_log", "repo__git_show", "repo__git_status"]
    log, show, reset = last_results(api)
    assert "Make the change" in log.text and not log.failed
    assert show.failed and reset.failed and "There is no tool" in reset.text
    assert running_in(flow.folder) == []
    flow.env["PATH"] = ""
    assert flow.json("replay", "last")["output"] == "It sets the rate."


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_server_everything(flow, programs, transport):
    where = "command: [mcp-server-everything, stdio]"
    if transport == "http":
        preload, program = (
            flow.write(ON_LOOPBACK, "loopback.cjs"),
            f"{programs}/mcp-server-everything",
        )
        where = f"url: '{serve(flow, 'node', '--require', preload, program, 'streamableHttp')}'"
    echo, total, image, weather, links, resource = one_turn(
        flow,
        agent(f"all: {{mcp: {{{where}}}}}"),
        use("all__echo", message="héllo\u2028there"),
        use("all__get-sum", a=2, b=3),
        use("all__get-tiny-image"),
        use("all__get-structured-content", location="Chicago"),
        use("all__get-resource-links", count=1),
        use("all__get-resource-reference"),
    )
    assert echo.text == "Echo: héllo\u2028there" and "5" in total.text
    assert image.raw[1]["source"]["media_type"] == "image/png"
    assert "temperature" in json.loads(weather.text)
    assert "[resource_link" in links.text and "[resource demo://" in resource.text

    slow = use("all__trigger-long-running-operation", duration=600, steps=1)
    flow.api.play(call(slow), call(use("all__echo", message="still here")), say("ok"))
    flow.run(agent(f"all: {{mcp: {{{where}}}, timeout: 10}}"))
    assert "timed out" in json.dumps(flow.api.requests[-2]["messages"][-1])
    assert last_results(flow.api)[0].text == "Echo: still here"
    assert running_in(flow.folder) == []


@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_the_sdks_own_server_on_each_transport(flow, path):
    script = flow.write(SDK_SERVER, "sums.py")
    url = serve(flow, sys.executable, script, SECRET, path).removesuffix("mcp") + path
    workflow = f"""
        secrets: [TOKEN]
        tools:
          near: {{mcp: {{command: {json.dumps([sys.executable, "sums.py"])}}}}}
          far: {{mcp: {{url: "{url}", headers: {{X-Key: "{{{{ secrets.TOKEN }}}}"}}}}}}
        steps:
          one: {{call: near__add, with: {{a: 1, b: 2}}}}
          two: {{call: far__add, with: {{a: "{{{{ steps.one.output }}}}", b: 4}}}}
    """
    flow.env["TOKEN"] = "a-wrong-one"
    assert "HTTP 401" in flow.run(workflow, exit=1)["error"]
    flow.env["TOKEN"] = SECRET
    assert flow.json("resume", "last")["output"] == 7
    flow.close()
    assert "cannot reach `far`" in flow("validate", "w.yaml", "--connect", exit=2).stderr


def test_a_redirect_carries_no_header_to_another_host(flow):
    flow.env["TOKEN"] = SECRET
    with Site() as site, Site() as other:
        site.answer = lambda seen: (307, {"location": f"{other.url}/mcp"}, b"")
        headers = '{X-Key: "{{ secrets.TOKEN }}"}'
        bound = f"s: {{mcp: {{url: '{site.url}/mcp', headers: {headers}}}}}"
        assert "not followed" in flow.run(agent(bound, "secrets: [TOKEN]"), exit=1)["error"]
    assert site.seen[0].headers["x-key"] == SECRET and other.seen == []
