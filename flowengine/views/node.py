"""One address of a run, as the views see it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from flowengine.trace import events as e
from flowengine.trace.not_failures import is_failed_request
from flowengine.trace.tally import Tally, total_tokens
from flowengine.values import Json

Kind = Literal["run", "step", "item", "round", "turn", "call", "message", "guard"]


class Node:
    """One address. Defaults are class attributes, since most nodes use few of them.

    `status` is a RunStatus or a StepStatus, or `running`, `denied` (a call), `blocked` (a guard,
    and the message or turn that it checked), `queued` (decided, and not yet taken up) or
    `unfinished` (the trace has no end for it). If an address is retried, the last try counts, but
    all are billed.
    """

    status = "unfinished"
    reason: str | None = None  # a limit, a kind of wait, a stop reason or a call's outcome
    error: str | None = None
    remark: str | None = None  # why a request has no reply, though it did not fail
    output: Any = None  # of a run, step or call; the text of a message
    started = 0.0  # since the epoch
    begin = end = 0.0  # on `Tree.clock`, which leaves out pauses
    seconds = 0.0  # spent on it, over all tries; see `Tree.seconds` for one that still runs
    reused = False  # taken from the run that this one forks

    outline: e.StepOutline | None = None
    step_kind: str | None = None
    items: int | None = None  # of a `for_each`
    item: str | None = None  # the beginning of an item's value
    request: e.ModelRequested | None = None
    reply: e.ModelReply | None = None
    full: e.ContextFull | None = None
    tool: str | None = None
    arguments: Json | None = None
    result: e.ToolFinished | None = None
    waiting: e.Waiting | None = None
    decided: e.Decided | None = None
    notified: e.Notified | None = None  # the call of `on_wait` for this wait
    changed: Json | None = None  # the arguments that a person changed
    handed_to: str | None = None  # by a `transfer_to_…` call
    checked: e.GuardChecked | None = None  # a guard's verdict
    answered: e.Answered | None = None
    rejected: e.AnswerRejected | None = None
    said: e.UserSaid | None = None  # None for the message that is a `prompt`
    by: str | None = None  # who sent a message
    sent: Json | None = None  # a message's entry of `added`, once a request holds it
    previous: "Node | None" = None  # the turn before a turn
    #: A turn's `prompts` that are no message node: a prompt, a correction, a summary's request.
    own_prompts: Sequence[Json] = ()

    def __init__(self, at: str, kind: Kind, parent: "Node | None") -> None:
        self.at, self.kind, self.parent = at, kind, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: list[Node] = []  # in the order in which they began
        self.events: list[e.Event] = []  # those at this very address
        self.tally = Tally()  # with everything inside it
        self.statuses: Counter[str] = Counter()  # of its children

    @property
    def name(self) -> str:
        """The last part of its address, such as `check`, `[3]` or `turn2`."""
        return self.at[len(self.parent.at) :].removeprefix("/") if self.parent else ""

    @property
    def is_summary(self) -> bool:
        return bool(self.request and self.request.summary_of)

    @property
    def is_withheld(self) -> bool:
        """Whether a turn's text is for a guard, and not for whoever watches."""
        return bool(self.request and self.request.withheld)

    @property
    def agent(self) -> str | None:
        """Who took a turn, in a conversation with hand-offs."""
        return self.request.agent if self.request else None

    @property
    def model(self) -> str | None:
        """Of a turn's last try."""
        return self.request.model if self.request else None

    @property
    def fell_from(self) -> str | None:
        """The agent's first model, if the turn went to a later one."""
        return self.request.fell_from if self.request else None

    @property
    def fallbacks(self) -> list[e.FellBack]:
        return [event for event in self.events if isinstance(event, e.FellBack)]

    @property
    def names_model(self) -> bool:
        """Whether a turn's model needs saying, since that of its step may not be it."""
        step = self.parent.outline if self.parent else None
        if self.agent or self.fell_from or (self.previous and self.previous.fell_from):
            return True
        return step is None or step.detail not in (None, self.model)

    @property
    def takes_over(self) -> bool:
        """Whether it is an agent's first turn after a hand-off."""
        return bool(self.agent and self.previous and self.previous.agent not in (None, self.agent))

    @property
    def follows_summary(self) -> bool:
        """Whether its request begins afresh, with the task and a summary."""
        now, then = self.request, self.previous and self.previous.request
        return bool(now and then and now.segment != then.segment and not now.carries_on)

    @property
    def calls(self) -> list["Node"]:
        return [child for child in self.children if child.kind == "call"]

    @property
    def blocked_by(self) -> e.GuardChecked | None:
        """Of a message or a turn."""
        verdicts = (child.checked for child in self.children)
        return next((checked for checked in verdicts if checked and checked.blocked), None)

    @property
    def guard_reply(self) -> e.Answered | None:
        """What the user got in the place of a blocked text."""
        return self.answered if self.answered and self.answered.reason == "guard" else None

    @property
    def tokens(self) -> int:
        return total_tokens(self.tally.usage)

    @property
    def cost_usd(self) -> float | None:
        return self.tally.cost_usd

    @property
    def failed_tries(self) -> list[e.ModelFailed | e.StepRetried]:
        ends = (event for event in self.events if isinstance(event, e.ModelFailed | e.StepRetried))
        return [end for end in ends if isinstance(end, e.StepRetried) or is_failed_request(end)]

    @property
    def prompts(self) -> list[Json]:
        """The user messages that a turn added to the conversation."""
        tries = [event.added for event in self.events if isinstance(event, e.ModelRequested)]
        return [entry for entry in next(filter(None, reversed(tries)), []) if "text" in entry]

    def outward(self) -> Iterator["Node"]:
        """This node and its ancestors."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def walk(self) -> Iterator["Node"]:
        """This node and its descendants, in pre-order."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.children)
