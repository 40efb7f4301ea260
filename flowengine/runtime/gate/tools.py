"""A tool call: checked, approved, recorded as started, run, and recorded as finished."""

import asyncio
import time
from dataclasses import replace
from typing import NamedTuple

from flowengine.bindings import base
from flowengine.bindings.base import ResultLost, ToolContext, ToolError, ToolResult, bad_arguments
from flowengine.bindings.coercion import as_meant
from flowengine.compiler.inputs import input_errors, with_defaults
from flowengine.compiler.plan import Tool
from flowengine.providers.base import MALFORMED
from flowengine.runtime.gate.approvals import added_approvals
from flowengine.runtime.gate.bindings import Bindings
from flowengine.runtime.gate.modes import Stubs
from flowengine.runtime.gate.people import People
from flowengine.runtime.gate.session import Session
from flowengine.runtime.gate.tool_records import CallRecord
from flowengine.runtime.halts import Halt, waiting
from flowengine.runtime.tool_call import Caller, Offered, ToolCall
from flowengine.schemas import without_pinned
from flowengine.templates import RenderError, holds
from flowengine.text import one_line, suggest
from flowengine.trace.events import Outcome, ToolFinished, Waiting
from flowengine.values import Json, as_text, digest, encode

MAX_RESULT_CHARACTERS = 100_000_000
_NOT_REPEATED = (
    "This call was not run: the same call was made before, and its outcome is unknown, so its "
    "effect may have happened. Check for that effect, or tell the user."
)


class Admitted(NamedTuple):
    """A call that may run."""

    record: CallRecord
    offered: Offered
    arguments: Json
    context: ToolContext


class ToolCalls:
    def __init__(self, session: Session, bindings: Bindings, people: People) -> None:
        self._session, self._bindings, self._people = session, bindings, people
        self._in_flight: set[str] = set()
        self._added_approvals = {} if session.plan.files.offline else added_approvals(session.plan)

    async def admit(self, caller: Caller, call: ToolCall) -> Admitted | ToolFinished:
        """All that comes before running it. Gives its result if that is already decided."""
        session, record = self._session, CallRecord(self._session, self._bindings, caller, call)
        if result := record.result():
            return result
        session.check(caller.scope)
        if call.offered is None:
            hint = suggest(call.name, call.tools, "tools")
            return self._refuse(record, "rejected", f"There is no tool `{call.name}`: {hint}.")
        tool, entry, started = call.offered.tool, session.state[call.at], record.started
        earlier = entry.unfinished_tool
        is_same_call = earlier is not None and record.is_same(earlier.digest)
        if earlier and is_same_call:
            started.key = earlier.key
            record.change(earlier.changed)
        if earlier and not started.idempotent:
            if entry.doubt_decided is None:
                raise waiting([self._people.ask_about_doubt(earlier)])
            if entry.doubt_decided.verdict == "skip":
                problem = (
                    f"The call was interrupted, and was not run again. {base.MAY_HAVE_HAPPENED}"
                )
                return self._refuse(record, "skipped", problem)
        admitted = self._checked(record, call.offered, is_new=earlier is None)
        if isinstance(admitted, ToolFinished):
            return admitted
        is_reused = tool.workflow is not None and earlier is not None and earlier.reused
        if not is_reused:
            session.check_approved(call.at)
        is_decided = is_same_call and (entry.doubt_decided or not session.mode.live_tools)
        if is_decided or not self._needs_approval(record, tool, admitted.context):
            return admitted
        if is_reused and (result := await self._reuse(admitted)):
            return result
        about: Json = {"tool": call.name, "arguments": _meant(call.offered, started.arguments)}
        asked = Waiting(at=call.at, kind="approval", digest=started.digest, **about)
        if entry.waiting and record.is_same(entry.waiting.digest):
            asked.digest = entry.waiting.digest
        asked.takes = self._store_what_it_takes(call.offered)
        decided = await self._people.decision(caller.scope, asked, call.place)
        if decided.verdict == "approve" and decided.arguments:
            record.change(decided.arguments)
            return self._checked(record, call.offered, is_new=False)
        if decided.verdict == "approve":
            return admitted
        why = f": {decided.text}" if decided.text else "."
        return self._refuse(record, "denied", f"A person denied this call{why}")

    def _checked(
        self, record: CallRecord, offered: Offered, is_new: bool
    ) -> Admitted | ToolFinished:
        try:
            admitted = self._accepted(record, offered)
        except ToolError as error:
            return self._refuse(record, "rejected", str(error))
        if record.caller.is_model and is_new and self._repeats_unknown(record, offered):
            return self._refuse(record, "rejected", _NOT_REPEATED)
        return admitted

    def _accepted(self, record: CallRecord, offered: Offered) -> Admitted:
        """Raises ToolError."""
        arguments = _meant(offered, record.real_arguments())
        if offered.tool.workflow:
            arguments = self._bindings.with_placeholders(offered.tool.workflow, arguments)
        elif not record.caller.is_model:
            arguments = self._bindings.with_credentials(offered.tool, arguments)
        known = {"args": _accept(offered, arguments), base.IDEMPOTENCY_KEY: record.started.key}
        context = self._bindings.context(
            offered.tool, record.caller.inputs, record.call.at, **known
        )
        return Admitted(record, offered, arguments, context)

    async def perform_unrecorded(self, record: CallRecord) -> tuple[Outcome, ToolResult]:
        """For a call that is no part of the run's work, and has events of its own."""
        assert record.call.offered
        try:
            admitted = self._accepted(record, record.call.offered)
        except ToolError as error:
            return "rejected", ToolResult(str(error))
        return await self._perform(admitted)

    def _store_what_it_takes(self, offered: Offered) -> str:
        """So that changed arguments are checked where they are given, with no plan at hand."""
        schema, pinned = offered.definition.checked_schema, offered.tool.pinned
        takes = {"schema": without_pinned(schema, pinned), "pinned": list(pinned)}
        self._session.store_part(key := digest(encode(takes)), takes)
        return key

    async def run(self, admitted: Admitted) -> ToolFinished:
        session, record, started = self._session, admitted.record, admitted.record.started
        session.check(record.caller.scope)
        if session.mode.live_tools:  # A replay has copied the event.
            session.record(replace(started))
        self._in_flight.add(started.at)
        try:
            if not started.idempotent:
                await session.journal.sync()
            began = time.monotonic()
            outcome, result = await self._perform(admitted)
        finally:
            self._in_flight.discard(started.at)
        return self._finish(record, outcome, result, round(time.monotonic() - began, 3))

    def _repeats_unknown(self, record: CallRecord, offered: Offered) -> bool:
        """Whether the run has made this very call before, and nobody knows how that ended."""
        if offered.is_idempotent or not self._session.mode.live_tools:
            return False
        if offered.definition.details.get("is_confined"):  # The model can see all that it did.
            return False
        return any(
            (other.changed and record.is_same(other.digest))
            or (
                (other.changed or record.is_same(other.digest, arguments=other.arguments))
                and _mean_the_same(offered, other.arguments, record.started.arguments)
            )
            for at, other in self._session.state.unknown.items()
            if at not in self._in_flight and other.tool == record.call.name
        )

    def _needs_approval(self, record: CallRecord, tool: Tool, context: ToolContext) -> bool:
        was_asked = self._session.state[record.call.at].waiting and self._session.mode.live_tools
        if was_asked or record.may_repeat_an_effect():
            return True
        try:
            conditions = [tool.approval, *self._added_approvals.get(tool, ())]
            return any(holds(condition, context.variables) for condition in conditions)
        except RenderError:  # A condition that cannot be decided is for a person to decide.
            return True

    async def _reuse(self, admitted: Admitted) -> ToolFinished | None:
        """A workflow's result from the forked run's calls alone; None if it needs more."""
        self._session.unapproved.add(at := admitted.record.call.at)
        try:
            return self._finish(admitted.record, *await self._perform(admitted))
        except Halt as halt:
            if halt.status != "waiting":
                raise
            return None
        finally:
            self._session.unapproved.remove(at)

    async def _perform(self, admitted: Admitted) -> tuple[Outcome, ToolResult]:
        record, (tool, definition), arguments, context = admitted
        timer = asyncio.timeout(context.timeout)
        try:
            if type(stubs := self._session.mode.stubs) is not Stubs:
                meant = _meant(admitted.offered, record.started.arguments)
                if stubbed := stubs.result(tool, replace(record.started, arguments=meant)):
                    return "ok", stubbed
            if tool.workflow:
                inputs = with_defaults(tool.workflow.inputs, arguments)
                caller = record.caller
                return "ok", await caller.descend(tool, record.call.at, inputs, caller.is_model)
            assert tool.binding
            with record.caller.scope.working():
                async with timer:
                    return "ok", await tool.binding.call(definition, arguments, context)
        except ToolError as error:
            return "lost" if isinstance(error, ResultLost) else "error", ToolResult(str(error))
        except Exception as error:
            if tool.workflow or isinstance(error, Halt):
                raise
            if isinstance(error, RenderError):
                return "error", ToolResult(error.message)
            if not timer.expired():  # A binding knows of no such failure, nor of the outcome.
                return "lost", ToolResult(f"{type(error).__name__}: {error}")
        problem = f"The call timed out after {context.timeout:g} s."
        if not record.started.idempotent:
            problem += f" {base.MAY_HAVE_HAPPENED}"
        return "timeout", ToolResult(problem)

    def _refuse(self, record: CallRecord, outcome: Outcome, why: str) -> ToolFinished:
        return self._finish(record, outcome, ToolResult(why))

    def _finish(
        self, record: CallRecord, outcome: Outcome, result: ToolResult, seconds: float = 0.0
    ) -> ToolFinished:
        session, started = self._session, record.started
        output = session.environment.scrub.value(result.output)
        if len(as_text(output)) > MAX_RESULT_CHARACTERS:
            outcome = "lost"
            output = f"It ran, but returned over {MAX_RESULT_CHARACTERS:,} characters."
        finished = ToolFinished(
            at=started.at,
            tool=started.tool,
            digest=started.digest,
            outcome=outcome,
            output=output,
            blocks=session.environment.scrub.value(result.blocks) or None,
            excerpt=record.call.offered.excerpt(output) if record.call.offered else None,
            arguments=None if session.state[started.at].tool_started else started.arguments,
            changed=started.changed,
            seconds=seconds,
        )
        return session.record(finished)


def _meant(offered: Offered, arguments: Json) -> Json:
    """What a condition, a person and the tool get. A call's digest covers what was sent."""
    return as_meant(offered.definition, arguments, offered.tool.pinned)


def _accept(offered: Offered, arguments: Json) -> Json:
    tool, definition = offered
    if MALFORMED in arguments:
        text = one_line(as_text(arguments[MALFORMED]), 200)
        raise bad_arguments(definition, [f"they must be one JSON object, but were {text}"])
    if tool.binding:
        return tool.binding.accept(definition, arguments)
    if tool.workflow is None:  # A test's stub stands for a program's function.
        return arguments
    if problems := input_errors(tool.workflow.inputs, arguments):
        raise bad_arguments(definition, [message for _, message in problems])
    return with_defaults(tool.workflow.inputs, arguments)


def _mean_the_same(offered: Offered, first: Json, second: Json) -> bool:
    """A default may be left out in one, and a number be spelled another way."""
    try:
        first, second = _meant(offered, first), _meant(offered, second)
        return first == second or _accept(offered, first) == _accept(offered, second)
    except ToolError:
        return False
