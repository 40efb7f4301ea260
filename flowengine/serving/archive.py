"""The part of the trace store that one server may show. Every method blocks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs import stored
from flowengine.runs.listing import Listing
from flowengine.runs.messages import Message
from flowengine.runs.opening import checked_inputs, recorded_inputs
from flowengine.runs.results import Result
from flowengine.serving.access import ANYONE, OPERATOR, Caller
from flowengine.serving.catalog import Catalog
from flowengine.serving.errors import RequestError, invalid
from flowengine.serving.status import without_paths
from flowengine.text import one_line
from flowengine.trace.codec import Trace
from flowengine.trace.events import RunStarted
from flowengine.trace.selection import Selection
from flowengine.trace.status import ACTIVE, SERVED, RunSummary
from flowengine.trace.store import RunBusy, RunExists, TraceStore
from flowengine.values import Json, digest, encode

_RUN_ID = re.compile(r"[0-9a-f]{12,24}")


class ListQuery(NamedTuple):
    statuses: Sequence[str]  # empty: any
    workflows: Sequence[str]  # as they are served
    limit: int
    before: str | None


def _no_such_run(run: str) -> RequestError:
    return RequestError("not_found", f"This server has no run `{one_line(run, 40)}`.")


class Archive:
    def __init__(self, store: TraceStore, catalog: Catalog, protocol: str) -> None:
        self.store, self.catalog, self._protocol = store, catalog, protocol
        self._names = {plan.root.name: name for name, plan in catalog.items()}
        self.labels = {SERVED: protocol}  # of every run that it shows

    def shows(self, run: RunSummary) -> bool:
        return self._name(run) is not None

    def _name(self, run: RunStarted | RunSummary) -> str | None:
        labels: Mapping[str, str] = run.labels
        is_served = labels.get(SERVED) == self._protocol
        return self._names.get(run.name) if is_served else None

    def keyed_id(self, plan: Plan, key: str, caller: Caller) -> str:
        """The store creates an id only once, and that is all there is to idempotency."""
        if caller not in (ANYONE, OPERATOR):
            return digest(encode([plan.root.name, key, caller.name, caller.user]))
        in_format_1 = digest(encode([plan.root.name, plan.root.file, key]))
        by_name = digest(encode([plan.root.name, key]))
        return in_format_1 if self.store.exists(in_format_1) else by_name

    def enroll(
        self, plan: Plan, inputs: Json, run: str | None, caller: Caller, message: Message | None
    ) -> tuple[str, bool]:
        """Write a run's first event. Gives its id, and whether it is new."""
        labels = {SERVED: self._protocol} | caller.labels
        try:
            return stored.create(self.store, plan, inputs, run, labels, message).run, True
        except (RunExists, RunBusy):
            if run and self.is_enrolled(run, plan, inputs):
                return run, False
            raise

    def is_enrolled(self, run: str, plan: Plan, given: Json) -> bool:
        """Raises RequestError if it is, but with other inputs."""
        if (started := stored.first_event_of(self.store, run)) is None:
            return False
        inputs = (checked_inputs if started.format == 1 else recorded_inputs)(plan, given)
        # An edit of the defaults does not make a repeated request another one.
        names = given.keys() | (started.inputs.keys() - set(started.defaulted))
        if any(started.inputs.get(n) != inputs.get(n) for n in names):
            raise RequestError(
                "conflict",
                f"This Idempotency-Key started the run {run}, with other inputs. "
                "Send the same inputs, or a new key.",
            )
        return True

    def opening(self, run: str) -> tuple[str, RunStarted]:
        """Its workflow's name, and its first event. Raises RequestError for any other run."""
        started = stored.first_event_of(self.store, run) if _RUN_ID.fullmatch(run) else None
        if started and (name := self._name(started)):
            return name, started
        raise _no_such_run(run)

    def reach(self, run: str, caller: Caller, role: str) -> RunStarted:
        """Its first event. Raises RequestError, which does not tell whether a hidden run exists."""
        started = self.opening(run)[1]
        if caller.reaches(started.labels, role):
            return started
        if "read" in caller.may and caller.reaches(started.labels, "read"):
            raise RequestError("forbidden", f"Another caller than `{caller.name}` started the run.")
        raise _no_such_run(run)

    def is_chat(self, started: RunStarted) -> bool:
        """Whether it is a single agent's run, as it was started and as its file now stands."""
        plan = self.catalog.get(self._name(started) or "")
        steps = [step.name for step in started.outline if step.file == started.workflow]
        return bool(plan and plan.root.single_agent) and steps == ["main"]

    def trace(self, run: str) -> Trace:
        self.opening(run)
        return self.store.inspect(run)

    def status(self, run: str) -> Json:
        name, started = self.opening(run)
        return self._as_served(name, stored.status(self.store, run), started)

    def _as_served(self, name: str, status: Json, started: RunStarted | None = None) -> Json:
        run, error = status["run"], status["error"]
        if error and (started := started or stored.first_event_of(self.store, run)):
            error = without_paths(error, started, str(self.store.home))
        del status["trace"]
        return {"run": run, "workflow": name} | status | {"error": error}

    def _selection(
        self, statuses: Sequence[str], names: Iterable[str], labels: Mapping[str, str]
    ) -> Selection:
        workflows = [self.catalog[name].root.name for name in names]
        served = {**self.labels, **labels}
        return Selection(statuses=statuses, workflows=workflows, labels=served)

    def page(self, query: ListQuery, caller: Caller) -> list[Json]:
        """The statuses of the runs that the caller reaches, the last started first."""
        names = query.workflows or self.catalog
        if query.before is not None:
            try:
                self.reach(query.before, caller, "read")
            except RequestError as error:
                raise invalid(("before", f"`before` takes a listed run's id. {error}")) from None
        selection = self._selection(query.statuses, names, caller.scope("read"))
        found = (
            self._as_served(name, status)
            for summary, status in Listing(self.store).statuses(selection, query.before)
            if (name := self._name(summary)) and name in names
        )
        return list(islice(found, query.limit))

    def ending(self, run: str) -> Result | None:
        if result := stored.recorded_result(self.store, run):
            self.store.remember(run)
        return result

    def is_damaged(self, run: str) -> bool:
        with suppress(Invalid):
            return bool(self.store.read(run).damage)
        return False

    def active(self) -> list[str]:
        """The runs that go on without anybody acting, the oldest first."""
        found = self.store.select(self._selection(ACTIVE, self.catalog, {}))
        return [summary.run for summary in found if self._name(summary)][::-1]
