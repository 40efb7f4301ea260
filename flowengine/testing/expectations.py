"""`expect`: checked against the workflow first, and against the run afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

from flowengine.compiler.plan import TRANSFER
from flowengine.compiler.shapes import ANY
from flowengine.runs.results import Result
from flowengine.spec.nodes import Parsed, YamlNode
from flowengine.spec.parse import parse
from flowengine.testing.failures import Failures, shown
from flowengine.testing.patterns import check_pattern, mismatches
from flowengine.testing.spec import ExpectSpec, StepExpectation, items
from flowengine.testing.targets import CallPattern, Targets, path_matches
from flowengine.text import counted, dollars, one_line
from flowengine.trace.events import (
    Event,
    GuardChecked,
    HandedOff,
    Notified,
    StepFinished,
    ToolFinished,
    ToolStarted,
)
from flowengine.trace.journal import Observer
from flowengine.values import Json, as_text
from flowengine.views.wording import with_reason

_MAX_CALLS_SHOWN = 12
_CALL_LISTS = ("called", "called_in_order", "not_called")


class Expectations(NamedTuple):
    spec: ExpectSpec
    node: YamlNode
    calls: dict[str, list[CallPattern]]  # by the key that lists them
    steps: dict[str, StepExpectation]


def read_expectations(node: YamlNode, targets: Targets) -> Expectations:
    problems, spec = targets.problems, ExpectSpec()
    if isinstance(node.value, dict):
        spec = parse(ExpectSpec, node, problems) or spec
    shape = targets.plan.root.output if spec.status == "completed" else ANY
    check_pattern(node / "output", shape, problems)
    calls = {key: list(filter(None, map(targets.call, items(node / key)))) for key in _CALL_LISTS}
    for call in (call for listing in calls.values() for call in listing):
        if call.arguments:
            check_pattern(call.arguments, targets.arguments(call.tool), problems)
    for name in spec.max_calls:
        targets.tools(name, (node / "max_calls" / name).key)
    for at, name in enumerate(spec.handoffs):
        targets.agent(name, (node / "handoffs" / at).place)
    steps = {}
    for path, given in (node / "steps").entries():
        targets.step(path, given.key)
        if isinstance(given.value, str):
            whole = Parsed({}, given.place)
            whole.put("status", given.parsed, given.key)
            given = given._replace(parsed=whole)
        check_pattern(given / "output", ANY, problems)
        steps[path] = parse(StepExpectation, given, problems) or StepExpectation()
    return Expectations(spec, node, calls, steps)


class CallLog(Observer):
    """The tool calls and step results of a run."""

    def __init__(self) -> None:
        self.calls: list[ToolStarted] = []
        self.steps: dict[str, StepFinished] = {}
        self.rejected: list[ToolFinished] = []
        self.handoffs: list[str] = []
        self.blocked: list[str] = []

    def event(self, event: Event) -> None:
        if isinstance(event, ToolStarted):
            self.calls.append(event)
        elif isinstance(event, HandedOff):
            self.handoffs.append(event.to)
            as_call: Json = {"tool": TRANSFER + event.to, "arguments": {}, "digest": "", "key": ""}
            self.calls.append(ToolStarted(at=event.at, **as_call))
        elif isinstance(event, GuardChecked) and event.blocked:
            self.blocked.append(event.stage)
        elif isinstance(event, Notified) and event.outcome is None:
            as_call = {"tool": event.tool, "arguments": event.arguments, "digest": "", "key": ""}
            self.calls.append(ToolStarted(at="on_wait", **as_call))
        elif isinstance(event, StepFinished):
            self.steps[event.at] = event
        elif isinstance(event, ToolFinished) and event.outcome in ("rejected", "denied"):
            self.rejected.append(event)

    def listing(self, calls: Sequence[ToolStarted] | None = None) -> str:
        lines = [f"{c.at}: {c.tool} {shown(c.arguments, 200)}" for c in calls or self.calls]
        if not calls:
            for call in self.rejected:
                why = one_line(as_text(call.output), 200)
                lines.append(f"{call.at}: {call.tool} was {call.outcome}: {why}")
        if len(lines) > _MAX_CALLS_SHOWN:
            lines[_MAX_CALLS_SHOWN:] = [f"and {len(lines) - _MAX_CALLS_SHOWN:,} more"]
        return "\n".join(lines) or "no tool was called"


def check_run(expected: Expectations, result: Result, log: CallLog, failures: Failures) -> None:
    spec, node = expected.spec, expected.node
    if result.status != spec.status:
        _wrong_status(expected, result, failures)
        return
    if (node / "reason").exists and result.reason != spec.reason:
        message = f"the reason is {shown(result.reason)}, not {shown(spec.reason)}"
        failures.add((node / "reason").place, message, result.error or "")
    for text in spec.error:
        if text not in (result.error or ""):
            message = f"the error does not contain {shown(text)}"
            failures.add((node / "error").place, message, result.error or "there is none")
    _check_output(node / "output", result.output, "output", failures)
    _check_calls(expected, log, failures)
    for key, what in (("handoffs", "the hand-offs were to"), ("blocked", "the guards blocked")):
        if (node / key).exists and (seen := getattr(log, key)) != getattr(spec, key):
            failures.add(
                (node / key).place, f"{what} {shown(seen)}, not {shown(getattr(spec, key))}"
            )
    _check_steps(expected, log, failures)
    _check_spending(expected, result, failures)


def _wrong_status(expected: Expectations, result: Result, failures: Failures) -> None:
    detail, hint = result.error or "", None
    if result.pending:
        item = result.pending[0]
        if item["kind"] == "question":
            detail = f"{item['at']} asks: {one_line(item['question'], 200)}"
            hint = f"write `answers: {{{shown(item['at'])}: TEXT}}`, or expect `status: waiting`"
        else:
            detail = f"{item['at']} needs approval for {item['tool']} {shown(item['arguments'])}"
            hint = f"write `approvals: {{{item['tool']}: approve}}`, or expect `status: waiting`"
    status = with_reason(result.status, result.reason)
    message = f"the run's status is {status}, not {expected.spec.status}"
    failures.add((expected.node / "status").place, message, detail, hint)


def _check_output(pattern: YamlNode, output: object, name: str, failures: Failures) -> None:
    found = list(mismatches(pattern, output, name)) if pattern.exists else []
    for at, (place, message) in enumerate(found, 1):
        adds_detail = at == len(found) and shown(output) not in message
        failures.add(place, message, f"`{name}` is {shown(output)}" if adds_detail else "")


def _check_calls(expected: Expectations, log: CallLog, failures: Failures) -> None:
    calls = log.calls
    for pattern in _unmatched(expected.calls["called"], calls):
        again = " that often" if any(map(pattern.matches, calls)) else ""
        failures.add(pattern.place, f"{pattern} was not called{again}", log.listing())
    remaining, after = iter(calls), ""
    for pattern in expected.calls["called_in_order"]:
        if not any(map(pattern.matches, remaining)):
            failures.add(pattern.place, f"{pattern} was not called{after}", log.listing())
            break
        after = f" after {pattern}"
    for pattern in expected.calls["not_called"]:
        if made := list(filter(pattern.matches, calls)):
            failures.add(pattern.place, f"{pattern} was called", log.listing(made))
    for name, limit in expected.spec.max_calls.items():
        place = (expected.node / "max_calls" / name).place
        if len(made := list(filter(CallPattern(name, None, place).matches, calls))) > limit:
            message = f"`{name}` was called {counted(len(made), 'time')}, over the limit of {limit}"
            failures.add(place, message, log.listing(made))


def _unmatched(patterns: list[CallPattern], calls: list[ToolStarted]) -> list[CallPattern]:
    """Each pattern needs a call of its own, and a loose one must not take a strict one's."""
    if not patterns:
        return []
    import networkx

    graph: networkx.Graph[int] = networkx.Graph()
    graph.add_nodes_from(wanted := range(len(patterns)))
    for at, pattern in enumerate(patterns):
        graph.add_edges_from((at, -n) for n, call in enumerate(calls, 1) if pattern.matches(call))
    paired = networkx.bipartite.maximum_matching(graph, top_nodes=wanted)
    return [pattern for at, pattern in enumerate(patterns) if at not in paired]


def _check_steps(expected: Expectations, log: CallLog, failures: Failures) -> None:
    for path, wanted in expected.steps.items():
        node = expected.node / "steps" / path
        alike = [step for at, step in log.steps.items() if at.endswith("]") == path.endswith("]")]
        found = [step for step in alike if path_matches(path, step.at)]
        if not found and wanted.status != "not_reached":
            failures.add(node.key, f"the run did not reach the step `{path}`")
        before = len(failures)
        for step in found:
            if step.status != wanted.status:
                message = f"the status of `{step.at}` is {step.status}, not {wanted.status}"
                failures.add(node.key, message, step.error or "")
            else:
                _check_output(node / "output", step.output, f"steps.{step.at}.output", failures)
            if len(failures) > before:
                break


def _check_spending(expected: Expectations, result: Result, failures: Failures) -> None:
    spec, node = expected.spec, expected.node
    counts = [("turn", result.turns, spec.max_turns)]
    counts.append(("token", result.usage["total_tokens"], spec.max_tokens))
    for noun, used, limit in counts:
        if limit is not None and used > limit:
            message = f"the run took {counted(used, noun)}, over the limit of {limit:,}"
            failures.add((node / f"max_{noun}s").place, message)
    if spec.max_cost is None:
        return
    if (cost := result.cost_usd) is None:
        hint = "give the model's price under `prices` in the workflow"
        failures.add((node / "max_cost").place, "the run's cost is unknown", hint=hint)
    elif cost > spec.max_cost:
        message = f"the run cost {dollars(cost)}, over the limit of {dollars(spec.max_cost)}"
        failures.add((node / "max_cost").place, message)
