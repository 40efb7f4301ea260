"""What is said in a conversation besides a model's turns: messages, answers and hand-offs."""

from dataclasses import replace
from typing import Any

from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.people import People
from flowengine.runtime.gate.session import Session
from flowengine.runtime.tool_call import ToolCall
from flowengine.trace import events as e
from flowengine.values import digest, encode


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

    def problem_with(self, scope: LimitScope, turn: str, answer: Any) -> str | None:
        """What the program's `output` type finds wrong with an answer that fits its schema."""
        session, key = self._session, digest(encode(answer))
        if scope.at != session.chat:
            return None
        own, other = session.state[turn], session.source_entry(turn)
        if own.rejected and own.rejected.digest == key:
            return own.rejected.problem
        problem, check = None, session.plan.files.program.check_answer
        if other.rejected and other.rejected.digest == key:
            problem = other.rejected.problem
        elif check and session.mode.live_models and not own.is_answered:
            problem = check(answer)
        if problem:
            problem = session.environment.scrub.text(problem)
            session.record(e.AnswerRejected(at=turn, digest=key, problem=problem))
        return problem

    def answered(self, scope: LimitScope, answer: e.Answered) -> None:
        session, entry = self._session, self._session.state[answer.at]
        is_shown = answer.is_unstreamed and not (scope.parent and scope.parent.is_withheld)
        is_format_1 = entry.turn and entry.turn.reply.format == 1
        if (scope.at == session.chat or is_shown) and not (entry.is_answered or is_format_1):
            session.record(answer)

    def hand_off(self, call: ToolCall, to: str, taken_by: str | None) -> e.ToolFinished:
        """The result of a `transfer_to_…` call. `taken_by` is the agent of an earlier one."""
        session = self._session
        session.source_entry(call.at)  # A replay has now come by this call.
        if result := session.state[call.at].tool_finished:
            return result
        result = e.ToolFinished(
            at=call.at,
            tool=call.name,
            digest=digest(call.name.encode()),
            outcome="rejected" if taken_by else "ok",
            output=f"The conversation is now with `{taken_by or to}`.",
            arguments=call.arguments,
        )
        if not (taken_by or session.state[call.at].is_handed_off):
            session.record(e.HandedOff(at=call.at, to=to))
        return session.record(result)
