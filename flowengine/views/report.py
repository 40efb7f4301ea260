"""One run, for `flow trace show`: the outcome first, then the findings, then the tree."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice

from flowengine.errors import Invalid
from flowengine.text import counted, dollars
from flowengine.trace.codec import Trace
from flowengine.trace.events import PROVIDER
from flowengine.trace.journal import timestamp
from flowengine.trace.locate import locate
from flowengine.trace.requests import reply_text
from flowengine.trace.state import pending_of
from flowengine.trace.status import ACTIVE
from flowengine.values import Json, as_text
from flowengine.views import wording
from flowengine.views.advice import advice_for, can_resume, decision_commands
from flowengine.views.findings import Finding, findings
from flowengine.views.node import Node
from flowengine.views.origin import error_without_place, guard_note, origin_of
from flowengine.views.program import file_in_words
from flowengine.views.styled import Line, block, fitted, wrapped
from flowengine.views.tree import Tree
from flowengine.views.tree_rows import PIPED_WIDTH, TreeRows
from flowengine.views.tries import unpaid_by_node

_MAX_LISTED = 10
_MAX_VARIANTS = 2
_MAX_OUTPUT_LINES = 8


class Report:
    def __init__(self, trace: Trace, reference: str) -> None:
        """`reference` names the run on a command line."""
        if not trace.events:
            cause = trace.damage[0] if trace.damage else f"{trace.location} holds no whole line"
            raise Invalid(f"{cause}. There is no event to show: is it a trace file?")
        self.trace, self.reference, self.is_active = trace, reference, trace.status in ACTIVE
        self.tree, self.pending = Tree(trace.events), pending_of(trace)
        self.tree.settle(trace.status)
        self.run = self.tree.start.run if self.tree.start else reference
        self.now = time.time() if self.is_active else None
        self.unpaid = unpaid_by_node(self.tree)[self.tree.root]

    @classmethod
    def of(cls, reference: str) -> "Report":
        store, run = locate(reference)
        return cls(store.inspect(run), run)

    def gaps(self) -> list[str]:
        """What the trace does not hold."""
        gaps = list(self.trace.damage)
        if self.tree.start is None:
            gaps.append("The first event is missing, with the workflow and its inputs.")
        if self.trace.torn and not self.is_active:
            gaps.append("The last line is cut off, and is left out.")
        if self.tree.finished is None and not self.is_active:
            gaps.append("The trace has no end: its process died, or this is an incomplete copy.")
        return gaps

    def summary(self) -> Json:
        root, start, end = self.tree.root, self.tree.start, self.tree.finished
        totals = end or root.tally  # The last event still knows what damaged lines held.
        return {
            "run": self.run,
            "name": start.name if start else None,
            "status": root.status,
            "reason": root.reason,
            "started": self.trace.events[0].time,
            "seconds": round(self.tree.seconds(root, self.now), 3),
            "turns": totals.turns,
            "usage": totals.usage,
            "cost_usd": totals.cost_usd,
            "cache_saved_usd": totals.cache_saved_usd,
        }

    def as_json(self) -> Json:
        root, start, end = self.tree.root, self.tree.start, self.tree.finished
        return self.summary() | {
            "workflow": start.workflow if start else None,
            "inputs": start.inputs if start else None,
            "output": root.output if end else None,
            "error": root.error,
            "pending": self.pending,
            "unread": [{"text": m.text, "by": m.by} for m in self.tree.unread.values()],
            "trace": self.trace.location,
            "gaps": self.gaps(),
            "findings": [asdict(finding) for finding in findings(self.tree)],
            "nodes": [node_json(self.tree, node) for node in islice(root.walk(), 1, None)],
        }

    def lines(self, width: int | None, unfold: bool = False) -> Iterator[Line]:
        """`width` is the terminal's; None for a pipe, where sentences are not broken."""
        found = findings(self.tree)
        yield from self._outcome(width)
        yield []
        yield from self._facts(width, unfold)
        yield from self._unread(width)
        yield from gap_lines(self.gaps(), width)
        if found:
            yield from ([], [("Worth a look", "bold yellow")])
            yield from _finding_lines(found, width, unfold)
        yield []
        rows = TreeRows(self.tree, {finding.at for finding in found}, unfold)
        yield from rows.lines(self.tree.root, width, self.now)
        if example := self._example_address(found):
            command = f"flow trace show {shlex.quote(self.reference)} --at {shlex.quote(example)}"
            yield from ([], [(f"In full: {command}", "dim")])
        if rows.was_folded:
            yield [("Rows marked ⋮ are folded; --all shows them.", "dim")]

    def _unread(self, width: int | None) -> Iterator[Line]:
        if self.tree.unread:
            yield from ([], [("Waiting to be read", "bold blue")])
        for message in self.tree.unread.values():
            sender = f"  {message.by}: " if message.by else "  "
            yield fitted([(sender, "dim"), (wording.brief(message.text), "")], width or PIPED_WIDTH)

    def _example_address(self, found: list[Finding]) -> str | None:
        end, nodes = self.tree.finished, self.tree.nodes
        cause = [end.cause.at] if end and end.cause else []
        cause += [str(item.get("at")) for item in self.pending]
        calls = (at for at, node in reversed(nodes.items()) if node.kind in ("turn", "call"))
        wanted = (*cause, *(finding.at for finding in found), *islice(calls, 1))
        return next((at for at in wanted if at and at in nodes), None)

    def _outcome(self, width: int | None) -> Iterator[Line]:
        root, end = self.tree.root, self.tree.finished
        text, style = wording.outcome(root.status, root.reason)
        name = self.tree.start.name if self.tree.start else ""
        yield [(text, f"bold {style}"), (f"  {name}", "bold"), (f"  run {self.run}", "dim")]
        if note := origin_of(self.tree).note:
            yield from block(error_without_place(self.tree), width)
            yield from block(note, width, style="dim")
        elif root.error:
            yield from block(root.error, width)
        elif note := guard_note(self.tree):
            yield from block(note, width)
        resumable, pending, given = can_resume(self.trace), self.pending, self.tree.given
        if resumable and not self.is_active:  # A command is not wrapped, so that it can be copied.
            for advice in advice_for(end, self.reference, given):
                yield from block(str(advice), None)
        for item in pending[:_MAX_LISTED]:
            about: Line = [(wording.brief(item.get("question")), "")]
            if item.get("tool"):
                about = wording.call(item["tool"], item.get("arguments"))
            elif item.get("kind") == PROVIDER:
                about = [(wording.PROVIDER_WAIT, "")]
            yield fitted([(f"  {item.get('at')}  ", "blue"), *about], width or PIPED_WIDTH)
        if len(pending) > _MAX_LISTED:
            yield [(f"  and {len(pending) - _MAX_LISTED:,} more", "dim")]
        if not resumable:
            return
        for kind in dict.fromkeys(str(item.get("kind")) for item in pending):
            at = "ADDRESS" if pending[1:] else None
            commands = decision_commands(kind, self.reference, at, given)
            for number, command in enumerate(commands):
                yield [(f"  {'or' if number else 'Go on with':>10}: {command}", "")]

    def _facts(self, width: int | None, unfold: bool) -> Iterator[Line]:
        tree, start = self.tree, self.tree.start
        resumed = counted(tree.resumes, "resume") if tree.resumes else None
        facts = {
            "Used": self._used(),
            "Reserved": self._reserved(),
            "Started": wording.dotted(wording.local_time(self.trace.events[0].time), resumed),
        }
        if start:
            commit = start.commit and f"commit {start.commit[:8]}"
            given = [f"--model {start.model}"] if start.model else []
            given += [f"--set {pair}" for pair in tree.given.settings]
            facts["Workflow"] = wording.dotted(
                file_in_words(start.workflow), commit, " ".join(given)
            )
            facts["Program"] = (program := tree.given.in_words()) and f"gave {program}"
            facts["Fork of"] = wording.dotted(start.forked_from, start.forked_at)
            facts["Labels"] = wording.pairs(start.labels)
            facts["Inputs"] = wording.pairs(start.inputs)
        if tree.finished and tree.finished.output is not None:
            output = tree.finished.output
            label = "Last text" if tree.root.status == "stopped" else "Output"
            facts[label] = wording.whole(output) if unfold else as_text(output)
        for label, text in facts.items():
            if not text:
                continue
            lines = wrapped(text, max(10, width - 10) if width else None if unfold else 1000)
            for number, line in enumerate(islice(lines, None if unfold else _MAX_OUTPUT_LINES)):
                yield [(("" if number else label).ljust(10), "dim"), (line, "")]
            if next(lines, None) is not None:
                yield [(" " * 10 + "… --all shows the rest.", "dim")]

    def _reserved(self) -> str:
        if not (tries := self.unpaid.reserved_tries):
            return ""
        unknown = f"{counted(tries, 'request')} of unknown usage"
        return f"{self.unpaid.reserved_in_words()} more, which budgets count for {unknown}"

    def _used(self) -> str:
        summary, limits = self.summary(), self.tree.limits
        tokens = f"{summary['usage'].get('total_tokens', 0):,}"
        spent = wording.cost(summary["cost_usd"], "cost unknown")
        if isinstance(budget := limits.get("token_budget"), int):
            tokens += f" of {budget:,}"
        if isinstance(budget := limits.get("cost_budget"), int | float):
            spent += f" of {wording.limit(dollars(budget))}"
        rate = wording.cache_hit_rate(summary["usage"])
        return wording.dotted(
            wording.duration(summary["seconds"]),
            counted(summary["turns"], "turn"),
            f"{tokens} tokens",
            spent,
            f"{wording.percent(rate)} of input cached" if rate else None,
            wording.cache_effect(summary["cache_saved_usd"]),
        )


def gap_lines(gaps: list[str], width: int | None) -> Iterator[Line]:
    if gaps:
        yield from ([], [("Missing from this trace", "bold red")])
    for gap in gaps[:_MAX_LISTED]:
        yield from block(gap, width)
    if len(gaps) > _MAX_LISTED:
        yield [(f"  and {len(gaps) - _MAX_LISTED:,} more, which --json lists", "dim")]


def _finding_lines(found: list[Finding], width: int | None, unfold: bool) -> Iterator[Line]:
    shown = found if unfold else found[:_MAX_LISTED]
    for finding in shown:
        also = f"  and {len(finding.also):,} more" if finding.also else ""
        yield [("  ! ", "bold yellow"), (finding.at, "bold"), (also, "dim")]
        yield from block(finding.message, width, "    ")
        others = list({text: at for at, text in reversed(finding.messages.items())}.items())[::-1]
        for text, at in others if unfold else others[:_MAX_VARIANTS]:
            yield from block(f"{at}: {text}", width, "    ")
    if len(found) > len(shown):
        yield [(f"  and {len(found) - len(shown):,} more, which --all shows", "dim")]


def node_json(tree: Tree, node: Node) -> Json:
    found = {
        "at": node.at,
        "parent": node.parent.at if node.parent else None,
        "kind": node.kind,
        "status": node.status,
        "reason": node.reason,
        "error": node.error,
        "started": timestamp(node.started) if node.started else None,
        "seconds": round(tree.seconds(node), 3),
        "turns": node.tally.turns,
        "usage": node.tally.usage,
        "cost_usd": node.cost_usd,
        "reused": node.reused,
        "output": reply_text(node.reply.content) if node.reply else node.output,
    }
    if node.kind == "call":
        found |= {"tool": node.tool, "arguments": node.arguments}
    where_they_apply = {
        "model": node.model,
        "fell_from": node.fell_from,
        "agent": node.agent,
        "item": node.item,
        "handed_to": node.handed_to,
        "changed": node.changed,
        "by": node.by or (node.decided and node.decided.by),
        "before": node.said and node.said.before,
        "place": node.checked and node.checked.place,
        "guard_reply": node.guard_reply and node.guard_reply.output,
        "rejected": node.rejected and node.rejected.problem,
        "notified": node.notified and node.notified.outcome,
    }
    return found | {name: value for name, value in where_they_apply.items() if value is not None}
