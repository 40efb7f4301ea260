"""Another run, read for a replay, a fork or a test, and how this one departs from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from flowengine.compiler.plan import BUDGETS
from flowengine.runtime.difference import Difference
from flowengine.runtime.endings import Ending
from flowengine.runtime.frame import Frame
from flowengine.runtime.recording import Entry, Recording
from flowengine.spec.source import Place
from flowengine.trace.codec import Trace
from flowengine.trace.events import Event, RunFinished, StepFinished, is_within, parent_of
from flowengine.trace.requests import Requests


@dataclass
class SourceRun:
    trace: Trace
    edited: bool  # the workflow is a file of today, not the recorded text
    fresh_from: str | None = None  # nothing is reused from this address on

    def __post_init__(self) -> None:
        self.recording = Recording(self.trace.events)
        self.differences: list[Difference] = []
        self._used: set[str] = set()

    @cached_property
    def requests(self) -> Requests:
        return Requests(self.trace.events)

    def __getitem__(self, at: str) -> Entry:
        self._used.add(at)
        return Entry() if self._is_fresh(at) else self.recording[at]

    def _is_fresh(self, at: str) -> bool:
        """`fresh_from`, what is inside it, and the turns and rounds that follow it."""
        start = self.fresh_from
        if start is None or is_within(at, start):
            return start is not None
        for mine, other in zip(at.split("/"), start.split("/"), strict=False):
            if mine != other:
                (kind, number), (other_kind, other_number) = _numbered(mine), _numbered(other)
                return kind == other_kind and kind in ("turn", "round") and number > other_number
        return False

    def differs(self, difference: Difference) -> Ending:
        self.differences.append(difference)
        return Ending("diverged")

    def lacks(self, frame: Frame, at: str, what: str, place: Place) -> Ending:
        """The ending for a call that the recording does not hold."""
        step = frame.at
        while not self.recording[step].started:
            step = parent_of(step)
        ended = self.recording[step].finished if step else self.recording.finished
        if self._explains_a_gap(ended, frame, is_own=step == frame.at):
            return Ending("cancelled")
        message = f"the recorded run made no such {what}"
        return self.differs(Difference(at, math.inf, place, message, is_gap=True))

    def _explains_a_gap(
        self, ended: StepFinished | RunFinished | None, frame: Frame, is_own: bool
    ) -> bool:
        if ended is None:
            return True
        if ended.status == "completed":
            return self.recording.was_changed and not self.edited
        if not (self.edited and is_own and ended.cause):
            return True
        if ended.reason in BUDGETS and ended.cause.setting:
            return any(budget.limit.value == ended.cause.limit for budget in frame.budgets)
        return ended.cause.external

    def reconcile(self, derived: StepFinished) -> StepFinished:
        """What timing or a server decided cannot be derived again, so it is read."""
        recorded = self.recording[derived.at].finished
        if recorded is None or derived.status == recorded.status == "completed":
            return derived
        is_external = recorded.cause is not None and recorded.reason == "timeout"
        if derived.status == "cancelled" or (not self.edited and (is_external or derived.error)):
            return replace(recorded, step=derived.step)
        return derived

    def first_difference(self, place_of: Callable[[str], Place], whole: bool) -> Difference | None:
        """`whole`: a recorded call that was never reached is a difference too."""
        found = list(self.differences)
        if whole and not found:
            for at, entry in self.recording.entries.items():
                call: Event | None = entry.turn.request if entry.turn else entry.tool_finished
                call = call or (entry.waiting if entry.decided else None)
                if call and at not in self._used:
                    message = "the recorded run made this call, and this workflow does not"
                    found.append(Difference(at, call.seq, place_of(at), message, is_gap=True))
        return min(found, key=lambda difference: (difference.seq, difference.at), default=None)


def _numbered(segment: str) -> tuple[str, int]:
    kind = segment.rstrip("0123456789")
    return kind, int(segment[len(kind) :] or 0)
