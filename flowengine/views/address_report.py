"""One address in full, for `flow trace show --at`."""

from collections.abc import Iterator
from typing import Any

from flowengine.errors import Invalid
from flowengine.text import counted, listed, nearest
from flowengine.trace.requests import Requests, reply_text, was_cut
from flowengine.values import Json, as_text
from flowengine.views import wording
from flowengine.views.node import Node
from flowengine.views.origin import written_at
from flowengine.views.report import Report, gap_lines, node_json
from flowengine.views.styled import Line, block
from flowengine.views.tree import Tree
from flowengine.views.tree_rows import TreeRows, figures

_COUNTER_NAMES = {
    "input_tokens": "input",
    "cache_read_input_tokens": "read from the cache",
    "cache_creation_input_tokens": "written to the cache",
    "output_tokens": "output",
}


def _find(tree: Tree, at: str) -> Node:
    at = at.strip().strip("/")
    known = tree.nearest(at)
    if at and known.at == at:
        return known
    inside = [child.at for child in known.children]
    close = nearest(at, inside[:1000])
    hint = f"Did you mean `{close}`? " if close else ""
    where = f"`{known.at}`" if known.at else "It"
    raise Invalid(f"The run has no address `{at}`. {hint}{where} holds {listed(inside) or 'none'}.")


class AddressReport:
    def __init__(self, report: Report, at: str) -> None:
        self._report, self._tree = report, report.tree
        self._node = node = _find(report.tree, at)
        self._request = Requests(report.trace.events).request(node.at) if node.request else None
        if self._request and node.request:
            self._request["max_tokens"] = node.request.max_tokens  # as sent, if a budget lowered it

    def as_json(self) -> Json:
        node = self._node
        found = {"run": self._report.run, **node_json(self._tree, node)}
        if node.kind == "turn":
            fields = ("content", "stop_reason", "usage", "cost_usd", "details")
            reply = node.reply and {name: getattr(node.reply, name) for name in fields}
            found |= {"request": self._request, "reply": reply}
        if node.result:
            found |= {"excerpt": node.result.excerpt, "blocks": node.result.blocks}
        return found | {
            "failed_tries": [event.error for event in node.failed_tries],
            "gaps": self._report.gaps(),
            "nodes": [node_json(self._tree, inner) for inner in node.walk() if inner is not node],
        }

    def lines(self, width: int | None, unfold: bool = False) -> Iterator[Line]:
        node = self._node
        time, tokens, cost = figures(self._tree, node, self._report.now)
        text, style = wording.outcome(node.status, node.reason)
        used = wording.dotted(time, tokens and f"{tokens} tokens", cost)
        yield [(text, f"bold {style}"), (f"  {node.at}", "bold"), (f"  {used}", "dim")]
        if said := node.error or node.remark:
            yield from block(said, width)
        yield from gap_lines(self._report.gaps(), width)
        failed = [event.error for event in node.failed_tries]
        yield from _section("Failed tries", "\n".join(failed) or None, width)
        fallbacks = "\n".join(map(wording.fallback, node.fallbacks))
        if node.fell_from and not fallbacks:
            fallbacks = f"An earlier turn fell back from {node.fell_from}."
        yield from _section("Fallback", fallbacks or None, width)
        parts = {"turn": self._turn, "call": self._call, "guard": self._guard}
        yield from parts.get(node.kind, self._step)(width)
        yield from self._aftermath(width)
        if any(node.kind != "turn" or child.kind == "guard" for child in node.children):
            yield []
            yield from TreeRows(self._tree, (), unfold).lines(node, width, self._report.now)

    def _aftermath(self, width: int | None) -> Iterator[Line]:
        node = self._node
        if node.rejected:
            yield from _section("Rejected by the program", node.rejected.problem, width)
        if node.blocked_by:
            yield from _section("Blocked", wording.blocked(node.blocked_by), width)
        if node.guard_reply:
            yield from _section("The user got", node.guard_reply.output, width)
        if node.notified:
            yield from _section("Notice", wording.notice(node.notified), width)
            yield from block(wording.pairs(node.notified.arguments), width, style="dim")

    def _guard(self, width: int | None) -> Iterator[Line]:
        if (checked := self._node.checked) is None:
            return
        yield from _heading("Source", wording.file_and_line(checked.place))
        if written := written_at(checked.place, self._tree):
            yield [(f"{written[1]:>5}  ", "dim"), (written[2], "")]
        if checked.blocked and (owner := self._node.parent):
            text = reply_text(owner.reply.content) if owner.reply else owner.output
            yield from _section("Blocked text", text, width)
            yield from _section(
                "The user got", owner.guard_reply and owner.guard_reply.output, width
            )

    def _turn(self, width: int | None) -> Iterator[Line]:
        request, reply = dict(self._request or {}), self._node.reply
        system, tools = request.pop("system", None), request.pop("tools", None)
        messages = request.pop("messages", None)
        yield from _section("Agent", self._node.agent, width)
        yield from _section("Request", wording.pairs(request) or "It is not in the trace.", width)
        yield from _section("System", system, width)
        if isinstance(tools, list):
            yield from _heading("Tools")
            for tool in tools:
                yield from _tool(tool, width)
        for message in messages or ():
            yield from _heading(message["role"].capitalize())
            yield from _content(message["content"], width)
        if reply is None:
            yield from _section("Reply", "There is none in the trace.", width)
            return
        counts = {name: reply.usage.get(key) for key, name in _COUNTER_NAMES.items()}
        usage = [f"{count:,} {name}" for name, count in counts.items() if count]
        yield from _heading("Reply", wording.dotted(reply.stop_reason, ", ".join(usage)))
        yield from _content(reply.content, width)
        yield from _section("Stop details", reply.details.get("stop_details"), width)

    def _call(self, width: int | None) -> Iterator[Line]:
        node, result = self._node, self._node.result
        yield from _section("Tool", node.tool, width)
        yield from _section("Arguments", node.arguments, width)
        if node.decided:
            yield from _section("A person's decision", wording.decision(node.decided), width)
        if node.changed and node.waiting:
            yield from _section("Arguments before the change", node.waiting.arguments, width)
        elif node.changed:
            yield from _section("Arguments that a person changed", node.changed, width)
        yield from _section("Hands off to", node.handed_to, width)
        if result is None:
            yield from _section("Result", "There is none in the trace.", width)
            return
        text = wording.whole(result.output)
        cut = (
            f"the model got an excerpt of {len(result.excerpt or ''):,}"
            if was_cut(result)
            else None
        )
        yield from _heading("Result", wording.dotted(counted(len(text), "character"), cut))
        yield from block(text, width)
        yield from _content(result.blocks or [], width)

    def _step(self, width: int | None) -> Iterator[Line]:
        node, start = self._node, self._tree.start
        if (step := node.outline) and start and step.file in start.sources:
            first, last = step.lines
            yield from _heading("Source", f"{step.file}:{first}")
            lines = start.sources[step.file].replace("\r\n", "\n").split("\n")
            for number, line in enumerate(lines[first - 1 : last], first):
                yield [(f"{number:>5}  ", "dim"), (line, "")]
        yield from _section("Question", node.waiting and node.waiting.question, width)
        yield from _section("From", node.by, width)
        if node.said and node.said.before:
            yield from _section("Sent while the agent worked, and read at", node.said.before, width)
        yield from _section("Text" if node.kind == "message" else "Output", node.output, width)


def _heading(name: str, about: str = "") -> list[Line]:
    return [[], [(name, "bold"), (f"  {about}", "dim")]]


def _section(name: str, value: Any, width: int | None) -> Iterator[Line]:
    if value is not None:
        yield from _heading(name)
        yield from block(wording.whole(value), width)


def _tool(tool: Any, width: int | None) -> Iterator[Line]:
    rest = dict(tool) if isinstance(tool, dict) else {"name": tool}
    yield [(f"  {rest.pop('name', '')}", "cyan")]
    if description := rest.pop("description", None):
        yield from block(str(description), width, "    ")
    yield from block(as_text(rest.get("input_schema", rest)), width, "    ", "dim")


def _content(content: Any, width: int | None, indent: str = "  ") -> Iterator[Line]:
    if not isinstance(content, list):
        yield from block(wording.whole(content), width, indent)
        return
    inner = indent + "│ "
    for part in content:
        fields = part if isinstance(part, dict) else {}
        kind, source = fields.get("type"), fields.get("source")
        if kind == "text":
            yield from block(str(part.get("text", "")), width, indent)
        elif kind == "thinking":
            yield [(f"{indent}thinking", "dim")]
            yield from block(str(part.get("thinking") or "(not shown)"), width, inner, "dim")
        elif kind in ("tool_use", "server_tool_use"):
            yield [(f"{indent}{part.get('name')}", "cyan"), (f"  {part.get('id')}", "dim")]
            yield from block(wording.whole(part.get("input")), width, inner)
        elif kind == "tool_result":
            label = ("error", "red") if part.get("is_error") else ("result", "green")
            yield [(indent, ""), label, (f"  {part.get('tool_use_id')}", "dim")]
            yield from _content(part.get("content"), width, inner)
        elif kind and isinstance(source, dict) and source.get("type") == "base64":
            size = counted(len(str(source.get("data"))) * 3 // 4, "byte")
            yield [(f"{indent}[{kind}: {source.get('media_type')}, about {size}]", "dim")]
        else:
            yield from block(wording.whole(part), width, indent, "dim")
