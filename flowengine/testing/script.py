"""A model whose replies are written in the test file."""

from typing import NamedTuple

from flowengine.compiler.given_inputs import as_written
from flowengine.compiler.plan import TRANSFER
from flowengine.providers.base import Reply, Request
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.source import Place
from flowengine.testing.failures import Failures, shown
from flowengine.testing.spec import ReplySpec, items, written
from flowengine.testing.targets import Targets, closest_path
from flowengine.text import counted, listed
from flowengine.trace.state import RunState
from flowengine.values import Json, as_text, encode

_BYTES_PER_TOKEN = 4
_EVERY_AGENT = ""


class ScriptedReply(NamedTuple):
    content: list[Json]
    stop_reason: str
    sees: list[str]
    node: YamlNode


class Script(NamedTuple):
    parts: dict[str, list[ScriptedReply]]  # by a step's path
    node: YamlNode

    @property
    def tools(self) -> list[str]:
        blocks = (block for part in self.parts.values() for line in part for block in line.content)
        return [block["name"] for block in blocks if block["type"] == "tool_use"]


def read_script(node: YamlNode, targets: Targets) -> Script:
    if isinstance(node.value, dict):
        for path, part in node.entries():
            targets.step(path, part.key, "agent")
        parts = dict(node.entries())
    else:
        parts = {_EVERY_AGENT: node}
        agents = targets.plan.agents
        if items(node) and not any(len(agent.team) == len(agents) for agent in agents) and agents:
            hint = "put each list of replies under its step, as in `STEP: [REPLY]`"
            targets.problems.error(node.key, "this workflow has several agents", hint)
    lines = {
        path: [_read_reply(item, targets) for item in items(part)] for path, part in parts.items()
    }
    return Script(lines, node)


def _read_reply(node: YamlNode, targets: Targets) -> ScriptedReply:
    if not isinstance(node.value, dict | list | None):
        return ScriptedReply([{"type": "text", "text": written(node)}], "end_turn", [], node)
    spec = parse(ReplySpec, node, targets.problems) or ReplySpec()
    text = spec.text
    if (node / "output").exists:
        if text is not None:
            message = "a reply has `text` or `output`, not both"
            targets.problems.error((node / "output").key, message)
        text = encode(spec.output).decode()
    content: list[Json] = [] if text is None else [{"type": "text", "text": text}]
    for call in filter(None, map(targets.call, items(node / "call"))):
        shape = targets.arguments(call.tool)
        arguments = as_written(call.arguments.parsed, shape) if call.arguments else {}
        content.append({"type": "tool_use", "name": call.tool, "input": arguments})
    if spec.handoff is not None and targets.agent(spec.handoff, (node / "handoff").place):
        content.append({"type": "tool_use", "name": TRANSFER + spec.handoff, "input": {}})
    reason = spec.stop_reason or ("tool_use" if spec.call or spec.handoff else "end_turn")
    return ScriptedReply(content, reason, spec.sees, node)


class ScriptedModel:
    def __init__(self, script: Script, failures: Failures, before: RunState | None = None) -> None:
        """`before` is a run that goes on. Its script may be the whole, or only what is to come."""
        self._script, self._failures, self._before = script, failures, before or RunState()
        self._used = dict.fromkeys(script.parts, 0)

    async def __call__(self, at: str, request: Request) -> Reply:
        step, _, turn = at.rpartition("/turn")
        path = closest_path(self._script.parts, step) or _EVERY_AGENT
        lines, seen = self._script.parts.get(path, []), _text_of(request.messages[-1]["content"])
        number = int(turn) - self._turns_left_out(step, lines)
        if number > len(lines):
            has = f"has nothing for `{step}`"
            if lines:
                has = f"ends after {counted(len(lines), 'turn')}"
            place = (self._script.node / path).key
            message = f"the run asks for `{at}`, and the script {has}"
            raise self._failures.halt(place, message, f"the model was sent: {shown(seen)}")
        line = lines[number - 1]
        self._used[path] = max(self._used[path], number)
        if unseen := [text for text in line.sees if text not in seen]:
            message = f"the model does not see {listed(unseen)} at `{at}`"
            raise self._failures.halt((line.node / "sees").key, message, f"it sees: {shown(seen)}")
        return _reply(line, turn, request)

    def _turns_left_out(self, step: str, lines: list[ScriptedReply]) -> int:
        recorded: list[list[Json]] = []
        while turn := self._before[f"{step}/turn{len(recorded) + 1}"].turn:
            blocks = turn.reply.content
            recorded.append([{k: v for k, v in block.items() if k != "id"} for block in blocks])
        # One that is used up may be a new answer in the same words, but must repeat no call.
        calls = any(block["type"] == "tool_use" for content in recorded for block in content)
        is_whole = len(lines) + calls > len(recorded) and all(
            line.content == content for line, content in zip(lines, recorded, strict=False)
        )
        return 0 if is_whole else len(recorded)

    def unused(self) -> list[Place]:
        """The first reply of each part that the run never asked for."""
        parts = self._script.parts.items()
        return [line.node.place for path, lines in parts for line in lines[self._used[path] :][:1]]


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    parts = (block.get("text") or _text_of(block.get("content", "")) for block in content)
    return "\n".join(map(as_text, parts))


def _reply(line: ScriptedReply, turn: str, request: Request) -> Reply:
    """Usage is estimated, so that budgets and `max_tokens` act on a script as on a model."""
    content = [
        block | {"id": f"script_{turn}_{at}"} if block["type"] == "tool_use" else block
        for at, block in enumerate(line.content)
    ]
    sent = len(encode([request.system, request.tools])) + sum(map(len, request.encoded_messages))
    wanted = len(encode(content)) // _BYTES_PER_TOKEN
    output = min(wanted, request.max_tokens)
    usage = {"input_tokens": sent // _BYTES_PER_TOKEN, "output_tokens": output}
    reason = "max_tokens" if wanted > request.max_tokens else line.stop_reason
    return Reply(content, reason, usage, {"model": "script"})
