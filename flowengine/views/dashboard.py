"""One frame of a live run. Its cost depends on what runs now, not on what has run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from typing import NamedTuple

from flowengine.text import counted, dollars
from flowengine.trace.events import StepOutline
from flowengine.views import wording
from flowengine.views.node import Node
from flowengine.views.styled import Line, fitted, width_of, wrapped
from flowengine.views.tree import Tree
from flowengine.views.tree_rows import figures, title, with_figures

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_HEIGHT = 24
_BAD = ("failed", "stopped", "waiting")


class _Detail(NamedTuple):
    branches: int  # of one node's items or calls
    text_lines: int
    ended_steps: bool
    depth: int = _MAX_HEIGHT  # of indentation


#: Tried in turn until the frame fits.
_DETAILS = (
    _Detail(_MAX_HEIGHT, 6, True),
    _Detail(8, 1, True),
    _Detail(4, 1, True),
    _Detail(4, 1, False),
    _Detail(2, 1, False, depth=1),
    _Detail(1, 1, False, depth=0),
)


def _first_line(step: Node | StepOutline) -> int:
    declared = step.outline if isinstance(step, Node) else step
    return declared.lines[0] if declared else 0


def _bar(share: float, size: int, style: str) -> Line:
    full = max(0, min(size, int(share * size)))
    return [("━" * full, style), ("─" * (size - full), "dim")]


def _is_of_same_answer(node: Node) -> bool:
    return node.kind == "turn" or bool(node.said and node.said.before)


def single_agent(tree: Tree) -> Node | None:
    """The agent of a workflow that has no other step."""
    main = tree.nodes.get("main")
    if main is None or main.step_kind != "agent" or main.items is not None:
        return None
    return main if len(tree.root.children) + len(tree.not_started(tree.root)) == 1 else None


def call_line(call: Node, width: int) -> Line:
    """A call with as much of its result as fits."""
    line = wording.call(call.tool, call.arguments)
    # The result of a sub-agent is a model's text too.
    is_withheld = bool(call.children and call.parent and call.parent.is_withheld)
    if call.result and not is_withheld:
        result, style = wording.brief(call.output), "dim"
        if call.reason:
            result, style = f"{call.reason}: {result}", wording.mark(call.status)[1]
        room = max(width // 2, width - len(result) - 16)
        line = [*fitted(line, room), (f" → {result}", style)]
    return line


class Dashboard:
    def __init__(self, tree: Tree, texts: Mapping[str, str], now: float, width: int) -> None:
        """`texts`: the end of each reply that is arriving, by its address."""
        self._tree, self._texts, self._now, self._width = tree, texts, now, width
        self._running: dict[Node | None, list[Node]] = defaultdict(list)
        for node in tree.running:
            self._running[node.parent].append(node)
        self._detail = _DETAILS[0]

    def frame(self, height: int) -> list[Line]:
        foot = [*self._unread(), self._meters()] if self._tree.finished is None else []
        room = max(0, min(height, _MAX_HEIGHT) - len(foot))
        agent = single_agent(self._tree)
        for detail in _DETAILS:
            self._detail = detail
            if agent and detail is _DETAILS[0]:
                self._detail = detail._replace(text_lines=room)
            rows = self._activity(agent, "") if agent else self._steps(self._tree.root, "")
            lines = list(islice(rows, room + 1))
            if len(lines) <= room:
                return lines + foot
        return [*lines[: max(0, room - 1)], [("⋮", "dim")]][:room] + foot

    def _unread(self) -> list[Line]:
        if not (unread := self._tree.unread):
            return []
        return [[(f"○ {counted(len(unread), 'message')} waiting to be read", "blue")]]

    def _spinner(self) -> tuple[str, str]:
        return f"{_SPINNER[int(self._now * 10) % len(_SPINNER)]} ", "cyan"

    def _row(self, node: Node, indent: str, line: Line) -> Line:
        sign = self._spinner() if node.status == "running" else wording.mark(node.status)
        values = figures(self._tree, node, self._now)
        if node.kind == "call" and not indent:  # In line with a single agent's finished calls.
            values = values[:1]
        return with_figures([(indent, ""), sign, *line], values, self._width)

    def _steps(self, outer: Node, indent: str) -> Iterator[Line]:
        ahead = self._tree.not_started(outer)
        if self._detail.ended_steps:
            steps: list[Node | StepOutline] = [*outer.children, *ahead]
            for step in sorted(steps, key=_first_line):  # As in the file, so that no row jumps.
                if isinstance(step, Node):
                    yield from self._node(step, indent)
                else:
                    yield [(f"{indent}○ {step.name}", "dim")]
            return
        if done := outer.statuses["completed"] + outer.statuses["skipped"]:
            yield [(indent, ""), wording.mark("completed"), (counted(done, "step"), "dim")]
        yield from self._active_children(outer, indent)
        if ahead:
            yield [(f"{indent}○ {counted(len(ahead), 'step')} not started", "dim")]

    def _active_children(self, outer: Node, indent: str) -> Iterator[Line]:
        running = self._running[outer]
        maximum = _MAX_HEIGHT if outer.items is None else self._detail.branches
        if any(outer.statuses[status] for status in _BAD):
            bad = (child for child in reversed(outer.children) if child.status in _BAD)
            for child in reversed(list(islice(bad, min(maximum, 3)))):
                yield from self._node(child, indent)
        for child in running[:maximum]:
            yield from self._node(child, indent)
        if len(running) > maximum:
            yield [(f"{indent}⋮ {len(running) - maximum:,} more running", "dim")]

    def _node(self, node: Node, indent: str) -> Iterator[Line]:
        is_too_deep = len(indent) // 2 >= self._detail.depth
        return islice(self._rows(node, indent), 1 if is_too_deep else None)

    def _rows(self, node: Node, indent: str) -> Iterator[Line]:
        line, inner = title(node), indent + "  "
        last = node.children[-1] if node.children else None
        is_open = node.status in ("running", *_BAD)
        if node.items is not None:
            yield self._row(node, indent, [line[0], *self._progress(node)])
            yield from self._active_children(node, inner)
            return
        if last and last.kind == "round":
            maximum = node.outline.max_rounds if node.outline else None
            line = [line[0], (f"  round {len(node.children)} of {maximum}", "dim"), *line[2:]]
        elif last and last.kind in ("turn", "message") and node.status == "running":
            line = [line[0], (f"  {self._turns(node)}", "dim")]
            if self._detail.text_lines <= 1 or node.kind == "item":
                yield self._row(node, indent, [*line, ("  ", ""), *self._current_action(last)])
                return
        if (
            node.error
            and node.status in _BAD
            and (last is None or last.kind in ("turn", "call", "message"))
        ):
            sign, style = wording.mark(node.status)
            yield [(indent + sign, style), line[0], (f"  {wording.brief(node.error)}", style)]
            return
        if node.step_kind == "call" and last and node.status != "running":
            line = [line[0], (f"  {last.tool}", "dim"), *line[1:]]
        yield self._row(node, indent, line)
        if last and is_open and last.kind in ("step", "round"):
            yield from self._steps(last if last.kind == "round" else node, inner)
        elif node.status == "running":
            yield from self._activity(node, inner)

    def _progress(self, fan: Node) -> Line:
        counts, total = fan.statuses, fan.items or 0
        done = counts["completed"] + counts["failed"] + counts["stopped"]
        line: Line = [("  ", "")]
        if fan.status == "running":
            line += [*_bar(done / max(1, total), min(20, self._width // 6), "cyan"), (" ", "")]
        line.append((f"{done:,}/{total:,}", "" if fan.status == "running" else "dim"))
        bad = (status for status in _BAD if counts[status])
        return line + [(f"  {counts[s]:,} {s}", wording.mark(s)[1]) for s in bad]

    def _current_action(self, turn: Node) -> Line:
        if checking := self._checking(turn):
            return checking
        if calls := self._running[turn] or turn.calls:
            return wording.call(calls[-1].tool, calls[-1].arguments)
        if turn.error:
            return [(f"↻ {wording.brief(turn.error)}", "yellow")]
        text, room = " ".join(self._texts.get(turn.at, "").split()), max(8, self._width - 52)
        return [(text if len(text) <= room else f"…{text[1 - room :]}", "dim")]

    def _checking(self, checked: Node) -> Line:
        """A guard that is at work. Its call is not shown, since that holds the text."""
        what = "message" if checked.kind == "message" else "answer"
        guards = (node for node in self._running[checked] if node.kind == "guard")
        return [(f"{call.tool} checks the {what}", "dim") for g in guards for call in g.calls]

    def _activity(self, agent: Node, indent: str) -> Iterator[Line]:
        """The reply that is arriving, or the calls that run."""
        last = agent.children[-1] if agent.children else None
        if last is None or agent.status != "running":
            return
        is_alone = not indent
        if last.kind == "turn" and last.status == "running":
            if last.error:
                yield [(f"{indent}↻ {wording.brief(last.error)}", "yellow")]
            text = self._texts.get(last.at, "").strip()
            rows = list(wrapped(text, self._width - len(indent))) if text else []
            for row in rows[max(0, len(rows) - self._detail.text_lines) :]:
                yield [(indent + row, "" if is_alone else "dim")]
        if checking := self._checking(last):
            yield [(indent, ""), self._spinner(), *checking]
        calls = [last] if last.kind == "call" else last.calls
        calls = [c for c in calls if c.status == "running" or not is_alone]
        for call in calls[: self._detail.branches]:
            yield self._row(call, indent, call_line(call, self._width - len(indent)))
            for workflow in self._running[call]:
                yield from self._steps(workflow, indent + "  ")
        if (more := len(calls) - self._detail.branches) > 0:
            yield [(f"{indent}⋮ {counted(more, 'more call')}", "dim")]

    def _turns(self, agent: Node) -> str:
        """The turns of this answer, which is what `max_turns` counts, and whose turn it is."""
        since = takewhile(_is_of_same_answer, reversed(agent.children))
        turns = [child for child in since if child.kind == "turn"]
        taken = sum(not turn.is_summary for turn in turns)
        maximum = agent.outline.limits.get("max_turns") if agent.outline else None
        start = self._tree.start
        if maximum is None and start and agent.outline and agent.outline.file == start.workflow:
            maximum = self._tree.limits.get("max_turns")
        count = f"turn {taken}" + (f" of {maximum}" if isinstance(maximum, int) else "")
        if not turns:
            return count
        return wording.dotted(
            turns[0].agent, count, turns[0].fell_from and f"fallback {turns[0].model}"
        )

    def _meters(self) -> Line:
        tree, root = self._tree, self._tree.root
        agent, seconds = single_agent(tree), tree.seconds(root, self._now)
        turns = counted(root.tally.turns, "turn")
        if agent and agent.children:
            turns = self._turns(agent)
        gauges = (
            (seconds, "timeout", wording.duration, ""),
            (root.tokens, "token_budget", "{:,.0f}".format, " tokens"),
            (root.cost_usd, "cost_budget", dollars, ""),
        )
        for size, of in ((8, " of "), (0, " of "), (0, "/")):
            line: Line = [self._spinner(), (turns.replace(" of ", of), "dim")]
            for used, key, formatter, unit in gauges:
                limit = tree.limits.get(key)
                if used is None:
                    continue
                if not (isinstance(limit, int | float) and limit > 0):
                    line.append((f" · {formatter(used)}{unit}", "dim"))
                    continue
                is_near = used / limit >= 0.8
                text = f"{formatter(used)}{of}{wording.limit(formatter(limit))}{unit}"
                line += [(" · ", "dim"), (text, "yellow" if is_near else "dim")]
                if size:
                    line += [(" ", ""), *_bar(used / limit, size, "yellow" if is_near else "green")]
            if width_of(line) <= self._width:
                break
        return line
