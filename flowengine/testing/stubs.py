"""Tool stubs for a case. No tool runs unless the test file says that it may."""

from typing import Literal, NamedTuple

from flowengine.bindings.base import Definition, ResultLost, ToolError, ToolResult
from flowengine.compiler.outline import outline
from flowengine.compiler.plan import Plan, Tool
from flowengine.runtime.gate.modes import Stubs
from flowengine.runtime.replay.difference import Difference, diff
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.testing.failures import Failures, shown
from flowengine.testing.patterns import check_pattern, matches
from flowengine.testing.spec import StubSpec, items
from flowengine.testing.targets import Targets
from flowengine.text import nearest
from flowengine.trace.events import UNKNOWN_OUTCOMES, ToolStarted
from flowengine.values import as_text

_FORMS = "write `real`, `live`, `{returns: VALUE}` or `{fails: MESSAGE}`"


class Rule(NamedTuple):
    #: `real` always runs; `live` runs only with a live model.
    kind: Literal["real", "live", "stub"]
    stubs: list[tuple[StubSpec, YamlNode]]
    node: YamlNode


def read_rules(of_file: YamlNode, of_case: YamlNode, targets: Targets) -> dict[str, Rule]:
    """A case's rule for a binding replaces the file's rules for all tools of that binding."""
    shared, own = _rules(of_file, targets), _rules(of_case, targets)
    return {name: rule for name, rule in shared.items() if name.partition("__")[0] not in own} | own


def _rules(listing: YamlNode, targets: Targets) -> dict[str, Rule]:
    rules, problems = {}, targets.problems
    for name, node in listing.entries():
        if any(tool.kind == "server" for tool in targets.tools(name, node.key)):
            message = f"`{name}` is run by the provider, as part of a reply"
            problems.error(node.key, message, "remove it here")
        if node.value in ("real", "live"):
            rules[name] = Rule(node.value, [], node)
        elif node.value and isinstance(node.value, dict | list):
            stubs = [(_stub(item, name, targets), item) for item in items(node)]
            rules[name] = Rule("stub", stubs, node)
        else:
            close = nearest(as_text(node.value), ("real", "live"))
            hint = f"did you mean `{close}`?" if close else _FORMS
            place = node.key if node.value is None else node.place
            problems.error(place, f"`{name}` must be `real`, `live` or a stub", hint)
    return rules


def _stub(node: YamlNode, name: str, targets: Targets) -> StubSpec:
    problems, errors = targets.problems, targets.problems.errors
    spec = parse(StubSpec, node, problems) or StubSpec()
    if problems.errors == errors and (node / "returns").exists == (spec.fails is not None):
        problems.error(node.place, "a stub has either `returns` or `fails`", _FORMS)
    check_pattern(node / "with", targets.arguments(name), problems)
    return spec


class CaseStubs(Stubs):
    def __init__(
        self,
        plan: Plan,
        case: YamlNode,
        rules: dict[str, Rule],
        *,
        scripted: list[str],
        is_live: bool,
        source: RecordedRun | None,
        failures: Failures,
        owner: str = "this case",
    ) -> None:
        self._owner = owner
        self._case, self._rules, self._is_live = case, rules, is_live
        self._source, self._failures = source, failures
        # A server that is not reached has the tools that the case and the workflow name.
        steps = outline(plan)
        self._named = {*rules, *scripted, *(name for step in steps for name in step.tools)}
        self._named |= {step.detail or "" for step in steps if step.kind == "call"}

    def _runs(self, rule: Rule | None) -> bool:
        return bool(rule and (rule.kind == "real" or (rule.kind == "live" and self._is_live)))

    def replaces(self, tool: Tool, name: str) -> bool:
        """Whether a call of this name does not run. A binding's name stands for all its tools."""
        rule = self._rules.get(name) or self._rules.get(tool.name)
        return bool(rule and rule.kind == "stub") or not (tool.workflow or self._runs(rule))

    def is_reached(self, tool: Tool) -> bool:
        if tool.is_a_server and self._is_live:  # A live model needs real descriptions.
            return True
        rules = (r for name, r in self._rules.items() if f"{name}__".startswith(f"{tool.name}__"))
        return tool.workflow is not None or any(map(self._runs, rules))

    def definitions(self, tool: Tool) -> list[Definition] | None:
        if self.is_reached(tool):
            return None
        names = sorted(name for name in self._named if name.startswith(f"{tool.name}__"))
        if tool.kind == "function":
            return [Definition(tool.name, tool.spec.description or "A stub.", {"type": "object"})]
        return [Definition(name, "A stub.", {"type": "object"}) for name in names]

    def result(self, tool: Tool, call: ToolStarted) -> ToolResult | None:
        rule = self._rules.get(call.tool) or self._rules.get(tool.name)
        if rule and rule.kind == "stub":
            return self._stubbed(rule, call)
        if not self.replaces(tool, call.tool):
            return None
        if self._source and call.at.startswith("on_wait/"):  # Nothing is made from its result.
            return ToolResult(None)
        if self._source:
            return _recorded(self._source, tool, call)
        message = f"`{call.at}` calls `{call.tool}`, which {self._owner} neither stubs nor lets run"
        word = "live" if self._is_live else "real"
        hint = f"under `tools`, write `{call.tool}: {{returns: VALUE}}` or `{call.tool}: {word}`"
        place = (rule.node if rule else self._case / "tools").key
        raise self._failures.halt(place, message, f"with {shown(call.arguments)}", hint)

    def _stubbed(self, rule: Rule, call: ToolStarted) -> ToolResult:
        for stub, node in rule.stubs:
            if not stub.with_ or matches(node / "with", call.arguments):
                if stub.fails is not None:
                    raise ToolError(stub.fails)
                return ToolResult(stub.returns)
        message = f"no stub of `{call.tool}` matches the call at `{call.at}`"
        hint = "add one for these arguments, or a last one without `with`"
        raise self._failures.halt(rule.node.key, message, f"with {shown(call.arguments)}", hint)


def _recorded(source: RecordedRun, tool: Tool, call: ToolStarted) -> ToolResult:
    entry = source[call.at]
    earlier, result = entry.tool_started, entry.tool_finished
    if not (earlier and result):
        message = f"the recording has no result of `{call.tool}` here"
        raise source.differs(Difference(call.at, float("inf"), tool.node.key, message))
    before, now = ({"tool": made.tool, "arguments": made.arguments} for made in (earlier, call))
    if before != now:
        message, changes = "the tool call differs", diff(before, now)
        raise source.differs(Difference(call.at, earlier.seq, tool.node.key, message, changes))
    if result.outcome in UNKNOWN_OUTCOMES:
        raise ResultLost(as_text(result.output))
    if result.outcome != "ok":
        raise ToolError(as_text(result.output))
    return ToolResult(result.output, result.blocks)
