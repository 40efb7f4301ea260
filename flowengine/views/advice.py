"""What an operator can do about a run. The advice is derived from the recorded cause."""

import json
import shlex
from contextlib import suppress
from typing import NamedTuple

from flowengine.trace.codec import Trace
from flowengine.trace.events import SUPERSEDED, RunFinished, RunStarted
from flowengine.views.program import Given

#: The flags of `flow resume` that answer each kind of wait, and the same in Python.
_DECISIONS = {
    "approval": {"--approve": "approve=True", "--deny WHY": "deny=WHY"},
    "question": {"--answer TEXT": "answer=TEXT"},
    "in_doubt": {"--rerun": "rerun=True", "--skip": "skip=True"},
}
_NOTHING = Given()


class Advice(NamedTuple):
    text: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.text}: {self.command}" if self.command else f"{self.text}."


def can_resume(trace: Trace) -> bool:
    """A damaged run cannot be resumed, and resuming a test run would call real tools."""
    first = trace.events[0]
    return isinstance(first, RunStarted) and not trace.damage and "test" not in first.labels


def advice_for(
    finished: RunFinished | None, reference: str, given: Given = _NOTHING
) -> list[Advice]:
    """`reference` names the run on a command line. `finished` is None if its process died."""
    resume = Advice("Go on with", _resume(reference, given))
    if finished is None or finished.status == "interrupted":
        return [] if finished and finished.reason == SUPERSEDED else [resume]
    advice, cause = [], finished.cause
    if cause and finished.reason == "allowed_stop_reasons" and not given.needs_program:
        fork = f"flow fork {shlex.quote(reference)} --at {shlex.quote(cause.at)}"
        advice.append(Advice("Ask again with", fork))
    if cause and cause.setting:
        flag = f"--set {shlex.quote(cause.setting)}"
        command = _resume(reference, given, flag, _as_keyword(cause.setting))
        advice.append(resume._replace(command=command))
    elif finished.reason == "quota":
        advice.append(resume._replace(text="When it has room, go on with"))
    elif finished.met_batch_budget:
        advice.append(Advice("Go on with the `flow batch` command that began it"))
    elif cause and (cause.call or cause.external):
        advice.append(resume._replace(text="When that is fixed, go on with"))
    return advice


def with_advice(finished: RunFinished, reference: str, given: Given = _NOTHING) -> str | None:
    lines = [finished.error, *map(str, advice_for(finished, reference, given))]
    return "\n".join(filter(None, lines)) or None


def decision_commands(
    kind: str, reference: str, at: str | None, given: Given = _NOTHING
) -> list[str]:
    """`at` is the address, if several things wait."""
    flag_at, keyword_at = (f" --at {shlex.quote(at)}", f", at={at!r}") if at else ("", "")
    return [
        _resume(reference, given, flag + flag_at, keyword + keyword_at)
        for flag, keyword in _DECISIONS.get(kind, {}).items()
    ]


def _resume(reference: str, given: Given, flags: str = "", keywords: str = "") -> str:
    """The command, or the call for a run that `flow resume` would refuse."""
    if not given.needs_program:
        return f"flow resume {shlex.quote(reference)} {flags}".rstrip()
    again = {"tools": given.functions, "output": given.output is not None, "deps": given.has_deps}
    arguments = [repr(reference), keywords, *(f"{name}=…" for name, was in again.items() if was)]
    return f"flowengine.resume({', '.join(filter(None, arguments))})"


def _as_keyword(setting: str) -> str:
    path, _, value = setting.partition("=")
    with suppress(ValueError):
        return f"set={ {path: json.loads(value)}!r}"
    return f"set={ {path: value}!r}"
