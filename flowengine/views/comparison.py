"""Two runs, aligned by address. Ids, signatures, timings and token counts are ignored."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from flowengine.trace import events as e
from flowengine.trace.requests import reply_text
from flowengine.values import Json
from flowengine.views.item_names import item_names
from flowengine.views.line_diff import DiffLine, diff_lines
from flowengine.views.node import Node
from flowengine.views.tree import Tree

_RANDOM = ("id", "tool_use_id", "signature", "data", "encrypted_content", "cache_control")
_ENDINGS = ("status", "reason", "error", "output", "result", "attachments")
_PARTS = ("settings", "system", "tools")
_FIRST, _NEVER = -sys.maxsize, sys.maxsize

#: The parts of an error message that vary between occurrences, each with its placeholder.
_VOLATILE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r" \(request [^()]*\)", ""),
        (r" \(\d+ tries\)", ""),
        (r"\breq_\w+", "ID"),
        (r"\b(msg|toolu|srvtoolu|call|resp|rs|fc|chatcmpl)[_-](?=[a-zA-Z]*\d)\w{12,}", "ID"),
        (r"(?i)\b((request|trace|correlation|ray)[ _-]?id\W{1,6}(strong\W)?)[\w-]+", r"\1ID"),
        (r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?", "TIME"),
        (r"(?i)\b(again in|retry in|retry after) (\d[\d.]* ?(ms|h|m|s)?)+(econds?)?", r"\1 TIME"),
        (r"\b(Used|Requested) [\d,]+", r"\1 N"),  # OpenAI's account of a rate limit
        (r"\d+ tokens > ", "N tokens > "),
        (r"with \$?[\d,.]+ of ", "with N of "),  # what a budget had spent
        (r" at 0x[0-9a-fA-F]+>", ">"),  # a Python object's address
    ]
]
#: An error that a template has put into other text, from its first words to the end of the line.
_QUOTED_ERROR = re.compile(
    r"(the API answered \d|llama\.cpp answered \d|the connection to \S+ failed"
    r"|the reply (stalled|ended before|held a|was given up|is malformed)"
    r"|has no room for a whole reply).*"
)


@dataclass
class Change:
    """`what` is a field such as `prompt`, `reply`, `arguments`, `result` or `status`; or
    `presence`, with each side's status, where only one run has the address."""

    at: str
    what: str
    a: Any
    b: Any

    def texts(self) -> tuple[str, str]:
        a, b = _text(self.a), _text(self.b)
        # Such as the number 1 and the text "1".
        return (_canonical(self.a), _canonical(self.b)) if a == b else (a, b)

    def diff(self) -> list[DiffLine]:
        a, b = (text.split("\n") if text else [] for text in self.texts())
        if a[-1:] == b[-1:] == [""]:  # Both end their last line.
            del a[-1], b[-1]
        return list(diff_lines(a, b))


class Item(NamedTuple):
    """What each run has at an item's address, by name."""

    a: str | None
    b: str | None
    moved_from: str | None  # where run A has run B's item, if that is elsewhere


@dataclass
class Row:
    at: str
    a: Node | None
    b: Node | None
    changes: list[Change] = field(default_factory=list)

    @property
    def state(self) -> Literal["same", "changed", "only_a", "only_b"]:
        if self.a and self.b:
            return "changed" if self.changes else "same"
        return "only_a" if self.a else "only_b"


@dataclass
class Comparison:
    rows: list[Row]  # every address of either run, each before those inside it
    changes: list[Change]  # in the order in which they happened
    setup: list[Change]  # what the runs were given: `inputs`, `model`, `overrides`, `file NAME`
    items: dict[str, Item]  # by address

    @property
    def first(self) -> Change | None:
        return self.changes[0] if self.changes else None


def compare(a: Tree, b: Tree) -> Comparison:
    rows = list(_aligned(a.root, b.root))
    timed: list[tuple[tuple[int, int], Change]] = []
    latest_inside: dict[str, int] = {}
    for row in reversed(rows):
        node = row.a or row.b
        assert node
        latest = latest_inside.pop(row.at, 0)
        for seq, change in _changes(row, a, b):
            row.changes.append(change)
            # How a step or call ended follows from what happened inside it.
            follows = node.kind != "turn" and change.what in _ENDINGS
            timed.append(((max(seq, latest), -node.depth) if follows else (seq, _FIRST), change))
            latest = max(latest, seq)
        if node.parent:
            latest_inside[node.parent.at] = max(latest, latest_inside.get(node.parent.at, 0))
    changes = [change for _, change in sorted(timed, key=lambda found: found[0])]
    return Comparison(rows, changes, list(_setup_changes(a, b)), _items(a, b))


def _items(a: Tree, b: Tree) -> dict[str, Item]:
    ours, theirs = item_names(a), item_names(b)
    places = {(e.parent_of(at), name): at for at, name in reversed(ours.items())}
    found = {}
    for at in ours | theirs:
        one, other = ours.get(at), theirs.get(at)
        moved_from = places.get((e.parent_of(at), other)) if other and one != other else None
        found[at] = Item(one, other, moved_from)
    return found


def _changes(row: Row, a: Tree, b: Tree) -> Iterator[tuple[int, Change]]:
    """Each with the lower of its events' numbers: a cause precedes its effect in both runs."""
    if row.a and row.b:
        ours, theirs = _fields(row.a, a), _fields(row.b, b)
        # A part that neither run has changed since the turn before was compared there.
        compared = _kept_parts(row.a) & _kept_parts(row.b)
        ids = [*_ids(row.a, a), *_ids(row.b, b)]
        has_failed = row.a.status == row.b.status == "failed"
        for what in ours | theirs:
            (seq_a, one), (seq_b, other) = (f.get(what, (_NEVER, None)) for f in (ours, theirs))
            is_error = what == "error" or (what == "result" and has_failed)
            if what not in compared and _differ(one, other, ids, is_error):
                yield min(seq_a, seq_b), Change(row.at, what, one, other)
        return
    node, lacking = (row.a, b) if row.a else (row.b, a)
    if node and node.parent and node.parent.at in lacking.nodes:
        seq = next((inner.events[0].seq for inner in node.walk() if inner.events), _NEVER)
        yield seq, Change(row.at, "presence", *(side and side.status for side in (row.a, row.b)))


def _kept_parts(node: Node) -> set[str]:
    """The parts of a turn's request that are as on the turn before. A resume may change one."""
    before = node.previous
    if node.request is None or before is None or before.request is None:
        return set()
    now, then = node.request.parts, before.request.parts
    kept = {name for name in _PARTS if now.get(name) == then.get(name)}
    own = {"agent": node.agent == before.agent, "fallback": node.model == before.model}
    return kept | {name for name, is_kept in own.items() if is_kept}


def _ids(node: Node, tree: Tree) -> list[str]:
    """The run's id and a call's idempotency key, either of which a tool may repeat."""
    found = [event.key for event in node.events if isinstance(event, e.ToolStarted)]
    return [*found, tree.start.run] if tree.start else found


def _differ(one: Any, other: Any, ids: list[str], is_error: bool) -> bool:
    if _canonical(one) == _canonical(other):
        return False
    return _canonical(_masked(one, ids, is_error)) != _canonical(_masked(other, ids, is_error))


def _masked(value: Any, ids: list[str], is_error: bool) -> Any:
    if isinstance(value, dict):
        return {key: _masked(inner, ids, is_error) for key, inner in value.items()}
    if isinstance(value, list):
        return [_masked(inner, ids, is_error) for inner in value]
    if not isinstance(value, str):
        return value
    for known in ids:
        if known and known in value:
            value = re.sub(rf"\b{re.escape(known)}\b", "ID", value)
    if is_error:
        return _masked_error(value)
    return _QUOTED_ERROR.sub(lambda found: _masked_error(found[0]), value)


def _masked_error(text: str) -> str:
    for pattern, replacement in _VOLATILE:
        text = pattern.sub(replacement, text)
    return text


def _aligned(a: Node, b: Node) -> Iterator[Row]:
    stack = [Row("", a, b)]
    while stack:
        yield (row := stack.pop())
        ours, theirs = ({c.at: c for c in side.children} if side else {} for side in (row.a, row.b))
        stack += [Row(at, ours.get(at), theirs.get(at)) for at in reversed(ours | theirs)]


def _fields(node: Node, tree: Tree) -> dict[str, tuple[int, Any]]:
    """What is compared at an address, each with the number of the event that holds it."""
    if not node.events:
        return {}
    first, last = node.events[0].seq, node.events[-1].seq
    opening: Json = {}
    closing: Json = {}
    if node.kind == "turn":
        opening = _request(node, tree)
        closing = {"status": node.status}
        if node.reply:
            last = node.reply.seq
            closing = {"status": "completed"}  # A guard's verdict is compared at the guard.
            closing = {"reply": _reply(node.reply), "stop_reason": node.reason, **closing}
    elif node.kind == "call":
        opening = {"tool": node.tool, "arguments": node.arguments}
        closing = {"result": node.output, "status": node.status}
        closing["attachments"] = node.result.blocks if node.result else None
    elif node.kind == "message":
        opening = {"message": node.said and node.said.text}  # A prompt is compared at its turn.
    elif node.kind == "guard":
        closing = {"status": "passed" if node.status == "completed" else node.status}
    else:
        opening = {"items": node.items, "question": node.waiting and node.waiting.question}
        closing = {"status": node.status, "reason": node.reason, "output": node.output}
        closing["error"] = node.error if node.parent else None  # A run's error holds its id.
        if node.status in ("running", "unfinished"):
            last = _NEVER
    fields = {what: (first, value) for what, value in opening.items()}
    if reply := node.guard_reply:
        fields["guard_reply"] = reply.seq, reply.output
    if node.rejected:
        fields["rejected"] = node.rejected.seq, node.rejected.problem
    return fields | {what: (last, value) for what, value in closing.items()}


def _request(turn: Node, tree: Tree) -> Json:
    """A request's parts and new messages, without replies and results, compared elsewhere."""
    asked, said = turn.request, turn.prompts
    if asked is None:
        return {}
    found: Json = {"agent": asked.agent, "fallback": asked.fell_from and asked.model}
    found |= {name: tree.parts.get(key) for name, key in asked.parts.items()}
    found["prompt"] = "\n".join(str(entry["text"]) for entry in said) or None
    found["files"] = [entry["files"] for entry in said if "files" in entry] or None
    return found | {"wrap_up": asked.wrap_up}


def _reply(reply: e.ModelReply) -> Any:
    if all(block.get("type") == "text" for block in reply.content):
        return reply_text(reply.content)
    lines = []
    for block in reply.content:
        if block.get("type") == "text":
            lines.append(str(block.get("text", "")))
        elif "name" in block and "input" in block:
            lines.append(f"{block['name']}({_canonical(block['input'])})")
        elif block.get("type") not in ("thinking", "redacted_thinking"):
            lines.append(_canonical(_without_ids(block)))
    return "\n".join(lines)


def _without_ids(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ids(inner) for key, inner in value.items() if key not in _RANDOM}
    return [_without_ids(inner) for inner in value] if isinstance(value, list) else value


def _setup_changes(a: Tree, b: Tree) -> Iterator[Change]:
    if not (a.start and b.start):
        return
    ours, theirs = _setup(a, a.start, b.start.workflow), _setup(b, b.start, b.start.workflow)
    for what in ours | theirs:
        if _canonical(ours.get(what)) != _canonical(theirs.get(what)):
            yield Change("", what, ours.get(what), theirs.get(what))


def _setup(tree: Tree, start: e.RunStarted, root: str) -> Json:
    """The workflow file is listed as `root`, since a fork's may be a renamed copy."""
    given = tree.given
    found = {"inputs": start.inputs, "model": start.model, "overrides": "\n".join(given.settings)}
    found |= {"functions": "\n".join(given.functions), "output type": given.output}
    for name, text in start.sources.items():
        found[f"file {root if name == start.workflow else name}"] = text
    return found


def _canonical(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, indent=indent)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _canonical(value, 2)
