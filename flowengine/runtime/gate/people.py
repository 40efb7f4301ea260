"""Approvals and answers: from the trace, from the person who is there, or from afar."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from flowengine.errors import Invalid, TraceError
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.session import Session
from flowengine.runtime.halts import waiting
from flowengine.runtime.replay.difference import Difference, diff
from flowengine.spec.source import Place
from flowengine.trace import events as e
from flowengine.trace.state import in_doubt
from flowengine.values import Json

T = TypeVar("T")
_DECISION_POLL_SECONDS, _MESSAGE_POLL_SECONDS = 0.1, 0.4

#: What other processes have sent. The `seq` of a decision is that of its `waiting`.
Inbox = Callable[[], Awaitable[Iterable[e.Event]]]


class Human:
    """Nobody: whatever needs a person waits for a decision from elsewhere."""

    is_there = False

    async def decide(self, waiting: e.Waiting) -> e.Decided | None:
        return None

    async def next_message(self, answer: Any) -> str | None:
        """What follows a single agent's answer, which is None before the first message."""
        return None


class People:
    def __init__(self, session: Session, human: Human, inbox: Inbox | None) -> None:
        self._session, self._human, self._inbox = session, human, inbox
        self._asked: set[int] = set()  # the `seq` of each `waiting` that this process wrote
        self._polling: asyncio.Task[None] | None = None
        self.takes_messages = session.chat is not None
        self.on_wait: Callable[[], None] = lambda: None
        self.listeners: set[Callable[[], None]] = set()

    async def decision(self, scope: LimitScope, asked: e.Waiting, place: Place) -> e.Decided:
        """An approval or an answer. Raises the halt `waiting` if there is none yet."""
        session, mode = self._session, self._session.mode
        own, other = session.state.entry(asked.at), session.source_entry(asked.at)
        if own.waiting and own.waiting.digest == asked.digest:
            if own.decided:
                return own.decided
            if own.waiting.seq in self._asked:
                raise waiting([asked.pending()])
        # An approval is for one run of a tool, so a fork asks for its own.
        is_reusable = other.waiting and (asked.kind == "question" or not mode.live_models)
        decided = other.decided if is_reusable else None
        if other.waiting and other.waiting.digest != asked.digest:
            decided = None
            if not mode.live_tools:
                changes, seq = diff(other.waiting.pending(), asked.pending()), other.waiting.seq
                found = Difference(asked.at, seq, place, "the question differs", changes)
                raise session.source.differs(found)
        if decided:
            session.record(asked)
            return session.record(replace(decided))
        if not mode.live_tools:
            raise session.source.lacks(scope, asked.at, "question", place)
        session.check_approved(asked.at)
        self._ask(asked)
        decided = await self._wait_for(scope, self._human.decide(asked))
        if own.decided:  # Somebody else was first.
            return own.decided
        if decided is None:
            raise waiting([asked.pending()])
        return session.record(replace(decided, at=asked.at))

    def ask_about_doubt(self, started: e.ToolStarted) -> Json:
        """Gives its entry in `pending`."""
        asked = self._session.state[started.at].doubt
        if not (asked and asked.seq in self._asked):
            self._ask(asked := in_doubt(started))
        return asked.pending()

    def _ask(self, asked: e.Waiting) -> None:
        self._asked.add(self._session.record(asked).seq)
        self.watch_inbox()
        if not self._human.is_there:
            self.on_wait()

    def watch_inbox(self) -> None:
        if self._inbox and self._polling is None:
            self._polling = asyncio.create_task(self._poll(self._inbox))

    async def _poll(self, inbox: Inbox) -> None:
        while True:
            await asyncio.sleep(_DECISION_POLL_SECONDS if self._asked else _MESSAGE_POLL_SECONDS)
            with suppress(Invalid, TraceError):  # The run itself reports a store that is down.
                events, seq = await inbox(), self._session.state.seq
                for event in events:
                    self._take(event)
                if self._session.state.seq > seq:
                    await self._session.journal.sync()

    def _take(self, event: e.Event) -> None:
        session = self._session
        if isinstance(event, e.MessageQueued):
            if self.takes_messages and event.key not in session.state.messages:
                session.record(event)
        elif (asked := session.state[event.at].open_question) and asked.seq == event.seq:
            session.record(event)
            for listener in list(self.listeners):
                listener()

    def close(self) -> None:
        """What comes from now on is written by its sender, once the run has ended."""
        self._inbox, self.takes_messages = None, False
        if self._polling:
            self._polling.cancel()

    async def _wait_for(self, scope: LimitScope, asking: Awaitable[T | None]) -> T | None:
        answer = None
        try:
            with scope.paused():
                answer = await asking
        finally:
            if answer is None and self._human.is_there:
                self._session.record(e.WaitEnded(at=scope.at))
        return answer

    async def next_message(self, scope: LimitScope, answer: Any) -> str | None:
        return await self._wait_for(scope, self._human.next_message(answer))
