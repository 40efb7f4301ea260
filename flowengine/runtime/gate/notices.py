"""`on_wait`: tells somebody, once, of each new thing that waits for a person."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from flowengine.errors import TraceError
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.bindings import Bindings
from flowengine.runtime.gate.session import Session
from flowengine.runtime.gate.tool_records import CallRecord
from flowengine.runtime.gate.tools import ToolCalls
from flowengine.runtime.halts import Halt
from flowengine.runtime.tool_call import Caller, ToolCall, no_workflow
from flowengine.templates import RenderError, render_tree
from flowengine.text import one_line
from flowengine.trace.events import Notified, Waiting
from flowengine.trace.state import Entry
from flowengine.values import Json, as_text, digest, encode

#: What begins to wait within this time, as the items of a step do, is told together.
_GATHER_SECONDS = 0.25
#: A template may read any of these, whatever kind of thing waits.
_EMPTY: Json = {"tool": "", "arguments": {}, "question": "", "choices": []}


class Notices:
    def __init__(self, session: Session, bindings: Bindings, tools: ToolCalls) -> None:
        self._session, self._bindings, self._tools = session, bindings, tools
        self._on_wait = session.plan.root.on_wait if session.mode.live_tools else None
        self._task: asyncio.Task[None] | None = None
        self._is_calling = self._is_ending = False

    def soon(self) -> None:
        """Something waits while other work may go on."""
        if self._on_wait and not self._is_ending and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._gather())

    async def _gather(self) -> None:
        with suppress(TraceError):  # The run itself reports that.
            while not self._is_ending and self._new():
                await asyncio.sleep(_GATHER_SECONDS)
                self._is_calling = True
                await self._tell(self._new())
                self._is_calling = False

    async def at_end(self, pending: Collection[str]) -> None:
        self._is_ending = True
        if self._task and self._is_calling:
            await self._task
        self.close()
        await self._tell([asked for asked in self._new() if asked.at in pending])

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    def _new(self) -> list[Waiting]:
        state = self._session.state
        asked = state.open_questions() if self._on_wait else []
        return [question for question in asked if not state[question.at].is_notified]

    async def _tell(self, waits: list[Waiting]) -> None:
        if not (waits and self._on_wait):
            return
        session, (call, node) = self._session, self._on_wait
        inputs, addresses = session.started.inputs, [asked.at for asked in waits]
        pending = [_EMPTY | {k: v for k, v in w.pending().items() if v is not None} for w in waits]
        seen = session.variables(inputs) | {"run": session.started.run, "pending": pending}
        caller = Caller(LimitScope((), "", {}, Entry()), inputs, no_workflow)
        notice = Notified(waits=addresses, tool=call.use.only or call.use.tool.name, arguments={})
        try:
            tools = await self._bindings.offered(caller, [call.use])
            arguments = render_tree(call.arguments, seen)
            asked = ToolCall(self._address(waits), notice.tool, arguments, tools, node.key)
            record = CallRecord(session, self._bindings, caller, asked)
            notice.arguments, notice.idempotent = (
                record.started.arguments,
                record.started.idempotent,
            )
            session.record(replace(notice))
            await session.journal.sync()
            notice.outcome, result = await self._tools.perform_unrecorded(record)
            error = None if notice.outcome == "ok" else as_text(result.output)
        except (Halt, RenderError) as problem:
            notice.outcome, error = "error", str(problem.message)
        notice.error = error and one_line(session.environment.scrub.text(error), 1000)
        session.record(notice)

    def _address(self, waits: list[Waiting]) -> str:
        """It gives the call's idempotency key, so it is the same after a resume."""
        decisions = self._session.state.decisions
        before = [decided.seq for w in waits if (decided := decisions.get((w.at, w.kind)))]
        return "on_wait/" + digest(encode([[(w.at, w.digest) for w in waits], before]))
