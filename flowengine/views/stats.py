"""Totals over many runs: cost, latency, the cache, tool errors and stop reasons."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from flowengine.errors import Invalid
from flowengine.text import counted, dollars, listed
from flowengine.trace import events as e
from flowengine.trace.codec import Trace
from flowengine.trace.not_failures import is_failed_request
from flowengine.trace.status import RunSummary
from flowengine.trace.store import TraceStore
from flowengine.trace.tally import Tally
from flowengine.values import Json
from flowengine.views import wording
from flowengine.views.styled import Line, Span, block, plain, table
from flowengine.views.tree import Tree

_MAX_ROWS = 20
_RANKS = {"median": 0.5, "p95": 0.95, "max": 1.0}


def _spread(values: Sequence[float]) -> Json:
    """Percentiles are by nearest rank, so each is a value that occurred."""
    ordered = sorted(values)
    found = {
        name: round(ordered[math.ceil(share * len(ordered)) - 1], 10) if ordered else None
        for name, share in _RANKS.items()
    }
    return {"total": round(sum(ordered), 10), **found}


class _Group:
    """The runs of a workflow, or the calls of a model, an agent, a tool or a guard."""

    def __init__(self) -> None:
        self.count = self.errors = self.unpriced = 0
        self.seconds: list[float] = []
        self.costs: list[float] = []
        self.usage = Counter(Tally().usage)

    def spend(self, tally: Tally) -> None:
        self.usage.update(tally.usage)
        if tally.cost_usd is None:
            self.unpriced += 1
        else:
            self.costs.append(tally.cost_usd)

    def add_try(self, event: e.ModelReply | e.ModelFailed, is_timed: bool) -> None:
        if isinstance(event, e.ModelReply):
            self.count += 1
            self.seconds += [event.seconds] if is_timed else []
        elif is_failed_request(event):
            self.count, self.errors = self.count + 1, self.errors + 1
        if event.usage or isinstance(event, e.ModelReply):
            (tally := Tally()).event(event)
            self.spend(tally)

    def spending(self) -> Json:
        return {
            "seconds": _spread(self.seconds),
            "usage": dict(self.usage),
            "cache_hit_rate": wording.cache_hit_rate(self.usage),
            "cost_usd": _spread(self.costs),
            "cost_unknown": self.unpriced,
        }


class Stats:
    """What a fork reused was counted with its source, and is left out."""

    def __init__(self, store: TraceStore, runs: Sequence[RunSummary]) -> None:
        self._all = _Group()
        self._workflows: dict[str, _Group] = defaultdict(_Group)
        self._models: dict[str, _Group] = defaultdict(_Group)
        self._tools: dict[str, _Group] = defaultdict(_Group)
        self._agents: dict[str, _Group] = defaultdict(_Group)
        self._guards: dict[str, _Group] = defaultdict(_Group)  # whose `errors` are blocks
        self._handoffs: Counter[tuple[str, str]] = Counter()
        self._fallbacks: Counter[tuple[str, str]] = Counter()
        self._outcomes: Counter[tuple[str, str | None]] = Counter()
        self._stop_reasons: Counter[str] = Counter()
        self.damaged: list[str] = []
        for run in runs:
            try:
                trace = store.read(run.run)
            except Invalid:  # It has a newer format, or was deleted meanwhile.
                trace = Trace(run.run)
            self._add(run, trace)

    def _add(self, run: RunSummary, trace: Trace) -> None:
        tree = Tree(trace.events)
        self._outcomes[run.status, run.reason] += 1
        if trace.damage or not trace.events:
            self.damaged.append(run.run)
        for group in (self._all, self._workflows[run.name]):
            group.count += 1
            group.errors += run.status != "completed"
            group.spend(tree.root.tally)
            if tree.finished:
                group.seconds.append(tree.root.seconds)
        asked: dict[str, e.ModelRequested] = {}  # The tries of one turn may differ in their model.
        for event in trace.events:
            node = tree.nodes[event.at]
            if isinstance(event, e.ModelRequested):
                asked[event.at] = event
            elif isinstance(event, e.FellBack):
                self._fallbacks[event.model, event.to] += 1
            elif isinstance(event, e.GuardChecked):
                guard = self._guards[f"{wording.file_and_line(event.place)} {event.stage}"]
                guard.count += 1
                guard.errors += event.blocked
            elif isinstance(event, e.HandedOff) and node.parent and not node.parent.reused:
                self._handoffs[node.parent.agent or "unknown", event.to] += 1
            elif isinstance(event, e.ToolFinished) and not (event.reused or node.handed_to):
                tool = self._tools[event.tool]
                tool.count += 1
                tool.errors += event.outcome in e.FAILED_OUTCOMES
                if event.outcome in ("ok", "error", "timeout", "lost"):  # The tool ran.
                    tool.seconds.append(event.seconds)
            elif isinstance(event, e.ModelReply | e.ModelFailed):
                self._add_try(asked.get(event.at), event)

    def _add_try(self, asked: e.ModelRequested | None, event: e.ModelReply | e.ModelFailed) -> None:
        if isinstance(event, e.ModelReply):
            if event.reused:
                return
            self._stop_reasons[str(event.stop_reason)] += 1
        # No trace tells how long a call took in a provider's batch.
        is_timed = isinstance(event, e.ModelReply) and bool(
            event.seconds or not (asked and asked.ticket)
        )
        self._models[asked.model if asked else "unknown"].add_try(event, is_timed)
        if asked and asked.agent:
            self._agents[asked.agent].add_try(event, is_timed)

    def as_json(self) -> Json:
        def ranked(groups: dict[str, _Group]) -> list[tuple[str, _Group]]:
            rank = {name: (-sum(g.costs), -g.errors, -g.count) for name, g in groups.items()}
            return sorted(groups.items(), key=lambda item: rank[item[0]])

        return {
            "runs": self._all.count,
            **self._all.spending(),
            "outcomes": [
                {"status": status, "reason": reason, "runs": runs}
                for (status, reason), runs in self._outcomes.most_common()
            ],
            "stop_reasons": dict(self._stop_reasons.most_common()),
            "workflows": {
                name: {"runs": group.count, "completed": group.count - group.errors}
                | group.spending()
                for name, group in ranked(self._workflows)
            },
            "models": {
                name: {"calls": group.count, "errors": group.errors} | group.spending()
                for name, group in ranked(self._models)
            },
            "agents": {
                name: {"calls": group.count, "errors": group.errors} | group.spending()
                for name, group in ranked(self._agents)
            },
            "fallbacks": _moves(self._fallbacks),
            "handoffs": _moves(self._handoffs),
            "guards": {
                name: {"checks": group.count, "blocked": group.errors}
                for name, group in ranked(self._guards)
            },
            "tools": {
                name: {"calls": g.count, "errors": g.errors, "seconds": _spread(g.seconds)}
                for name, g in ranked(self._tools)
            },
            "damaged": self.damaged,
        }

    def lines(self, width: int | None) -> Iterator[Line]:
        found = self.as_json()
        rate = wording.percent(found["cache_hit_rate"])
        headline = wording.dotted(
            counted(found["runs"], "run"),
            _total_cost(found),
            counted(found["usage"]["total_tokens"], "token"),
            rate and f"{rate} of input cached",
        )
        yield from block(headline, width, "", "bold")
        for head, rows in _tables(found).items():
            if rows:
                yield []
                yield from table(head, rows[:_MAX_ROWS], width)
            if len(rows) > _MAX_ROWS:
                yield [(f"and {len(rows) - _MAX_ROWS:,} more, which --json lists", "dim")]
        if found["cost_unknown"]:
            note = f"+ leaves out {counted(found['cost_unknown'], 'run')} of unknown cost."
            yield from ([], *block(note, width, "", "yellow"))
        if self.damaged:
            note = f"Damaged, and counted as far as can be read: {listed(self.damaged)}."
            yield from ([], *block(note, width, "", "yellow"))


def _moves(counts: Counter[tuple[str, str]]) -> list[Json]:
    return [{"from": one, "to": other, "times": n} for (one, other), n in counts.most_common()]


def _total_cost(group: Json) -> str:
    total = dollars(group["cost_usd"]["total"])
    if group["cost_unknown"]:
        return "cost unknown" if group["cost_usd"]["max"] is None else f"{total}+"
    return total


def _percentiles(spread: Json, formatter: Callable[[float], str], *names: str) -> list[Span]:
    return plain(*("" if spread[name] is None else formatter(spread[name]) for name in names))


def _tables(found: Json) -> dict[tuple[str, ...], list[list[Span]]]:
    """The rows of each table, by its headings."""

    def latency(group: Json) -> list[Span]:
        return _percentiles(group["seconds"], wording.duration, "median", "p95")

    def calls(name: str, group: Json) -> list[Span]:
        errors = group["errors"]
        share = (f"{errors:,} ({errors / group['calls']:.0%})", "red") if errors else ("0", "dim")
        return [*plain(name, f"{group['calls']:,}"), share, *latency(group)]

    def spent(group: Json) -> list[Span]:
        tokens = f"{group['usage']['total_tokens']:,}"
        return plain(tokens, wording.percent(group["cache_hit_rate"]), _total_cost(group))

    def workflow(name: str, group: Json) -> list[Span]:
        completed = f"{group['completed'] / group['runs']:.0%}"
        return [*plain(name, f"{group['runs']:,}", completed), *latency(group), *spent(group)]

    def move(row: Json) -> list[Span]:
        return plain(f"{row['from']} to {row['to']}", f"{row['times']:,}")

    def shared(number: int, total: int) -> list[Span]:
        return [(f"{number:,}", ""), (f"{number / total:.0%}", "dim")]

    timing, spending = (">median?", ">p95?"), (">tokens?", ">cached?", ">cost")
    replies = sum(found["stop_reasons"].values())
    return {
        ("outcome~", ">runs", ">"): [
            [wording.outcome(row["status"], row["reason"]), *shared(row["runs"], found["runs"])]
            for row in found["outcomes"]
        ],
        ("each run", ">median", ">p95", ">max"): [
            [("time", ""), *_percentiles(found["seconds"], wording.duration, *_RANKS)],
            [("cost", ""), *_percentiles(found["cost_usd"], dollars, *_RANKS)],
        ],
        ("workflow~", ">runs", ">completed", *timing, *spending): [
            workflow(name, group) for name, group in found["workflows"].items()
        ],
        ("model~", ">calls", ">errors", *timing, *spending): [
            [*calls(name, group), *spent(group)] for name, group in found["models"].items()
        ],
        ("fallback~", ">times"): [move(row) for row in found["fallbacks"]],
        ("agent~", ">calls", ">errors", *timing, *spending): [
            [*calls(name, group), *spent(group)] for name, group in found["agents"].items()
        ],
        ("hand-off~", ">times"): [move(row) for row in found["handoffs"]],
        ("guard~", ">checks", ">blocked", ">"): [
            [*plain(name, f"{group['checks']:,}"), *shared(group["blocked"], group["checks"])]
            for name, group in found["guards"].items()
        ],
        ("tool~", ">calls", ">errors", *timing): [
            calls(name, group) for name, group in found["tools"].items()
        ],
        ("stop reason~", ">replies", ">"): [
            [(name, ""), *shared(n, replies)] for name, n in found["stop_reasons"].items()
        ],
    }
