"""The agent loop: ask, look at `stop_reason`, run the tools, append, again."""

from contextlib import closing
from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent, Limit
from flowengine.runtime.agent.context import ContextKeeper
from flowengine.runtime.agent.output import read_answer, with_schema
from flowengine.runtime.agent.turn_calls import run_calls
from flowengine.runtime.attachments import files_of
from flowengine.runtime.conversation import Conversation, Segment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, failure, limit_reached
from flowengine.runtime.tool_call import Caller, Offered, ToolCall
from flowengine.templates import Variables
from flowengine.text import counted, listed, one_line
from flowengine.trace.events import Answered, ModelReply, ToolFinished
from flowengine.trace.requests import reply_text
from flowengine.values import Json, encode

_MAX_CORRECTIONS = 2


class StepResult(NamedTuple):
    output: Any
    reason: str | None = None  # the limit that was wrapped up
    errors: list[Json] | None = None  # of a `for_each`


async def run_agent(gate: Gate, agent: Agent, caller: Caller, variables: Variables) -> StepResult:
    scope = caller.scope
    tools = await gate.offered(caller, agent.tools)
    system = agent.system.text(variables) if agent.system else ""
    definitions = [offered.as_seen() for offered in tools.values()]
    conversation = Conversation(agent, system if system.strip() else None, definitions)
    text = agent.prompt.text(variables) if agent.prompt else await gate.next_message(scope, 1, None)
    if text is None:
        return StepResult(None)
    if not text.strip():
        raise failure("the prompt came out empty", scope.at, agent.nodes["prompt"].key)
    files = [file for template in agent.attach for file in files_of(agent, template, variables)]
    task = with_schema(text, conversation.segment)
    conversation.say(task, [gate.read_file(scope, file) for file in files])
    scope.wraps_up = scope.limits["on_limit"].value == "wrap_up" and bool(tools)
    loop = _Loop(gate, caller, conversation, tools)
    with closing(loop.models):
        while True:
            try:
                result = await loop.answer()
            except Halt as halt:  # After a refusal, a user may put it another way.
                is_refusal = halt.reason == "allowed_stop_reasons"
                if not (is_refusal and gate.has_message(scope, loop.messages + 1)):
                    raise
                result = StepResult(None)
            loop.messages += 1
            if not (text := await gate.next_message(scope, loop.messages, result.output)):
                return result
            conversation.say(text)


class _Loop:
    def __init__(
        self, gate: Gate, caller: Caller, conversation: Conversation, tools: dict[str, Offered]
    ) -> None:
        self.gate, self.caller, self.conversation, self.tools = gate, caller, conversation, tools
        self.scope, self.limits = caller.scope, caller.scope.limits
        self.models, self.place = gate.model_calls(self.scope), self.agent.nodes[""].key
        self.context = ContextKeeper(gate, self.models, self.scope, conversation)
        self._last_round: Any = None
        self.messages = 1
        self._repeats = self._corrections = 0

    @property
    def segment(self) -> Segment:
        return self.conversation.segment

    @property
    def agent(self) -> Agent:
        return self.segment.agent

    async def answer(self) -> StepResult:
        """Take turns until the user's last message is answered."""
        wraps, wrap_up = self.scope.wraps_up, None
        self._repeats = self._corrections = 0
        parts: list[ModelReply] = []  # one reply, with its parts before a pause
        for turns_left in reversed(range(self.limits["max_turns"].value)):
            if wraps and not turns_left:
                wrap_up = wrap_up or "max_turns"
            while not parts and (
                text := self.gate.message_before(
                    self.scope, self.messages + 1, self.context.next_turn
                )
            ):
                self.messages += 1
                self.conversation.say(text)
            turn = await self.context.ask_model(wrap_up)
            request, reply = turn
            if turns_left and self.context.takes_back(turn):
                continue
            self.conversation.add_turn(turn)
            wrap_up, parts = request.wrap_up, [*parts, reply]
            self._check_answerable(reply)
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
                if (answer := self._read_answer(parts, reply.at)) is not None:
                    said = Answered(at=reply.at, output=answer.output, reason=wrap_up)
                    self.gate.answered(self.scope, said)
                    return answer._replace(reason=wrap_up)
            parts = []
        raise self._out_of("max_turns", reply)

    async def _run_tools(self, uses: list[Json], turn: str) -> list[ToolFinished]:
        calls = []
        for number, use in enumerate(uses, 1):
            offered = self.tools.get(use["name"])
            place = offered.tool.node.key if offered else self.place
            at = f"{turn}/call{number}"
            calls.append(ToolCall(at, use["name"], use["input"], self.tools, place))
        results = await run_calls(self.gate, self.caller, calls)
        pairs = zip(results, calls, strict=True)
        turn, room = self.context.next_turn, self.segment.media_room
        results = [self.gate.as_sent(result, call, turn, room) for result, call in pairs]
        self.segment.add_results([(u["id"], r) for u, r in zip(uses, results, strict=True)])
        return results

    def _is_stuck(self, results: list[ToolFinished]) -> bool:
        in_order = sorted(results, key=lambda result: result.digest)
        this_round = [(result.digest, result.output, result.blocks) for result in in_order]
        self._repeats = self._repeats + 1 if this_round == self._last_round else 1
        self._last_round = this_round
        limit = self.limits["max_repeats"].value
        return limit is not None and self._repeats >= limit

    def _is_pause(self, reply: ModelReply) -> bool:
        """A `pause_after_compaction` holds no answer, so allowing it is asking to go on."""
        if reply.stop_reason == "compaction" and not reply_text(reply.content):
            is_allowed = "compaction" in self.limits["allowed_stop_reasons"].value
            return is_allowed and "context_management" in self.agent.params
        return reply.stop_reason == "pause_turn"

    def _check_answerable(self, reply: ModelReply) -> None:
        if reply.stop_reason in ("end_turn", "tool_use") and reply.details.get("awaits"):
            message = (
                f"the model waits for an answer to {listed(reply.details['awaits'])}, which "
                "flowengine cannot give. Bind a tool of your own in place of that `server` tool, "
                "or give an MCP one `require_approval: never`"
            )
            place = self.agent.nodes.get("tools", self.agent.nodes[""]).key
            raise failure(message, self.scope.at, place, reply.at)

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
            file = "" if agent.file == self.gate.root_file else f"{agent.file}:"
            halt.cause.setting = f"{file}{path}={agent.max_tokens * 2}"
        elif reason and reason != "tool_use" and halt.cause:
            halt.cause.setting = f"{allowed.setting}={encode([*allowed.value, reason]).decode()}"
        raise halt

    def _read_answer(self, parts: list[ModelReply], turn: str) -> StepResult | None:
        """The answer; None after telling the model where it does not fit the schema."""
        try:
            return StepResult(read_answer(parts, self.agent.output))
        except ValueError as error:
            problem = str(error)
        self._corrections += 1
        if self._corrections > _MAX_CORRECTIONS:
            message = f"the answer still misses `output` after {_MAX_CORRECTIONS} corrections"
            raise failure(
                f"{message}: {problem}", self.scope.at, self.agent.nodes["output"].key, turn
            )
        again = "Answer again, with the JSON alone."
        self.segment.say(f"That answer does not fit the JSON Schema: {problem}. {again}")
        self.segment.correcting = True
        return None

    def _out_of(self, key: str, reply: ModelReply) -> Halt:
        step = self.scope.at
        message = f"`{step}` asked for tools in its wrap-up for `{key}`"
        if key == "context":
            return self.context.stop(message, reply.at, {})
        limit = self.limits.get(key, Limit(None, None, ""))  # A quota or a batch's is not there.
        if key == "max_turns":
            turns = counted(limit.value, "turn")
            message = f"`{step}` reached `max_turns`: no answer after {turns}"
        elif key == "max_repeats":
            same = f"the same calls gave the same results {counted(limit.value, 'turn')} in a row"
            message = f"`{step}` reached `max_repeats`: {same}"
        owner = next((b.owner for b in reversed(self.scope.budgets) if b.key == key), step)
        return limit_reached(key, limit, message, reply.at, owner, self.place)
