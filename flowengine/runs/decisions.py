"""What a person says to a run: matched to what waits, and written by whoever has the trace."""

import getpass
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import field
from typing import NamedTuple

from flowengine.errors import Invalid
from flowengine.records import record
from flowengine.runs.arguments import BadArguments, changes_to
from flowengine.runs.inbox import Conflict, deliver
from flowengine.text import listed, one_line
from flowengine.trace.events import KIND_OF, VERDICTS_OF, Decided, Verdict, Waiting, is_within
from flowengine.trace.state import RunState
from flowengine.trace.store import RunBusy, TraceStore
from flowengine.values import Json, as_text

__all__ = ["BadAnswer", "BadArguments", "Conflict", "Decision", "Flags", "NotAskedYet", "decide"]


class NotAskedYet(RunBusy):
    """The run is at work, and may yet come to the address."""


class BadAnswer(Invalid):
    """The answer is not among the question's `choices`."""


class Decision(NamedTuple):
    """It always names its address, so that one sent twice cannot fall on the next call."""

    verdict: Verdict
    at: str
    text: str | None = None
    seen: int | None = None  # the `seq` of the last event that its sender knew
    by: str | None = None
    arguments: Json | Sequence[str] = ()  # that an approval changes; texts are NAME=VALUE


def login() -> str | None:
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return getpass.getuser()
    return None


@record(frozen=True, kw_only=True)
class Flags:
    """The options of `flow resume`, which need not name an address."""

    approve: bool = False
    deny: str | None = None
    answer: str | None = None
    rerun: bool = False
    skip: bool = False
    at: str | None = None
    all: bool = False
    arguments: Json | Sequence[str] = ()
    by: str | None = field(default=None, compare=False)

    def decisions(self, pending: Sequence[Waiting]) -> list[Decision]:
        """Raises Invalid if it is unclear what they are for."""
        given = {name: getattr(self, name) for name in KIND_OF}
        verdicts = {verdict: text for verdict, text in given.items() if text not in (None, False)}
        for first, second in (("approve", "deny"), ("rerun", "skip")):
            if {first, second} <= verdicts.keys():
                raise Invalid(f"Give --{first} or --{second}, not both.")
        if self.at is not None and self.all:
            raise Invalid("Give --at or --all, not both.")
        if (self.at is not None or self.all) and not verdicts:
            raise Invalid("--at and --all go with --approve, --deny, --answer, --rerun or --skip.")
        if self.arguments and (self.all or not self.approve):
            raise Invalid("--with changes one call, so it goes with --approve, and not with --all.")
        return [
            Decision(
                verdict,
                waiting.at,
                text if isinstance(text, str) else None,
                by=self.by or login(),
                arguments=self.arguments if verdict == "approve" else (),
            )
            for verdict, text in verdicts.items()
            for waiting in self._targets(verdict, pending)
        ]

    def _targets(self, verdict: Verdict, pending: Sequence[Waiting]) -> list[Waiting]:
        kind = KIND_OF[verdict]
        of_kind = [waiting for waiting in pending if waiting.kind == kind]
        if kind == "in_doubt" and not of_kind:
            return []
        chosen = [waiting for waiting in of_kind if is_within(waiting.at, self.at or "")]
        chosen = [waiting for waiting in chosen if waiting.at == self.at] or chosen
        waits = "".join(
            f"\n  {w.at}  {w.kind}  {w.tool or one_line(w.question or '', 60)}" for w in pending
        )
        if not chosen:
            where = f" at `{self.at}`" if self.at else ""
            rest = f" These wait:{waits}" if pending else ""
            raise Invalid(f"Nothing{where} waits for --{verdict}.{rest}")
        if len(chosen if self.at else pending) > 1 and not self.all and kind != "in_doubt":
            raise Invalid(
                f"Several things wait, so --{verdict} needs --at ADDRESS or --all:{waits}"
            )
        return chosen


def chosen_answer(text: str, choices: list[str] | None) -> str | None:
    """The answer as `choices` spells it; None if it is not among them."""
    if choices is None or text in choices:
        return text
    alike = [choice for choice in choices if choice.casefold() == text.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def to_decide(state: RunState, is_running: bool, reopens: bool) -> list[Waiting]:
    """`reopens`: the sender also goes on with a run that has failed or was cancelled."""
    if is_running or not reopens:
        return state.waiting_now()
    state.reopen_failures()
    return state.pending()


def matched(
    state: RunState, pending: Sequence[Waiting], given: Sequence[Decision]
) -> list[Decided]:
    """What the trace lacks of them: nothing of a repeat. Each has the `seq` of its `waiting`."""
    waits, events = {waiting.at: waiting for waiting in pending}, []
    for verdict, at, text, seen, by, arguments in {d[:4]: d for d in given}.values():
        waiting, before = waits.get(at), state.decisions.get((at, KIND_OF[verdict]))
        is_stale = before and seen is not None and before.seq > seen
        if waiting and waiting.kind == KIND_OF[verdict] and not is_stale:
            answer = chosen_answer(text or "", waiting.choices) if verdict == "answer" else text
            if verdict == "answer" and answer is None:
                choices = f"The choices are {listed(waiting.choices or ())}"
                raise BadAnswer(f"`{one_line(text or '')}` is no answer for `{at}`. {choices}.")
            decided = Decided(seq=waiting.seq, at=at, verdict=verdict, text=answer, by=by)
            decided.arguments = changes_to(state, waiting, arguments)
            events.append(decided)
        elif before:
            is_same_text = chosen_answer(text or "", [before.text or ""]) is not None
            asked = state[at].waiting if verdict == "approve" else None
            is_same_call = not asked or changes_to(state, asked, arguments) == before.arguments
            is_same = is_same_text if verdict == "answer" else is_same_call
            if before.verdict != verdict or not is_same:
                raise Conflict(f"`{at}` is already decided: {_described(before)}.")
        elif waiting:
            hint = " or ".join(f"`{verdict}`" for verdict in VERDICTS_OF[waiting.kind])
            raise Conflict(f"What waits at `{at}` is of the kind `{waiting.kind}`. Use {hint}.")
        elif ending := state.ending:
            rest = f"These wait: {listed(waits)}" if waits else f"The run is {ending.status}"
            raise Conflict(f"Nothing waits at `{one_line(at)}`. {rest}.")
        else:
            raise NotAskedYet(
                f"The run is still at work, and nothing waits at `{one_line(at)}` yet."
            )
    return events


def _described(decided: Decided) -> str:
    how = decided.text or decided.arguments
    why = f" ({one_line(as_text(how))})" if how else ""
    return decided.verdict + why + (f", by {one_line(decided.by)}" if decided.by else "")


async def decide(
    store: TraceStore,
    run: str,
    choose: Callable[[Sequence[Waiting]], Sequence[Decision]],
    reopens: bool = False,
) -> bool:
    """On return the trace holds the decisions. Gives whether a running process took them.

    If none did, the run goes on from them as it does after a crash. Raises Invalid.
    """
    given: list[Decision] = []

    def missing(state: RunState, is_running: bool) -> list[Decided]:
        pending = to_decide(state, is_running, reopens)
        if not given:  # Later looks must not take the next question at an address for this one.
            for found in choose(pending):
                given.append(found if found.seen is not None else found._replace(seen=state.seq))
        return matched(state, pending, given)

    return await deliver(store, run, missing, "decision")
