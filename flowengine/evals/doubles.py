"""What stands in for tools and people, as in a test file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from flowengine.compiler.plan import Plan, Tool
from flowengine.evals.spec import EvalSpec
from flowengine.fleet.copies import tool_texts
from flowengine.runs.launch import Setup
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Unreadable, read_text
from flowengine.testing.failures import Failures
from flowengine.testing.people import CaseHuman, Responses, read_responses
from flowengine.testing.spec import CaseSpec
from flowengine.testing.stubs import CaseStubs, read_rules
from flowengine.testing.targets import Targets
from flowengine.text import listed
from flowengine.trace.events import Decided, Waiting

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".php", ".ps1")


class Doubles:
    def __init__(
        self, root: YamlNode, spec: EvalSpec, plans: Sequence[Plan], problems: Diagnostics
    ) -> None:
        targets, self._root = Targets(plans[0], problems), root
        targets.bindings += [tool for plan in plans[1:] for tool in plan.used_tools]
        self._rules = read_rules(root / "tools", root / "tools", targets)
        self._responses = read_responses(CaseSpec(answers=spec.answers), root, targets)
        self.decides = bool(spec.approvals or spec.answers)
        #: A run under other doubles is another run.
        self.identity = [spec.tools, spec.approvals, spec.answers]
        named = {name.partition("__")[0] for name in self._rules} | self._rules.keys()
        tools = (tool for plan in plans for tool in _callable(plan) if not tool.workflow)
        if unnamed := {tool.name: None for tool in tools if tool.name not in named}:
            message = f"`tools` does not name {listed(unnamed)}, so a row that calls it scores 0"
            hint = "under `tools`, write `NAME: {returns: VALUE}` or `NAME: real`"
            problems.warn((root / "tools").key, message, hint)

    def setup(self, plan: Plan) -> Setup:
        """It has no stubs if every tool runs, so a person can go on with such a row."""
        stubs = self._stubs(plan)
        replaces = any(rule.kind == "stub" for rule in self._rules.values()) or any(
            stubs.replaces(tool, tool.name) for tool in _callable(plan)
        )
        return Setup(stubs=stubs if replaces else None, human=_Human(self._responses, stubs, plan))

    def tool_versions(self, plan: Plan) -> list[object]:
        """What no workflow file holds: what the model is told of each tool, and what runs."""
        stubs, found = self._stubs(plan), list[object]()
        for tool in _callable(plan):
            found += [(it.name, it.description, it.input_schema) for it in tool.definitions or ()]
            if stubs.is_reached(tool):
                found += [*tool_texts(tool, plan.files).values(), *_scripts(tool, plan.files)]
        return found

    def _stubs(self, plan: Plan) -> CaseStubs:
        return CaseStubs(
            plan,
            self._root,
            self._rules,
            scripted=[],
            is_live=True,
            source=None,
            failures=Failures(),
            owner="the evaluation",
        )


def _scripts(tool: Tool, files: Files) -> Iterator[str]:
    """Those that its command names. Any other file there may be one that the tool writes."""
    keys = tool.node / "mcp" if tool.is_a_server else tool.node
    words, cwd = (keys / "command").value, (keys / "cwd").value or "."
    beside = files.path(tool.file).parent
    for at, word in enumerate(map(str, words if isinstance(words, list) else ())):
        if word.endswith(_SCRIPT_SUFFIXES) or (at == 0 and "/" in word):
            for folder in dict.fromkeys([beside, beside / cwd, files.directory]):
                with suppress(Unreadable):
                    yield read_text(folder / word)


def _callable(plan: Plan) -> list[Tool]:
    """The provider runs the others, as part of a reply."""
    return [tool for tool in plan.used_tools if tool.kind != "server"]


class _Human(CaseHuman):
    def __init__(self, responses: Responses, stubs: CaseStubs, plan: Plan) -> None:
        super().__init__(responses, Failures())
        self._stubs, self._tools = stubs, plan.used_tools

    async def decide(self, waiting: Waiting) -> Decided | None:
        if waiting.kind != "in_doubt":
            return await super().decide(waiting)
        name = waiting.tool or ""
        tools = [tool for tool in self._tools if f"{name}__".startswith(f"{tool.name}__")]
        had_no_effect = tools and all(self._stubs.replaces(tool, name) for tool in tools)
        return Decided(verdict="rerun") if had_no_effect else None
