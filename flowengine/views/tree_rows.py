"""The tree of `flow trace show`: a row for each address, with its messages and results."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from flowengine.text import counted
from flowengine.trace.events import ModelFailed, StepOutline, ToolStarted, parent_of
from flowengine.trace.requests import reply_text
from flowengine.trace.tally import total_tokens
from flowengine.values import as_text
from flowengine.views import wording
from flowengine.views.node import Node
from flowengine.views.origin import written_at
from flowengine.views.styled import Line, fitted
from flowengine.views.tree import Tree
from flowengine.views.tries import repeated_tries

PIPED_WIDTH = 140
_MAX_NODES_UNFOLDED, _MAX_NODES_PIPED = 40, 400
_KEPT_AT_EACH_END, _MAX_NOTABLE, _MAX_STEPS = 2, 6, 40
_COLUMNS = (("time", 8), ("tokens", 11), ("cost", 10))
_USUAL_STOPS = ("end_turn", "tool_use")


def figures(tree: Tree, node: Node, now: float | None = None) -> list[str]:
    """Time, tokens and cost. A turn's are those of its own request alone."""
    tokens, cost = node.tokens, node.cost_usd
    if node.kind == "turn" and node.reply and any(call.children for call in node.children):
        tokens, cost = total_tokens(node.reply.usage), node.reply.cost_usd
    if node.reused:
        return ["reused", "", ""]
    seconds = tree.seconds(node, now)
    return [
        wording.duration(seconds) if seconds else "",
        f"{tokens:,}" if tokens else "",
        wording.cost(cost) if tokens else "",
    ]


def with_figures(line: Line, values: list[str], width: int, keeps_cost: bool = False) -> Line:
    """A narrow terminal drops the cost and then the tokens, or the tokens and then the time."""
    kept = ((2, 0, 1) if keeps_cost else (0, 1, 2))[: 3 if width >= 72 else 2 if width >= 56 else 1]
    right = "".join(value.rjust(_COLUMNS[n][1]) for n, value in enumerate(values) if n in kept)
    if not (right := right.lstrip()):
        return fitted(line, width)
    return [*fitted(line, width - len(right) - 2, pad=True), (f"  {right}", "dim")]


def title(node: Node) -> Line:
    """A node's name and what it is, without its mark."""
    if node.kind == "call":
        return [(f"{node.name} ", "dim"), *wording.call(node.tool, node.arguments)]
    if node.kind == "message":
        return _message_title(node)
    if node.kind == "guard":
        return _guard_title(node)
    line: Line = [(node.name, "bold" if node.kind == "step" else "")]
    about = None
    if node.items is not None:
        about = counted(node.items, "item")
    elif node.kind == "item":
        about = node.item and wording.brief(node.item, 40)
    elif node.kind == "step" and node.step_kind != "call":
        about = (_who(node.outline) if node.outline else None) or node.step_kind
    elif node.request:
        line += [(f"  {node.agent}", "bold")] if node.agent else []
        wrap_up = node.request.wrap_up and f"wrap-up for {node.request.wrap_up}"
        line += [(f"  {node.model}", "dim")] if node.names_model else []
        line += [(" (fallback)", "yellow")] if node.fell_from else []
        about = "summary" if node.is_summary else wrap_up
    line += [(f"  {about}", "dim")] if about else []
    reason = None if node.reason in _USUAL_STOPS else node.reason
    if reason == "guard":
        return [*line, ("  a guard replied", "yellow")]
    if node.status not in ("completed", "running"):
        text, style = wording.outcome(node.status, reason)
        return [*line, (f"  {text[2:]}", style)]
    return line + ([(f"  {reason}", "yellow")] if reason else [])


def _who(step: StepOutline) -> str | None:
    return ", ".join(agent.name for agent in step.agents if agent.name) or step.detail


def _message_title(message: Node) -> Line:
    line: Line = [(f"{message.name} ", "dim")]
    if message.status not in ("completed", "running"):
        line.append((f"{message.status}: ", wording.mark(message.status)[1]))
    if message.output is None:
        return [*line, ("the prompt", "dim")]
    return [*line, (wording.brief(message.output), "bold")]


def _guard_title(guard: Node) -> Line:
    line: Line = [(guard.name, "dim")]
    line += [(f"  {call.tool}", "dim") for call in guard.calls]
    if guard.status == "completed":
        return [*line, ("  passed", "dim")]
    return [*line, (f"  {guard.status}", wording.mark(guard.status)[1])]


def _conversation_notes(node: Node, tree: Tree) -> Iterator[Line]:
    """Who sent a message, and what became of a message or an answer."""
    during = "while the agent worked" if node.said and node.said.before else None
    if about := " ".join(filter(None, [node.by and f"from {node.by}", during])):
        yield [(f"sent {about}", "dim")]
    if node.rejected:
        problem = wording.brief(node.rejected.problem)
        yield [(f"↻ the program's output type rejected it: {problem}", "yellow")]
    if reply := node.guard_reply:
        yield [("the user got: ", "yellow"), (wording.brief(reply.output), "")]
    if node.checked and node.checked.blocked:
        written = written_at(node.checked.place, tree)
        place = wording.file_and_line(node.checked.place)
        yield [(place, "yellow"), (f"  {written[2]}" if written else "", "dim")]


def _notes(node: Node, tree: Tree) -> Iterator[Line]:
    """The lines below a node's row."""
    if node.full:
        yield [(wording.context_full(node.full), "yellow")]
    if not (node.is_summary or node.follows_summary):  # The task and the summary have rows.
        for entry in node.own_prompts:
            yield [("> ", "dim"), (wording.brief(entry["text"]), "dim")]
    if failed := [event for event in node.failed_tries if event.error != node.error]:
        noun = "request" if isinstance(failed[-1], ModelFailed) else "attempt"
        error = wording.brief(failed[-1].error)
        yield [(f"↻ {counted(len(failed), noun)} failed: {error}", "yellow")]
    if node.remark:
        yield [(node.remark, "dim")]
    for fell in node.fallbacks:
        is_told = any(fell.why == event.error for event in failed[-1:])
        yield [(f"↓ {wording.fallback(fell, with_why=not is_told)}", "yellow")]
    if lost := repeated_tries(node):
        yield [(f"↻ {counted(len(lost), 'earlier attempt')} left no result", "yellow")]
    if node.reply:
        yield from _reply_notes(node)
    yield from _conversation_notes(node, tree)
    if node.waiting and node.waiting.question:
        yield [("> ", "dim"), (wording.brief(node.waiting.question), "")]
    if node.notified:
        yield [
            (wording.notice(node.notified), "dim" if node.notified.outcome == "ok" else "yellow")
        ]
    if node.kind == "call":
        yield from _call_notes(node)
    elif node.error and not any(child.error == node.error for child in node.children):
        yield from _error_notes("", node.error, wording.mark(node.status)[1])
    elif node.kind != "message" and not node.children and node.output is not None:
        yield [("→ ", "dim"), (wording.brief(node.output), "")]


def _error_notes(lead: str, error: str, style: str) -> Iterator[Line]:
    """A row is cut at the terminal's edge, so a traceback's last line gets one of its own."""
    head, _, last = error.strip().rpartition("\n")
    yield [(lead + wording.brief(head or last), style)]
    if head:
        yield [(f"  {wording.brief(last)}", style)]


def _reply_notes(turn: Node) -> Iterator[Line]:
    assert turn.reply
    if (text := reply_text(turn.reply.content)).strip():
        lead: Line = [("blocked: ", "yellow")] if turn.blocked_by else []
        yield [*lead, (wording.brief(text), "dim" if lead else "")]
    for block in turn.reply.content:
        asked = wording.call(block.get("name"), block.get("input"))
        if block.get("type") in ("server_tool_use", "mcp_tool_use"):
            yield [("on the server: ", "dim"), *asked]
        elif block.get("type") == "tool_use" and not turn.calls:
            yield [("not run: ", "yellow"), *asked]


def _call_notes(call: Node) -> Iterator[Line]:
    style = wording.mark(call.status)[1]
    if call.decided and call.decided.verdict in ("approve", "rerun"):
        yield [
            (
                wording.brief(wording.decision(call.decided)),
                "yellow" if call.decided.arguments else "dim",
            )
        ]
    elif call.changed:
        yield [(f"A person changed its arguments: {wording.pairs(call.changed)}.", "yellow")]
    if call.handed_to:
        giver = call.parent and call.parent.agent
        yield [(f"⇢ {giver or 'the agent'} hands off to {call.handed_to}", "bold blue")]
    elif call.status == "waiting" and call.result is None:
        yield [(f"waits for a person: {call.reason}", style)]
    elif call.result is None:
        has_started = any(isinstance(event, ToolStarted) for event in call.events)
        text = "no result" if has_started else f"not run: {call.status}"
        yield [("no result yet" if call.status == "running" else text, style)]
    elif call.reason:
        yield from _error_notes(f"→ {call.reason}: ", as_text(call.output), style)
    else:
        blocks = call.result.blocks
        more = f" (and {counted(len(blocks), 'attachment')})" if blocks else ""
        yield [("→ ", "dim"), (wording.brief(call.output), ""), (more, "dim")]


class _Summary(NamedTuple):
    """One row in place of several addresses."""

    text: str
    figures: list[str]


def _summary_of(hidden: list[Node]) -> _Summary:
    counts = Counter(node.status for node in hidden).most_common()
    statuses = ", ".join(f"{number:,} {status}" for status, number in counts)
    span = " to ".join(dict.fromkeys((hidden[0].name, hidden[-1].name)))
    tokens, costs = sum(node.tokens for node in hidden), [node.cost_usd for node in hidden]
    cost = wording.cost(None if None in costs else sum(filter(None, costs)))
    return _Summary(f"⋮ {span}: {statuses}", ["", f"{tokens:,}", cost] if tokens else [])


class TreeRows:
    def __init__(self, tree: Tree, flagged: Collection[str], unfold: bool) -> None:
        """A large tree is folded around what went wrong and the `flagged` addresses."""
        self._tree, self._flagged, self._unfold = tree, flagged, unfold
        self.was_folded = False
        self._notable: set[str] = set()
        for at in flagged:
            while at and at not in self._notable:
                self._notable.add(at)
                at = parent_of(at)

    def lines(self, top: Node, width: int | None, now: float | None = None) -> Iterator[Line]:
        """`width` is the terminal's, or None for a pipe, which is folded less."""
        limit = _MAX_NODES_UNFOLDED if width else _MAX_NODES_PIPED
        folds, width = not self._unfold and sum(1 for _ in top.walk()) > limit, width or PIPED_WIDTH
        keeps_cost = self._tree.root.reason == "cost_budget"
        first = [top] if top.parent else self._inside(top, folds)
        # Each with the prefix of its own row, and that of the rows below it.
        stack = [(content, "", "") for content in reversed(first)]
        if stack:
            yield with_figures([], [name for name, _ in _COLUMNS], width, keeps_cost)
        while stack:
            node, stem, indent = stack.pop()
            if isinstance(node, _Summary):
                yield with_figures([(stem + node.text, "dim")], node.figures, width, keeps_cost)
                continue
            flag = [("! ", "bold yellow")] if node.at in self._flagged else []
            row = [(stem, "dim"), wording.mark(node.status), *flag, *title(node)]
            yield with_figures(row, figures(self._tree, node, now), width, keeps_cost)
            inside = [] if node is not top and self._is_quiet(node) else self._inside(node, folds)
            for note in _notes(node, self._tree):
                yield fitted([(indent + ("│ " if inside else "  "), "dim"), *note], width)
            for number, content in enumerate(reversed(inside)):
                stem, below = ("├ ", "│ ") if number else ("└ ", "  ")
                stack.append((content, indent + stem, indent + below))

    def _is_quiet(self, node: Node) -> bool:
        """A guard that passed has one row if it made a call, and else none."""
        has_passed = node.kind == "guard" and node.status == "completed"
        return has_passed and not self._unfold and node.at not in self._notable

    def _inside(self, node: Node, folds: bool) -> list[Node | _Summary]:
        shown = [child for child in node.children if child.children or not self._is_quiet(child)]
        rows: list[Node | _Summary] = [*(self._folded(shown) if folds else shown)]
        absent = [step.name for step in self._tree.not_started(node)]
        if node.items and (left := node.items - len(node.children)) > 0:
            absent = [counted(left, "item")]
        if absent:
            label = "not in the trace" if node.status == "completed" else "not started"
            rows.append(_Summary(f"○ {label}: {', '.join(absent)}", []))
        return rows

    def _folded(self, children: list[Node]) -> Iterator[Node | _Summary]:
        are_steps = bool(children) and children[0].kind == "step"
        if len(children) <= (_MAX_STEPS if are_steps else 2 * _KEPT_AT_EACH_END + 1):
            yield from children
            return
        unusual = [child for child in children if child.status not in ("completed", "skipped")]
        unusual.sort(key=lambda child: child.at not in self._notable)
        flagged = [child for child in children if child.at in self._notable]
        kept = {*children[:_KEPT_AT_EACH_END], *children[-_KEPT_AT_EACH_END:]}
        kept |= {*unusual[:_MAX_NOTABLE], *flagged[:_MAX_NOTABLE]}
        handing = [child for child in children if any(call.handed_to for call in child.children)]
        kept |= {*handing[:_MAX_NOTABLE], max(children, key=lambda child: child.tokens)}
        if self._tree.root.reason == "cost_budget":
            kept.add(max(children, key=lambda child: child.cost_usd or 0))
        for is_kept, group in groupby(children, key=lambda child: child in kept):
            if is_kept:
                yield from group
            else:
                self.was_folded = True
                yield _summary_of(list(group))
