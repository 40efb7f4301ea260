"""The rows that are due, run side by side under the batch's budgets."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from flowengine.batch.out import Out
from flowengine.batch.results import Results
from flowengine.batch.rows import Row
from flowengine.batch.survey import UNFINISHED, RowState, Survey
from flowengine.compiler.plan import BUDGETS, Plan
from flowengine.errors import Invalid
from flowengine.open_files import allow_open_files
from flowengine.providers.dispatch import Dispatcher
from flowengine.providers.retries import PatientRateLimiter
from flowengine.runs import Budget, Connections, Stubs, flag_of
from flowengine.runs.budgets import batch_budgets, count_earlier_starts
from flowengine.runs.executor import CANCELLED, GRACE_SECONDS, Executor, Job
from flowengine.runs.opening import check_environment, check_files, checked_inputs, recorded_env
from flowengine.runs.results import Result
from flowengine.runs.stored import result_so_far
from flowengine.trace.batches import BatchRecord, Line, Spent, State
from flowengine.trace.events import PROVIDER, RunStatus
from flowengine.trace.status import is_cut_off
from flowengine.trace.store import RunBusy
from flowengine.trace.tally import Tally
from flowengine.values import Json

_FILES_A_ROW, _SPARE_FILES = 8, 256
OnResult = Callable[[Row, Result], None]


class Batch:
    def __init__(
        self,
        plan: Plan,
        record: BatchRecord,
        rows: Sequence[Row],
        out: Out,
        labels: Mapping[str, str] | None = None,
        stubs: Stubs | None = None,
    ) -> None:
        """`stubs` are those that its executor will give the runs."""
        self._labels, self._stubs = labels or {"out": out.name}, stubs
        self.plan, self.record, self.rows, self.store = plan, record, rows, record.store
        self.out, self._marker = out.name, out.marker
        self.results = Results(len(rows), out.path.parent)
        self.due: dict[int, RowState] = {}  # by the row's index, until it has had its turn
        self.running: dict[int, tuple[Result | None, Tally]] = {}  # with its result before
        self.connections = Connections(PatientRateLimiter)
        self.dispatcher: Dispatcher | None = None
        self.exhausted: str | None = None  # the budget that let no more rows start
        self.error: Invalid | None = None  # why no run can start
        self.advanced = 0
        self.was_interrupted = False
        self._advanced_runs: set[str] = set()
        self._executor: Executor | None = None
        self._limits: Mapping[str, float] = {}
        self._budgets: list[Budget] = []
        self._workers: list[asyncio.Task[None]] = []

    @property
    def status(self) -> str:
        if self.results.statuses["completed"] == len(self.rows):
            return "completed"
        return "interrupted" if self.was_interrupted else "failed"

    @property
    def has_run(self) -> bool:
        """Whether this start has taken any row further."""
        return bool(self.advanced) or any(row.waits_for_provider for row in self.due.values())

    def begin(
        self, survey: Survey, shared: Json, limits: Mapping[str, float], is_local: bool
    ) -> None:
        """Find what is due, and record this start. Raises Invalid."""
        for index, row_state in enumerate(survey.row_states(self.rows, shared)):
            if row_state.result:
                self.results.put(index, row_state.result)
            if row_state.is_due:
                self.due[index] = row_state._replace(result=None)
        if not is_local and any(row.waits_for_provider for row in self.due.values()):
            raise Invalid(
                "Rows of this batch wait for a provider's batch, which workers cannot collect. "
                "Leave --temporal out until they have ended."
            )
        if is_local and self.due:  # Else the keys and files are on the workers.
            check_environment(self.plan, self._stubs)
        if is_local or self.plan.root.quotas:
            self._check_rows(is_local)
        new = [run for run in survey.new_runs if self.record.runs.get(run.run) != run]
        count_earlier_starts(self.record, limits, survey.total_spent)
        self.record.write([survey.today, *new, State(list(limits), is_finished=False)])
        self._limits = limits

    def _check_rows(self, is_local: bool) -> None:
        env = recorded_env(self.plan) if is_local and self.due else {}
        for index, row_state in self.due.items():
            try:
                if not is_local or row_state.supersedes:
                    checked_inputs(self.plan, self.rows[index].inputs)
                elif not self.results.get(index):
                    check_files(self.plan, self.rows[index].inputs, env, not self._stubs)
            except Invalid as error:
                raise Invalid(f"In row {self.rows[index].number}:\n{error}") from None

    def end(self) -> None:
        """Record what the rows have used, in case somebody deletes their traces."""
        lines: list[Line] = []
        for result in self.results:
            if result.run and result.run in self._advanced_runs:
                tokens, dollars = result.usage["total_tokens"], result.cost_usd or 0.0
                lines.append(Spent(result.run, tokens, dollars))
        is_finished = self.status == "completed"
        self.record.write([*lines, State(list(self._limits), is_finished)])

    def wind_down(self) -> bool:
        """Start nothing new. Gives whether the calls in flight get some time to finish."""
        self.was_interrupted = True
        is_patient = self._executor is not None and self._executor.wind_down()
        asyncio.get_running_loop().call_later(GRACE_SECONDS if is_patient else 0, self.interrupt)
        return is_patient

    def interrupt(self) -> None:
        self.was_interrupted = True
        for worker in self._workers:
            worker.cancel()

    async def run(
        self,
        executor: Executor,
        concurrency: int,
        on_result: OnResult | None,
        pool: str | None = None,
    ) -> None:
        """Give each row that is due a turn. Batches with the same `pool` share their budgets."""
        self._executor = executor
        if pool and self._limits:  # A worker finds the budgets by a label.
            self._labels = {**self._labels, "pool": pool}
        allow_open_files(concurrency * _FILES_A_ROW + _SPARE_FILES)
        self._marker.write_text(self.record.id, "utf-8")
        # Rows that have begun come first, so that a tight budget finishes what it has paid for.
        queue = iter(sorted(self.due, key=lambda index: self.results.get(index) is None))
        async with batch_budgets(self.store, pool or self.record.id, self._limits) as self._budgets:
            self._workers = [
                asyncio.create_task(self._work(executor, queue, on_result))
                for _ in range(min(concurrency, len(self.due)))
            ]
            outcomes = await asyncio.gather(*self._workers, return_exceptions=True)
        self._executor = None
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    def may_run(self, index: int) -> bool:
        """A row that waits for the provider goes on under a spent budget too, to get its end."""
        return not self.exhausted or self.due[index].waits_for_provider

    async def _work(
        self, executor: Executor, queue: Iterator[int], on_result: OnResult | None
    ) -> None:
        for index in queue:
            for limiter in list(self.connections.limiters.values()):  # A new row would only wait.
                await limiter.has_room()
            if self.error or self.was_interrupted:
                return
            is_full = self.dispatcher and self.dispatcher.is_full
            if not self.may_run(index) or (is_full and not self.due[index].has_tickets):
                continue
            if result := await self._advance(executor, index):
                self._take(index, result, on_result)

    def _take(self, index: int, result: Result, on_result: OnResult | None) -> None:
        self.results.put(index, result)
        del self.running[index]
        waits = [item for item in result.pending if item["kind"] == PROVIDER]
        if waits and self.dispatcher and result.status == "waiting":
            has_tickets = any(item["since"] for item in waits)
            self.due[index] = RowState(
                self.due[index].run, waits_for_provider=True, has_tickets=has_tickets
            )
            return
        del self.due[index]
        self.advanced += 1
        if on_result:
            on_result(self.rows[index], result)

    async def _advance(self, executor: Executor, index: int) -> Result | None:
        row, row_state, before = self.rows[index], self.due[index], self.results.get(index)
        job = Job(
            plan=self.plan,
            run=row_state.run,
            inputs=row.inputs,
            labels={"batch": self.record.id, **self._labels, "row": str(row.number)},
            again=self._goes_on(row_state.run, before),
            overrides=row_state.overrides,
            supersedes=row_state.supersedes,
            dispatcher=self.dispatcher,
        )
        self._advanced_runs.add(job.run)
        self.running[index] = before, (tally := Tally())
        try:
            result = await executor.advance(job, [tally], self._budgets)
        except Invalid as error:
            if before is None and not isinstance(error, RunBusy):
                self.error = error  # The inputs were checked, so it would meet every row.
                del self.running[index]
                return None
            status: RunStatus = "interrupted" if isinstance(error, RunBusy) else "failed"
            known = before or Result(status=status)
            return replace(known, status=status, reason=None, error=str(error))
        if result.status == "interrupted" and self.was_interrupted:
            return None  # `close_rows` reads how far it came.
        if result.status == "stopped" and result.reason in BUDGETS and self._budgets:
            ending = self.store.read(job.run).ending
            if ending and ending.met_batch_budget:
                self.exhausted = result.reason
        return result

    def _goes_on(self, run: str, before: Result | None) -> bool:
        """Whether a run that has an ending is resumed."""
        if before and before.status == "waiting":
            with suppress(Invalid):  # A person may have cancelled it since, or resumed it alone.
                now = self.store.summary(run)
                return now.status != "failed" and now.reason != CANCELLED
        return before is not None and not is_cut_off(before.status, before.reason)

    def close_rows(self) -> None:
        """Give a result to each row that has not had its turn."""
        unstarted = Result(status="interrupted", error=str(self.error or UNFINISHED))
        if self.exhausted and not self.was_interrupted:
            error = f"The batch's `{flag_of(self.exhausted)}` was spent before this row began."
            unstarted = Result(status="stopped", reason=self.exhausted, error=error)
        for index in range(len(self.rows)):
            result = self.results.get(index)
            # A person may have answered a row while the others ran.
            if index in self.running or (result and result.status == "waiting"):
                run = result.run if result and result.run else self.due[index].run
                with suppress(Invalid):
                    result = result_so_far(self.store.read(run), run, UNFINISHED)
                    self.results.put(index, result)
            if result is None:
                self.results.put(index, unstarted)
        self.running.clear()

    def used_so_far(self) -> tuple[int, float | None]:
        """Tokens and dollars, with what the running rows have used since their last result."""
        tokens, cost = self.results.usage["total_tokens"], self.results.cost_usd
        for before, tally in self.running.values():
            earlier = before or Result(status="interrupted")
            tokens += max(0, tally.usage["total_tokens"] - earlier.usage["total_tokens"])
            if cost is not None:
                now = tally.cost_usd
                cost = None if now is None else cost + max(0, now - (earlier.cost_usd or 0))
        return tokens, cost
