"""The tries at a turn or a call, and what they came to beyond the usage that was paid for."""

from dataclasses import dataclass
from typing import NamedTuple

from flowengine.text import counted, dollars
from flowengine.trace import events as e
from flowengine.trace.state import Spend, charge_for
from flowengine.trace.tally import total_tokens
from flowengine.views.node import Node
from flowengine.views.tree import Tree


class Try(NamedTuple):
    start: e.ModelRequested | e.ToolStarted
    end: e.ModelReply | e.ModelFailed | e.ToolFinished | None = None


def tries_of(node: Node) -> list[Try]:
    tries: list[Try] = []
    is_workflow = node.kind == "call" and bool(node.children)
    for event in node.events:
        is_open = bool(tries) and tries[-1].end is None
        if isinstance(event, e.ModelRequested | e.ToolStarted):
            if not (is_open and is_workflow):  # It goes on where it was, so that is one try.
                tries.append(Try(event))
        elif is_open and isinstance(event, e.ModelReply | e.ModelFailed | e.ToolFinished):
            tries[-1] = tries[-1]._replace(end=event)
    return tries


def lost_tries(node: Node) -> list[Try]:
    """Those whose end is not in the trace, as after a kill."""
    tries = tries_of(node)
    is_open = node.status == "running" or (node.request and node.request.ticket)
    return [one for one in (tries[:-1] if is_open else tries) if one.end is None]


def repeated_tries(call: Node) -> list[Try]:
    """The lost tries after which the tool was run again."""
    return [one for one in tries_of(call)[:-1] if one.end is None]


@dataclass
class Unpaid:
    """What a node's tokens and cost leave out, with everything inside it."""

    #: Counted by budgets for the tries whose usage no server reported.
    reserved: Spend = Spend()  # noqa: RUF009 (a tuple)
    reserved_tries: int = 0
    #: As the run that this one forks recorded them. The cost is None if a price is unknown.
    reused_tokens: int = 0
    reused_cost: float | None = 0.0
    reused_turns: int = 0

    def add(self, other: "Unpaid") -> None:
        self.reserved = self.reserved.plus(other.reserved)
        self.reserved_tries += other.reserved_tries
        self.reused_tokens += other.reused_tokens
        self.reused_cost = cost_sum(self.reused_cost, other.reused_cost)
        self.reused_turns += other.reused_turns

    def reserved_in_words(self) -> str:
        cost = f" ({dollars(self.reserved.dollars)})" if self.reserved.dollars > 0 else ""
        return counted(round(self.reserved.tokens), "token") + cost


def cost_sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else round(one + other, 10)


def unpaid_by_node(tree: Tree) -> dict[Node, Unpaid]:
    """It holds the root, and each node that has something unpaid inside it."""
    found = {tree.root: Unpaid()}
    for node in reversed(list(tree.root.walk())):
        if node.kind == "turn" and (own := unpaid_at(node)) != Unpaid():
            found.setdefault(node, Unpaid()).add(own)
        if node.parent and node in found:
            found.setdefault(node.parent, Unpaid()).add(found[node])
    return found


def unpaid_at(turn: Node) -> Unpaid:
    unpaid, lost = Unpaid(), [one.start for one in lost_tries(turn)]
    for start, end in tries_of(turn):
        if not isinstance(start, e.ModelRequested) or isinstance(end, e.ToolFinished):
            continue
        if isinstance(end, e.ModelReply) and end.reused:
            tokens = total_tokens(end.usage)
            unpaid.add(Unpaid(reused_tokens=tokens, reused_cost=end.cost_usd, reused_turns=1))
        elif end:
            reported = Spend(total_tokens(end.usage), end.cost_usd or 0.0)
            if (more := charge_for(start, end).plus(reported, -1)).tokens > 0:
                unpaid.add(Unpaid(more, 1))
        elif start in lost or (start.ticket and turn.status != "running"):
            unpaid.add(Unpaid(Spend(start.reserved_tokens, start.reserved_usd), 1))
    return unpaid
