"""The agents of one conversation: the first, and all that it may be handed to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from flowengine.compiler.agents import AgentDraft, Layer
from flowengine.compiler.hooks import compile_guards, guards_in
from flowengine.compiler.names import Names
from flowengine.compiler.plan import TRANSFER, Agent, ToolUse
from flowengine.compiler.shapes import Shape
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.nodes import YamlNode
from flowengine.templates import Template
from flowengine.values import Json

_MAX_NAME = 64 - len(TRANSFER)
_OF_THE_FIRST = {"prompt", "attach"}


class _Member(NamedTuple):
    draft: AgentDraft
    guarded_by: list[Layer]


def _without(layer: Layer, keys: set[str]) -> Layer:
    """A copy in which these keys count as left out."""
    spec = layer[0].model_copy()
    spec.model_fields_set.difference_update(keys)
    return spec, layer[1]


def tools_named_from(name: str, unit: CompilationUnit) -> Iterator[str]:
    """The tools that a conversation may call if it starts with this entry of `agents`."""
    due = [name]
    for found in due:
        if entry := unit.named_agents.get(found):
            spec, node = entry
            due += [other for other in spec.handoffs if other not in due]
            yield from spec.tools
            yield from (guard.call for _, guard, _ in guards_in(spec.guards, node) if guard.call)


class TeamDraft:
    def __init__(
        self, name: str | None, own: Layer | None, unit: CompilationUnit, is_shared: bool = False
    ) -> None:
        """`name` is the first agent's entry, and `own` its step or the top of its file.

        The keys of `own` win over the entry's. If it `is_shared`, they are every agent's defaults.
        """
        self._own = [own] if own else []
        self._shared = [_without(own, {*_OF_THE_FIRST, "description"})] if own and is_shared else []
        entry = unit.named_agents.get(name or "")
        named: list[Layer] = [entry] if entry else []
        layers = [*named, *self._own]
        if own and is_shared:
            others = own[0].model_fields_set - _OF_THE_FIRST
            layers = [*self._shared, *named, _without(own, others)]
        self.first = AgentDraft(layers, unit)
        self._members = {name: _Member(self.first, [*self._own, *named])}
        due = [self.first]
        for draft in due:
            for target, node in draft.items("handoffs"):
                if target not in self._members and (found := self._target(target, node, unit)):
                    self._members[target] = found
                    due.append(found.draft)

    def _target(self, name: str, node: YamlNode, unit: CompilationUnit) -> _Member | None:
        if (entry := unit.named_agent(name, node)) is None:
            return None
        if entry[0].stop:
            message = f"`{name}` takes over a conversation, whose limits are those of its start"
            hint = "move `stop` to the top of the file, or to the step"
            unit.problems.error((entry[1] / "stop").key, message, hint)
        draft = AgentDraft([*self._shared, _without(entry, _OF_THE_FIRST)], unit)
        return _Member(draft, [*self._own, entry])

    @property
    def templates(self) -> Iterator[Template]:
        for draft, layers in self._members.values():
            yield from draft.templates
            for spec, node in layers:
                for _, _, guard in guards_in(spec.guards, node / "guards"):
                    for key in ("block_when", "reply"):
                        yield from templates_of(guard / key)

    def compile(
        self, unit: CompilationUnit, names: Names, tools: list[ToolUse] | None = None
    ) -> tuple[Agent | None, Shape]:
        """The first agent, unless one has no model, and the shape of the answer."""
        output, shape = self.first.output(unit)
        agents: dict[str | None, Agent] = {}
        has_handoffs = len(self._members) > 1
        for name, (draft, layers) in self._members.items():
            is_first = draft is self.first
            if not is_first:
                self._share_output(draft, output, unit)
            guards = [
                guard
                for spec, node in layers
                for guard in compile_guards(spec.guards, node / "guards", output, unit, names)
            ]
            given, shown = tools if is_first else None, name if has_handoffs else None
            if agent := draft.compile(unit, names, given, shown, guards):
                agents[name] = agent
        if len(agents) < len(self._members):
            return None, shape
        for name, agent in agents.items():
            for target, node in self._members[name].draft.items("handoffs"):
                if target in agents:
                    _check_handoff(agent, agents[target], target, node, unit)
                    agent.handoffs[target] = agents[target]
        return next(iter(agents.values())), shape

    def _share_output(self, draft: AgentDraft, output: Json | None, unit: CompilationUnit) -> None:
        if draft.keys["output"] is None and output is not None:
            draft.keys["output"] = self.first.keys["output"]
            draft.nodes["output"] = self.first.nodes["output"]
        elif draft.output(unit)[0] != output:
            message = (
                "any agent of a conversation may answer, so all have the `output` of the first"
            )
            hint = "give it to the first agent alone"
            unit.problems.error(draft.nodes["output"].key, message, hint)


def templates_of(node: YamlNode) -> Iterator[Template]:
    if isinstance(node.value, str):
        yield Template(node.value, node.place)
    for child in node.children():
        yield from templates_of(child)


def _check_handoff(
    agent: Agent, target: Agent, name: str, node: YamlNode, unit: CompilationUnit
) -> None:
    problems = unit.problems
    if target is agent:
        problems.error(node.place, f"`{name}` hands off to itself", "remove it from `handoffs`")
    elif not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_MAX_NAME}}}", name):
        hint = f"name the agent with up to {_MAX_NAME} ASCII letters, digits, `_` and `-`"
        problems.error(node.place, f"the APIs refuse `{TRANSFER}{name}` as a tool's name", hint)
    elif any(use.tool.name == TRANSFER + name for use in agent.tools):
        message = f"this gives the tool `{TRANSFER}{name}`, and the agent has one of that name"
        problems.error(node.place, message, "rename that tool")
    elif not target.description:
        message = f"`{name}` has no description, so a model cannot tell when to hand off to it"
        problems.warn(node.place, message, "add `description` to its entry of `agents`")
