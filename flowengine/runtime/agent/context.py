"""Keeps an agent's requests within its context: by a summary, a wrap-up or a stop."""

from collections.abc import Mapping
from functools import partial

from flowengine.compiler.plan import Agent
from flowengine.runtime.agent.carry_over import CHARACTERS_A_TOKEN, CarryOver, summary_prompt
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.conversation import Conversation, Segment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.model_tries import ContextRefused
from flowengine.runtime.gate.models import ModelCalls
from flowengine.runtime.halts import OUT_OF_BUDGET, Halt
from flowengine.spec.workflow import Context
from flowengine.text import counted
from flowengine.trace.events import Cause, ContextFull
from flowengine.trace.requests import reply_text
from flowengine.trace.state import Turn
from flowengine.trace.tally import total_tokens

_MAX_SUMMARY_TRIES = 2
#: What the first message of a segment may take of the limit.
_OPENING_SHARE = 0.75
_MIN_ROOM, _ROOM_WITHOUT_LIMIT = 400, 8000  # characters
_SUMMARY_TOKENS = 2000


def _summary_in(turn: Turn) -> str | None:
    """A second try that runs into `max_tokens` is far longer than was asked, and is taken."""
    request, reply = turn
    is_long = reply.stop_reason == "max_tokens" and request.forbids_tools and not turn.was_cut
    is_whole = reply.stop_reason in ("end_turn", "stop_sequence") or is_long
    calls_tools = any(block.get("type") == "tool_use" for block in reply.content)
    return (reply_text(reply.content).strip() or None) if is_whole and not calls_tools else None


class ContextKeeper:
    """Sizes are measured only while the run is live. What follows from them is in the trace."""

    def __init__(
        self, gate: Gate, models: ModelCalls, scope: LimitScope, conversation: Conversation
    ) -> None:
        self._gate, self._models, self._scope, self._conversation = (
            gate,
            models,
            scope,
            conversation,
        )
        self._carry_over = CarryOver(conversation)
        self._windows: dict[str, int | None] = {}
        self._refusal: str | None = None  # of the request that is due
        self._failed_summaries = self._refused_summaries = 0

    @property
    def _segment(self) -> Segment:
        return self._conversation.segment

    @property
    def _agent(self) -> Agent:
        return self._segment.agent

    @property
    def _settings(self) -> Context | None:
        return self._agent.context

    @property
    def _window(self) -> int | None:
        """As a server has named it, for the model that is due."""
        return self._windows.get(self._segment.model.name)

    @_window.setter
    def _window(self, tokens: int | None) -> None:
        self._windows[self._segment.model.name] = tokens

    @property
    def next_turn(self) -> str:
        return f"{self._scope.at}/turn{self._conversation.turns + 1}"

    @property
    def _known_window(self) -> int | None:
        price = self._segment.model.price
        return self._window or (price.context_window if price else None)

    @property
    def _limit(self) -> int | None:
        """By default the window, less room for the reply."""
        if self._settings is None:
            return None
        window = self._known_window
        fitting = window and window - min(self._agent.max_tokens, window // 4)
        if self._settings.limit and not self._window:
            return self._settings.limit
        return min(filter(None, (self._settings.limit, fitting)), default=None)

    async def ask_model(self, wrap_up: str | None) -> Turn:
        """The agent's next turn, once there is room for it."""
        while True:
            segment, at = self._segment, self.next_turn
            segment.limit = self._limit
            # Nothing shrinks a request that holds the task alone.
            segment.can_shrink = self._settings is not None and self._conversation.turns > 0
            measure = partial(self._measure, at)
            full = await self._models.context_full(at, segment, wrap_up, measure)
            self._window = full.window if full else self._window
            try:
                if full is None:
                    turn = await self._models.ask_model(at, segment, wrap_up)
                    self._forget_tries()
                    return turn
                if full.action == "stop":
                    return await self._wrap_up("context", self._halt(full))
                if last_turn := await self._make_room(full):
                    return last_turn
            except ContextRefused as refused:
                self._refusal, self._window = str(refused), refused.window or self._window
                self._refused_summaries += full is not None

    def takes_back(self, turn: Turn) -> bool:
        """Whether the reply ran out of context, and is to be asked for again after a summary."""
        reason, allowed = turn.reply.stop_reason, self._scope.limits["allowed_stop_reasons"].value
        is_cut = reason == "model_context_window_exceeded" and reason not in allowed
        summarizes = self._settings is not None and self._settings.when_full == "summarize"
        if not (is_cut and summarizes and self._segment.can_shrink and turn.reply.format > 1):
            return False
        self._conversation.pass_over_turn()
        self._refusal = "the reply filled the model's context"
        self._window = total_tokens(turn.reply.usage) or self._window
        return True

    async def _measure(self, at: str, has_stopped_here: bool) -> ContextFull | None:
        settings, segment, limit = self._settings, self._segment, self._segment.limit
        if settings is None or not (segment.can_shrink or settings.limit):
            return None
        tokens = None if self._refusal else await self._excess()
        if not (tokens or self._refusal):
            return None
        if has_stopped_here:  # Going on is asking for another try.
            self._failed_summaries = 0
        full = ContextFull(at=at, digest=segment.digest, tokens=tokens, limit=limit, action="stop")
        full.window, full.refusal = self._window, self._refusal
        if settings.when_full == "stop" or not segment.can_shrink:
            return full
        if self._failed_summaries >= _MAX_SUMMARY_TRIES:
            full.obstacle = "the model gave no whole summary when asked twice"
            return full
        full.covered = self._covered()
        full.room = self._room(limit, full.covered)
        if full.covered:
            full.action, full.forbids_tools = "summarize", self._failed_summaries > 0
            room = min(self._agent.max_tokens, full.room // CHARACTERS_A_TOKEN, 2 * _SUMMARY_TOKENS)
            full.words = room // (3 + 2 * self._failed_summaries)
        elif full.room >= _MIN_ROOM:
            full.action = "cut"
        else:
            full.obstacle = "nothing more can be left out"
        return full

    def _covered(self) -> int:
        """How many messages a summary is asked of: the last request that leaves room to ask."""
        assert self._settings
        asking = len(summary_prompt(self._settings.instructions, 0).encode()) // CHARACTERS_A_TOKEN
        bounds = [self._settings.limit]
        if window := self._known_window:
            bounds.append(window - min(self._agent.max_tokens, _SUMMARY_TOKENS, window // 8))
        bound = min(filter(None, bounds), default=None)
        fitted = [
            f.messages for f in self._segment.fitted if not bound or f.tokens + asking <= bound
        ]
        if self._segment.number == 1:  # There, the first request holds the task alone.
            fitted = [messages for messages in fitted if messages > 1]
        return fitted[-1 - self._refused_summaries] if len(fitted) > self._refused_summaries else 0

    def _room(self, limit: int | None, covered: int) -> int:
        """The characters for the summary, and for what it does not cover."""
        fitted = self._segment.fitted
        size = limit or (fitted[-1].tokens if fitted else 0)
        room = int(size * _OPENING_SHARE - self._conversation.task_tokens) * CHARACTERS_A_TOKEN
        if covered:
            return max(room, _MIN_ROOM if limit else _ROOM_WITHOUT_LIMIT)
        half = self._carry_over.size() // 2
        return min(max(room, _MIN_ROOM), half) if limit else half

    async def _make_room(self, full: ContextFull) -> Turn | None:
        """Gives a turn only if the budget is down to a wrap-up."""
        summary = None
        if full.action == "summarize":
            assert self._settings
            prompt = summary_prompt(self._settings.instructions, full.words)
            asking = self._segment.asking_for_summary(full.covered, prompt, full.forbids_tools)
            try:
                turn = await self._models.ask_model(full.at, asking, None)
            except Halt as halt:
                if halt.status == "stopped" and halt.reason in OUT_OF_BUDGET:
                    return await self._wrap_up(halt.reason, halt)
                raise
            finally:
                self._segment.model = asking.model
            self._conversation.turns += 1
            if (summary := _summary_in(turn)) is None:
                self._failed_summaries += 1
                return None
        self._carry_over.start_segment(summary, full.covered, full.room, self._gate.store_file)
        self._forget_tries()
        return None

    async def _wrap_up(self, reason: str, otherwise: Halt) -> Turn:
        segment = self._segment
        if not (self._scope.wraps_up_for(otherwise) and segment.shorten(reason)):
            raise otherwise
        if self._models.would_send(self.next_turn) and await self._excess():
            raise otherwise
        try:
            turn = await self._models.ask_model(self.next_turn, segment, reason)
        except ContextRefused:
            raise otherwise from None
        self._forget_tries()
        return turn

    def _forget_tries(self) -> None:
        self._refusal, self._failed_summaries, self._refused_summaries = None, 0, 0

    async def _excess(self) -> int | None:
        """The tokens of the request that is due, if they exceed the limit."""
        segment, limit, model = self._segment, self._limit, self._segment.model
        if limit is None or segment.input_bound(model)[0] <= limit:
            return None
        tokens = await self._models.count(segment) or segment.estimate(model)
        return tokens if tokens > limit else None

    def _halt(self, full: ContextFull) -> Halt:
        size = (
            full.refusal or f"it needs {counted(full.tokens or 0, 'token')}, of {full.limit or 0:,}"
        )
        message = f"the context of `{self._scope.at}` is full: {size}"
        changes: dict[str, object] = {}
        if full.obstacle:
            message += f", and {full.obstacle}"
        elif self._segment.can_shrink:
            changes = {"when_full": "summarize"}
        if self._settings and self._settings.limit and not (changes or full.refusal):
            changes = {"limit": max(self._settings.limit * 2, full.tokens or 0)}
        return self.stop(message, full.at, changes)

    def stop(self, message: str, at: str, changes: Mapping[str, object]) -> Halt:
        """`changes` holds the key of `context`, if any, that would let the run go on."""
        nodes, step = self._agent.nodes, self._scope.at
        node = nodes.get("context") or nodes[""] / "context"
        file = "" if self._agent.file == self._gate.root_file else f"{self._agent.file}:"
        setting = next(
            (f"{file}{node.dotted}.{key}={value}" for key, value in changes.items()), None
        )
        place = str(node.key) if "context" in nodes else None
        cause = Cause(at=at, owner=step, place=place, setting=setting, external=True)
        return Halt("stopped", message, cause, reason="context")
