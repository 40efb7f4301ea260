"""One process's share of a run: from the first or the resumed event to `run_finished`."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from flowengine.compiler.plan import Plan
from flowengine.compiler.quotas import by_value
from flowengine.errors import TraceError
from flowengine.records import record
from flowengine.runs.budgets import quota_budgets
from flowengine.runs.edited_quotas import todays_quotas
from flowengine.runs.results import Result, result_of
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.environment import Connections
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, failure
from flowengine.runtime.steps.actions import perform
from flowengine.runtime.steps.scheduler import Scheduler, limits_of
from flowengine.templates import RenderError
from flowengine.trace.events import Cause, Event, MessageQueued, RunFinished, RunStarted
from flowengine.trace.journal import Journal
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore
from flowengine.views.program import given_to

if TYPE_CHECKING:
    from flowengine.runs.managed.dispatcher import ManagedSession

INTERRUPTED = "The run was interrupted."


@record()
class Run:
    """Made by `launch`. Await `execute` once: it closes the trace, however the run ends."""

    plan: Plan
    started: RunStarted
    reference: str  # names the run on a command line
    location: str
    _gate: Gate
    _journal: Journal
    _opening: Sequence[Event]
    _budgets: Sequence[Budget]
    _own_connections: Connections | None
    store: TraceStore | None = None  # None in a replay
    calls_models: bool = False  # real ones, and only then does it spend quotas
    hosted: "ManagedSession | None" = None
    edited_files: Sequence[str] = ()  # of a resumed run, which keeps to their recorded text
    reused_changes: Sequence[str] = ()  # calls on a workspace that a fork may reuse, and go on from
    finished_before: RunFinished | None = None  # set if nothing is left to do

    def __post_init__(self) -> None:
        self._work: asyncio.Task[RunFinished] | None = None
        self._scope: LimitScope | None = None
        self._closing = AsyncExitStack()
        self._interrupted = False
        self._why_interrupted: str | None = None

    def interrupt(self, reason: str | None = None) -> None:
        """End the run as `interrupted`. It can be resumed."""
        self._why_interrupted = self._why_interrupted or reason
        if self._work and not self._interrupted:
            self._work.cancel()
        self._interrupted = True

    def wind_down(self) -> None:
        """Start nothing new, and end as `interrupted` once the calls in flight are recorded."""
        if self._scope is None:
            self.interrupt()
        else:
            self._scope.halted = self._scope.halted or Halt("cancelled", INTERRUPTED)

    async def queue_message(
        self, message: MessageQueued, is_new: Callable[[RunState], bool]
    ) -> bool:
        """False if the run has not begun, or is about to end."""
        if not (self._work and self._gate.queue_message(message, is_new)):
            return False
        await self._journal.sync()
        return True

    async def execute(self) -> Result:
        try:
            async with self._closing:
                finished = self.finished_before or await self._recorded()
        except (TraceError, BaseExceptionGroup) as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if not isinstance(error, TraceError):
                raise
            finished = self._gate.ending("interrupted", cause=Cause(external=True))
            finished.status, finished.error = "failed", f"{error}\nNo tool ran unrecorded."
        finally:
            self._journal.close()
            if self.hosted:
                await self.hosted.aclose()
            if self._own_connections:
                await self._own_connections.aclose()
        # Going on with a test's run would use real tools.
        reference = None if "test" in self.started.labels else self.reference
        given = given_to(self.started, self.plan.overrides)
        result = result_of(finished, self.started.run, self.location, reference, given)
        if result.error and self._gate.has_queued_message:
            unsaid = "The message is kept, and is sent when the run goes on."
            return replace(result, error=f"{result.error}\n{unsaid}")
        return result

    async def _recorded(self) -> RunFinished:
        gate = self._gate
        for event in self._opening:
            gate.record(event)
        self._work = asyncio.ensure_future(self._run())
        if self._interrupted:
            self._work.cancel()
        try:
            finished = await self._work
        except asyncio.CancelledError:
            error = INTERRUPTED + await self._leave_session("interrupted")
            finished = gate.ending("interrupted", error=error, reason=self._why_interrupted)
            task = asyncio.current_task()
            if task and task.cancelling():  # Our caller was cancelled, and must see that.
                gate.record(finished)
                raise
        gate.record(finished)
        await self._journal.sync()
        return finished

    async def _run(self) -> RunFinished:
        gate, root = self._gate, self.plan.root
        scope = self._scope = gate.scope(self._budgets, "", limits_of(root, True, {}, {}))
        scope.is_evaluated = "eval" in self.started.labels
        try:
            scope.quotas = await self._quotas()
            await gate.prepare(scope)
            result = await Scheduler(gate, perform).workflow(root, scope, self.started.inputs)
            finished = gate.ending("completed", output=result.output, reason=result.reason)
        except RenderError as error:
            finished = await self._ended(failure(error.message, "", error.place), scope)
        except Halt as halt:
            finished = await self._ended(halt, scope)
        await gate.notify_of_waits(finished)
        return gate.reconciled(finished)

    async def _quotas(self) -> Sequence[Budget]:
        root, variables = self.plan.root, self._gate.variables(self.started.inputs)
        store, run = self.store if self.calls_models else None, self.started.run
        quotas = todays_quotas(self.plan, variables, run) if store else root.quotas
        charged = [(quota, by_value(quota, variables)) for quota in quotas]
        if store is None:
            return ()
        return await self._closing.enter_async_context(quota_budgets(store, root.name, charged))

    async def _leave_session(self, status: str) -> str:
        """Gives what to add to the run's error."""
        if not (self.hosted and self._scope):
            return ""
        warning = await self.hosted.leave(status, self._gate, self._scope)
        return f"\n{warning}" if warning else ""

    async def _ended(self, halt: Halt, scope: LimitScope) -> RunFinished:
        if halt.halts:
            self._gate.withdraw_calls(scope)
        cause, error = halt.cause, halt.message
        if cause and cause.place:
            where = f"`{cause.at}` failed: " if halt.status == "failed" and cause.at else ""
            error = f"{cause.place}: {where}{error}"
        if warning := await self._leave_session(halt.status):
            error = f"{error or ''}{warning}"
        return self._gate.ending(
            "interrupted" if halt.status == "cancelled" else halt.status,
            error=error,
            reason=halt.reason,
            cause=cause,
            pending=halt.pending,
            output=halt.output if halt.status == "stopped" else None,
        )
