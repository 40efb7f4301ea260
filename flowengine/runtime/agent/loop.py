"""The agent loop: ask, look at `stop_reason`, run the tools, append, again."""

from contextlib import closing
from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent, Limit
from flowengine.runtime.agent import stop_reasons
from flowengine.runtime.agent.context import ContextKeeper
from flowengine.runtime.agent.guards import GuardChecks
from flowengine.runtime.agent.handoffs import Briefing, brief
from flowengine.runtime.agent.output import read_answer, with_schema
from flowengine.runtime.agent.turn_calls import run_calls
from flowengine.runtime.attachments import files_of
from flowengine.runtime.conversation import Conversation, Segment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, failure, limit_reached
from flowengine.runtime.tool_call import Caller, ToolCall
from flowengine.templates import Variables
from flowengine.text import counted
from flowengine.trace.events import Answered, ModelReply, ToolFinished
from flowengine.values import Json, as_text

_MAX_CORRECTIONS = 2


class StepResult(NamedTuple):
    output: Any
    reason: str | None = None  # the limit that was wrapped up, or `guard`
    errors: list[Json] | None = None  # of a `for_each`


async def run_agent(gate: Gate, agent: Agent, caller: Caller, variables: Variables) -> StepResult:
    scope, briefing = caller.scope, await brief(gate, caller, agent, variables)
    text = agent.prompt.text(variables) if agent.prompt else await gate.next_message(scope, 1, None)
    if text is None:
        return StepResult(None)
    if not text.strip():
        raise failure("the prompt came out empty", scope.at, agent.nodes["prompt"].key)
    scope.wraps_up = scope.limits["on_limit"].value == "wrap_up" and bool(briefing.definitions)
    loop = _Loop(gate, caller, variables, agent, briefing)
    with closing(loop.models):
        while True:
            scope.forget_text()
            try:
                result = await loop.take(text) or await loop.answer()
            except Halt as halt:  # After a refusal, a user may put it another way.
                is_refusal = halt.reason == "allowed_stop_reasons"
                if not (is_refusal and gate.has_message(scope, loop.messages + 1)):
                    raise
                result = StepResult(None)
            if not (text := await gate.next_message(scope, loop.messages + 1, result.output)):
                return result


class _Loop:
    def __init__(
        self, gate: Gate, caller: Caller, variables: Variables, agent: Agent, briefing: Briefing
    ) -> None:
        self.gate, self.caller, self.variables, self.briefing = gate, caller, variables, briefing
        self.scope, self.limits = caller.scope, caller.scope.limits
        self.conversation = Conversation(agent, briefing.system, briefing.definitions)
        self.models, self.place = gate.model_calls(self.scope), agent.nodes[""].key
        self.context = ContextKeeper(gate, self.models, self.scope, self.conversation)
        self.guards = GuardChecks(gate, caller, variables)
        self.scope.withholds = bool(agent.guards_of("output"))
        self.messages = 0  # of the user
        self._has_prompt = agent.prompt is not None
        self._last_round: Any = None
        self._repeats = self._corrections = 0

    @property
    def segment(self) -> Segment:
        return self.conversation.segment

    @property
    def agent(self) -> Agent:
        return self.segment.agent

    async def take(self, text: str) -> StepResult | None:
        """Add a user's message to the conversation, or give the reply of a guard that blocks it."""
        self.messages += 1
        at, agent = f"{self.scope.at}/message{self.messages}", self.agent
        is_prompt = self.messages == 1 and agent.prompt is not None
        if blocked := await self.guards.check(agent, "input", at, text, is_prompt):
            return self._told(at, StepResult(blocked.reply, "guard"), is_unstreamed=True)
        if self.conversation.has_task:
            self.conversation.say(text)
            return None
        entries = [files_of(agent, path, self.variables) for path in agent.attach]
        blocks = [self.gate.read_file(self.scope, file) for files in entries for file in files]
        self.segment.attached = [len(files) for files in entries]
        self.conversation.say(with_schema(text, self.segment), blocks)
        return None

    async def answer(self) -> StepResult:
        """Take turns until the user's last message is answered."""
        wraps, wrap_up, takes_messages = self.scope.wraps_up, None, True
        self._repeats = self._corrections = 0
        self.segment.model = self.agent.model
        parts: list[ModelReply] = []  # one reply, with its parts before a pause
        for turns_left in reversed(range(self.limits["max_turns"].value)):
            if wraps and not turns_left:
                wrap_up = wrap_up or "max_turns"
            if takes_messages and not parts:
                await self._take_new_messages()
            # A wrap-up reads no message from the cache, and nor does an agent that takes over.
            has_next_turn = bool(self.briefing.tools) and turns_left > wraps
            self.segment.goes_on = has_next_turn or self.messages > 1 or not self._has_prompt
            turn = await self.context.ask_model(wrap_up)
            request, reply = turn
            if turns_left and self.context.takes_back(turn):
                continue
            self.conversation.add_turn(turn)
            wrap_up, parts = request.wrap_up, [*parts, reply]
            takes_messages = not stop_reasons.has_open_server_call(reply)
            stop_reasons.check_answerable(reply, self.agent, self.scope)
            uses = [block for block in reply.content if block.get("type") == "tool_use"]
            if reply.stop_reason == "tool_use" and uses:
                if wrap_up or not turns_left:
                    raise self._out_of(wrap_up or "max_turns", reply)
                if self._is_stuck(await self._run_tools(uses, reply.at)):
                    if not wraps:
                        raise self._out_of("max_repeats", reply)
                    wrap_up = "max_repeats"
            elif stop_reasons.is_pause(reply, self.agent, self.scope):
                continue
            else:
                stop_reasons.check_allowed(reply, self.agent, self.scope, self.gate.root_file)
                if (answer := self._read_answer(parts, reply.at)) is not None:
                    return await self._guarded(answer._replace(reason=wrap_up), parts)
            parts = []
        raise self._out_of("max_turns", reply)

    async def _take_new_messages(self) -> None:
        """One that a guard blocks gets its reply, and the work on the earlier ones goes on."""
        turn = self.context.next_turn
        while text := self.gate.message_before(self.scope, self.messages + 1, turn):
            await self.take(text)

    async def _guarded(self, answer: StepResult, parts: list[ModelReply]) -> StepResult:
        turn = parts[-1].at
        if self.agent.output_judges:
            self.models.release_reserve()
        if blocked := await self.guards.check(self.agent, "output", turn, as_text(answer.output)):
            answer = StepResult(blocked.reply, "guard")
            self.segment.replace_answer(as_text(blocked.reply), len(parts))
        return self._told(turn, answer, is_unstreamed=self.scope.withholds)

    def _told(self, at: str, answer: StepResult, is_unstreamed: bool) -> StepResult:
        told = Answered(at=at, output=answer.output, reason=answer.reason)
        told.is_unstreamed = is_unstreamed
        self.gate.answered(self.scope, told)
        return answer

    async def _run_tools(self, uses: list[Json], turn: str) -> list[ToolFinished]:
        """A hand-off comes last, so the turn's other calls are still those of the agent before."""
        (_, _, tools, transfers), calls = self.briefing, []
        for number, use in enumerate(uses, 1):
            offered = tools.get(use["name"])
            place = offered.tool.node.key if offered else self.place
            calls.append(ToolCall(f"{turn}/call{number}", use["name"], use["input"], tools, place))
        own = [call for call in calls if call.name not in transfers]
        results = dict(
            zip((c.at for c in own), await run_calls(self.gate, self.caller, own), strict=True)
        )
        next_turn, room = self.context.next_turn, self.segment.media_room
        target: str | None = None
        for call in calls:
            if call.name in transfers:
                results[call.at] = self.gate.hand_off(call, transfers[call.name], taken_by=target)
                target = target or transfers[call.name]
            else:
                results[call.at] = self.gate.as_sent(results[call.at], call, next_turn, room)
        in_order = [results[call.at] for call in calls]
        self.segment.add_results([(u["id"], r) for u, r in zip(uses, in_order, strict=True)])
        if target:
            await self._hand_off(self.agent.handoffs[target])
        return in_order

    async def _hand_off(self, agent: Agent) -> None:
        self.briefing = await brief(self.gate, self.caller, agent, self.variables)
        self.conversation.hand_off(agent, self.briefing.system, self.briefing.definitions)
        self.scope.withholds = bool(agent.guards_of("output"))

    def _is_stuck(self, results: list[ToolFinished]) -> bool:
        in_order = sorted(results, key=lambda result: result.digest)
        this_round = [(result.digest, result.output, result.blocks) for result in in_order]
        self._repeats = self._repeats + 1 if this_round == self._last_round else 1
        self._last_round = this_round
        limit = self.limits["max_repeats"].value
        return limit is not None and self._repeats >= limit

    def _read_answer(self, parts: list[ModelReply], turn: str) -> StepResult | None:
        """The answer; None after telling the model where it does not fit the schema."""
        try:
            answer = read_answer(parts, self.agent.output)
        except ValueError as error:
            problem: str | None = str(error)
        else:
            if not (problem := self.gate.problem_with(self.scope, turn, answer)):
                return StepResult(answer)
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
        return limit_reached(key, limit, message, reply.at, owner)
