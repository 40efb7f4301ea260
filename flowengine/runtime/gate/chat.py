"""A user's messages: from the trace, from the run's queue, or from the person who is there."""

from dataclasses import replace
from typing import Any

from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.people import People
from flowengine.runtime.gate.session import Session
from flowengine.trace import events as e


def _turn_number(at: str) -> int:
    return int(at.rpartition("/turn")[2])


class Chat:
    """Messages are numbered in the order in which the agent takes them."""

    def __init__(self, session: Session, people: People) -> None:
        self._session, self._people = session, people

    def has_message(self, scope: LimitScope, number: int) -> bool:
        session, at = self._session, f"{scope.at}/message{number}"
        said = session.state[at].said or session.source_entry(at).said or session.state.queued
        return scope.at == session.chat and bool(said)

    async def next_message(self, scope: LimitScope, number: int, answer: Any) -> str | None:
        session, at = self._session, f"{scope.at}/message{number}"
        if scope.at != session.chat:
            return None
        if said := session.state[at].said:
            return said.text
        if said := session.source_entry(at).said:
            return session.record(replace(said, before=None)).text
        if not session.state.queued and (text := await self._people.next_message(scope, answer)):
            return session.record(e.UserSaid(at=at, text=text)).text
        for queued in session.state.queued.values():
            return self._take(queued, at, None)
        self._people.takes_messages = False  # A sender now writes its own, once the run has ended.
        return None

    def message_before(self, scope: LimitScope, number: int, turn: str) -> str | None:
        """A message that came while the agent worked, and goes into the request at `turn`."""
        session, at = self._session, f"{scope.at}/message{number}"
        if scope.at != session.chat:
            return None
        own = session.state[at].said
        if said := own or session.source_entry(at).said:
            if said.before is None or _turn_number(said.before) > _turn_number(turn):
                return None
            return (own or session.record(replace(said, before=turn))).text
        queued = next(iter(session.state.queued.values()), None)
        if queued is None or queued.after_answer or not session.would_send(turn):
            return None
        return self._take(queued, at, turn)

    def _take(self, queued: e.MessageQueued, at: str, before: str | None) -> str:
        said = e.UserSaid(at=at, text=queued.text, key=queued.key, before=before)
        return self._session.record(said).text

    def answered(self, answer: e.Answered) -> None:
        entry = self._session.state[answer.at]
        is_format_1 = entry.turn and entry.turn.reply.format == 1
        if not (entry.is_answered or is_format_1):
            self._session.record(answer)
