"""A user's messages to a single agent: queued in the trace at once, and read by the model later."""

import os
from dataclasses import replace
from typing import NamedTuple

from flowengine.errors import Invalid
from flowengine.runs.executor import Executor
from flowengine.runs.inbox import Conflict, deliver
from flowengine.trace.events import Event, MessageQueued, RunFinished
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore
from flowengine.values import digest

MAX_CHARACTERS = 100_000
MAX_QUEUED = 20
#: After these stops, the same run can still answer.
_OPEN_STOPS = ("quota", "allowed_stop_reasons")


class BadMessage(Invalid):
    """It is empty or too long."""


class TooMany(Invalid):
    """The run has too many messages that the model has not read."""


class Message(NamedTuple):
    text: str
    key: str | None = None  # the sender's idempotency key
    by: str | None = None
    after_answer: bool = False  # it waits for the agent's answer, and not just for its next request

    def event(self) -> MessageQueued:
        """Raises BadMessage."""
        if not self.text.strip():
            raise BadMessage("The message has no text.")
        if len(self.text) > MAX_CHARACTERS and not self.after_answer:
            raise BadMessage(
                f"The message has {len(self.text):,} characters, and the limit is "
                f"{MAX_CHARACTERS:,}. Send less."
            )
        key = os.urandom(8).hex() if self.key is None else digest(self.key.encode(errors="replace"))
        text = self.text.encode(errors="replace").decode()
        return MessageQueued(text=text, key=key, by=self.by, after_answer=self.after_answer)


def said_again(state: RunState, text: str) -> bool:
    """Whether an earlier `--say` of this text is still queued."""
    return any(queued.after_answer and queued.text == text for queued in state.queued.values())


def _is_new(state: RunState, message: MessageQueued) -> bool:
    """Raises Conflict or TooMany."""
    if earlier := state.messages.get(message.key):
        if earlier.text != message.text:
            raise Conflict("This idempotency key was used for another message. Use a new key.")
        return False
    if len(state.queued) >= MAX_QUEUED:
        raise TooMany(f"The run has {MAX_QUEUED} messages that the agent has yet to read.")
    return True


def _check_open(ending: RunFinished) -> None:
    if ending.status == "interrupted":
        raise Conflict(f"The run was {ending.reason}, and takes no message. Start a new one.")
    if ending.status == "stopped" and ending.reason not in _OPEN_STOPS:
        raise Conflict(
            f"The run has stopped on `{ending.reason}`, so it could not answer. Start a new one."
        )


async def send(
    store: TraceStore, run: str, message: Message, executor: Executor | None = None
) -> bool:
    """On return the trace holds the message, once. Gives whether a running process took it.

    If none did, the run goes on from it as it does after a crash. Raises Invalid or TraceError.
    """
    queued = message.event()
    if executor and await executor.queue_message(run, queued, lambda s: _is_new(s, queued)):
        return True

    def missing(state: RunState, is_running: bool) -> list[Event]:
        if not _is_new(state, queued):
            return []
        if is_running or (ending := state.ending) is None:
            return [queued]
        if not queued.after_answer:  # `--say` is a resume, which may raise the limit too.
            _check_open(ending)
        # A run that waits goes on waiting, with no need to be taken up for that.
        return [queued, replace(ending)] if ending.status == "waiting" else [queued]

    return await deliver(store, run, missing, "message")
