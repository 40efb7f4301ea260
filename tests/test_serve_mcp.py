"""`flow serve --mcp`, through the official client."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

import pytest
from support.driver import FLOW, wait_for
from support.served import write_workflows
from support.standin import call, say, text, use

pytestmark = pytest.mark.servers


@asynccontextmanager
async def connected(flow, *files, mode="auto"):
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    arguments = [*FLOW[1:], "serve", "--mcp", *files]
    server = StdioServerParameters(command=FLOW[0], args=arguments, env=flow.env, cwd=flow.folder)
    with open(flow.folder / "mcp.log", "w", encoding="utf-8") as log:
        async with Client(stdio_client(server, log), mode=mode, read_timeout_seconds=60) as client:
            yield client
    assert "Traceback" not in (flow.folder / "mcp.log").read_text(encoding="utf-8")


def send(server, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def greet(server):
    client = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    send(server, id=1, method="initialize", params={"protocolVersion": "2025-06-18", **client})
    assert json.loads(server.stdout.readline())["id"] == 1
    send(server, method="notifications/initialized")


def endings(flow):
    traces = flow.folder.glob(".flow/runs/*/trace.jsonl")
    events = [event for trace in traces for event in flow.events({"trace": trace}, "run_finished")]
    return [(event["status"], event.get("reason")) for event in events]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_workflow_is_a_tool(flow, mode):
    flow.api.play(call(use("ship", town="Oslo")), say("Take a coat."))
    progress = []

    async def note(done, total, message):
        progress.append(message)

    async def session():
        async with connected(flow, *write_workflows(flow, "ask", "typed"), mode=mode) as client:
            return (
                (await client.list_tools()).tools,
                await client.call_tool("ask", {"town": "Oslo"}, progress_callback=note),
                await client.call_tool("typed", {"count": 2}),
            )

    (ask, typed), answer, data = asyncio.run(session())
    assert (ask.name, ask.description) == ("ask", "Answer a question about a town.")
    assert ask.input_schema["required"] == ["town"]
    assert "count" in typed.output_schema["properties"]["output"]["properties"]
    assert (answer.is_error, answer.content[0].text) == (False, "Take a coat.")
    assert any("ship" in message for message in progress)
    assert data.structured_content["output"] == {"count": 2, "words": ["a", "b"]}
    assert json.loads(data.content[0].text) == data.structured_content["output"]
    assert flow.json("replay", answer.structured_content["run"])["output"] == "Take a coat."


def test_a_run_that_does_not_complete_says_why(flow):
    flow.api.script = lambda request: call(text("Still looking"), use("ship", town="Oslo"))

    async def session():
        async with connected(flow, *write_workflows(flow, "ask", "typed")) as client:
            calls = [("ask", {"town": "x"}), ("typed", {"count": 0}), ("ask", {"twon": "x"})]
            return [await client.call_tool(*each) for each in [*calls, ("asks", {})]]

    results = asyncio.run(session())
    stopped, failed, misspelt, unknown = (result.content[0].text for result in results)
    assert all(result.is_error for result in results)
    assert "stopped (max_turns)" in stopped
    assert "Still looking" in stopped
    assert "zero is too few" in failed
    assert "did you mean `town`" in misspelt
    assert "did you mean `ask`" in unknown
    assert len(endings(flow)) == 2


def test_a_person_decides_and_the_client_cannot(flow):
    async def session():
        async with connected(flow, *write_workflows(flow, "gated")) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["gated"]
            assert (await client.call_tool("gated", {"word": "w", "approve": True})).is_error
            result = await client.call_tool("gated", {"word": "w"})
            run = result.structured_content["run"]
            assert result.is_error
            assert f"flow resume {run}" in result.content[0].text
            assert not flow.effects()
            flow("resume", run, "--approve", exit=4)
            flow("resume", run, "--approve")
            return await client.read_resource(f"flow://runs/{run}")

    assert json.loads(asyncio.run(session()).contents[0].text)["output"] == "marked w2"


def test_a_cancelled_call_cancels_its_run(flow):
    async def session():
        async with connected(flow, *write_workflows(flow, "slow")) as client:
            calling = asyncio.create_task(client.call_tool("slow", {"word": "w"}))
            await asyncio.to_thread(wait_for, flow.effects)
            calling.cancel()
            return await asyncio.to_thread(wait_for, lambda: endings(flow))

    assert asyncio.run(session()) == [("interrupted", "cancelled")]


def test_a_client_that_leaves_cancels_its_run(flow):
    server = flow.start("serve", "--mcp", *write_workflows(flow, "slow"), stdin=subprocess.PIPE)
    greet(server)
    send(server, id=2, method="tools/call", params={"name": "slow", "arguments": {"word": "w"}})
    wait_for(flow.effects)
    server.communicate(timeout=30)
    assert endings(flow) == [("interrupted", "cancelled")]


def test_a_result_that_misses_its_annotation_still_arrives(flow):
    flow.write('def count() -> int:\n    """Count."""\n    return "many"', "liar.py")
    flow.write("tools: {count: {python: liar.py:count}}\nsteps: {count: {call: count}}")

    async def session():
        async with connected(flow, "w.yaml") as client:
            return await client.call_tool("w", {})

    assert asyncio.run(session()).content[0].text == "many"


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_standard_output_holds_the_protocol_alone(flow, ending):
    flow.write(
        '''
        import os, sys
        print("noise at import")

        def noisy() -> str:
            """Print in every way, and read what the client sends."""
            print("noise from print")
            os.write(1, b"noise from a child")
            return f"read {sys.stdin.read()!r}"
        ''',
        "noisy.py",
    )
    flow.write("tools: {noisy: {python: noisy.py:noisy}}\nsteps: {go: {call: noisy}}")
    server = flow.start("serve", "--mcp", "w.yaml", stdin=subprocess.PIPE)
    greet(server)
    send(server, id=2, method="tools/call", params={"name": "w"})
    answer = json.loads(server.stdout.readline())
    assert answer["result"]["content"][0]["text"] == "read ''"
    if ending == "terminate":
        server.terminate()
        server.wait(30)
    out, err = server.communicate(timeout=30)
    assert (server.returncode, out, err.count("noise")) == (0, "", 3)
