"""One process's share of a run: from the first or the resumed event to `run_finished`."""

import asyncio
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flowengine.compiler.plan import BUDGETS
from flowengine.errors import Invalid, TraceError
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.tools import tool_context
from flowengine.runtime.halts import Halt, failure
from flowengine.runtime.limit_scope import LimitScope
from flowengine.runtime.replay.outcome import replay_outcome
from flowengine.runtime.steps.actions import perform
from flowengine.runtime.steps.scheduler import Scheduler, limits_of
from flowengine.templates import RenderError
from flowengine.trace.events import Cause, Event, RunFinished, RunStatus
from flowengine.trace.tally import Tally
from flowengine.values import Json

EXIT_CODES: dict[str, int] = {
    "completed": 0,
    "failed": 1,
    "invalid": 2,
    "stopped": 3,
    "waiting": 4,
    "diverged": 5,
    "interrupted": 130,
}


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a run ended: the fields of `--json`."""

    run: str | None = None
    status: RunStatus
    reason: str | None = None
    output: Any = None
    error: str | None = None
    pending: list[Json] = field(default_factory=list)
    turns: int = 0
    usage: dict[str, int] = field(default_factory=lambda: Tally().usage)
    cost_usd: float | None = 0.0
    trace: str | None = None


def result_of(finished: RunFinished, run: str, trace: str) -> Result:
    shared = ("status", "reason", "output", "error", "pending", "turns", "usage", "cost_usd")
    return Result(run=run, trace=trace, **{name: getattr(finished, name) for name in shared})


def refusal(error: Invalid) -> Result:
    return Result(status="invalid", error=str(error))


class Run:
    """Made by `launch`. Await `execute` once: it closes the trace, however the run ends."""

    def __init__(
        self,
        gate: Gate,
        tally: Tally,
        opening: Sequence[Event],
        location: str,
        reference: str,
        budgets: Sequence[Budget],
        owns_connections: bool,
    ) -> None:
        """`reference` names the run on a command line."""
        self.gate, self.id, self.location, self.reference = gate, gate.run, location, reference
        self._tally, self._opening, self._budgets = tally, opening, budgets
        self._owns_connections = owns_connections
        self._work: asyncio.Task[RunFinished] | None = None
        self._scope: LimitScope | None = None
        self._interrupted = False
        self._why_interrupted: str | None = None
        self.edited_files: list[str] = []  # of a resumed run, which keeps to their recorded text
        self.finished_before: RunFinished | None = None  # set if nothing is left to do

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
            self._scope.halted = self._scope.halted or Halt("cancelled", self._interruption)

    async def execute(self) -> Result:
        try:
            if self.finished_before:
                return result_of(self.finished_before, self.id, self.location)
            return result_of(await self._recorded(), self.id, self.location)
        except (TraceError, BaseExceptionGroup) as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if not isinstance(error, TraceError):
                raise
            advice = f"No tool ran unrecorded. Mend that, and go on with: {self._resume}"
            return result_of(self._finished("failed", f"{error}\n{advice}"), self.id, self.location)
        finally:
            self.gate.journal.close()
            if self._owns_connections:
                await self.gate.connections.aclose()

    async def _recorded(self) -> RunFinished:
        gate = self.gate
        for event in self._opening:
            gate.record(event)
        self._work = asyncio.ensure_future(self._run())
        if self._interrupted:
            self._work.cancel()
        try:
            finished = await self._work
        except asyncio.CancelledError:
            finished = replace(
                self._finished("interrupted", self._interruption), reason=self._why_interrupted
            )
            task = asyncio.current_task()
            if task and task.cancelling():  # Our caller was cancelled, and must see that.
                gate.record(finished)
                raise
        gate.record(finished)
        await gate.journal.sync()
        return finished

    async def _run(self) -> RunFinished:
        gate, root = self.gate, self.gate.plan.root
        limits = limits_of(root, True, {}, {})
        scope = self._scope = LimitScope(
            None, "", limits, gate.own[""], outer_budgets=self._budgets
        )
        try:
            await self._prepare()
            outcome = await Scheduler(gate, perform).workflow(root, scope, gate.inputs)
            finished = replace(
                self._finished("completed"), output=outcome.output, reason=outcome.reason
            )
        except RenderError as error:
            finished = self._ended(failure(error.message, "", error.place))
        except Halt as halt:
            finished = self._ended(halt)
        source = gate.mode.source
        if source and not gate.mode.live_models:
            return replay_outcome(finished, source, root, whole=gate.mode.offline)
        return finished

    async def _prepare(self) -> None:
        """Reach servers and load models before anything is paid for, and before the clock runs."""
        gate = self.gate
        try:
            for provider in gate.environment.providers:
                await provider.prepare()
        except Invalid as error:
            raise Halt("failed", str(error), Cause(external=True)) from None
        for tool in gate.plan.root.tools.values() if gate.mode.live_models else ():
            is_new = tool in gate.plan.used_tools and tool.id not in gate.own.tools
            is_remote = tool.definitions is None and gate.mode.stubs.definitions(tool) is None
            if tool.binding and is_remote and is_new:
                await gate.connect(tool, tool_context(gate, tool, gate.inputs), "")

    @property
    def _resume(self) -> str:
        return f"flow resume {shlex.quote(self.reference)}"

    @property
    def _interruption(self) -> str:
        return f"The run was interrupted.\nGo on with: {self._resume}"

    def _finished(self, status: RunStatus, error: str | None = None) -> RunFinished:
        tally = self._tally
        return RunFinished(
            status=status,
            error=error,
            turns=tally.turns,
            usage=tally.usage,
            cost_usd=tally.cost_usd,
        )

    def _ended(self, halt: Halt) -> RunFinished:
        cause, message = halt.cause, halt.message
        if cause and cause.place:
            where = f"`{cause.at}` failed: " if halt.status == "failed" and cause.at else ""
            message = f"{cause.place}: {where}{message}"
        if cause and halt.reason == "allowed_stop_reasons":
            again = f"flow fork {shlex.quote(self.reference)} --at {shlex.quote(cause.at)}"
            message = f"{message}\nAsk again with: {again}"
        if cause and cause.setting:
            message = f"{message}\nGo on with: {self._resume} --set {shlex.quote(cause.setting)}"
        elif cause and halt.reason in BUDGETS:
            message = f"{message}\nGo on with the `flow batch` command that began it."
        elif cause and (cause.call or cause.external):
            message = f"{message}\nWhen that is mended, go on with: {self._resume}"
        if message and self.gate.human.unsaid:
            message += "\nThe message of --say was not sent: pass it again with that command."
        status: RunStatus = "interrupted" if halt.status == "cancelled" else halt.status
        finished = self._finished(status, message)
        finished.reason, finished.cause, finished.pending = halt.reason, cause, halt.pending
        if status in ("failed", "stopped"):
            finished.pending = self.gate.ask_about_doubts()
        if status == "stopped":
            finished.output = self.gate.own.last_text if halt.output is None else halt.output
        return finished
