"""Another run, read for a replay, a fork or a test, and how this one departs from it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from flowengine.compiler.plan import BUDGETS, Step
from flowengine.records import record
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.conversation import Segment, model_of
from flowengine.runtime.halts import OUT_OF_BUDGET, QUOTA, Halt
from flowengine.runtime.replay.difference import Difference, request_difference
from flowengine.spec.source import Place
from flowengine.trace import events as e
from flowengine.trace.codec import Trace
from flowengine.trace.requests import Requests, whole_request
from flowengine.trace.state import Entry, RunState


@record()
class RecordedRun:
    trace: Trace
    edited: bool  # the workflow is a file of today, not the recorded text
    fresh_from: str | None = None  # nothing is reused from this address on
    file: str | None = None  # its path, if it was named by that
    folder: Path | None = None  # where its workflow was, if today's may be elsewhere
    load_earlier: Callable[[], "RecordedRun | None"] = lambda: None

    def __post_init__(self) -> None:
        self.state = RunState(self.trace.events)
        self.keeps_effects = False  # the fork goes on with a batch's row
        self.differences: list[Difference] = []
        self.divergence: Difference | None = None  # the one that its replay reported
        self._used: set[str] = set()
        self._steps = {step.id.partition("#")[2] for step in self.trace.start.outline}

    @cached_property
    def requests(self) -> Requests:
        return Requests(self.trace.events)

    @cached_property
    def _earlier(self) -> "RecordedRun | None":
        return self.load_earlier()

    @cached_property
    def effects(self) -> dict[str, list[Entry]]:
        """By digest, the unsafe calls of this run, or those of an earlier one if it made more."""
        found: dict[str, list[Entry]] = {}
        for entry in self.state.entries.values():
            if entry.had_effect and entry.tool_started:
                found.setdefault(entry.tool_started.digest, []).append(entry)
        for call, entries in (self._earlier.effects if self._earlier else {}).items():
            found[call] = max(found.get(call, []), entries, key=len)
        return found

    def file_changes(self) -> list[str]:
        """The addresses of the reusable calls that changed files, which a trace does not hold."""
        tools = (tool for tools in self.state.tools.values() for tool in tools)
        names = {tool["name"] for tool in tools if tool.get("changes_files")}
        calls = ((at, entry.tool_finished) for at, entry in self.state.entries.items())
        changes = (at for at, call in calls if call and call.tool in names and call.outcome == "ok")
        return [at for at in changes if not self._is_fresh(at)]

    def holder_of(self, at: str) -> "RecordedRun":
        """This run; or, if it is a fork that did not get so far, the run that it would reuse."""
        entry = self.state[at]
        is_here = entry.turn or entry.tool_started or entry.tool_finished or entry.decided
        if is_here or entry.said or self._earlier is None or self._earlier._is_fresh(at):
            return self
        return self._earlier.holder_of(at)

    def __getitem__(self, at: str) -> Entry:
        self._used.add(at)
        return Entry() if self._is_fresh(at) else self.holder_of(at).state[at]

    def pass_over(self, at: str) -> None:
        """What a fork reused inside a call before that was denied is no call to look for."""
        for inner in self.state[at].inside:
            self._used.add(inner)
            self.pass_over(inner)

    def _is_fresh(self, at: str) -> bool:
        """`fresh_from`, what is inside it, and the turns and rounds that follow it."""
        start = self.fresh_from
        if start is None or e.is_within(at, start):
            # A user's messages are a chat's inputs, and stay unless `fresh_from` is one of them.
            return start is not None and (at == start or not self.holder_of(at).state[at].said)
        parts = at.split("/")
        for depth, (mine, other) in enumerate(zip(parts, start.split("/"), strict=False)):
            if mine != other:
                fork = self.state["/".join([*parts[:depth], other])]
                (kind, number), (other_kind, other_number) = _numbered(mine), _numbered(other)
                is_step = fork.started or fork.finished  # which may be named `round1`
                return not is_step and kind == other_kind != "call" and number > other_number
        return False

    def differs(self, difference: Difference) -> Halt:
        self.differences.append(difference)
        return Halt("diverged")

    def differs_in_request(
        self, request: e.ModelRequested, now: Segment, wrap_up: str | None
    ) -> Halt:
        at, agent = request.at, now.agent
        before = self.requests.request(at) or {}
        after = whole_request(
            now.parts(model_of(request, agent)), now.messages, bool(wrap_up or now.forbids_tools)
        )
        sources = self.state.sources
        return self.differs(request_difference(at, request.seq, before, after, agent, sources))

    def matches(
        self,
        request: e.ModelRequested,
        segment: Segment,
        scope: LimitScope,
        wrap_up: str | None,
    ) -> bool:
        if request.digest != segment.digest:
            return False
        if (holder := self.holder_of(request.at)) is not self:
            return holder.matches(request, segment, scope, wrap_up)
        if not self.edited:  # A resume may have changed the settings of later turns.
            return True
        if request.wrap_up in OUT_OF_BUDGET and wrap_up is None:
            wraps = scope.limits["on_limit"].value == "wrap_up"
            is_alike = self.keeps_effects or request.wrapped_under == scope.budget_limits
            ends_alike = wraps and (is_alike or request.wrap_up == QUOTA)  # Other runs decided.
        else:
            ends_alike = request.wrap_up == wrap_up
        settings = segment.part_keys(model_of(request, segment.agent))["settings"]
        is_as_resumed = self.state.was_changed and settings in self.state.parts
        return ends_alike and (request.parts.get("settings") == settings or is_as_resumed)

    def _ending_around(self, at: str) -> e.StepFinished | e.RunFinished | None:
        """How the innermost step ended that holds this address and was started."""
        while not self.state[at].started:
            at = e.parent_of(at)
        return self.state[at].finished if at else self.state.finished

    def _is_outdated(self, ended: e.StepFinished | e.RunFinished) -> bool:
        """Whether a resume would have opened the step again, and did not get so far."""
        is_open = isinstance(ended, e.StepFinished) and not ended.settled
        return is_open and ended.seq < self.state.resumed_seq

    def was_held_back(self, at: str, step: Step) -> bool:
        """Whether the step was ready to start when the work around it was halted."""
        entry, prefix = self.state[at], at.rpartition("/")[0]
        if entry.started or entry.finished or step.id.partition("#")[2] not in self._steps:
            return False
        ended = self._ending_around(at)
        needs = (self.state[f"{prefix}/{name}".lstrip("/")] for name in step.needs)
        was_halted = ended is not None and ended.status not in ("completed", "waiting")
        return was_halted and all(need.is_settled for need in needs)

    def lacks(self, scope: LimitScope, at: str, what: str, place: Place) -> Halt:
        """The halt for a call that the recording does not hold."""
        if self._explains_a_gap(scope):
            return Halt("cancelled")
        message = f"the recorded run made no such {what}"
        return self.differs(Difference(at, math.inf, place, message, is_gap=True))

    def _explains_a_gap(self, scope: LimitScope) -> bool:
        ended = self._ending_around(scope.at)
        if ended is None or self._is_outdated(ended):
            return True
        if not self.edited:
            return ended.status != "completed" or self.state.was_changed
        if ended.status == "completed" or not self.state[scope.at].started:
            return False
        if ended.cause is None:
            return True
        if ended.reason in BUDGETS and ended.cause.setting:
            return ended.cause.limit in scope.budget_limits
        return ended.cause.external

    def reconcile(self, derived: e.StepFinished) -> e.StepFinished:
        """What timing or a server decided cannot be derived again, so it is read."""
        recorded = self.state[derived.at].finished
        if recorded is None or derived.status == recorded.status == "completed":
            return derived
        if self._is_outdated(recorded):
            return e.StepFinished(at=derived.at, step=derived.step, status="cancelled")
        is_external = recorded.cause is not None and recorded.reason == "timeout"
        is_in_doubt = recorded.reason == "in_doubt" and derived.error
        if (
            derived.status == "cancelled"
            or is_in_doubt
            or (not self.edited and (is_external or derived.error))
        ):
            return replace(recorded, step=derived.step)
        return derived

    def first_difference(self, place_of: Callable[[str], Place], whole: bool) -> Difference | None:
        """`whole`: a recorded call that was never reached is a difference too."""
        found = list(self.differences)
        if whole and not found:
            for at, entry in self.state.entries.items():
                call: e.Event | None = entry.turn.request if entry.turn else entry.tool_finished
                call = call or (entry.waiting if entry.decided else None)
                if call and at not in self._used:
                    message = "the recorded run made this call, and this workflow does not"
                    found.append(Difference(at, call.seq, place_of(at), message, is_gap=True))
        return min(found, key=lambda difference: (difference.seq, difference.at), default=None)


def _numbered(segment: str) -> tuple[str, int]:
    kind = segment.rstrip("0123456789")
    return kind, int(segment[len(kind) :] or 0)
