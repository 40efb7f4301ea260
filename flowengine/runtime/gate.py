"""The one way from the deterministic core to the world.

Each address is looked up in this run's trace, then in the run that it replays or forks. Only what
neither holds is performed, and then recorded. Running, resuming, replaying, forking and testing
differ in their Policy alone.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from flowengine.bindings.base import Definition, Surroundings, ToolError, ToolResult
from flowengine.compiler.plan import Plan, Tool
from flowengine.providers.base import Reply, Request
from flowengine.runtime.conversation import Conversation
from flowengine.runtime.difference import Difference, diff, request_difference
from flowengine.runtime.endings import Ending, failure, waiting
from flowengine.runtime.frame import Frame
from flowengine.runtime.recording import Entry, Recording, Turn
from flowengine.runtime.source import SourceRun
from flowengine.runtime.world import Connections, Environment, Person
from flowengine.spec.source import Place
from flowengine.templates import RenderError
from flowengine.trace import events as e
from flowengine.trace.journal import Journal
from flowengine.values import Json, digest, encode

E = TypeVar("E", bound=e.Event)


class Stubs:
    """What a test puts in the place of tools. This one replaces nothing."""

    #: Secrets and variables that only replaced tools read, so they need not be set.
    unneeded: Collection[str] = ()

    def definitions(self, tool: Tool) -> list[Definition] | None:
        """The tools of a server that is not to be reached."""
        return None

    def result(self, tool: Tool, call: e.ToolStarted) -> ToolResult | None:
        """None lets the tool run. Raises ToolError as a tool does, or an Ending."""
        return None


@dataclass
class Policy:
    source: SourceRun | None = None
    live_models: bool = True  # else a request that the source lacks is a divergence
    live_tools: bool = True
    reuse_tools: bool = True  # else tools run even if the source holds their results
    #: Stand-ins for tests: a model by the turn's address, and tools.
    script: Callable[[str, Request], Awaitable[Reply]] | None = None
    stubs: Stubs = field(default_factory=Stubs)

    @property
    def offline(self) -> bool:
        return not (self.live_models or self.live_tools)


@dataclass
class Gate:
    run: str
    plan: Plan
    inputs: Json
    policy: Policy
    journal: Journal
    own: Recording
    environment: Environment
    connections: Connections
    person: Person

    def __post_init__(self) -> None:
        self._stored = set(self.own.parts)
        self._definitions: dict[Tool, list[Definition]] = {}
        #: The step that a person can talk to. It never closes, since more may be said.
        self.chat = "main" if self.plan.root.single_agent else None

    def record(self, event: E) -> E:
        self.own.add(self.journal.add(event))
        if isinstance(event, e.StepFinished) and event.settled and event.at != self.chat:
            self.own.drop_inside(event.at)
        return event

    def check(self, frame: Frame) -> None:
        """Raises if nothing new may start. A replay reads that from the recording instead."""
        if not self.policy.offline:
            frame.check()

    def source_entry(self, at: str) -> Entry:
        return self.policy.source[at] if self.policy.source else Entry()

    def settled(self, at: str) -> e.StepFinished | None:
        return self.own[at].finished if self.own[at].is_settled and at != self.chat else None

    def reconcile(self, derived: e.StepFinished) -> e.StepFinished:
        source = self.policy.source
        return source.reconcile(derived) if source and not self.policy.live_models else derived

    def _source(self) -> SourceRun:
        assert self.policy.source, "only a run with a source is ever refused the world"
        return self.policy.source

    def _changed(self, frame: Frame, at: str, place: Place) -> Ending:
        message = f"`{at}` is recorded with another request. Use `flow fork` to go on with a change"
        return failure(message, frame.at, place)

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
        self, frame: Frame, at: str, conversation: Conversation, wrap_up: str | None
    ) -> Turn | None:
        """The recorded reply, which a budget may have cut; None if the model may be asked."""
        place, source = conversation.agent.spots[""].key, self.policy.source
        if turn := self.own[at].turn:
            if turn.request.digest != conversation.digest:
                raise self._changed(frame, at, place)
            return turn
        turn = self.source_entry(at).turn
        if source and turn and self._matches(turn.request, conversation, wrap_up):
            if not turn.was_cut:
                return self._reuse_turn(turn, conversation)
        elif source and turn and not self.policy.live_models:
            recorded, now = source.requests.request(at), conversation.as_recorded(bool(wrap_up))
            sources, agent = source.recording.sources, conversation.agent
            found = request_difference(at, turn.request.seq, recorded or {}, now, agent, sources)
            raise source.differs(found)
        if not self.policy.live_models:
            raise self._source().lacks(frame, at, "model call", place)
        return None

    def _matches(
        self, request: e.ModelRequested, conversation: Conversation, wrap_up: str | None
    ) -> bool:
        if request.digest != conversation.digest:
            return False
        if not self._source().edited:  # A resume may have changed the settings of later turns.
            return True
        by_budget = wrap_up is None and "budget" in (request.wrap_up or "")
        same_ending = not self.policy.live_models if by_budget else request.wrap_up == wrap_up
        return same_ending and request.parts == conversation.part_keys

    def _reuse_turn(self, turn: Turn, conversation: Conversation) -> Turn:
        request = replace(turn.request, parts=conversation.part_keys)
        if is_fork := self.policy.live_models:
            request.reserved_tokens, request.reserved_usd = 0, 0.0
        self.record_request(request, conversation)
        return Turn(request, self.record(replace(turn.reply, reused=is_fork or turn.reply.reused)))

    # Tools

    async def definitions(
        self, frame: Frame, tool: Tool, surroundings: Surroundings
    ) -> list[Definition]:
        """A binding's tools as this run first saw them, since a conversation cannot change them."""
        if tool not in self._definitions:
            source = self.policy.source
            known = self.own.tools.get(tool.id)
            if known is None and source and not self._defines_afresh(tool):
                known = source.recording.tools.get(tool.id)
            if known is None:
                found = await self._define(frame, tool, surroundings)
                known = self.environment.scrub.value([asdict(definition) for definition in found])
            if tool.id not in self.own.tools:
                self.record(e.ToolsDefined(binding=tool.id, tools=known))
            self._definitions[tool] = [Definition(**found) for found in self.own.tools[tool.id]]
        return self._definitions[tool]

    def _defines_afresh(self, tool: Tool) -> bool:
        return self._source().edited and (tool.definitions is not None or self.policy.live_models)

    async def _define(
        self, frame: Frame, tool: Tool, surroundings: Surroundings
    ) -> list[Definition]:
        if tool.definitions is not None:
            return tool.definitions
        if (stubbed := self.policy.stubs.definitions(tool)) is not None:
            return stubbed
        if not (tool.binding and self.policy.live_tools):
            raise self._source().lacks(frame, frame.at, f"use of `{tool.name}`", tool.spot.key)
        return await self.connect(tool, surroundings, frame.at)

    async def connect(self, tool: Tool, surroundings: Surroundings, step: str) -> list[Definition]:
        assert tool.binding
        try:
            return await tool.binding.connect(surroundings)
        except (ToolError, RenderError) as error:
            message = self.environment.scrub.text(f"cannot reach `{tool.name}`: {error}")
            raise failure(message, step, tool.spot.key, external=True) from None

    def recorded_result(
        self, frame: Frame, call: e.ToolStarted, place: Place, *, descends: bool
    ) -> e.ToolFinished | None:
        """The recorded result of a call; None if it may be run.

        `descends`: the tool is a workflow, whose own calls are looked up one by one.
        """
        if result := self.own[call.at].tool_finished:
            if result.digest != call.digest:
                raise self._changed(frame, call.at, place)
            return result
        entry = self.source_entry(call.at)
        earlier = entry.tool_finished or entry.tool_started or entry.waiting
        if earlier and earlier.digest == call.digest and self.policy.reuse_tools:
            if entry.tool_started and not self.own[call.at].tool_started:
                self.record(replace(entry.tool_started))
            if descends and entry.tool_started:
                return None
            if entry.tool_finished:
                return self.record(replace(entry.tool_finished, reused=self.policy.live_models))
        elif earlier and not self.policy.live_tools:
            about = entry.tool_started or earlier
            before = {"tool": about.tool, "arguments": about.arguments}
            changes = diff(before, {"tool": call.tool, "arguments": call.arguments})
            what = (
                "the tool call differs" if changes else f"`{call.tool}` is bound to something else"
            )
            raise self._source().differs(Difference(call.at, earlier.seq, place, what, changes))
        if not self.policy.live_tools:
            raise self._source().lacks(frame, call.at, "tool call", place)
        return None

    # People and files

    async def decision(self, frame: Frame, asked: e.Waiting, place: Place) -> e.Decided:
        """A person's approval or answer. Raises the ending `waiting` if there is none yet."""
        own, other = self.own[asked.at], self.source_entry(asked.at)
        is_known = own.waiting is not None and own.waiting.digest == asked.digest
        if is_known and own.decided:
            return own.decided
        # An approval is for one run of a tool, so a fork asks for its own.
        reusable = asked.kind == "question" or not self.policy.live_models
        decided = other.decided if reusable and other.waiting else None
        if other.waiting and other.waiting.digest != asked.digest:
            decided = None
            if self.policy.offline:
                changes = diff(other.waiting.pending(), asked.pending())
                found = Difference(
                    asked.at, other.waiting.seq, place, "the question differs", changes
                )
                raise self._source().differs(found)
        if decided is None and self.policy.offline:
            raise self._source().lacks(frame, asked.at, "question", place)
        self.record(asked)
        if decided is None:
            with frame.paused():
                decided = await self.person.decide(asked)
        if decided is None:
            raise waiting([asked.pending()])
        return self.record(replace(decided, at=asked.at))

    async def next_message(self, frame: Frame, number: int, answer: Any) -> str | None:
        """A user's next message in a chat, if there is one."""
        at = f"{frame.at}/message{number}"
        if frame.at != self.chat:
            return None
        if said := self.own[at].said:
            return said.text
        if said := self.source_entry(at).said:
            return self.record(replace(said)).text
        with frame.paused():
            text = await self.person.next_message(answer)
        return self.record(e.UserSaid(at=at, text=text)).text if text else None

    def attachment(
        self, frame: Frame, path: str, place: Place, read: Callable[[], Json]
    ) -> tuple[str, Json]:
        """A file's block as this run first read it, with the key under which it is stored."""
        source, files = self.policy.source, self.own.entry(frame.at).files
        is_new = path not in files
        if is_new:
            recorded = source.recording[frame.at].files.get(path) if source else None
            if source and self.plan.files.offline and recorded is None:
                raise source.lacks(frame, frame.at, "attachment", place)
            try:
                files[path] = recorded if recorded and source and not source.edited else read()
            except Ending:
                if recorded is None:
                    raise
                files[path] = recorded
        key = digest(encode(files[path]))
        if is_new:
            self.store_part(key, files[path])
            self.record(e.FileAttached(at=frame.at, path=path, part=key))
        return key, files[path]
