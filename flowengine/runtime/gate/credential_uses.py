"""Which variables fill a credential: in a setting, or by way of a step's or a tool's `with`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from flowengine.compiler.plan import Call, Graph, Group, Plan, SubWorkflow, Tool, Workflow
from flowengine.providers.routes import AWS_KEY_VARIABLES
from flowengine.runtime.gate.input_fields import overlap
from flowengine.spec.credentials import LOGIN, Setting, settings_in
from flowengine.spec.nodes import YamlNode
from flowengine.values import as_text, texts_in

EXPRESSION = re.compile(r"\{\{[^{}]*\}\}")
_FIELD = r"""(?:\.\w+|\[\\?['"]\w+\\?['"]\]|\[\d+\])"""
_READ = re.compile(
    rf"""\b(env|inputs|secrets|args)(?:\.|\[\\?['"])(\w+)(?:\\?['"]\])?({_FIELD}*)"""
)
_VARIABLE = rf"\{{\{{\s*(?:env|inputs){_FIELD}+\s*"
_FILTERED = re.compile(rf"{_VARIABLE}(?:[|.\[]|\}}\}})")
_UNCHANGED = re.compile(rf"""{_VARIABLE}(?:\|\s*(?:default|d)\((?:'[^']*'|"[^"]*")\)\s*)?\}}\}}""")
_CHECKS_OF_TEXT = {"pattern", "format", "minLength", "maxLength", "enum", "const"}


class Variable(NamedTuple):
    space: str  # env, inputs or secrets
    name: str  # with the fields that are read of an input, as in `account.token`


class Use(NamedTuple):
    setting: Setting
    node: YamlNode
    reads: list[Variable]
    secret_reads: list[Variable]  # those that fill a credential


class _Passing(NamedTuple):
    """A `with`. It gives a tool its arguments, or a workflow its inputs."""

    within: Workflow
    node: YamlNode
    to: Tool | Workflow


def reads_in(text: str) -> list[Variable]:
    reads = []
    for space, name, fields in _READ.findall(text) if "{" in text else ():
        path = [name, *re.findall(r"\w+", fields)] if space == "inputs" else [name]
        reads.append(Variable(space, ".".join(path)))
    return reads


def _secret_reads(setting: Setting, workflow: Workflow) -> Iterator[Variable]:
    keys = (read for read in reads_in(setting.text) if read.name in AWS_KEY_VARIABLES)
    yield from (key for key in keys if key.space == "env")
    passwords = [login[2] for login in LOGIN.finditer(setting.text)]
    for text in [setting.text] if setting.is_credential else passwords:
        reads = reads_in(text)
        for name in [name for space, name in reads if space == "args"]:
            reads += reads_in(as_text(workflow.node.down((*setting.path[:2], "with", name)).value))
        # Beside a listed secret, the others only choose it or name its user.
        if all(space != "secrets" for space, _ in reads):
            yield from reads


def _receiver(tool: Tool) -> Tool | Workflow:
    return tool.workflow or tool


def _passings_in(graph: Graph, workflow: Workflow) -> Iterator[_Passing]:
    for step in graph.steps:
        if isinstance(action := step.action, Group):
            yield from _passings_in(action.graph, workflow)
        elif isinstance(action, Call):
            yield _Passing(workflow, step.node / "with", _receiver(action.use.tool))
        elif isinstance(action, SubWorkflow):
            yield _Passing(workflow, step.node / "with", action.workflow)


def _passings(workflow: Workflow) -> Iterator[_Passing]:
    yield from _passings_in(workflow.graph, workflow)
    if on_wait := workflow.on_wait:
        yield _Passing(workflow, on_wait.node / "with", _receiver(on_wait.call.use.tool))
    for tool in workflow.tools.values():
        if tool.workflow:
            yield _Passing(workflow, tool.node / "with", tool.workflow)


def _reads_outside_tools(plan: Plan, workflow: Workflow) -> Counter[Variable]:
    entries = workflow.node.value.items()
    rest = [v for k, v in entries if k not in ("tools", "providers") and not k.startswith("x-")]
    agents = (agent for agent in plan.agents if agent.file == workflow.file)
    prompts = [text.source for agent in agents for text in (agent.prompt, agent.system) if text]
    return Counter(reads_in(as_text([rest, prompts])))


class CredentialUses:
    """Steps see a placeholder for such a variable. They may pass it on, and do nothing else."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.uses: list[Use] = []
        #: The run's variables that an argument of a tool, or an input of a sub-workflow, is given.
        self.passed: dict[Tool | Workflow, dict[str, set[Variable]]] = defaultdict(dict)
        self._passed_on: dict[Workflow, Counter[Variable]] = defaultdict(Counter)
        #: Those for which a placeholder would not do, since a filter or a schema looks at it.
        self._examined: set[Variable] = set()
        for workflow in plan.workflows:
            for setting in settings_in(workflow.node.value):
                self._add(setting, workflow)

    def _is_the_runs(self, variable: Variable, workflow: Workflow) -> bool:
        is_root = workflow is self._plan.root
        return variable.space in ("env", "secrets") or (variable.space == "inputs" and is_root)

    def _add(self, setting: Setting, workflow: Workflow) -> None:
        reads = reads_in(setting.text)
        if not (reads or setting.is_credential or "@" in setting.text):
            return
        tool = workflow.tools.get(str(setting.path[1])) if setting.path[0] == "tools" else None
        secret_reads: list[Variable] = []
        for read in _secret_reads(setting, workflow):
            if self._is_the_runs(read, workflow):
                secret_reads.append(read)
            elif receiver := workflow if read.space == "inputs" else tool:
                secret_reads += sorted(self._sources(receiver, read.name))
        own = [read for read in reads if self._is_the_runs(read, workflow)]
        self.uses.append(Use(setting, workflow.node.down(setting.path), own, secret_reads))

    def _sources(self, receiver: Tool | Workflow, name: str) -> set[Variable]:
        if name not in self.passed[receiver]:
            found = self.passed[receiver][name] = set()
            for within, node, to in (p for flow in self._plan.workflows for p in _passings(flow)):
                if to is receiver:
                    found |= self._sources_in(node, name, within)
            schema = receiver.inputs.get(name, {}) if isinstance(receiver, Workflow) else {}
            if schema.keys() & _CHECKS_OF_TEXT:
                self._examined |= found
        return self.passed[receiver][name]

    def _sources_in(self, passing: YamlNode, name: str, within: Workflow) -> set[Variable]:
        value, fields = passing.value, name.split(".")
        while fields and isinstance(value, dict):
            value = value.get(fields.pop(0))
        found: set[Variable] = set()
        for text in texts_in(value):
            for expression in EXPRESSION.findall(text):
                found |= self._sources_of(expression, within, passing.path[0] != "tools")
        if "." in name or not isinstance(value, str):  # Inside an object, no placeholder is undone.
            found = {Variable(space, ".".join([outer, *fields])) for space, outer in found}
            self._examined |= found
        return found

    def _sources_of(self, expression: str, within: Workflow, is_a_steps: bool) -> set[Variable]:
        """An input that comes later in an expression is more likely to choose than to be one."""
        reads = {read for read in reads_in(expression) if read.space == "env"}
        if _FILTERED.match(expression):
            reads.update(reads_in(expression)[:1])
        found: set[Variable] = set()
        for read in reads:
            found |= {read} if self._is_the_runs(read, within) else self._sources(within, read.name)
        if not _UNCHANGED.fullmatch(expression):
            self._examined |= found
        elif is_a_steps:
            self._passed_on[within].update(reads)
        return found

    def is_read_by_steps(self, text: Variable) -> bool:
        """Whether anything but `tools` and `providers` needs it, or the object around it."""
        passed = (read for names in self.passed.values() for to in names.values() for read in to)
        reads = self._read_by_steps | {read for read in passed if read != text}
        return any(space == text.space and overlap(text.name, name) for space, name in reads)

    @cached_property
    def _read_by_steps(self) -> set[Variable]:
        found = set(self._examined)
        for workflow in self._plan.workflows:
            for read in _reads_outside_tools(self._plan, workflow) - self._passed_on[workflow]:
                if self._is_the_runs(read, workflow):
                    found.add(read)
                elif read.space == "inputs":
                    found |= self.passed.get(workflow, {}).get(read.name.partition(".")[0], set())
        return found


@lru_cache(maxsize=64)
def credential_uses(plan: Plan) -> CredentialUses:
    return CredentialUses(plan)
