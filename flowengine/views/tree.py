"""A run's events, folded one by one into a tree of steps, items, rounds, turns and calls."""

import re
from bisect import insort
from collections.abc import Iterable
from typing import assert_never

from flowengine.trace import events as e
from flowengine.trace.journal import Clock
from flowengine.trace.not_failures import WITHDRAWN, is_failed_request
from flowengine.trace.status import ACTIVE
from flowengine.values import Json
from flowengine.views.node import Node
from flowengine.views.program import Given, given_to

_NUMBERED = re.compile(r"(round|turn|call|message|guard)\d+")
_STATUS_OF_OUTCOME = {"ok": "completed", "skipped": "skipped", "denied": "denied"}
_STATUS_OF_REFUSAL = {"deny": "denied", "skip": "skipped"}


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
        self.resumes = 0  # after a crash, a stop or a wait
        self.unread: dict[str, e.MessageQueued] = {}  # by key, those that the agent has yet to take
        self.clock = Clock()
        self.running: dict[Node, float] = {}  # with the clock when each last began
        for event in events:
            self.add(event)

    @property
    def given(self) -> Given:
        return given_to(self.start, self.overrides)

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
                self.resumes += self._is_resume()
                self._open(event)
            case e.RunFinished():
                self.finished, root = event, self.root
                self.abandon("unfinished" if event.status == "completed" else "cancelled")
                self._end(root, event.status)
                root.reason, root.error, root.output = event.reason, event.error, event.output
            case e.StepStarted():
                self._enter_step(event, node)
                node.step_kind, node.items, node.item = event.kind, event.items, event.item
                self._begin(node)
            case e.StepFinished():
                self._finish_step(event, node)
            case e.PartStored():
                self.parts[event.key] = event.value
            case e.ModelRequested():
                node.request, node.reply = event, None
                if event.added:
                    _match_messages(node)
                self._begin(node)
            case e.ModelReply():
                self._pay(event, node)
                self._end(node, "completed")
                node.reply, node.reason, node.reused = event, event.stop_reason, event.reused
            case e.ModelFailed():
                self._pay(event, node)
                self._end_try(event, node)
            case e.FellBack():
                self._begin(node)  # The failure before it did not end the turn.
            case e.ToolStarted():
                node.tool, node.arguments = event.tool, event.arguments
                node.result = node.output = None
                node.changed = event.changed
                self._begin(node)
                self._begin_guard(node)
            case e.ToolFinished():
                self._end(node, _STATUS_OF_OUTCOME.get(event.outcome, "failed"))
                node.tool, node.result, node.reused = event.tool, event, event.reused
                node.arguments = node.arguments if event.arguments is None else event.arguments
                node.output, node.changed = event.output, event.changed or node.changed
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
            case e.MessageQueued():
                self.unread[event.key] = event
            case e.UserSaid():
                queued = self.unread.pop(event.key or "", None)
                node.said, node.output, node.by = event, event.text, queued.by if queued else None
                self._end(node, "completed")
            case e.GuardChecked():
                self._end_guard(event, node)
            case e.Answered():
                node.answered = event
            case e.AnswerRejected():
                node.rejected = event
            case e.HandedOff():
                node.handed_to = event.to
            case e.Notified():
                for at in filter(self.nodes.__contains__, event.waits):
                    self.nodes[at].notified = event
            case e.StepRetried() | e.ToolsDefined() | e.FileAttached() | e.WaitEnded():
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
            if node.step_kind == "agent" and not node.children and at == f"{node.at}/message2":
                # It came before the first turn, and the prompt, which has no event, before it.
                self._end(self._node(f"{node.at}/message1"), "completed")
            parent, node = node, Node(at, "item" if at.endswith("]") else "step", node)
            node.started = self.clock.last_time
            node.begin = node.end = self.clock.seconds
            if numbered := _NUMBERED.fullmatch(node.name):  # `_enter_step` corrects a namesake.
                node.kind = numbered[1]  # type: ignore[assignment]
            if node.kind == "turn":
                turns = (child for child in reversed(parent.children) if child.kind == "turn")
                node.previous = next(turns, None)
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
        node.reason = node.error = node.remark = None
        self._set_status(node, "running")

    def _end(self, node: Node, status: str) -> None:
        node.seconds += self.clock.seconds - self.running.pop(node, self.clock.seconds)
        node.end = self.clock.seconds
        self._set_status(node, status)

    def _end_try(self, event: e.ModelFailed, node: Node) -> None:
        node.reason = None
        if not is_failed_request(event):
            self._end(node, "cancelled" if event.error == WITHDRAWN else "completed")
            node.remark = event.error
            return
        if event.retry_in is None:
            self._end(node, "failed")
        node.error = event.error

    def _pay(self, event: e.Event, node: Node | None) -> None:
        while node:
            node.tally.event(event)
            node = node.parent

    def _open(self, event: e.RunStarted | e.RunResumed) -> None:
        self.limits, self.finished = event.limits or self.limits, None
        self.overrides += event.overrides
        self.outline |= {step.id: step for step in event.outline}
        self._begin(self.root)

    def _is_resume(self) -> bool:
        """A served run is recorded before it begins, and a completed one goes on for a message."""
        if self.finished:
            return self.finished.status != "completed"
        return bool(self.root.children)

    def _begin_guard(self, call: Node) -> None:
        """A guard has no event until it decides, so it begins with its call."""
        guard = call.parent
        if not (guard and guard.kind == "guard" and (checked := guard.parent)):
            return
        self._begin(guard)
        if checked.kind == "message":
            self._begin(checked)
            if checked.output is None and call.arguments:
                checked.output = call.arguments.get("text", call.arguments.get("task"))

    def _end_guard(self, event: e.GuardChecked, guard: Node) -> None:
        status = "blocked" if event.blocked else "completed"
        guard.checked = event
        self._end(guard, status)
        if (checked := guard.parent) and checked.kind == "message":
            checked.output = event.prompt or checked.output
            self._end(checked, status)
        elif checked and checked.reply:
            self._set_status(checked, status)

    def _end_undecided_guard(self, agent: Node, status: str) -> None:
        for checked in agent.children[-1:]:
            for guard in checked.children[-1:]:
                if guard.kind == "guard" and guard.checked is None:
                    self._end(guard, status)
                    if checked.kind == "message":
                        self._end(checked, status)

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
        self._end_undecided_guard(node, event.status)
        if node.statuses["running"]:
            for child in filter(self.running.__contains__, node.children):
                if event.status == "waiting" and child.request and child.request.ticket:
                    self._end(child, "waiting")
                    child.reason = e.PROVIDER
                else:
                    self._end(child, "cancelled")
        self._end(node, event.status)
        node.reason, node.error, node.output = event.reason, event.error, event.output


def _match_messages(turn: Node) -> None:
    """Give each message its entry of the request that took it, so that a view shows it once."""
    entries, before = turn.prompts, turn.parent.children if turn.parent else []
    messages: list[Node] = []
    for sibling in reversed(before):
        if sibling is turn.previous:
            break
        if sibling is turn:
            messages.clear()
        elif sibling.kind == "message" and not sibling.blocked_by:
            messages.insert(0, sibling)
    if not (turn.is_summary or turn.follows_summary):
        for message in messages:
            texts = (str(entry["text"]) for entry in entries)
            begins = str(message.output or "")  # A schema may follow it.
            found = [number for number, text in enumerate(texts) if text.startswith(begins)]
            if found:
                message.sent = entries.pop(found[0])
                message.output = message.output or message.sent["text"]
    turn.own_prompts = entries
