"""A caller's decision, matched to what waits and written to the trace."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from flowengine.runs.decisions import KIND_OF, VERDICTS_OF, chosen_answer
from flowengine.runs.executor import append_durably, ending_of
from flowengine.serving.errors import RequestError, invalid
from flowengine.text import listed, one_line
from flowengine.trace.codec import Trace
from flowengine.trace.events import Decided, Verdict
from flowengine.trace.store import TraceStore
from flowengine.values import Json


class Decision(NamedTuple):
    """It always names its addresses, so that one sent twice cannot fall on the next call."""

    verdict: Verdict
    addresses: Sequence[str]
    text: str | None = None
    seen: int | None = None  # the `seq` of the status that the caller decided on


def still_running() -> RequestError:
    return RequestError(
        "still_running",
        "The run is still at work, and nothing was recorded. "
        "Send the decision again once its status is `waiting`.",
    )


def new_events(trace: Trace, decision: Decision) -> list[Decided]:
    """What the trace lacks of the decision: nothing, if it is a repeat. Raises RequestError."""
    ending, kind = ending_of(trace), KIND_OF[decision.verdict]
    pending = {item["at"]: item for item in ending.pending} if ending else {}
    earlier = {
        event.at: event
        for event in trace.events
        if isinstance(event, Decided) and KIND_OF[event.verdict] == kind
    }
    events = []
    for at in dict.fromkeys(decision.addresses):
        before, waits = earlier.get(at), at in pending and pending[at]["kind"] == kind
        is_stale = before and decision.seen is not None and before.seq > decision.seen
        if waits and not is_stale:
            events.append(_decided(pending[at], decision))
        elif before:
            _check_repeat(before, decision)
        elif ending is None:
            raise still_running()
        elif at in pending:
            found = pending[at]["kind"]
            hint = " or ".join(f"`{verdict}`" for verdict in VERDICTS_OF[found])
            raise RequestError(
                "conflict", f"What waits at `{at}` is of the kind `{found}`. Use {hint}."
            )
        else:
            rest = f"These wait: {listed(pending)}" if pending else f"The run is {ending.status}"
            raise RequestError("conflict", f"Nothing waits at `{one_line(at)}`. {rest}.")
    return events


def _decided(item: Json, decision: Decision) -> Decided:
    text = decision.text
    if (
        decision.verdict == "answer"
        and (text := chosen_answer(text or "", item["choices"])) is None
    ):
        given, choices = one_line(decision.text or ""), listed(item["choices"])
        raise invalid(("text", f"`{given}` is no answer for `{item['at']}`: choose from {choices}"))
    return Decided(at=item["at"], verdict=decision.verdict, text=text)


def _check_repeat(before: Decided, decision: Decision) -> None:
    is_same_text = chosen_answer(decision.text or "", [before.text or ""]) is not None
    if before.verdict != decision.verdict or (before.verdict == "answer" and not is_same_text):
        text = f" ({one_line(before.text)})" if before.text else ""
        raise RequestError("conflict", f"`{before.at}` is already decided: {before.verdict}{text}.")


def record(store: TraceStore, run: str, decision: Decision) -> None:
    """The run goes on from these events as it does after a crash, so none can be lost."""
    trace, writer = store.reopen(run)
    with closing(writer):
        append_durably(writer, new_events(trace, decision), len(trace.events))
