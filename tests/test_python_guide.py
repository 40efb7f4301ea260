"""The service of docs/python.md, from a wheel outside the checkout, and the API's types."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest
from support.driver import ROOT
from support.guide import guide_files
from support.standin import call, say, use

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")

    def uv(*arguments):
        subprocess.run(["uv", *map(str, arguments)], check=True, capture_output=True)

    uv("build", "--wheel", "--out-dir", folder, ROOT)
    uv("venv", folder / "venv")
    (wheel,) = folder.glob("*.whl")
    uv("pip", "install", "--python", folder / "venv", wheel, "fastapi", "uvicorn", "pytest")
    (scripts,) = (path for name in ("bin", "Scripts") if (path := folder / "venv" / name).exists())
    return shutil.which("python", path=scripts)


@pytest.fixture
def guide(flow):
    for name, text in guide_files().items():
        flow.write(text, name, head="")
    return flow


def test_the_service_streams_and_takes_an_approval_in_a_later_request(guide, api, python):
    api.play(
        call(use("list_orders")),
        say("Your order A-17 is lost. " * 5),
        call(use("refund", order="A-17")),
        say("It is refunded."),
    )
    server = subprocess.Popen(
        [python, "-m", "uvicorn", "service:app", "--port", "0"],
        cwd=guide.folder,
        env=guide.env | {"STAFF_TOKEN": "staff-token"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    guide.children.append(server)
    url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:

        def chat(message, session="session-1"):
            answer = client.post("/chat", json={"message": message}, headers={"session": session})
            return answer.status_code, [json.loads(line) for line in answer.text.splitlines()]

        assert chat("Hello", session="other")[0] == 401
        *deltas, result = chat("Where is it?")[1]
        assert len(deltas) > 1 and result["status"] == "completed"
        assert "".join(delta["text"] for delta in deltas) == "Your order A-17 is lost. " * 5
        assert '"A-17": "lost"'.replace(" ", "") in json.dumps(api.requests[1]).replace(
            "\\", ""
        ).replace(" ", "")

        (waiting,) = chat("Refund it.")[1]
        route, body = f"/runs/{waiting['run']}/approve", {"at": "main/turn1/call1"}
        assert client.post(route, json=body, headers={"token": "guess"}).status_code == 403
        first, second = (
            client.post(route, json=body, headers={"token": "staff-token"}) for _ in range(2)
        )
    assert first.json() == {"status": "completed", "answer": "It is refunded."}
    assert second.status_code == 409 and api.calls == 4
    assert b"C-1" not in guide.stored()
    assert guide.json("replay", "last")["output"] == "It is refunded."


def test_its_unit_test_passes_with_no_key(guide, api, python):
    del guide.env["ANTHROPIC_API_KEY"]
    command = [python, "-m", "pytest", "-q", "test_shop.py"]
    done = subprocess.run(command, cwd=guide.folder, env=guide.env, capture_output=True, text=True)
    assert "1 passed" in done.stdout and api.calls == 0, done.stdout


TYPED = """
    import flowengine
    from pydantic import BaseModel

    class Answer(BaseModel):
        text: str

    def tool(context: flowengine.Context[Answer], bare: flowengine.Context) -> None:
        reveal_type(context.deps)  # typed.Answer

    async def main(result: flowengine.Result, loaded: flowengine.Workflow) -> None:
        workflow = flowengine.load("w.yaml", output=Answer, tools={"tool": tool})
        reveal_type(flowengine.run(workflow, {"a": 1}, deps=3).output)  # typed.Answer
        reveal_type((await flowengine.arun(workflow)).output)  # typed.Answer
        reveal_type(flowengine.run({}, output=list[int]).output)  # list[int]
        reveal_type(flowengine.run(workflow, output=int).output)  # int
        reveal_type(flowengine.resume(result, output=Answer).output)  # typed.Answer
        reveal_type((await flowengine.aresume("last", output=Answer)).output)  # typed.Answer
        reveal_type(flowengine.run("w.yaml").output)  # Any
        flowengine.run(workflow).output.txet  # error
        flowengine.run(workflow, dpes=3)  # error
        flowengine.load("w.yaml", ouptut=Answer)  # error
        await flowengine.aresume("last", aprove=True)  # error
        flowengine.stream(workflow, scirpt=[])  # error
        flowengine.rnu(workflow)  # error
        async for event in flowengine.stream_resume(result, say="more"):
            reveal_type(event)  # dict[str, Any]
"""


def test_the_types_are_real(guide, python):
    lines = guide.write(TYPED, "typed.py").read_text(encoding="utf-8").splitlines()
    expected = {n: line.partition("  # ")[2] for n, line in enumerate(lines, 1) if "  # " in line}
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python]
    files = ["typed.py", "service.py", "shop.py"]
    done = subprocess.run([*command, *files], cwd=guide.folder, capture_output=True, text=True)
    found = {}
    for file, line, kind in re.findall(
        r'^(\w+)\.py:(\d+): (error|note: Revealed type is ".*")', done.stdout, re.MULTILINE
    ):
        assert file == "typed", done.stdout
        found[int(line)] = kind.split('"')[1].replace("builtins.", "") if '"' in kind else kind
    assert found == expected, done.stdout
