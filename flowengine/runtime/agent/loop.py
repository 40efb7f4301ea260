"""The agent loop: ask, look at `stop_reason`, run the tools, append, again."""

import json
import re
from functools import partial
from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent
from flowengine.runtime.agent.attachments import attachments
from flowengine.runtime.agent.call_order import CallOrder
from flowengine.runtime.branches import map_concurrently
from flowengine.runtime.conversation import Conversation
from flowengine.runtime.gate.models import ModelCalls
from flowengine.runtime.gate.tools import Offered, ToolCalls
from flowengine.runtime.halts import Halt, failure, limit_reached
from flowengine.schemas import schema_errors, without_pinned
from flowengine.templates import Variables
from flowengine.text import counted, listed, one_line
from flowengine.trace.events import ModelReply, ToolFinished
from flowengine.trace.requests import reply_text
from flowengine.values import Json, decode, encode

_MAX_CORRECTIONS = 2
_MAX_CALLS_AT_ONCE = 256
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)


class StepResult(NamedTuple):
    output: Any
    reason: str | None = None  # the limit that was wrapped up
    errors: list[Json] | None = None  # of a `for_each`


async def run_agent(agent: Agent, calls: ToolCalls, variables: Variables) -> StepResult:
    gate, scope = calls.gate, calls.scope
    tools = await calls.offered(agent.tools)
    system = agent.system.text(variables) if agent.system else ""
    definitions = [as_offered(offered) for offered in tools.values()]
    conversation = Conversation(agent, system if system.strip() else None, definitions)
    text = agent.prompt.text(variables) if agent.prompt else await gate.next_message(scope, 1, None)
    if text is None:
        return StepResult(None)
    if not text.strip():
        raise failure("the prompt came out empty", scope.at, agent.nodes["prompt"].key)
    if agent.output is not None and conversation.format is None:
        text += (
            f"\n\nAnswer with JSON alone, which fits this JSON Schema: {json.dumps(agent.output)}"
        )
    conversation.say(text, attachments(agent, gate, scope, variables))
    loop, messages = _Loop(conversation, calls, tools), 1
    scope.wraps_up = loop.model.planner.wraps
    try:
        while True:
            messages += 1
            try:
                outcome = await loop.answer()
            except Halt as halt:  # After a refusal, a user may put it another way.
                if halt.reason != "allowed_stop_reasons" or not gate.has_message(scope, messages):
                    raise
                outcome = StepResult(None)
            if not (text := await gate.next_message(scope, messages, outcome.output)):
                return outcome
            conversation.say(text)
    finally:
        loop.model.close()


def as_offered(offered: Offered) -> Json:
    """A tool exactly as the model sees it."""
    tool, definition = offered
    if definition.server:
        return definition.server
    schema = without_pinned(definition.input_schema, tool.pinned)
    return {"name": definition.name, "description": definition.description, "input_schema": schema}


class _Loop:
    def __init__(self, conversation: Conversation, calls: ToolCalls, tools: dict[str, Offered]):
        self.conversation, self.calls, self.tools = conversation, calls, tools
        self.agent, self.scope, self.limits = conversation.agent, calls.scope, calls.scope.limits
        self.model = ModelCalls(calls.gate, calls.scope, conversation)
        self.place = self.agent.nodes[""].key
        self.turn = 0
        self._last_round: Any = None
        self._repeats = self._corrections = 0

    async def answer(self) -> StepResult:
        """Take turns until the user's last message is answered."""
        wraps, wrap_up = self.model.planner.wraps, None
        self._repeats = self._corrections = 0
        content: list[Json] = []  # of one reply, with its parts before a pause
        for turns_left in reversed(range(self.limits["max_turns"].value)):
            self.turn += 1
            if wraps and not turns_left:
                wrap_up = wrap_up or "max_turns"
            request, reply = await self.model.ask(f"{self.scope.at}/turn{self.turn}", wrap_up)
            self.conversation.add_reply(reply, request.model)
            wrap_up, content = request.wrap_up, content + reply.content
            uses = [block for block in reply.content if block.get("type") == "tool_use"]
            if reply.stop_reason == "tool_use" and uses:
                if wrap_up or not turns_left:
                    raise self._out_of(wrap_up or "max_turns", reply)
                if self._is_stuck(await self._run_tools(uses, reply.at)):
                    if not wraps:
                        raise self._out_of("max_repeats", reply)
                    wrap_up = "max_repeats"
            elif self._is_pause(reply):
                continue
            else:
                self._check_reason(reply)
                if (answer := self._read_answer(content, reply.at)) is not None:
                    return answer._replace(reason=wrap_up)
            content = []
        raise self._out_of("max_turns", reply)

    async def _run_tools(self, uses: list[Json], turn: str) -> list[ToolFinished]:
        called = [self.tools.get(use["name"]) for use in uses]
        order = CallOrder([offered is None or offered.tool.is_concurrent for offered in called])

        async def run(index: int, use: Json) -> ToolFinished:
            at, offered, result = f"{turn}/call{index + 1}", called[index], None
            place = offered.tool.node.key if offered else self.place
            its_turn = partial(order.wait, index)
            try:
                result = await self.calls.call(
                    at, use["name"], use["input"], self.tools, place, its_turn
                )
            finally:
                order.end(index, result is not None)
            return result

        results = await map_concurrently(run, uses, _MAX_CALLS_AT_ONCE)
        gate, next_turn = self.calls.gate, f"{self.scope.at}/turn{self.turn + 1}"
        if gate.own.was_changed and not gate.own[next_turn].turn:
            results = [self.calls.cut_anew(result, self.tools) for result in results]
        self.conversation.add_results([(u["id"], r) for u, r in zip(uses, results, strict=True)])
        return results

    def _is_stuck(self, results: list[ToolFinished]) -> bool:
        this_round = sorted(
            ((result.digest, result.output, result.blocks) for result in results),
            key=lambda call: call[0],
        )
        self._repeats = self._repeats + 1 if this_round == self._last_round else 1
        self._last_round = this_round
        most = self.limits["max_repeats"].value
        return most is not None and self._repeats >= most

    def _is_pause(self, reply: ModelReply) -> bool:
        """A `pause_after_compaction` holds no answer, so allowing it is asking to go on."""
        if reply.stop_reason == "compaction" and not reply_text(reply.content):
            is_allowed = "compaction" in self.limits["allowed_stop_reasons"].value
            return is_allowed and "context_management" in self.agent.params
        return reply.stop_reason == "pause_turn"

    def _check_reason(self, reply: ModelReply) -> None:
        key, reason, agent = "allowed_stop_reasons", reply.stop_reason, self.agent
        allowed = self.limits[key]
        if reason in allowed.value and reason != "tool_use":
            return
        message = f"`{reply.at}` ended with `{reason}`, and `{key}` has {listed(allowed.value)}"
        if reason == "tool_use":
            message = f"`{reply.at}` ended with `tool_use` but called no tool, so `{key}` stops it"
        details = reply.details.get("stop_details")
        if isinstance(details, dict) and (
            why := details.get("explanation") or details.get("category")
        ):
            message += f". The API says: {one_line(str(why), 300)}"
        halt = limit_reached(key, allowed, message, reply.at, self.scope.at, self.place)
        if reason == "max_tokens" and halt.cause:
            path = (agent.nodes.get("max_tokens") or agent.nodes[""] / "max_tokens").dotted
            file = "" if agent.file == self.calls.gate.plan.root.file else f"{agent.file}:"
            halt.cause.setting = f"{file}{path}={agent.max_tokens * 2}"
        elif reason and reason != "tool_use" and halt.cause:
            halt.cause.setting = f"{allowed.setting}={encode([*allowed.value, reason]).decode()}"
        raise halt

    def _read_answer(self, content: list[Json], turn: str) -> StepResult | None:
        """The answer; None after telling the model how it misses the schema."""
        text, schema = reply_text(content), self.agent.output
        if schema is None:
            return StepResult(text)
        ran_at = [at for at, block in enumerate(content) if "tool_use_id" in block]
        text = reply_text(content[max(ran_at, default=0) :])  # after any server tool
        try:
            value = decode(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
            problem = "; ".join(map(str, schema_errors(value, schema)))
        except ValueError as error:
            problem = f"it is not JSON: {error}"
        if not problem:
            return StepResult(value)
        self._corrections += 1
        if self._corrections > _MAX_CORRECTIONS:
            message = (
                f"the answer still misses `output` after {_MAX_CORRECTIONS} corrections: {problem}"
            )
            raise failure(message, self.scope.at, self.agent.nodes["output"].key, turn)
        self.conversation.say(
            f"That answer does not fit the JSON Schema: {problem}. Answer again, with the JSON alone."
        )
        self.conversation.correcting = True
        return None

    def _out_of(self, key: str, reply: ModelReply) -> Halt:
        limit, step = self.limits[key], self.scope.at
        message = f"`{step}` asked for tools in its wrap-up for `{key}`"
        if key == "max_turns":
            message = (
                f"`{step}` reached `max_turns`: no answer after {counted(limit.value, 'turn')}"
            )
        elif key == "max_repeats":
            same = f"the same calls gave the same results {counted(limit.value, 'turn')} in a row"
            message = f"`{step}` reached `max_repeats`: {same}"
        owner = next((b.owner for b in reversed(self.scope.budgets) if b.key == key), step)
        return limit_reached(key, limit, message, reply.at, owner, self.place)
