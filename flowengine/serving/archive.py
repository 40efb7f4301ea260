"""The part of the trace store that one server may show. Every method blocks."""

import json
import re
from collections.abc import Mapping
from contextlib import closing, suppress

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs import launch
from flowengine.runs.executor import append_durably, first_line
from flowengine.runtime.gate.credentials import without_credentials
from flowengine.serving.catalog import Catalog
from flowengine.serving.errors import RequestError
from flowengine.serving.status import status_of
from flowengine.text import one_line
from flowengine.trace.codec import Trace, from_line
from flowengine.trace.events import RunStarted
from flowengine.trace.store import SERVED, RunBusy, RunExists, RunSummary, TraceStore
from flowengine.values import Json, digest, encode

_RUN_ID = re.compile(r"[0-9a-f]{12,24}")
_PAGE_BYTES = 4_000_000


class Archive:
    def __init__(self, store: TraceStore, catalog: Catalog, protocol: str) -> None:
        self.store, self.catalog, self._protocol = store, catalog, protocol
        self._names = {plan.root.name: name for name, plan in catalog.items()}

    def _name(self, run: RunStarted | RunSummary) -> str | None:
        labels: Mapping[str, str] = run.labels
        is_served = labels.get(SERVED) == self._protocol
        return self._names.get(run.name) if is_served else None

    def keyed_id(self, plan: Plan, key: str) -> str:
        """The store creates an id only once, and that is all there is to idempotency."""
        in_format_1 = digest(encode([plan.root.name, plan.root.file, key]))
        return (
            in_format_1 if self.store.exists(in_format_1) else digest(encode([plan.root.name, key]))
        )

    def enroll(self, plan: Plan, inputs: Json, run: str | None) -> tuple[str, bool]:
        """Write a run's first event. Gives its id, and whether it is new."""
        started = launch.first_event(plan, inputs, self.store, run, {SERVED: self._protocol})
        try:
            writer = self.store.create(started.run)
        except (RunExists, RunBusy):
            if self.is_enrolled(started.run, plan, inputs):
                return started.run, False
            raise
        with closing(writer):
            append_durably(writer, [started], 0)
        return started.run, True

    def is_enrolled(self, run: str, plan: Plan, given: Json) -> bool:
        """Raises RequestError if it is, but with other inputs."""
        if (line := first_line(self.store, run)) is None:
            return False
        started, inputs = json.loads(line), launch.checked_inputs(plan, given)
        if started["format"] > 1:
            inputs = without_credentials(plan, "inputs", inputs)
        # An edit of the defaults does not make a repeated request another one.
        names = given.keys() | (started["inputs"].keys() - set(started.get("defaulted", ())))
        if any(started["inputs"].get(n) != inputs.get(n) for n in names):
            raise RequestError(
                "conflict",
                f"This Idempotency-Key started the run {run}, with other inputs. "
                "Send the same inputs, or a new key.",
            )
        return True

    def opening(self, run: str) -> tuple[str, RunStarted]:
        """The name of a run's workflow, and its first event. Raises RequestError for any other run."""
        line = None
        if _RUN_ID.fullmatch(run):
            line = first_line(self.store, run)
            if line is None and run in self.store.ids(run):  # Tell a fault from a wrong id.
                line = next(self.store.lines(run), None)
        with suppress(ValueError):
            started = from_line(line or b"")
            if isinstance(started, RunStarted) and (name := self._name(started)):
                return name, started
        raise RequestError("not_found", f"This server has no run `{one_line(run, 40)}`.")

    def trace(self, run: str) -> Trace:
        self.opening(run)
        return self.store.read(run)

    def status(self, run: str) -> Json:
        name, _ = self.opening(run)
        return status_of(self.store.read(run).whole(), name, str(self.store.home))

    def is_damaged(self, run: str) -> bool:
        with suppress(Invalid):
            return bool(self.store.read(run).damage)
        return False

    def page_of_lines(self, run: str, after: int) -> tuple[list[bytes], bool]:
        """The next lines, and whether they reach the present end."""
        lines: list[bytes] = []
        size = 0
        for line in self.store.lines(run, after):
            if size > _PAGE_BYTES:
                return lines, False
            lines.append(line)
            size += len(line)
        return lines, True

    def unended(self) -> dict[str, bool]:
        """The runs that are not over, the oldest first, each with whether it waits for a person."""
        found = [
            (summary.run, summary.status == "waiting")
            for summary in self.store.summaries()
            if self._name(summary)
            and (summary.is_queued or summary.status in ("waiting", "running"))
        ]
        return dict(reversed(found))
