"""Progress on a terminal: a frame that is redrawn, under a single agent's finished calls."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flowengine.trace import events as e
from flowengine.trace.requests import reply_text
from flowengine.views import wording
from flowengine.views.dashboard import Dashboard, call_line, single_agent
from flowengine.views.node import Node
from flowengine.views.progress import Progress
from flowengine.views.screen import Screen
from flowengine.views.styled import Line, block
from flowengine.views.tree import Tree
from flowengine.views.tree_rows import figures, with_figures

_FRAME_SECONDS = 0.1
_MAX_TEXT = 4000  # characters kept of a reply that is arriving
_LOGGED = (e.ModelReply, e.ToolFinished, e.GuardChecked, e.HandedOff, e.FellBack)


class LiveProgress(Progress):
    """A separate thread draws, so handling an event only updates the tree."""

    def __init__(self, screen: Screen, stays: bool = True) -> None:
        """`stays`: whether the last frame is left on the screen."""
        self._screen, self._stays = screen, stays
        self._tree = Tree()
        self._texts: dict[str, str] = {}
        self._lock = threading.Lock()
        self._pauses = 0
        self._has_heading = False

    def history(self, events: Sequence[e.Event]) -> None:
        with self._lock:
            for event in events:
                self._add(event)

    def event(self, event: e.Event) -> None:
        with self._lock:
            node = self._add(event)
        if self._stays and (lines := self._permanent_lines(event, node)):
            self._screen.log(lines)

    def text(self, at: str, piece: str) -> None:
        with self._lock:
            text = self._texts.get(at, "") + piece
            if len(text) > 2 * _MAX_TEXT:  # Cut seldom, since each cut moves the line breaks.
                text = text[max(text.find("\n", -_MAX_TEXT, -_MAX_TEXT // 2), _MAX_TEXT) :]
            self._texts[at] = text[-2 * _MAX_TEXT :]

    def _add(self, event: e.Event) -> Node:
        node = self._tree.add(event)
        if isinstance(event, e.ModelReply | e.ModelFailed):
            self._texts.pop(event.at, None)
        elif isinstance(event, e.StepFinished) and event.settled and node.kind == "item":
            self._tree.forget_inside(node)
        return node

    def _permanent_lines(self, event: e.Event, node: Node) -> list[Line]:
        """The lines that an event leaves on the screen."""
        if isinstance(event, e.RunStarted | e.RunResumed) and (start := self._tree.start):
            had_heading, self._has_heading = self._has_heading, True
            return [] if had_heading else [[(start.name, "bold"), (f"  run {start.run}", "dim")]]
        if isinstance(event, e.Notified) and event.outcome not in (None, "ok"):
            return self._paragraph(f"warning: {wording.notice(event)}", "yellow")
        if node.depth > 3 or not event.at.startswith("main/") or not isinstance(event, _LOGGED):
            return []
        return self._agent_lines(event, node) if single_agent(self._tree) else []

    def _agent_lines(self, event: e.Event, node: Node) -> list[Line]:
        match event:
            case e.GuardChecked(blocked=True):
                return self._paragraph(f"⊘ {wording.blocked(event)}", "yellow")
            case e.FellBack():
                return self._paragraph(f"↓ {wording.fallback(event)}", "yellow")
            case e.HandedOff():
                giver = (node.parent and node.parent.agent) or "the agent"
                return self._paragraph(f"⇢ {giver} hands off to {event.to}", "blue")
            case e.ToolFinished() if not node.handed_to:
                width = self._screen.size[0]
                line = [wording.mark(node.status), *call_line(node, width)]
                return [with_figures(line, figures(self._tree, node)[:1], width)]
            case e.ModelReply() if node.is_summary and node.full:
                return self._paragraph(wording.context_full(node.full), "yellow")
            # An answer is not repeated here, since it goes to standard output.
            case e.ModelReply(stop_reason="tool_use" | "pause_turn") if not node.is_withheld:
                return self._paragraph(reply_text(event.content).strip(), "dim")
        return []

    def _paragraph(self, text: str, style: str) -> list[Line]:
        return list(block(text, self._screen.size[0], "", style)) if text else []

    def _frame(self) -> list[Line]:
        width, height = self._screen.size
        with self._lock:
            return Dashboard(self._tree, self._texts, time.time(), width).frame(height)

    def _animate(self, ended: threading.Event) -> None:
        pause = _FRAME_SECONDS / 2
        while not ended.wait(pause):
            began = time.thread_time()
            if not self._pauses:
                self._screen.draw(self._frame())
            pause = max(_FRAME_SECONDS, 20 * (time.thread_time() - began))

    @contextmanager
    def shown(self) -> Iterator[None]:
        ended = threading.Event()
        painter = threading.Thread(target=self._animate, args=(ended,), daemon=True)
        with self._screen.capturing():
            self._screen.open()
            painter.start()
            try:
                yield
            finally:
                ended.set()
                self._pauses += 1  # A question that ends later must not bring the frame back.
                painter.join()
                self._screen.close()
                if self._stays and self._tree.finished:
                    self._screen.log(self._frame())
                    self._screen.close()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self._pauses += 1
        self._screen.close()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._screen.open()
