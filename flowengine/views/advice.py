"""What an operator can do about a run. The advice is derived from the recorded cause."""

import shlex
from typing import NamedTuple

from flowengine.trace.codec import Trace
from flowengine.trace.events import SUPERSEDED, RunFinished, RunStarted

#: The flags of `flow resume` that answer each kind of wait.
_DECISION_FLAGS = {
    "approval": ("--approve", "--deny WHY"),
    "question": ("--answer TEXT",),
    "in_doubt": ("--rerun", "--skip"),
}


class Advice(NamedTuple):
    text: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.text}: {self.command}" if self.command else f"{self.text}."


def can_resume(trace: Trace) -> bool:
    """A damaged run cannot be resumed, and resuming a test run would call real tools."""
    first = trace.events[0]
    return isinstance(first, RunStarted) and not trace.damage and "test" not in first.labels


def advice_for(finished: RunFinished | None, reference: str) -> list[Advice]:
    """`reference` names the run on a command line. `finished` is None if its process died."""
    run = shlex.quote(reference)
    resume = Advice("Go on with", f"flow resume {run}")
    if finished is None or finished.status == "interrupted":
        return [] if finished and finished.reason == SUPERSEDED else [resume]
    advice, cause = [], finished.cause
    if cause and finished.reason == "allowed_stop_reasons":
        advice.append(Advice("Ask again with", f"flow fork {run} --at {shlex.quote(cause.at)}"))
    if cause and cause.setting:
        advice.append(
            resume._replace(command=f"{resume.command} --set {shlex.quote(cause.setting)}")
        )
    elif finished.reason == "quota":
        advice.append(resume._replace(text="When it has room, go on with"))
    elif finished.met_batch_budget:
        advice.append(Advice("Go on with the `flow batch` command that began it"))
    elif cause and (cause.call or cause.external):
        advice.append(resume._replace(text="When that is fixed, go on with"))
    return advice


def with_advice(finished: RunFinished, reference: str) -> str | None:
    lines = [finished.error, *map(str, advice_for(finished, reference))]
    return "\n".join(filter(None, lines)) or None


def decision_commands(kind: str, reference: str, at: str | None) -> list[str]:
    """`at` is the address, if several things wait."""
    where = f" --at {shlex.quote(at)}" if at else ""
    flags = _DECISION_FLAGS.get(kind, ())
    return [f"flow resume {shlex.quote(reference)} {flag}{where}" for flag in flags]
