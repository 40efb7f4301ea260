"""The one way from the deterministic core to the world.

Each address is looked up in this run's trace, then in the run that it replays or forks. Only what
neither holds is performed, and then recorded. Running, resuming, replaying, forking and testing
differ in their Policy alone.
"""

from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from flowengine.bindings.base import Definition, ToolContext, ToolError
from flowengine.compiler.plan import Plan, Step, Tool
from flowengine.runtime.conversation import Conversation
from flowengine.runtime.gate.approvals import added_approvals
from flowengine.runtime.gate.environment import Connections, Environment, Human
from flowengine.runtime.gate.modes import Mode
from flowengine.runtime.halts import Halt, failure, waiting
from flowengine.runtime.limit_scope import LimitScope
from flowengine.runtime.replay.difference import Difference, diff, request_difference
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.source import Place
from flowengine.templates import RenderError
from flowengine.trace import events as e
from flowengine.trace.journal import Journal
from flowengine.trace.requests import excerpt
from flowengine.trace.state import Entry, RunState, Turn, in_doubt
from flowengine.values import Json, digest, encode

E = TypeVar("E", bound=e.Event)
T = TypeVar("T")
#: Whether a recorded digest is this call's. The path is where a workflow was before it moved.
IsSame = Callable[[str, Path | None], bool]


@dataclass
class Gate:
    run: str
    plan: Plan
    inputs: Json
    mode: Mode
    journal: Journal
    own: RunState
    environment: Environment
    connections: Connections
    human: Human

    def __post_init__(self) -> None:
        self._stored = set(self.own.parts)
        self._doubts_asked: set[int] = set()
        #: The addresses of the tool calls that this process is running.
        self.in_flight: set[str] = set()
        self.added_approvals = {} if self.plan.files.offline else added_approvals(self.plan)
        self._definitions: dict[Tool, list[Definition]] = {}
        #: Calls of workflows that only another run had approval for: they may reuse, and no more.
        self.unapproved: set[str] = set()
        #: The step that a person can talk to. It never closes, since more may be said.
        self.chat = "main" if self.plan.root.single_agent else None

    def record(self, event: E) -> E:
        self.own.add(self.journal.add(event))
        if isinstance(event, e.StepFinished) and event.settled and event.at != self.chat:
            self.own.drop_inside(event.at)
        return event

    def check(self, scope: LimitScope) -> None:
        """Raises if nothing new may start. A replay reads that from the recording instead."""
        if not self.mode.offline:
            scope.check()

    def check_approved(self, at: str) -> None:
        if any(e.is_within(at, call) for call in self.unapproved):
            raise waiting([])

    def allow_step(self, scope: LimitScope, at: str, step: Step) -> None:
        self.check(scope)
        if self.mode.offline and self._source().was_held_back(at, step):
            raise Halt("cancelled")

    def source_entry(self, at: str) -> Entry:
        return self.mode.source[at] if self.mode.source else Entry()

    def settled(self, at: str) -> e.StepFinished | None:
        return self.own[at].finished if self.own[at].is_settled and at != self.chat else None

    def reconcile(self, derived: e.StepFinished) -> e.StepFinished:
        source = self.mode.source
        return source.reconcile(derived) if source and not self.mode.live_models else derived

    def _source(self) -> RecordedRun:
        assert self.mode.source, "only a run with a source is ever refused the world"
        return self.mode.source

    def _changed(self, scope: LimitScope, at: str, place: Place) -> Halt:
        message = f"`{at}` is recorded with another request. Use `flow fork` to go on with a change"
        return failure(message, scope.at, place)

    # Models

    def store_part(self, key: str, value: Any) -> None:
        if key not in self._stored:
            self._stored.add(key)
            self.record(e.PartStored(key=key, value=value))

    def record_request(self, request: e.ModelRequested, conversation: Conversation) -> None:
        for name, key in conversation.part_keys.items():
            self.store_part(key, conversation.parts[name])
        earlier = self.own[request.at].asked
        request.added = None if earlier and earlier.digest == request.digest else conversation.added
        self.record(request)

    def recorded_turn(
        self, scope: LimitScope, at: str, conversation: Conversation, wrap_up: str | None
    ) -> Turn | None:
        """The recorded reply, which a budget may have cut."""
        if turn := self.own[at].turn:
            if turn.request.digest != conversation.digest:
                raise self._changed(scope, at, conversation.agent.nodes[""].key)
            return turn
        source, turn = self.mode.source, self.source_entry(at).turn
        if source is None or turn is None:
            return None
        if source.matches(turn.request, conversation, scope, wrap_up):
            request = replace(turn.request, parts=conversation.part_keys)
            self.record_request(request, conversation)
            reused = self.mode.live_models or turn.reply.reused
            return Turn(request, self.record(replace(turn.reply, reused=reused)))
        if self.mode.live_models:
            return None
        recorded, now = source.requests.request(at), conversation.as_recorded(bool(wrap_up))
        sources, agent = source.recording.sources, conversation.agent
        found = request_difference(at, turn.request.seq, recorded or {}, now, agent, sources)
        raise source.differs(found)

    def allow_model_call(self, scope: LimitScope, at: str, place: Place) -> None:
        if not self.mode.live_models:
            raise self._source().lacks(scope, at, "model call", place)
        scope.check()
        self.check_approved(at)

    # Tools

    async def definitions(
        self, scope: LimitScope, tool: Tool, context: ToolContext
    ) -> list[Definition]:
        """A binding's tools as this run first saw them, since a conversation cannot change them."""
        if tool not in self._definitions:
            source = self.mode.source
            known = self.own.tools.get(tool.id)
            if known is None and source and not self._defines_afresh(tool):
                known = source.recording.tools.get(tool.id)
            if known is None:
                found = await self._define(scope, tool, context)
                known = self.environment.scrub.value([asdict(definition) for definition in found])
            if tool.id not in self.own.tools:
                self.record(e.ToolsDefined(binding=tool.id, tools=known))
            self._definitions[tool] = [Definition(**found) for found in self.own.tools[tool.id]]
        return self._definitions[tool]

    def _defines_afresh(self, tool: Tool) -> bool:
        return self._source().edited and (tool.definitions is not None or self.mode.live_models)

    async def _define(
        self, scope: LimitScope, tool: Tool, context: ToolContext
    ) -> list[Definition]:
        if tool.definitions is not None:
            return tool.definitions
        if (stubbed := self.mode.stubs.definitions(tool)) is not None:
            return stubbed
        if not (tool.binding and self.mode.live_tools):
            raise self._source().lacks(scope, scope.at, f"use of `{tool.name}`", tool.node.key)
        return await self.connect(tool, context, scope.at)

    async def connect(self, tool: Tool, context: ToolContext, step: str) -> list[Definition]:
        assert tool.binding
        try:
            return await tool.binding.connect(context)
        except (ToolError, RenderError) as error:
            message = self.environment.scrub.text(f"cannot reach `{tool.name}`: {error}")
            raise failure(message, step, tool.node.key, external=True) from None

    def recorded_result(
        self,
        scope: LimitScope,
        call: e.ToolStarted,
        place: Place,
        tool: Tool | None,
        is_same: IsSame,
    ) -> e.ToolFinished | None:
        """The recorded result of a call; None if it may be run."""
        if result := self.own[call.at].tool_finished:
            if not is_same(result.digest, None):
                raise self._changed(scope, call.at, place)
            return result
        entry = self.source_entry(call.at)
        earlier = entry.tool_finished or entry.tool_started or entry.waiting
        matches = earlier and is_same(earlier.digest, self._source().holder_of(call.at).folder)
        source = self.mode.source
        if source and source.keeps_effects and (entry.had_effect or not matches):
            found = self._unclaimed_effect(call, entry if matches else None)
            entry, matches = found or entry, found is not None
        if matches and self.mode.reuse_tools:
            as_ours: Json = {"at": call.at, "digest": call.digest}
            as_ours["reused"] = self.mode.live_models
            if entry.tool_started and not self.own[call.at].tool_started:
                self.record(replace(entry.tool_started, arguments=call.arguments, **as_ours))
            was_denied = entry.tool_finished and entry.tool_finished.outcome == "denied"
            if tool and tool.workflow and entry.tool_started and not was_denied:
                return None  # Its own calls are looked up one by one.
            if entry.tool_finished:
                self._source().pass_over(call.at)
                result = replace(entry.tool_finished, **as_ours)
                if tool and self._source().edited:
                    result.excerpt = excerpt(result.output, tool.spec.max_result)
                return self.record(result)
        elif earlier and not self.mode.live_tools:
            about = entry.tool_started or earlier
            before = {"tool": about.tool, "arguments": about.arguments}
            changes = diff(before, {"tool": call.tool, "arguments": call.arguments})
            rebound = f"`{call.tool}` is bound to something else, or reads other inputs"
            what = "the tool call differs" if changes else rebound
            raise self._source().differs(Difference(call.at, earlier.seq, place, what, changes))
        if not self.mode.live_tools:
            raise self._source().lacks(scope, call.at, "tool call", place)
        return None

    def _unclaimed_effect(self, call: e.ToolStarted, here: Entry | None) -> Entry | None:
        """An edit may move a call to another address. Each recorded effect stands for one call."""
        recorded = here.tool_started.digest if here and here.tool_started else call.digest
        effects = self._source().effects.get(recorded, [])
        claimed = len(self.own.reused.get(call.digest, ()))
        return (here or effects[claimed]) if claimed < len(effects) else None

    def may_repeat_an_effect(self, call: e.ToolStarted, step: str) -> bool:
        """Whether a batch's row has made this step's call before, and an edit has changed it."""
        source = self.mode.source
        if call.idempotent or not (source and source.keeps_effects):
            return False
        return any(
            started.tool == call.tool or started.at == call.at
            for recorded, entries in source.effects.items()
            if len(self.own.reused.get(recorded, ())) < len(entries)
            for entry in entries
            if (started := entry.tool_started) and e.is_within(started.at, step)
        )

    def recorded_error(self, step: str, result: e.ToolFinished) -> str | None:
        """What the source's step made of the same failure. Later calls were built on that text."""
        if self.mode.source is None:
            return None
        recording = self.mode.source.holder_of(result.at).recording
        finished, before = recording[step].finished, recording[result.at].tool_finished
        is_same = before and (before.tool, before.output) == (result.tool, result.output)
        if is_same and finished and finished.cause and finished.cause.call == result.at:
            return finished.error
        return None

    def ask_about_doubts(self, within: str = "") -> list[Json]:
        """The calls in doubt inside an address, as entries of `pending`."""
        return [self.ask_about(started) for started in self.own.doubts(within)]

    def ask_about(self, started: e.ToolStarted) -> Json:
        asked = in_doubt(started)
        if started.seq not in self._doubts_asked:
            self._doubts_asked.add(started.seq)
            self.record(asked)
        return asked.pending()

    # People and files

    async def _wait_for(self, scope: LimitScope, asking: Awaitable[T | None]) -> T | None:
        answer = None
        try:
            with scope.paused():
                answer = await asking
        finally:
            if answer is None and self.human.is_there:
                self.record(e.WaitEnded(at=scope.at))
        return answer

    def has_message(self, scope: LimitScope, number: int) -> bool:
        """Whether a user has already said this message."""
        at = f"{scope.at}/message{number}"
        said = self.own[at].said or self.source_entry(at).said or self.human.unsaid
        return scope.at == self.chat and bool(said)

    async def decision(self, scope: LimitScope, asked: e.Waiting, place: Place) -> e.Decided:
        """A person's approval or answer. Raises the ending `waiting` if there is none yet."""
        own, other = self.own[asked.at], self.source_entry(asked.at)
        is_known = own.waiting is not None and own.waiting.digest == asked.digest
        if is_known and own.decided:
            return own.decided
        # An approval is for one run of a tool, so a fork asks for its own.
        reusable = asked.kind == "question" or not self.mode.live_models
        decided = other.decided if reusable and other.waiting else None
        if other.waiting and other.waiting.digest != asked.digest:
            decided = None
            if self.mode.offline:
                changes = diff(other.waiting.pending(), asked.pending())
                found = Difference(
                    asked.at, other.waiting.seq, place, "the question differs", changes
                )
                raise self._source().differs(found)
        if decided is None and self.mode.offline:
            raise self._source().lacks(scope, asked.at, "question", place)
        if decided is None:
            self.check_approved(asked.at)
        self.record(asked)
        if decided is None:
            decided = await self._wait_for(scope, self.human.decide(asked))
        if decided is None:
            raise waiting([asked.pending()])
        return self.record(replace(decided, at=asked.at))

    async def next_message(self, scope: LimitScope, number: int, answer: Any) -> str | None:
        """A user's next message in a chat, if there is one."""
        at = f"{scope.at}/message{number}"
        if scope.at != self.chat:
            return None
        if said := self.own[at].said:
            return said.text
        if said := self.source_entry(at).said:
            return self.record(replace(said)).text
        text = await self._wait_for(scope, self.human.next_message(answer))
        return self.record(e.UserSaid(at=at, text=text)).text if text else None

    def attachment(
        self, scope: LimitScope, path: str, place: Place, read: Callable[[], Json]
    ) -> tuple[str, Json]:
        """A file's block as this run first read it, with the key under which it is stored."""
        source, files = self.mode.source, self.own.entry(scope.at).files
        is_new = path not in files
        if is_new:
            recorded = source.recording[scope.at].files.get(path) if source else None
            if source and self.plan.files.offline and recorded is None:
                raise source.lacks(scope, scope.at, "attachment", place)
            try:
                files[path] = recorded if recorded and source and not source.edited else read()
            except Halt:
                if recorded is None:
                    raise
                files[path] = recorded
        key = digest(encode(files[path]))
        if is_new:
            self.store_part(key, files[path])
            self.record(e.FileAttached(at=scope.at, path=path, part=key))
        return key, files[path]
