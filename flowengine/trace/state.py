"""A trace's events by address: what is known to have happened at each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flowengine.runtime.budget.ledger import Spend
from flowengine.trace import events as e
from flowengine.trace.journal import seconds_of
from flowengine.trace.requests import reply_text
from flowengine.trace.tally import total_tokens
from flowengine.values import Json


class Turn(NamedTuple):
    request: e.ModelRequested
    reply: e.ModelReply

    @property
    def was_cut(self) -> bool:
        """By a budget, which lowered `max_tokens`."""
        return self.request.lowered_by is not None and self.reply.stop_reason == "max_tokens"


def reservation(request: e.ModelRequested) -> Spend:
    return Spend(request.reserved_tokens, request.reserved_usd)


def charge_for(request: e.ModelRequested, outcome: e.ModelReply | e.ModelFailed) -> Spend:
    """What a try counts against a budget: all that it reserved, unless its usage is known."""
    if isinstance(outcome, e.ModelFailed):
        return reservation(request) if outcome.billed else Spend()
    if not outcome.usage:
        return reservation(request)
    return Spend(total_tokens(outcome.usage), outcome.cost_usd or 0.0)


class Entry:
    """One address. Defaults stand on the class, since most entries use two or three."""

    started = False
    finished: e.StepFinished | None = None
    retries = 0
    spent = Spend()  # with everything inside it
    seconds = 0.0
    asked: e.ModelRequested | None = None
    turn: Turn | None = None
    tool_started: e.ToolStarted | None = None
    tool_finished: e.ToolFinished | None = None
    waiting: e.Waiting | None = None
    decided: e.Decided | None = None  # on `waiting`
    doubt_decided: e.Decided | None = None
    is_reopened = False  # its call had no known outcome, and a retry or a resume came back to it
    said: e.UserSaid | None = None

    def __init__(self) -> None:
        self.inside: list[str] = []
        self.files: Json = {}

    @property
    def is_settled(self) -> bool:
        return self.finished is not None and self.finished.settled

    @property
    def unfinished_tool(self) -> e.ToolStarted | None:
        return None if self.tool_finished else self.tool_started

    @property
    def had_effect(self) -> bool:
        """Whether it holds an unsafe call that has ended, and is not known to have failed."""
        if not (self.tool_started and self.tool_finished) or self.tool_started.idempotent:
            return False
        return self.tool_finished.outcome in ("ok", *e.UNKNOWN_OUTCOMES)


_NOTHING = Entry()


class RunState:
    def __init__(self, events: Sequence[e.Event] = ()) -> None:
        self.entries: dict[str, Entry] = {"": Entry()}
        self.parts: Json = {}
        self.tools: dict[str, list[Json]] = {}
        self.env: dict[str, str | None] = {}
        self.sources: dict[str, str] = {}
        self.overrides: list[str] = []
        self.batch_budgets: list[str] = []
        self.was_changed = False  # by a resume with --set
        self.finished: e.RunFinished | None = None
        self.last_text: str | None = None
        #: By address, the calls that are not known to have succeeded or failed.
        self.unknown: dict[str, e.ToolStarted] = {}
        #: By digest, the addresses of the unsafe calls that were taken from another run.
        self.reused: dict[str, set[str]] = {}
        self.resumed_seq = 0
        self._clock = self._last_time = 0.0
        self._running: dict[str, float] = {}  # the clock when each began
        for event in events:
            if isinstance(event, e.PartStored):
                self.parts[event.key] = event.value
            elif isinstance(event, e.FileAttached):
                self.entry(event.at).files[event.path] = self.parts.get(event.part)
            self.add(event)
        self._stop_clocks()

    def __getitem__(self, at: str) -> Entry:
        return self.entries.get(at, _NOTHING)

    def entry(self, at: str) -> Entry:
        if at not in self.entries:
            self.entry(e.parent_of(at)).inside.append(at)
            self.entries[at] = Entry()
        return self.entries[at]

    def add(self, event: e.Event) -> None:
        now = seconds_of(event)
        if not isinstance(event, e.AFTER_A_PAUSE):
            self._clock += max(0.0, now - self._last_time)
        self._last_time = now
        handler: Any = getattr(self, f"_{event.type}", None)
        if handler:
            handler(event, self.entry(event.at))

    def _run_started(self, event: e.RunStarted | e.RunResumed, entry: Entry) -> None:
        self.env |= event.env
        self.sources |= event.sources
        self.overrides += event.overrides
        self.batch_budgets = event.batch_budgets
        self.finished, entry.started = None, True
        self._running[""] = self._clock

    def _run_resumed(self, event: e.RunResumed, entry: Entry) -> None:
        self._stop_clocks()
        self.reopen_failures()
        self.was_changed |= bool(event.overrides)
        self.resumed_seq = event.seq
        self._run_started(event, entry)

    def _run_finished(self, event: e.RunFinished, entry: Entry) -> None:
        if event.reason == e.SUPERSEDED:
            self.reopen_failures()
        self.finished = event
        self._stop_clocks()

    def _step_started(self, event: e.StepStarted, entry: Entry) -> None:
        entry.started, entry.finished = True, None
        self._running[event.at] = self._clock

    def _step_finished(self, event: e.StepFinished, entry: Entry) -> None:
        entry.finished = event
        entry.seconds += self._clock - self._running.pop(event.at, self._clock)

    def _step_retried(self, event: e.StepRetried, entry: Entry) -> None:
        self._reopen(event.at)
        self._forget_call(event.call, event.at)
        entry.retries += 1

    def _tools_defined(self, event: e.ToolsDefined, entry: Entry) -> None:
        self.tools[event.binding] = event.tools

    def _model_requested(self, event: e.ModelRequested, entry: Entry) -> None:
        entry.asked = event
        self._spend(event.at, reservation(event))

    def _model_failed(self, event: e.ModelFailed | e.ModelReply, entry: Entry) -> None:
        if entry.asked:
            self._spend(event.at, charge_for(entry.asked, event).plus(reservation(entry.asked), -1))

    def _model_reply(self, event: e.ModelReply, entry: Entry) -> None:
        self._model_failed(event, entry)
        entry.turn = Turn(entry.asked, event) if entry.asked else None
        self.last_text = reply_text(event.content) or self.last_text
        if entry.asked and event.reused:  # It counts for its steps, but the run has not paid.
            self[""].spent = self[""].spent.plus(charge_for(entry.asked, event), -1)

    def _tool_started(self, event: e.ToolStarted, entry: Entry) -> None:
        entry.tool_started, entry.tool_finished, entry.doubt_decided = event, None, None
        entry.is_reopened = False
        if not event.idempotent:
            self.unknown[event.at] = event

    def _tool_finished(self, event: e.ToolFinished, entry: Entry) -> None:
        entry.tool_finished, started = event, entry.tool_started
        if event.outcome not in e.UNKNOWN_OUTCOMES:
            self.unknown.pop(event.at, None)
        elif started:
            self.unknown[event.at] = started
        if event.reused and entry.had_effect:
            self.reused.setdefault(event.digest, set()).add(event.at)

    def _waiting(self, event: e.Waiting, entry: Entry) -> None:
        if event.kind != "in_doubt":
            entry.waiting, entry.decided = event, None

    def _decided(self, event: e.Decided, entry: Entry) -> None:
        if event.verdict in ("approve", "deny", "answer"):
            entry.decided = event
        else:
            entry.doubt_decided = event

    def _user_said(self, event: e.UserSaid, entry: Entry) -> None:
        entry.said = event

    def _spend(self, at: str, spend: Spend) -> None:
        while at:
            at = e.parent_of(at)
            self.entries[at].spent = self.entries[at].spent.plus(spend)

    def _stop_clocks(self) -> None:
        for at, since in self._running.items():
            self.entry(at).seconds += self._clock - since
        self._running.clear()

    def unsettled(self, at: str = "") -> Iterator[tuple[str, Entry]]:
        """The addresses inside `at` that no settled step has closed."""
        for inner in self[at].inside:
            if not self[inner].is_settled:
                yield inner, self[inner]
                yield from self.unsettled(inner)

    def reopen_failures(self) -> None:
        """Going on with a run that has reported its failure is asking for another try."""
        if self.finished and self.finished.status in ("failed", "stopped"):
            self._reopen("")

    def _reopen(self, at: str) -> None:
        for _, entry in self.unsettled(at):
            if entry.finished and entry.finished.status == "failed" and entry.finished.cause:
                self._forget_call(entry.finished.cause.call, at)
                entry.finished, entry.retries = None, 0

    def _forget_call(self, at: str | None, step: str) -> None:
        """`step` is what is tried again."""
        if at is None or at not in self.entries:
            return
        entry = self.entries[at]
        started, finished, entry.turn = entry.tool_started, entry.tool_finished, None
        if finished is None:
            return
        if not (started and started.idempotent):  # A person has decided on one try only.
            entry.waiting = entry.decided = None
            while (at := e.parent_of(at)) != step and at:
                if (caller := self[at]).tool_started and caller.decided:  # of a workflow as a tool
                    caller.tool_started = caller.waiting = caller.decided = None
        # A call with no answer may have had its effect, so it stays started: it is in doubt.
        entry.tool_started = started if finished.outcome in ("timeout", "lost") else None
        entry.tool_finished, entry.is_reopened = None, True

    def drop_inside(self, at: str) -> None:
        """Free what a settled step holds; only its own result is ever looked up again."""
        entry = self[at]
        for inner in entry.inside:
            self.drop_inside(inner)
            del self.entries[inner]
        entry.inside, entry.files = [], {}

    def doubts(self, within: str = "") -> list[e.ToolStarted]:
        """The unsafe calls that an earlier process, run or try left, and nobody has decided."""
        return [
            started
            for at, started in self.unknown.items()
            if e.is_within(at, within)
            and not started.idempotent
            and (entry := self[at]).unfinished_tool
            and not entry.doubt_decided
            and (started.seq < self.resumed_seq or started.reused or entry.is_reopened)
            and not self._is_closed(at)
        ]

    def _is_closed(self, at: str) -> bool:
        while at := e.parent_of(at):
            if self[at].is_settled:
                return True
        return False

    def pending(self) -> list[e.Waiting]:
        """What waits for a person."""
        found = []
        for _, entry in self.unsettled():
            if (started := entry.unfinished_tool) and not started.idempotent:
                if not entry.doubt_decided:
                    found.append(in_doubt(started))
            elif entry.waiting and not entry.decided and not entry.tool_finished:
                found.append(entry.waiting)
        return found


def in_doubt(started: e.ToolStarted) -> e.Waiting:
    about: Json = {"tool": started.tool, "arguments": started.arguments}
    return e.Waiting(at=started.at, kind="in_doubt", digest=started.digest, **about)
