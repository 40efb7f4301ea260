"""For `flow ui`: every run of the store, whoever started it.

Such a run is somebody else's. It goes on only from a decision or a message, as under
`flow resume`, and is never taken up because its process has left.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs.decisions import Decision
from flowengine.runs.executor import Job
from flowengine.runs.listing import Listing
from flowengine.runs.messages import Message
from flowengine.runs.resuming import resumable_plan
from flowengine.serving.access import Caller
from flowengine.serving.archive import Archive, ListQuery
from flowengine.serving.catalog import Catalog
from flowengine.serving.errors import RequestError
from flowengine.serving.runs import Runs, log
from flowengine.threads import in_thread
from flowengine.trace.codec import from_line
from flowengine.trace.events import Decided, MessageQueued, RunStarted
from flowengine.trace.selection import Selection
from flowengine.trace.status import SERVED, RunSummary
from flowengine.trace.store import TraceStore
from flowengine.values import Json

#: The label `served` of a run that was started here. No `flow serve` takes it up.
_PROTOCOL = "ui"


class StoreArchive(Archive):
    def __init__(self, store: TraceStore, catalog: Catalog) -> None:
        super().__init__(store, catalog, _PROTOCOL)
        self.labels = {}

    def _name(self, run: RunStarted | RunSummary) -> str | None:
        return super()._name(run) or run.name or run.run

    def opening(self, run: str) -> tuple[str, RunStarted]:
        try:
            return super().opening(run)
        except RequestError:
            if run not in self.store.ids(run):
                raise
        problem = f"The run's first line is damaged. `flow trace view {run}` shows what is left."
        raise RequestError("not_found", problem)

    def is_chat(self, started: RunStarted) -> bool:
        steps = [
            (step.name, step.kind) for step in started.outline if step.file == started.workflow
        ]
        return steps == [("main", "agent")]

    def page(self, query: ListQuery, caller: Caller) -> list[Json]:
        names = [self.catalog[name].root.name for name in query.workflows]
        selection = Selection(statuses=query.statuses, workflows=names)
        found = islice(Listing(self.store).statuses(selection, query.before), query.limit)
        return [self._as_served(self._name(run) or "", status) for run, status in found]

    def active(self) -> list[str]:
        return []


class StoreRuns(Runs):
    async def decide(self, run: str, decisions: Sequence[Decision]) -> None:
        if await in_thread(self._store.holder, run) != "process":
            await self._plan(run)
        await super().decide(run, decisions)

    async def say(self, run: str, message: Message) -> None:
        if (await self._plan(run)).root.single_agent is None:
            raise RequestError("conflict", "A message is for a single agent, and not for `steps`.")
        await super().say(run, message)

    def _is_own(self, name: str, started: RunStarted) -> bool:
        return started.labels.get(SERVED) == _PROTOCOL and name in self.archive.catalog

    async def _plan(self, run: str) -> Plan:
        """Raises RequestError, so that nothing is recorded in a run that cannot go on here."""
        name, started = await in_thread(self.archive.opening, run)
        if self._is_own(name, started):
            return self.archive.catalog[name]
        try:
            return resumable_plan(self._store, await in_thread(self._store.read, run))
        except Invalid as error:
            log(f"run {run}: {error}")
            raise RequestError("conflict", f"This run cannot go on from here.\n{error}") from None

    def _is_due(self, run: str) -> bool:
        """Whether the last event is one that a person's request wrote, and nobody has acted on."""
        with suppress(ValueError):
            last = from_line(self._store.last_line(run))
            if isinstance(last, RunStarted):
                return last.labels.get(SERVED) == _PROTOCOL
            return isinstance(last, Decided | MessageQueued)
        return False

    async def _job(self, run: str) -> Job:
        if not await in_thread(self._is_due, run):
            raise RequestError("conflict", "The run is another process's to go on with.")
        if self._is_own(*await in_thread(self.archive.opening, run)):
            return await super()._job(run)
        # With no labels, since a job that has a batch's label is trusted to bring its budgets.
        return Job(plan=await self._plan(run), run=run)
