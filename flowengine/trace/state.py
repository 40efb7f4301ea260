"""A run's state: its events folded into what is known to have happened at each address."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, assert_never

from flowengine.trace import events as e
from flowengine.trace.codec import Trace
from flowengine.trace.journal import Clock
from flowengine.trace.requests import reply_text
from flowengine.trace.status import ACTIVE, is_cut_off
from flowengine.trace.tally import Tally, total_tokens
from flowengine.values import Json


class Spend(NamedTuple):
    tokens: float = 0
    dollars: float = 0.0

    def plus(self, other: "Spend", times: float = 1) -> "Spend":
        return Spend(self.tokens + other.tokens * times, self.dollars + other.dollars * times)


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
        return Spend(request.reserved_tokens, outcome.cost_usd or request.reserved_usd)
    return Spend(total_tokens(outcome.usage), outcome.cost_usd or 0.0)


class Entry:
    """One address. Defaults stand on the class, since most entries use two or three."""

    started = False
    finished: e.StepFinished | None = None
    retries = 0
    spent = Spend()  # with everything inside it
    seconds = 0.0
    asked: e.ModelRequested | None = None
    charge = Spend()  # for the last try of `asked`: its reservation, until the outcome is known
    turn: Turn | None = None
    fell_to: str | None = None  # the model, after a fallback
    refusals = 0  # how often a provider has returned an error for a ticket
    tool_started: e.ToolStarted | None = None
    tool_finished: e.ToolFinished | None = None
    waiting: e.Waiting | None = None  # for an approval or an answer
    decided: e.Decided | None = None  # on `waiting`
    doubt: e.Waiting | None = None  # once a person has been asked about it
    doubt_decided: e.Decided | None = None
    is_reopened = False  # its call had no known outcome, and a retry or a resume came back to it
    is_tried_again = False  # Its failure was forgotten, so a fork must not take its source's.
    said: e.UserSaid | None = None
    is_answered = is_handed_off = False
    rejected: e.AnswerRejected | None = None
    guard: e.GuardChecked | None = None
    is_notified = False  # of what now waits here
    full: Mapping[str, e.ContextFull] = {}  # by the digest of the request that did not fit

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

    @property
    def open_question(self) -> e.Waiting | None:
        """What a person has been asked here, and has not decided."""
        if self.tool_finished:
            return None
        if self.doubt and not self.doubt_decided:
            return self.doubt
        return None if self.decided else self.waiting


_NOTHING = Entry()


class RunState:
    def __init__(self, events: Iterable[e.Event] = ()) -> None:
        self.entries: dict[str, Entry] = {"": Entry()}
        self.parts: Json = {}
        self.tools: dict[str, list[Json]] = {}
        self.env: dict[str, str | None] = {}
        self.sources: dict[str, str] = {}
        self.overrides: list[str] = []
        self.batch_budgets: list[str] = []
        self.was_changed = False  # by a resume with --set
        self.seq = self.resumed_seq = 0
        self.finished: e.RunFinished | None = None  # since the last resume
        self.used = Tally()
        self.last_text: str | None = None
        self.models: dict[str, int] = {}
        self.citations: dict[str, Json] = {}
        #: By address, the calls that are not known to have succeeded or failed.
        self.unknown: dict[str, e.ToolStarted] = {}
        #: By address, the calls with a ticket whose outcome is not recorded yet.
        self.submitted: dict[str, e.ModelRequested] = {}
        #: By digest, the addresses of the unsafe calls that were taken from another run.
        self.reused: dict[str, set[str]] = {}
        #: By address and kind, the last decision. It outlives the try and the step that it was for.
        self.decisions: dict[tuple[str, str], e.Decided] = {}
        #: By key, every message that has arrived, and those that the agent has yet to take.
        self.messages: dict[str, e.MessageQueued] = {}
        self.queued: dict[str, e.MessageQueued] = {}
        self._withheld_sources: list[tuple[str, Json]] = []  # until their answer has passed
        self._clock = Clock()
        self._running: dict[str, float] = {}  # the clock when each began
        for event in events:
            # A running process holds these itself, and frees them with their steps.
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
        self.seq, now, entry = event.seq, self._clock.advance(event), self.entry(event.at)
        match event:
            case e.RunStarted() | e.RunResumed():
                self._open(event)
            case e.RunFinished():
                if event.reason == e.SUPERSEDED:
                    self.reopen_failures()
                self.finished = event
                self._stop_clocks()
            case e.StepStarted():
                entry.started, entry.finished, self._running[event.at] = True, None, now
            case e.StepFinished():
                entry.finished = event
                entry.seconds += now - self._running.pop(event.at, now)
            case e.StepRetried():
                self._reopen(event.at)
                self._forget_call(event.call, event.at)
                entry.retries += 1
            case e.ToolsDefined():
                self.tools[event.binding] = event.tools
            case e.ModelRequested():
                entry.asked, entry.charge = event, reservation(event)
                if event.ticket:
                    self.submitted[event.at] = event
                self._spend(event.at, entry.charge)
            case e.ModelReply() | e.ModelFailed():
                self._settle(event, entry)
            case e.ContextFull():
                entry.full = {**entry.full, event.digest: event}
            case e.ToolStarted():
                entry.tool_started, entry.tool_finished, entry.is_reopened = event, None, False
                entry.doubt = entry.doubt_decided = None
                if not event.idempotent:
                    self.unknown[event.at] = event
            case e.ToolFinished():
                self._finish_call(event, entry)
            case e.Waiting() if event.kind == "in_doubt":
                entry.doubt = event
            case e.Waiting():
                if entry.waiting and entry.waiting.digest != event.digest:
                    entry.is_notified = False
                entry.waiting, entry.decided = event, None
            case e.Notified():
                for at in event.waits:
                    if (event.outcome or not event.idempotent) and at in self.entries:
                        self[at].is_notified = self[at].open_question is not None
            case e.Decided():
                entry.is_notified = False
                self.decisions[event.at, e.KIND_OF[event.verdict]] = event
                if e.KIND_OF[event.verdict] == "in_doubt":
                    entry.doubt_decided = event
                else:
                    entry.decided = event
            case e.UserSaid():
                entry.said = event
                self.last_text = self.last_text if event.before else None
                self.queued.pop(event.key or "", None)
            case e.MessageQueued():
                self.messages[event.key] = self.queued[event.key] = event
            case e.Answered():
                self._answer(event, entry)
            case e.AnswerRejected():
                entry.rejected = event
            case e.GuardChecked():
                entry.guard = event
            case e.HandedOff():
                entry.is_handed_off = True
            case e.FellBack():
                entry.fell_to, entry.refusals = event.to, 0
            case e.PartStored() | e.FileAttached() | e.WaitEnded():
                pass
            case _:
                assert_never(event)

    def _open(self, event: e.RunStarted | e.RunResumed) -> None:
        if isinstance(event, e.RunResumed):
            self._stop_clocks()
            self.reopen_failures()
            self.was_changed |= bool(event.overrides)
            self.resumed_seq = event.seq
        self.env |= event.env
        self.sources |= event.sources
        self.overrides += event.overrides
        self.batch_budgets = event.batch_budgets
        self.finished, self[""].started, self._running[""] = None, True, self._clock.seconds

    def _settle(self, event: e.ModelReply | e.ModelFailed, entry: Entry) -> None:
        self.used.event(event)
        if self.submitted.pop(event.at, None) and isinstance(event, e.ModelFailed):
            entry.refusals += event.status is not None
        if entry.asked is None:  # A damaged trace has lost it.
            return
        charge = entry.charge = charge_for(entry.asked, event)
        self._spend(event.at, charge.plus(reservation(entry.asked), -1))
        if isinstance(event, e.ModelReply):
            entry.turn = Turn(entry.asked, event)
            self.models[entry.asked.model] = self.models.pop(entry.asked.model, 0) + 1
            if not (entry.asked.summary_of or entry.asked.withheld):
                self.last_text = reply_text(event.content) or self.last_text
            if entry.asked.withheld:
                self._withheld_sources += [(event.at, source) for source in event.citations]
            else:
                self._cite(event.citations)
            if event.reused:  # It counts for its steps, but the run has not paid.
                self[""].spent = self[""].spent.plus(charge, -1)

    def _cite(self, sources: Iterable[Json]) -> None:
        for source in sources:
            self.citations.setdefault(e.source_key(source), source)

    def _answer(self, event: e.Answered, entry: Entry) -> None:
        entry.is_answered, agent = True, e.parent_of(event.at)
        if entry.turn is None:
            return
        model = entry.turn.request.model
        self.models[model] = self.models.pop(model, 0)  # A guard's model may have replied since.
        sources = self._withheld_sources
        if event.reason != "guard":
            self._cite(source for at, source in sources if e.is_within(at, agent))
        self._withheld_sources = [found for found in sources if not e.is_within(found[0], agent)]

    def _finish_call(self, event: e.ToolFinished, entry: Entry) -> None:
        entry.tool_finished = event
        if event.outcome not in e.UNKNOWN_OUTCOMES:
            self.unknown.pop(event.at, None)
        elif entry.tool_started:
            self.unknown[event.at] = entry.tool_started
        if event.reused and entry.had_effect:
            self.reused.setdefault(event.digest, set()).add(event.at)

    def _spend(self, at: str, spend: Spend) -> None:
        tokens, dollars = spend
        while at:
            entry = self.entries[at := e.parent_of(at)]
            entry.spent = Spend(entry.spent.tokens + tokens, entry.spent.dollars + dollars)

    def _stop_clocks(self) -> None:
        for at, since in self._running.items():
            self.entry(at).seconds += self._clock.seconds - since
        self._running.clear()

    def _unsettled(self, at: str = "") -> Iterator[Entry]:
        """The entries inside `at` that no settled step has closed."""
        for inner in self[at].inside:
            if not self[inner].is_settled:
                yield self[inner]
                yield from self._unsettled(inner)

    def reopen_failures(self) -> None:
        """Going on with a run that has reported its failure is asking for another try."""
        if self.finished and self.finished.status in ("failed", "stopped"):
            self._reopen("")

    def _reopen(self, at: str) -> None:
        for entry in self._unsettled(at):
            if entry.finished and entry.finished.status == "failed" and entry.finished.cause:
                self._forget_call(entry.finished.cause.call, at)
                entry.finished, entry.retries = None, 0

    def _forget_call(self, at: str | None, step: str) -> None:
        """`step` is what is tried again."""
        if at is None or at not in self.entries:
            return
        entry = self.entries[at]
        entry.is_tried_again, entry.refusals, entry.fell_to = True, 0, None
        started, finished, entry.turn = entry.tool_started, entry.tool_finished, None
        if finished is None:
            return
        if not (started and started.idempotent):  # A person has decided on one try only.
            entry.waiting = entry.decided = None
            while (at := e.parent_of(at)) != step and at:
                if (caller := self[at]).tool_started and caller.decided:  # of a workflow as a tool
                    caller.tool_started = caller.waiting = caller.decided = None
        # A call with no answer may have had its effect, so it stays started: it is in doubt.
        entry.tool_started = started if finished.outcome in e.UNKNOWN_OUTCOMES else None
        if finished.outcome == "skipped":  # A guard cannot do without it, so the doubt is back.
            entry.doubt = entry.doubt_decided = None
        entry.tool_finished, entry.is_reopened = None, True

    def drop_inside(self, at: str) -> None:
        """Free what a settled step holds; only its own result is ever looked up again."""
        entry = self[at]
        for inner in entry.inside:
            self.drop_inside(inner)
            del self.entries[inner]
            self.submitted.pop(inner, None)
        entry.inside, entry.files = [], {}

    def doubts(self, within: str = "", is_live: bool = True) -> list[e.ToolStarted]:
        """The unsafe calls with no result that nobody has decided.

        While the run `is_live`, those that its own process has started are not among them.
        """
        return [
            started
            for entry in self._unsettled(within)
            if (started := entry.unfinished_tool)
            and not (started.idempotent or entry.doubt_decided)
            and (
                not is_live or started.seq < self.resumed_seq or started.reused or entry.is_reopened
            )
        ]

    @property
    def ending(self) -> e.RunFinished | None:
        """None if the run is at work, or should go on by itself."""
        last = self.finished
        is_over = last and last.seq == self.seq and not is_cut_off(last.status, last.reason)
        return last if is_over else None

    def open_questions(self) -> list[e.Waiting]:
        return [asked for entry in self._unsettled() if (asked := entry.open_question)]

    def waiting_now(self) -> list[e.Waiting]:
        """What people are shown. A run that has ended lists that itself."""
        if self.ending is None:
            return self.open_questions()
        listed = {item["at"] for item in self.ending.pending}
        return [asked for asked in self.open_questions() if asked.at in listed]

    def pending(self) -> list[e.Waiting]:
        """What a resume would find waiting for a person."""
        doubts = {started.at: in_doubt(started) for started in self.doubts(is_live=False)}
        return list(({asked.at: asked for asked in self.open_questions()} | doubts).values())


def in_doubt(started: e.ToolStarted) -> e.Waiting:
    about: Json = {"tool": started.tool, "arguments": started.arguments}
    return e.Waiting(at=started.at, kind="in_doubt", digest=started.digest, **about)


def pending_of(trace: Trace) -> list[Json]:
    """What waits for a person, as a result's `pending`."""
    if trace.ending:
        return trace.ending.pending
    is_active = trace.status in ACTIVE
    asked = RunState(trace.events).open_questions() if is_active else []
    return [question.pending() for question in asked]
