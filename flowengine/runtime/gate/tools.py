"""A tool call: checked, approved, recorded as started, run, and recorded as finished."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.bindings.base import (
    IDEMPOTENCY_KEY,
    MAY_HAVE_HAPPENED,
    Definition,
    ResultLost,
    ToolContext,
    ToolError,
    ToolResult,
    bad_arguments,
)
from flowengine.compiler.identity import call_digest, identity_before_move, identity_of
from flowengine.compiler.inputs import input_errors, with_defaults
from flowengine.compiler.plan import Tool, ToolUse
from flowengine.providers.base import MALFORMED
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.scrub import placeholder
from flowengine.runtime.halts import Halt, failure, waiting
from flowengine.runtime.limit_scope import LimitScope
from flowengine.spec.credentials import redacted_value
from flowengine.spec.source import Place
from flowengine.templates import RenderError, holds, render_tree
from flowengine.text import one_line, suggest
from flowengine.trace.events import Outcome, ToolFinished, ToolStarted, Waiting
from flowengine.trace.requests import excerpt
from flowengine.values import Json, as_text, digest

MAX_RESULT_CHARACTERS = 100_000_000

#: Runs a workflow that is a tool, at the call's address and with these inputs.
Descend = Callable[[Tool, str, Json], Awaitable[ToolResult]]
#: Waits for the calls that come before this one in a model's turn.
ItsTurn = Callable[[], Awaitable[None]]

_NOT_REPEATED = (
    "This call was not run: the same call was made before, and its outcome is unknown, so its "
    "effect may have happened. Check for that effect, or tell the user."
)


class Offered(NamedTuple):
    tool: Tool
    definition: Definition


def tool_context(gate: Gate, tool: Tool, inputs: Json, **call: Any) -> ToolContext:
    environment = gate.environment
    if inputs is gate.inputs:
        inputs = environment.tool_inputs
    variables = {
        "inputs": inputs,
        "env": environment.tool_env,
        "secrets": environment.secrets,
        **call,
    }
    directory, resources = gate.plan.files.directory, gate.connections.resources
    return ToolContext(variables, directory, tool.spec.timeout, resources, environment.scrub.text)


@dataclass
class ToolCalls:
    """The calls of one agent, or of one `call` step."""

    gate: Gate
    scope: LimitScope
    inputs: Json  # of the workflow that binds the tools
    descend: Descend

    def context(self, tool: Tool, **call: Any) -> ToolContext:
        return tool_context(self.gate, tool, self.inputs, **call)

    async def offered(self, uses: Sequence[ToolUse]) -> dict[str, Offered]:
        found: dict[str, Offered] = {}
        for tool, only in uses:
            all_of = await self.gate.definitions(self.scope, tool, self.context(tool))
            chosen = [definition for definition in all_of if only in (None, definition.name)]
            if only and not chosen:
                hint = suggest(only, (definition.name for definition in all_of), "tools")
                raise failure(f"there is no tool `{only}`: {hint}", self.scope.at, tool.node.key)
            for definition in chosen:
                if found.setdefault(definition.name, Offered(tool, definition)).tool is not tool:
                    message = f"two bindings give a tool named `{definition.name}`; rename one"
                    raise failure(message, self.scope.at, tool.node.key)
        return found

    def _pinned(self, offered: Offered, pins: Json, **variables: Any) -> Json:
        """The values of those `pins` that the tool takes. `variables` replaces parts of its own."""
        tool, properties = offered.tool, offered.definition.input_schema.get("properties", {})
        if not pins:
            return {}
        is_one_tool = offered.definition.name == tool.name
        taken = {name: pin for name, pin in pins.items() if is_one_tool or name in properties}
        return dict(render_tree(taken, {**self.context(tool).variables, **variables}))

    @property
    def _placeholders(self) -> Json:
        return {name: placeholder(name) for name in self.gate.plan.secrets}

    def _shown(self, offered: Offered, given: Json) -> Json:
        """The arguments as the trace and a person see them, with no secret."""
        pins = redacted_value(offered.tool.pinned, (*offered.tool.node.path, "with"))
        variables = {"inputs": self.inputs, "env": self.gate.environment.env}
        return given | self._pinned(offered, pins, secrets=self._placeholders, **variables)

    def _is_same(
        self, call: ToolStarted, offered: Offered | None, recorded: str, folder: Path | None
    ) -> bool:
        if recorded == call.digest or offered is None:
            return recorded == call.digest
        tool = offered.tool
        if folder:  # A workflow that has moved spells its paths anew, and means the same tools.
            identity = identity_before_move(tool, self.gate.plan, folder)
            if recorded == call_digest(call.tool, call.arguments, identity, self.inputs):
                return True
        # In format 1, the digest covers the credentials that no `secrets` lists, and no deep pin.
        arguments = call.arguments | self._pinned(offered, tool.pinned, secrets=self._placeholders)
        for deep in offered.definition.details.get("pins", {}).get("added", ()):
            arguments.pop(deep, None)
        identity, inputs = identity_of(tool.kind, tool.node.value), self.context(tool).variables
        return recorded == call_digest(call.tool, arguments, identity, inputs["inputs"])

    async def call(
        self,
        at: str,
        name: str,
        given: Json,
        tools: dict[str, Offered],
        place: Place,
        its_turn: ItsTurn | None = None,
    ) -> ToolFinished:
        """`place` is where the arguments come from. Any fault of the call is in its result."""
        gate, offered = self.gate, tools.get(name)
        arguments = self._shown(offered, given) if offered else given
        identity = offered.tool.identity if offered else b""
        request = call_digest(name, arguments, identity, self.inputs)
        descends = offered is not None and offered.tool.workflow is not None
        started = ToolStarted(
            at=at,
            tool=name,
            arguments=arguments,
            digest=request,
            key=digest(gate.run.encode(), at.encode(), request.encode()),
            idempotent=descends or (offered is not None and offered.tool.spec.idempotent),
        )
        tool, is_same = offered.tool if offered else None, partial(self._is_same, started, offered)
        if recorded := gate.recorded_result(self.scope, started, place, tool, is_same):
            return recorded
        gate.check(self.scope)
        if offered is None:
            problem = f"There is no tool `{name}`: {suggest(name, tools, 'tools')}."
            return self._finish(started, None, "rejected", problem)
        arguments = given | self._pinned(offered, offered.tool.pinned)
        return await self._run(started, offered, arguments, place, its_turn)

    def cut_anew(self, result: ToolFinished, tools: dict[str, Offered]) -> ToolFinished:
        """A result under today's `max_result`, which a resume may have lowered to make it fit."""
        if result.tool not in tools:
            return result
        now = excerpt(result.output, tools[result.tool].tool.spec.max_result)
        return result if now == result.excerpt else self.gate.record(replace(result, excerpt=now))

    async def _run(
        self,
        started: ToolStarted,
        offered: Offered,
        arguments: Json,
        place: Place,
        its_turn: ItsTurn | None,
    ) -> ToolFinished:
        gate, tool, entry = self.gate, offered.tool, self.gate.own[started.at]
        earlier = entry.unfinished_tool
        if earlier and not started.idempotent:
            if entry.doubt_decided is None:
                raise waiting([gate.ask_about(earlier)])
            if entry.doubt_decided.verdict == "skip":
                problem = f"The call was interrupted, and was not run again. {MAY_HAVE_HAPPENED}"
                return self._finish(started, tool, "skipped", problem)
        try:
            accepted = _accept(offered, arguments)
        except ToolError as error:
            return self._finish(started, tool, "rejected", str(error))
        is_new_from_a_model = its_turn is not None and earlier is None
        if is_new_from_a_model and self._repeats_unknown(started, offered):
            return self._finish(started, tool, "rejected", _NOT_REPEATED)
        is_same_call = earlier is not None and self._is_same(started, offered, earlier.digest, None)
        key = earlier.key if earlier and is_same_call else started.key
        context = self.context(tool, **{"args": accepted, IDEMPOTENCY_KEY: key})
        is_reused = tool.workflow is not None and earlier is not None and earlier.reused
        if not is_reused:
            gate.check_approved(started.at)
        is_decided = is_same_call and (entry.doubt_decided is not None or gate.mode.offline)
        if not is_decided and self._needs_approval(started, tool, context):
            if is_reused and (done := await self._reuse(started, offered, arguments, context)):
                return done
            about: Json = {"tool": started.tool, "arguments": started.arguments}
            asked = Waiting(at=started.at, kind="approval", digest=started.digest, **about)
            if entry.waiting and self._is_same(started, offered, entry.waiting.digest, None):
                asked.digest = entry.waiting.digest
            decided = await gate.decision(self.scope, asked, place)
            if decided.verdict != "approve":
                why = f": {decided.text}" if decided.text else "."
                return self._finish(started, tool, "denied", f"A person denied this call{why}")
        if not gate.mode.offline:  # A replay runs nothing, and has copied the event.
            if its_turn:
                await its_turn()
            gate.check(self.scope)
            if is_new_from_a_model and self._repeats_unknown(started, offered):
                return self._finish(started, tool, "rejected", _NOT_REPEATED)
            gate.record(replace(started, key=key))
        gate.in_flight.add(started.at)
        try:
            if not started.idempotent:
                await gate.journal.sync()
            began = time.monotonic()
            outcome, result = await self._perform(started, offered, arguments, context)
        finally:
            gate.in_flight.discard(started.at)
        seconds = round(time.monotonic() - began, 3)
        return self._finish(started, tool, outcome, result.output, result.blocks, seconds)

    def _repeats_unknown(self, call: ToolStarted, offered: Offered) -> bool:
        """Whether the run has made this very call before, and nobody knows how that ended."""
        gate, tool = self.gate, offered.tool
        if tool.spec.idempotent or gate.mode.offline:
            return False
        for at, other in gate.own.unknown.items():
            if at in gate.in_flight or other.tool != call.tool:
                continue
            as_ours = call_digest(call.tool, other.arguments, tool.identity, self.inputs)
            as_called = replace(other, digest=as_ours)
            if self._is_same(as_called, offered, other.digest, None) and _mean_the_same(
                offered, other.arguments, call.arguments
            ):
                return True
        return False

    def _needs_approval(self, call: ToolStarted, tool: Tool, context: ToolContext) -> bool:
        gate = self.gate
        if gate.own[call.at].waiting and not gate.mode.offline:  # A person has been asked.
            return True
        if gate.may_repeat_an_effect(call, self.scope.at):
            return True
        try:
            conditions = [tool.approval, *gate.added_approvals.get(tool, ())]
            return any(holds(condition, context.variables) for condition in conditions)
        except RenderError:  # A condition that cannot be decided is for a person to decide.
            return True

    async def _reuse(
        self, started: ToolStarted, offered: Offered, arguments: Json, context: ToolContext
    ) -> ToolFinished | None:
        """A workflow's result from the forked run's calls alone; None if it needs more."""
        self.gate.unapproved.add(started.at)
        try:
            outcome, result = await self._perform(started, offered, arguments, context)
        except Halt as halt:
            if halt.status != "waiting":
                raise
            return None
        finally:
            self.gate.unapproved.remove(started.at)
        return self._finish(started, offered.tool, outcome, result.output)

    async def _perform(
        self, started: ToolStarted, offered: Offered, arguments: Json, context: ToolContext
    ) -> tuple[Outcome, ToolResult]:
        tool, definition = offered
        try:
            if stubbed := self.gate.mode.stubs.result(tool, started):
                return "ok", stubbed
            if tool.workflow:
                inputs = with_defaults(tool.workflow.inputs, arguments)
                return "ok", await self.descend(tool, started.at, inputs)
        except ToolError as error:
            return "lost" if isinstance(error, ResultLost) else "error", ToolResult(str(error))
        assert tool.binding
        try:
            with self.scope.working():
                async with asyncio.timeout(context.timeout) as timer:
                    return "ok", await tool.binding.call(definition, arguments, context)
        except ResultLost as error:
            return "lost", ToolResult(str(error))
        except (ToolError, RenderError) as error:
            return "error", ToolResult(getattr(error, "message", str(error)))
        except Exception as error:
            if not timer.expired():  # A binding knows of no such failure, nor of the outcome.
                return "lost", ToolResult(f"{type(error).__name__}: {error}")
        problem = f"The call timed out after {context.timeout:g} s."
        return "timeout", ToolResult(
            f"{problem} {MAY_HAVE_HAPPENED * (not started.idempotent)}".strip()
        )

    def _finish(
        self,
        started: ToolStarted,
        tool: Tool | None,
        outcome: Outcome,
        output: Any,
        blocks: list[Json] | None = None,
        seconds: float = 0.0,
    ) -> ToolFinished:
        scrub = self.gate.environment.scrub
        output = scrub.value(output)
        text = as_text(output)
        if len(text) > MAX_RESULT_CHARACTERS:
            outcome = "lost"
            output = text = f"It ran, but returned over {MAX_RESULT_CHARACTERS:,} characters."
        finished = ToolFinished(
            at=started.at,
            tool=started.tool,
            digest=started.digest,
            outcome=outcome,
            output=output,
            blocks=scrub.value(blocks) or None,
            excerpt=excerpt(text, tool.spec.max_result) if tool else None,
            arguments=None if self.gate.own[started.at].tool_started else started.arguments,
            seconds=seconds,
        )
        return self.gate.record(finished)


def _accept(offered: Offered, arguments: Json) -> Json:
    tool, definition = offered
    if MALFORMED in arguments:
        text = one_line(as_text(arguments[MALFORMED]), 200)
        raise bad_arguments(definition, [f"they must be one JSON object, but were {text}"])
    if tool.binding:
        return tool.binding.accept(definition, arguments)
    assert tool.workflow
    if problems := input_errors(tool.workflow.inputs, arguments):
        raise bad_arguments(definition, [message for _, message in problems])
    return with_defaults(tool.workflow.inputs, arguments)


def _mean_the_same(offered: Offered, first: Json, second: Json) -> bool:
    """A default may be left out in one, and a number be spelled another way."""
    try:
        return first == second or _accept(offered, first) == _accept(offered, second)
    except ToolError:
        return False
