"""Checks of what a user says and of what an agent answers."""

from typing import Any, NamedTuple

from flowengine.compiler.plan import Agent, Guard
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, failure
from flowengine.runtime.tool_call import Caller, ToolCall
from flowengine.schemas import schema_errors
from flowengine.spec.workflow import Stage
from flowengine.templates import RenderError, Variables, holds, render_tree
from flowengine.text import one_line
from flowengine.trace.events import Cause, GuardChecked
from flowengine.values import as_text

_MAX_CAUSE = 2000


class Blocked(NamedTuple):
    reply: Any


class GuardChecks:
    def __init__(self, gate: Gate, caller: Caller, variables: Variables) -> None:
        self._gate, self._variables = gate, variables
        self._caller = caller._replace(is_model=False)

    async def check(
        self, agent: Agent, stage: Stage, at: str, text: str, is_prompt: bool = False
    ) -> Blocked | None:
        """`at` is the message or the turn. A guard that cannot decide raises."""
        for number, guard in enumerate(agent.guards_of(stage), 1):
            here, seen = f"{at}/guard{number}", {**self._variables, "text": text}
            if guard.use:
                seen["verdict"] = await self._verdict(guard, f"{here}/call1", text)
            blocked, place = self._blocks(guard, seen, f"{here}/call1"), guard.node.place
            checked = GuardChecked(at=here, stage=stage, place=str(place), blocked=blocked)
            checked.prompt = text if blocked and is_prompt else None
            self._gate.guard_checked(checked)
            if blocked:
                return Blocked(self._reply(agent, guard, seen))
        return None

    def _blocks(self, guard: Guard, seen: Variables, call: str) -> bool:
        try:
            return holds(guard.block_when, seen)
        except RenderError as error:  # A resume asks for another verdict, if that is safe.
            again = call if guard.use and guard.use.tool.spec.idempotent else None
            message = self._gate.scrubbed(error.message)
            raise failure(message, self._caller.scope.at, error.place, again) from None

    def _reply(self, agent: Agent, guard: Guard, seen: Variables) -> Any:
        reply = render_tree(guard.reply, seen)
        if agent.output is None:
            return as_text(reply)
        if found := schema_errors(reply, agent.output):
            message = f"the guard's `reply` does not fit `output`: {found[0]}"
            raise failure(message, self._caller.scope.at, (guard.node / "reply").key)
        return reply

    async def _verdict(self, guard: Guard, at: str, text: str) -> Any:
        assert guard.use
        gate, scope, place = self._gate, self._caller.scope, (guard.node / "call").place
        tools = await gate.offered(self._caller, [guard.use])
        name, arguments = next(iter(tools)), {Guard.argument_of(guard.use.tool): text}
        withheld, scope.withholds = scope.withholds, True
        try:
            result = await gate.call_tool(self._caller, ToolCall(at, name, arguments, tools, place))
        except Halt as halt:  # of a guard's agent. Its scopes hold this very object.
            halt.output = None
            if halt.reason == "allowed_stop_reasons" and (cause := halt.cause):
                halt.status, halt.reason = "failed", None
                halt.message = f"the guard `{name}` gave no verdict: {halt.message}"
                halt.cause = Cause(at=cause.at, owner=scope.at, place=str(place), call=cause.at)
            raise
        finally:
            scope.withholds = withheld
        if result.outcome != "ok":
            why = one_line(as_text(result.output), _MAX_CAUSE)
            raise failure(f"the guard `{name}` gave no verdict: {why}", scope.at, place, at)
        return result.output
