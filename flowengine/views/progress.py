"""A run's progress on standard error."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from flowengine.text import counted, dollars, one_line
from flowengine.trace import events as e
from flowengine.trace.journal import Observer
from flowengine.trace.tally import total_tokens
from flowengine.values import as_text
from flowengine.views.wording import context_full, file_and_line, pairs

_IN_A_GUARD = re.compile(r"/(message|turn)\d+/guard\d+/")


class Progress(Observer):
    """Plain lines, for a pipe or a log."""

    def history(self, events: Sequence[e.Event]) -> None:
        pass

    def event(self, event: e.Event) -> None:
        if line := addressed_line(event):
            with suppress(OSError):  # A closed pipe must not end the run.
                sys.stderr.write(f"{line}\n")

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Around the whole run."""
        yield

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Around a question to the person at the terminal."""
        yield


def addressed_line(event: e.Event) -> str | None:
    line = plain_line(event)
    return f"{one_line(event.at, 300)}: {line}" if line and event.at else line


def plain_line(event: e.Event) -> str | None:
    # A guard's call holds the text that it has yet to pass.
    if isinstance(event, e.ToolStarted | e.ToolFinished | e.StepFinished) and _IN_A_GUARD.search(
        event.at
    ):
        return None
    match event:
        case e.RunStarted():
            return f"run {one_line(event.run)}: {one_line(event.name)}"
        case e.ModelReply():
            cost = f", {dollars(event.cost_usd)}" if event.cost_usd else ""
            used = "reused" if event.reused else counted(total_tokens(event.usage), "token") + cost
            return f"{one_line(str(event.stop_reason))}, {used}"
        case e.ModelFailed(retry_in=float(seconds)):
            return f"{one_line(event.error, 200)}; trying again in {seconds:.1f} s"
        case e.ToolStarted():
            line = f"{one_line(event.tool)} {one_line(as_text(event.arguments))}"
            return f"{line}, reused" if event.reused else line
        case e.ToolFinished() if event.outcome != "ok":
            return f"{one_line(event.tool)}: {event.outcome}: {one_line(as_text(event.output))}"
        case e.ContextFull():
            return context_full(event)
        case e.StepRetried():
            return f"{one_line(event.error, 200)}; trying again"
        case e.Waiting():
            return f"waits for a person: {event.kind}"
        case e.Decided():
            changed = f", with {one_line(pairs(event.arguments))}" if event.arguments else ""
            return f"{one_line(event.by or 'a person')} decided: {event.verdict}{changed}"
        case e.MessageQueued(after_answer=False):
            sender = f" from {one_line(event.by)}" if event.by else ""
            return f"a message{sender} waits to be read"
        case e.AnswerRejected():
            return "the program's output type rejects the answer"
        case e.FellBack():
            return f"{one_line(event.why, 200)}; falling back to {one_line(event.to)}"
        case e.HandedOff():
            return f"hands off to {one_line(event.to)}"
        case e.GuardChecked(blocked=True):
            return f"the guard at {one_line(file_and_line(event.place))} blocks it"
        case e.Notified(error=str(error)):
            return f"warning: `on_wait` failed: {one_line(error, 300)}"
        case e.StepFinished() if event.at != "main":
            return event.status + (f": {one_line(event.error)}" if event.error else "")
    return None


def can_redraw(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty()) and os.environ.get("TERM") not in ("dumb", "unknown")
