"""An agent as a part, once its entry of `agents`, its step and its file have given their keys."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flowengine.compiler.plan import Agent, Guard, Model
from flowengine.diff import code
from flowengine.diff.decisions import rule
from flowengine.diff.expressions import meaning
from flowengine.diff.keys import entries_of, key_of, keys_at, keys_of
from flowengine.diff.parts import Key, Part
from flowengine.diff.schemas import in_order
from flowengine.diff.versions import TreeFiles
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import keys_of as spec_keys
from flowengine.spec.providers import PriceSpec, ProviderSpec
from flowengine.spec.workflow import AgentSpec, Context, GuardSpec
from flowengine.templates import Template
from flowengine.text import one_line
from flowengine.values import as_text

#: The nodes of `providers` and `prices` that an agent's file sees, by section and name.
Declared = Mapping[tuple[str, str], YamlNode]


def describe_agent(part: Part, agent: Agent, declared: Declared, files: TreeFiles) -> None:
    """Gives `part` the keys and parts of the agent."""

    def node_of(name: str) -> YamlNode:
        return agent.nodes.get(name) or agent.nodes[""] / name

    attached = {path: _attached(path, agent, files) for path in agent.attach}
    values = {
        "description": agent.description,
        "model": ", ".join(model.name for model in agent.models),
        "tools": frozenset(only or tool.name for tool, only in agent.tools),
        "handoffs": frozenset(agent.handoffs),
        "max_tokens": agent.max_tokens,
        "output": in_order(agent.output),
        "attach": list(attached.values()),
        "cache": agent.cache,
        "betas": agent.betas,
    }
    apart = ("prompt", "system", "params", "context", "guards", "stop")
    for name in (name for name in spec_keys(AgentSpec) if name not in apart):
        value = values.get(name, node_of(name).value)
        part.keys[name] = key_of(AgentSpec, name, value, node_of(name))
    part.keys["model"] = part.keys["model"]._replace(place=agent.model.place)
    for name, template in (("system", agent.system), ("prompt", agent.prompt)):
        if template:
            text = "\n\n".join(piece.source.strip("\n") for piece in template.parts)
            places = tuple(piece.place for piece in template.parts)
            part.keys[name] = Key(text, node_of(name).key, rule(AgentSpec, name), places)
    part.keys |= entries_of(AgentSpec, "params", agent.params, node_of("params"))
    context = keys_of(agent.context or Context(), node_of("context"))
    part.keys |= {f"context.{name}": key for name, key in context.items()}
    part.grants = part.grants or bool(agent.tools or agent.attach)
    for guard in agent.guards:
        condition = (guard.node / "block_when").value
        called = guard.use.only or guard.use.tool.name if guard.use else ""
        found = _guard(guard, called or as_text(condition))
        found.decides = part.decides
        part.add(found, guard.stage, called, repr(meaning(condition)))
    for model in agent.models:
        for found in (*_provider(model, declared), _price(model, declared)):
            part.add(found, found.label)
    for path, name in attached.items():
        if path.is_literal and (file := code.file_part(files, files.path(name), is_code=False)):
            file.is_implied = True
            part.add(file, name)


def _attached(path: Template, agent: Agent, files: TreeFiles) -> str:
    if path.source.startswith("{"):
        return path.source
    return files.beside(files.written_in(path.place, agent.file), path.source)


def _guard(guard: Guard, name: str) -> Part:
    keys = keys_at(GuardSpec, guard.node)
    label = f"the {guard.stage} guard `{one_line(name, 60)}`"
    uses = frozenset([f"tool {guard.use.tool.id}"] if guard.use else [])
    return Part("guard", label, guard.node.key, keys, restricts=True, uses=uses)


def _provider(model: Model, declared: Declared) -> Iterator[Part]:
    name = model.route.provider
    label = f"the provider `{name}`"
    if model.route.model.startswith("arn:"):
        label += f" at `{model.route.model}`"
    elif profile := re.match(r"([a-z-]+)\.anthropic\.", model.route.model):
        label += f" in `{profile[1]}`"  # Bedrock's prefix says where a request may be served.
    part = Part("provider", label, model.place, uses=frozenset([label]))
    if model.provider and (node := declared.get(("providers", name))):
        part.keys, part.place = keys_at(ProviderSpec, node), node.key
    elif name == "local":  # Nothing leaves the machine.
        return
    yield part


def _price(model: Model, declared: Declared) -> Part:
    part = Part("price", f"the price of `{model.name}`", model.place, is_implied=True)
    node = declared.get(("prices", model.name)) or declared.get(("prices", model.route.model))
    listed = replace(model, own_price=None).price
    for name in spec_keys(PriceSpec) if model.price else ():
        rate, usual = (p and getattr(p.tiers[0][1], name) for p in (model.price, listed))
        place = (node / name).key if node and model.own_price else model.place
        part.keys[name] = Key(round(rate or 0, 9), place, rule(PriceSpec, name))
        if usual and (rate or 0) < usual - 1e-9:  # Budgets would count less than is billed.
            part.place, part.grants = place, True
    return part
