"""A run's events, folded one by one into a tree of steps, items, rounds, turns and calls."""

import re
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, assert_never

from flowengine.trace import events as e
from flowengine.trace.journal import Clock
from flowengine.trace.status import ACTIVE
from flowengine.trace.tally import Tally, total_tokens
from flowengine.values import Json

Kind = Literal["run", "step", "item", "round", "turn", "call", "message"]

_NUMBERED = re.compile(r"(round|turn|call|message)\d+")
_STATUS_OF_OUTCOME = {"ok": "completed", "skipped": "skipped", "denied": "denied"}
_STATUS_OF_REFUSAL = {"deny": "denied", "skip": "skipped"}


class Node:
    """One address. Defaults are class attributes, since most nodes use few of them.

    `status` is a RunStatus or a StepStatus, or `running`, `denied` (a call), `queued` (decided,
    and not yet taken up) or `unfinished` (the trace has no end for it). If an address is retried,
    the last try counts, but all are billed.
    """

    status = "unfinished"
    reason: str | None = None  # a limit, a kind of wait, a stop reason or a call's outcome
    error: str | None = None
    output: Any = None  # of a run, step or call; the text of a message
    started = 0.0  # since the epoch
    begin = end = 0.0  # on `Tree.clock`, which leaves out pauses
    seconds = 0.0  # spent on it, over all tries; see `Tree.seconds` for one that still runs
    reused = False  # taken from the run that this one forks

    outline: e.StepOutline | None = None
    step_kind: str | None = None
    items: int | None = None  # of a `for_each`
    request: e.ModelRequested | None = None
    reply: e.ModelReply | None = None
    full: e.ContextFull | None = None
    tool: str | None = None
    arguments: Json | None = None
    result: e.ToolFinished | None = None
    waiting: e.Waiting | None = None
    decided: e.Decided | None = None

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
    def tokens(self) -> int:
        return total_tokens(self.tally.usage)

    @property
    def cost_usd(self) -> float | None:
        return self.tally.cost_usd

    @property
    def failed_tries(self) -> list[e.ModelFailed | e.StepRetried]:
        return [event for event in self.events if isinstance(event, e.ModelFailed | e.StepRetried)]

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


class Tree:
    """Takes any events in any order: what a damaged trace has lost stays `unfinished`."""

    def __init__(self, events: Iterable[e.Event] = ()) -> None:
        self.root = Node("", "run", None)
        self.nodes = {"": self.root}
        self.start: e.RunStarted | None = None
        self.finished: e.RunFinished | None = None
        self.outline: dict[str, e.StepOutline] = {}
        self.parts: Json = {}
        self.limits: Json = {}
        self.overrides: list[str] = []  # each `--set`, of the start and of every resume
        self.resumes = 0
        self.clock = Clock()
        self.running: dict[Node, float] = {}  # with the clock when each last began
        for event in events:
            self.add(event)

    def add(self, event: e.Event) -> Node:
        self.clock.advance(event)
        node = self._node(event.at)
        node.events.append(event)
        match event:
            case e.RunStarted():
                self.start = event
                self._open(event)
            case e.RunResumed():
                self.abandon()
                self.resumes += event.seq != 2  # A served run is recorded first, and begun later.
                self._open(event)
            case e.RunFinished():
                self.finished, root = event, self.root
                self.abandon("unfinished" if event.status == "completed" else "cancelled")
                self._end(root, event.status)
                root.reason, root.error, root.output = event.reason, event.error, event.output
            case e.StepStarted():
                self._enter_step(event, node)
                node.step_kind, node.items = event.kind, event.items
                self._begin(node)
            case e.StepFinished():
                self._finish_step(event, node)
            case e.PartStored():
                self.parts[event.key] = event.value
            case e.ModelRequested():
                node.request, node.reply = event, None
                self._begin(node)
            case e.ModelReply():
                self._pay(event, node)
                self._end(node, "completed")
                node.reply, node.reason, node.reused = event, event.stop_reason, event.reused
            case e.ModelFailed():
                self._pay(event, node)
                if event.retry_in is None:
                    self._end(node, "failed")
                node.error = event.error
            case e.ToolStarted():
                node.tool, node.arguments = event.tool, event.arguments
                node.result = node.output = None
                self._begin(node)
            case e.ToolFinished():
                self._end(node, _STATUS_OF_OUTCOME.get(event.outcome, "failed"))
                node.tool, node.result, node.reused = event.tool, event, event.reused
                node.arguments = node.arguments if event.arguments is None else event.arguments
                node.output = event.output
                node.reason = None if event.outcome == "ok" else event.outcome
            case e.Waiting():
                node.waiting, node.decided, node.reason = event, None, event.kind
                if event.tool:
                    node.tool, node.arguments = event.tool, event.arguments
                self._end(node, "waiting")
            case e.ContextFull():
                node.full = event
                if event.action == "stop":
                    self._end(node, "stopped")
                    node.reason = "context"
            case e.Decided():
                node.decided = event
            case e.UserSaid():
                node.output = event.text
                self._end(node, "completed")
            case e.StepRetried() | e.ToolsDefined() | e.FileAttached() | e.WaitEnded():
                pass
            case e.AnswerRejected() | e.FellBack():
                pass
            case e.MessageQueued() | e.Answered() | e.GuardChecked() | e.HandedOff() | e.Notified():
                pass
            case _:
                assert_never(event)
        return node

    def settle(self, status: str) -> None:
        """Apply a stored run's status, which its events alone do not determine."""
        if status != "running":
            self.abandon()
        if status != self.root.status:
            self.root.status, self.finished = status, None
            self.root.reason = self.root.error = self.root.output = None
        self._end_waits()

    def _end_waits(self) -> None:
        """No event ends a wait that was decided, or whose run was cancelled or has died."""
        waiting = [node for node in self.nodes.values() if node.status == "waiting" and node.parent]
        if self.finished:
            asked = [str(item.get("at")) for item in self.finished.pending]
        else:
            is_active = self.root.status in ACTIVE
            asked = [node.at for node in waiting if is_active and node.waiting and not node.decided]
        still_waiting = {outer for at in asked for outer in self.nearest(at).outward()}
        after = "cancelled" if self.finished else "unfinished"
        if self.root.status in (*ACTIVE, "waiting"):
            after = "queued"
        for node in waiting:
            if node not in still_waiting:
                verdict = node.decided.verdict if node.decided else ""
                self._set_status(node, _STATUS_OF_REFUSAL.get(verdict, after))
                node.reason = None

    def abandon(self, status: str = "unfinished") -> None:
        """End every node that is still running."""
        for node in list(self.running):
            self._end(node, status)

    def seconds(self, node: Node, now: float | None = None) -> float:
        """A node's time so far: up to the last event, or up to `now` for a live run."""
        if node not in self.running:
            return node.seconds
        since_last = max(0.0, now - self.clock.last_time) if now else 0.0
        return node.seconds + self.clock.seconds - self.running[node] + since_last

    def nearest(self, at: str) -> Node:
        """The node at an address, or else its closest ancestor."""
        while at not in self.nodes:
            at = e.parent_of(at)
        return self.nodes[at]

    def not_started(self, node: Node) -> list[e.StepOutline]:
        """The steps declared directly inside a node that the trace does not mention."""
        owner = node.parent if node.kind == "round" and node.parent else node
        step = owner.outline
        if node.status == "skipped" or node.items is not None:
            return []
        inside: tuple[str, str | None]
        if node.kind == "run" and self.start:
            inside = self.start.workflow, None
        elif step and step.kind == "workflow":
            inside = step.detail or "", None
        elif step and step.kind == "group" and (node.kind == "round" or not step.max_rounds):
            inside = step.file, step.id
        else:
            return []
        seen = {child.name for child in node.children}
        steps = self.outline.values()
        return [s for s in steps if (s.file, s.parent) == inside and s.name not in seen]

    def forget_inside(self, node: Node) -> None:
        """Free the details of a node that has ended, and keep its figures."""
        for inner in node.walk():
            if inner is not node:
                self.nodes.pop(inner.at, None)
                self.running.pop(inner, None)
        node.children, node.events, node.output = [], [], None

    def _node(self, at: str) -> Node:
        missing = []
        while at not in self.nodes:
            missing.append(at)
            at = e.parent_of(at)
        node = self.nodes[at]
        for at in reversed(missing):
            parent, node = node, Node(at, "item" if at.endswith("]") else "step", node)
            node.started = self.clock.last_time
            node.begin = node.end = self.clock.seconds
            if numbered := _NUMBERED.fullmatch(node.name):  # `_enter_step` corrects a namesake.
                node.kind = numbered[1]  # type: ignore[assignment]
            self.nodes[at] = node
            if node.kind == "call":  # A later one may be rejected, or wait, before the first runs.
                insort(parent.children, node, key=lambda call: (len(call.at), call.at))
            else:
                parent.children.append(node)
            parent.statuses[node.status] += 1
        return node

    def _set_status(self, node: Node, status: str) -> None:
        if node.parent:
            node.parent.statuses[node.status] -= 1
            node.parent.statuses[status] += 1
        node.status = status

    def _begin(self, node: Node) -> None:
        node.started = node.started or self.clock.last_time
        self.running.setdefault(node, self.clock.seconds)
        node.reason = node.error = None
        self._set_status(node, "running")

    def _end(self, node: Node, status: str) -> None:
        node.seconds += self.clock.seconds - self.running.pop(node, self.clock.seconds)
        node.end = self.clock.seconds
        self._set_status(node, status)

    def _pay(self, event: e.Event, node: Node | None) -> None:
        while node:
            node.tally.event(event)
            node = node.parent

    def _open(self, event: e.RunStarted | e.RunResumed) -> None:
        self.limits, self.finished = event.limits or self.limits, None
        self.overrides += event.overrides
        self.outline |= {step.id: step for step in event.outline}
        self._begin(self.root)

    def _enter_step(self, event: e.StepStarted | e.StepFinished, node: Node) -> None:
        node.outline = self.outline.get(event.step)
        if node.kind not in ("item", "run"):
            node.kind = "step"
        if node.parent and node.parent.kind == "round":
            self._enter_round(node.parent)

    def _enter_round(self, node: Node) -> None:
        """A round has no events: it lasts until the next one begins or its loop ends."""
        rounds = node.parent.children[-2:] if node.parent else []
        if node not in self.running and node in rounds[-1:]:
            if len(rounds) == 2 and rounds[0].status != "completed":
                self._end(rounds[0], "completed")
            self._begin(node)

    def _finish_step(self, event: e.StepFinished, node: Node) -> None:
        self._enter_step(event, node)
        node.step_kind = node.step_kind or (node.outline.kind if node.outline else None)
        if node.children and (last := node.children[-1]).kind == "round":
            ran_out = event.reason == "max_rounds"
            self._end(last, "completed" if ran_out else event.status)
        if node.statuses["running"]:
            for child in filter(self.running.__contains__, node.children):
                self._end(child, "cancelled")
        self._end(node, event.status)
        node.reason, node.error, node.output = event.reason, event.error, event.output
