"""The rows that a report lists: those that changed, and those that every variant missed."""

from collections.abc import Iterator
from typing import Any

from flowengine.evals.outcome import Outcome
from flowengine.evals.scoring import VariantScores, judgement, status_of, trace_of
from flowengine.trace import events as e
from flowengine.trace.codec import Trace
from flowengine.trace.requests import excerpt, reply_text, shown_text
from flowengine.values import Json, as_text

MAX_CHANGED, MAX_MISSED = 100, 30
_MAX_MESSAGES, _MAX_CHARACTERS, _MAX_COLUMNS = 40, 3000, 20


def rows_data(outcome: Outcome) -> Json:
    scores, first = list(outcome.evaluation.scores), outcome.variants[0].variant.name
    now = {(v.variant.name, name): v.by_row(name) for v in outcome.variants for name in scores}
    then = outcome.baseline.scores if outcome.baseline else {}
    changed, missed = [], []
    for index in range(len(outcome.evaluation.rows)):
        changes = [values[index] - now[first, name][index] for (_, name), values in now.items()]
        changes += [now[key][index] - old[index] for key, old in then.items() if index in old]
        if any(changes):  # The largest drops come first, then the largest gains.
            changed.append((min(changes) or 2 - max(changes), index))
        elif (worst := min(values[index] for values in now.values())) < 1:
            missed.append((worst, index))

    def row_data(index: int) -> Json:
        row = outcome.evaluation.rows[index]
        runs = [
            _run_data(each, index)
            | {"scores": [now[each.variant.name, name][index] for name in scores]}
            | {"before": [then.get((each.variant.name, name), {}).get(index) for name in scores]}
            for each in outcome.variants
        ]
        columns = [[name, _cut(cell)] for name, cell in row.written.items()][:_MAX_COLUMNS]
        return {"number": row.number, "columns": columns, "runs": runs}

    def listing(found: list[tuple[float, int]], limit: int) -> Json:
        return {"count": len(found), "rows": [row_data(at) for _, at in sorted(found)[:limit]]}

    return {"changed": listing(changed, MAX_CHANGED), "missed": listing(missed, MAX_MISSED)}


def _cut(value: Any) -> str:
    return excerpt(value, _MAX_CHARACTERS) or as_text(value)


def _run_data(each: VariantScores, index: int) -> Json:
    """Of a row's repeats, the one that scored lowest."""
    totals = [sum(v[at][index] for v in each.values.values()) for at in range(len(each.repeats))]
    number = totals.index(min(totals))
    repeat = each.repeats[number]
    result = repeat.runs.batch.results.get(index)
    assert result
    trace = trace_of(repeat.runs, result)
    messages = list(_messages(trace)) if trace else []
    if (extra := len(messages) - _MAX_MESSAGES) > 0:
        half = _MAX_MESSAGES // 2
        messages[half:-half] = [{"kind": "note", "text": f"{extra:,} messages are left out."}]
    judged = {name: judgement(repeat, name, index) for name in repeat.judges}
    return {
        "run": result.run,
        "repeat": number + 1,
        "status": status_of(result),
        "output": None if result.output is None else _cut(result.output),
        "error": result.error and _cut(result.error.partition("\n")[0]),
        "messages": messages,
        "judges": [
            [name, _cut(j.output["reason"])] for name, j in judged.items() if j and j.output
        ],
    }


def _messages(trace: Trace) -> Iterator[Json]:
    parts: Json = {}
    systems: set[str] = set()
    arguments: Json = {}

    def message(kind: str, event: e.Event, text: Any, **more: Any) -> Json:
        return {"kind": kind, "at": event.at, "text": _cut(text), **more}

    for event in trace.events:
        match event:
            case e.PartStored():
                parts[event.key] = event.value
            case e.ModelRequested():
                if (key := event.parts.get("system")) and parts.get(key) and key not in systems:
                    systems.add(key)
                    yield message("system", event, parts[key])
                for entry in event.added or ():
                    if entry.get("text"):
                        yield message("user", event, entry["text"])
            case e.ModelReply() if text := reply_text(event.content):
                yield message("model", event, text)
            case e.ToolStarted():
                arguments[event.at] = event.arguments
            case e.ToolFinished():
                given = _cut(arguments.get(event.at, event.arguments) or {})
                about = {"tool": event.tool, "arguments": given, "is_ok": event.outcome == "ok"}
                yield message("call", event, shown_text(event), **about)
            case e.FellBack():
                yield message("note", event, f"Fell back from {event.model} to {event.to}.")
            case e.HandedOff():
                yield message("note", event, f"Handed to {event.to}.")
            case e.GuardChecked() if event.blocked:
                yield message("note", event, f"A guard blocked the {event.stage}.")
