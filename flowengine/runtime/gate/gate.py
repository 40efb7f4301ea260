"""The one way from the deterministic core to models, tools, people and files.

Each address is looked up in this run's trace, then in the run that it replays or forks. Only what
neither holds is performed, and then recorded. Running, resuming, replaying, forking and testing
differ in their mode alone, which nothing outside this package sees.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from flowengine.compiler.plan import Limits, Plan, Step, ToolUse
from flowengine.errors import Invalid
from flowengine.images import MediaRoom
from flowengine.runtime.attachments import File, block_of
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.bindings import Bindings
from flowengine.runtime.gate.chat import Chat
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.models import ModelCalls
from flowengine.runtime.gate.modes import Mode
from flowengine.runtime.gate.notices import Notices
from flowengine.runtime.gate.people import Human, Inbox, People
from flowengine.runtime.gate.session import Session
from flowengine.runtime.gate.tickets import Tickets
from flowengine.runtime.gate.tools import ToolCalls
from flowengine.runtime.halts import Halt, failure
from flowengine.runtime.tool_call import Caller, Offered, ToolCall
from flowengine.spec.source import Place
from flowengine.trace import events as e
from flowengine.trace.journal import Journal
from flowengine.trace.otel import otel_observers
from flowengine.trace.state import RunState
from flowengine.trace.status import SERVED
from flowengine.values import Json, digest, encode


class Gate:
    def __init__(
        self,
        plan: Plan,
        mode: Mode,
        started: e.RunStarted,
        environment: Environment,
        journal: Journal,
        connections: Connections,
        human: Human,
        inbox: Inbox | None = None,
        history: Sequence[e.Event] = (),
    ) -> None:
        if mode.calls_models and journal.is_recorded:
            journal.observers += otel_observers()
        journal.continue_from(history)
        state = RunState(history)
        session = Session(started, plan, mode, journal, state, environment, connections)
        self._session, self._state, self._mode = session, state, mode
        self.root_file = plan.root.file
        self._bindings, self._people = Bindings(session), People(session, human, inbox)
        self._chat, self._tickets = Chat(session, self._people), Tickets(session)
        self._tools = ToolCalls(session, self._bindings, self._people)
        self._notices = Notices(session, self._bindings, self._tools)
        self._people.on_wait = self._notices.soon

    # The run

    def record(self, event: e.Event) -> None:
        """The start or end of the run, or of a step."""
        self._session.record(event)

    async def prepare(self, root: LimitScope) -> None:
        """Reach servers and load models before anything is paid for, and before the clock runs."""
        self._tickets.record_ready(root)
        if self._session.chat and SERVED in self._session.started.labels:
            self._people.watch_inbox()
        try:
            for provider in self._session.environment.providers:
                await provider.prepare()
        except Invalid as error:
            raise Halt("failed", str(error), e.Cause(external=True)) from None
        await self._bindings.reach_servers()

    def ending(self, status: e.RunStatus, **fields: Any) -> e.RunFinished:
        """With what the run has used. No decision is taken after this."""
        self._people.close()
        if status == "interrupted":
            self._notices.close()
        finished = self._state.used.finished(status, **fields)
        finished.citations = list(self._state.citations.values())
        finished.models = dict(self._state.models)
        if status in ("failed", "stopped"):
            finished.pending = self.ask_about_doubts("")
        if status == "stopped" and finished.output is None:
            finished.output = self._state.last_text
        return finished

    def reconciled(self, derived: e.RunFinished) -> e.RunFinished:
        if self._mode.source and not self._mode.live_models:
            from flowengine.runtime.replay.outcome import replay_outcome

            root, is_whole = self._session.plan.root, not self._mode.live_tools
            return replay_outcome(derived, self._mode.source, root, is_whole)
        return derived

    # Steps

    def variables(self, inputs: Json) -> Json:
        return self._session.variables(inputs)

    def scope(
        self, parent: LimitScope | Sequence[Budget], at: str, limits: Limits, **options: bool
    ) -> LimitScope:
        """It counts what was spent at its address before."""
        return LimitScope(parent, at, limits, self._state[at], **options)

    def timed(self, scope: LimitScope) -> AbstractAsyncContextManager[None]:
        return scope.timed() if self._mode.live_models else nullcontext()

    def settled(self, at: str) -> e.StepFinished | None:
        entry = self._state[at]
        return entry.finished if entry.is_settled and at != self._session.chat else None

    def allow_step(self, scope: LimitScope, at: str, step: Step) -> None:
        self._session.check(scope)
        if not self._mode.live_tools and self._session.source.was_held_back(at, step):
            raise Halt("cancelled")

    def finish_step(self, derived: e.StepFinished) -> e.StepFinished:
        """What timing or a server decided may take the place of what was derived."""
        if self._mode.source and not self._mode.live_models:
            derived = self._mode.source.reconcile(derived)
        return self._session.record(derived)

    def retries(self, at: str) -> int | None:
        """How often the step was tried again. None if only its last try is to be made."""
        return self._state[at].retries if self._mode.live_tools else None

    def scrubbed(self, text: str) -> str:
        return self._session.environment.scrub.text(text)

    # Models and tools

    def model_calls(self, scope: LimitScope) -> ModelCalls:
        """For one conversation. Close it, since it may hold part of a budget."""
        return ModelCalls(self._session, scope, self._tickets)

    def withdraw_calls(self, scope: LimitScope) -> None:
        """The scope has ended, so a provider's batch need not run what is due inside it."""
        self._tickets.withdraw(scope)

    async def offered(self, caller: Caller, uses: Sequence[ToolUse]) -> dict[str, Offered]:
        return await self._bindings.offered(caller, uses)

    async def ask_ahead(self, caller: Caller, call: ToolCall) -> None:
        """Ask for any approval that a call needs, before its turn has come."""
        await self._tools.admit(caller, call)

    async def call_tool(self, caller: Caller, call: ToolCall) -> e.ToolFinished:
        """Any error of the call is in its result."""
        found = await self._tools.admit(caller, call)
        return found if isinstance(found, e.ToolFinished) else await self._tools.run(found)

    def as_sent(
        self, result: e.ToolFinished, call: ToolCall, turn: str, room: MediaRoom
    ) -> e.ToolFinished:
        """A result for the request at `turn`, less the files for which that has no room.

        A resume may also have lowered `max_result`, to make the request fit.
        """
        sent, blocks = result, []
        for block in result.blocks or ():
            why = room.take(block)
            blocks.append(
                {"type": "text", "text": f"[A file is left out: {why}.]"} if why else block
            )
        earlier = self._session.source_entry(turn).turn
        if blocks and not (earlier and earlier.reply.format == 1):  # That one sent them all.
            sent = replace(sent, blocks=blocks)
        if call.offered and self._state.was_changed:
            sent = replace(sent, excerpt=call.offered.excerpt(result.output))
        return result if sent == result or self._state[turn].turn else self._session.record(sent)

    def step_error(self, step: str, result: e.ToolFinished, derived: str) -> str:
        """The text for a step whose call has failed. Recorded calls were built on theirs."""
        if self._mode.source:
            state = self._mode.source.holder_of(result.at).state
            finished, before = state[step].finished, state[result.at].tool_finished
            is_same = before and (before.tool, before.output) == (result.tool, result.output)
            if is_same and finished and finished.cause and finished.cause.call == result.at:
                return finished.error or derived
        return derived

    def holds_unknown_call(self, at: str) -> bool:
        return any(e.is_within(inner, at) for inner in self._state.unknown)

    # People and files

    async def ask_human(self, scope: LimitScope, asked: e.Waiting, place: Place) -> e.Decided:
        """Raises the halt `waiting` if there is no decision yet."""
        return await self._people.decision(scope, asked, place)

    def ask_about_doubts(self, within: str) -> list[Json]:
        """The calls in doubt inside an address, as entries of `pending`."""
        doubts = self._state.doubts(within) if self._state.unknown else []
        return [self._people.ask_about_doubt(started) for started in doubts]

    def has_decision(self, pending: Sequence[Json]) -> bool:
        asked = (item["at"] for item in pending if item["kind"] != e.PROVIDER)
        return any(self._state[at].open_question is None for at in asked)

    @contextmanager
    def on_decision(self, listener: Callable[[], None]) -> Iterator[None]:
        self._people.listeners.add(listener)
        try:
            yield
        finally:
            self._people.listeners.discard(listener)

    async def notify_of_waits(self, finished: e.RunFinished) -> None:
        await self._notices.at_end({item["at"] for item in finished.pending})

    def queue_message(self, message: e.MessageQueued, is_new: Callable[[RunState], bool]) -> bool:
        """False if the run takes no more."""
        if self._people.takes_messages and is_new(self._state):
            self._session.record(message)
        return self._people.takes_messages

    @property
    def has_queued_message(self) -> bool:
        return bool(self._state.queued)

    def has_message(self, scope: LimitScope, number: int) -> bool:
        """Whether a user has already said this message."""
        return self._chat.has_message(scope, number)

    async def next_message(self, scope: LimitScope, number: int, answer: Any) -> str | None:
        """A user's next message in a chat, if there is one."""
        return await self._chat.next_message(scope, number, answer)

    def message_before(self, scope: LimitScope, number: int, turn: str) -> str | None:
        return self._chat.message_before(scope, number, turn)

    def problem_with(self, scope: LimitScope, turn: str, answer: Any) -> str | None:
        return self._chat.problem_with(scope, turn, answer)

    def answered(self, scope: LimitScope, answer: e.Answered) -> None:
        self._chat.answered(scope, answer)

    def guard_checked(self, checked: e.GuardChecked) -> None:
        before = self._state[checked.at].guard
        if before is None or before.blocked != checked.blocked:
            self._session.record(checked)

    def hand_off(self, call: ToolCall, to: str, taken_by: str | None) -> e.ToolFinished:
        return self._chat.hand_off(call, to, taken_by)

    def read_file(self, scope: LimitScope, file: File) -> tuple[str, Json]:
        """An attachment's key in the trace, and its block as this run first read it."""
        files = self._state.entry(scope.at).files
        is_new = file.path not in files
        if is_new:
            files[file.path] = self._block(scope, file)
        key = self.store_file(files[file.path])
        if is_new:
            self._session.record(e.FileAttached(at=scope.at, path=file.path, part=key))
        return key, files[file.path]

    def store_file(self, block: Json) -> str:
        """Gives the key by which a message refers to it."""
        self._session.store_part(key := digest(encode(block)), block)
        return key

    def _block(self, scope: LimitScope, file: File) -> Json:
        source, plan, place = self._mode.source, self._session.plan, file.template.place
        recorded: Json | None = source.state[scope.at].files.get(file.path) if source else None
        if source and recorded and not source.edited:
            return recorded
        if source and plan.files.offline:
            raise source.lacks(scope, scope.at, "attachment", place)
        try:
            return block_of(file, plan, self._session.started.inputs, self.scrubbed)
        except ValueError as cause:
            if recorded:
                return recorded
            raise failure(f"cannot attach `{file.path}`: {cause}", scope.at, place) from None
