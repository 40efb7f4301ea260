"""An agent, from its own keys and those of the entry of `agents` that it starts from."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from flowengine.compiler.clouds import check_clouds
from flowengine.compiler.folder_choices import check_folder_choices
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Agent, Guard, Model, ToolUse
from flowengine.compiler.shapes import TEXT, Shape, shape_of
from flowengine.compiler.tool_sizes import check_tool_sizes
from flowengine.compiler.tools import find_tool
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.attachment import read_attachment
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Place, Unreadable
from flowengine.spec.workflow import AgentKeys, AgentSpec
from flowengine.templates import Joined, Template
from flowengine.values import Json

_SET_ELSEWHERE = {
    "model": "model",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "messages": "prompt",
    "input": "prompt",
    "system": "system",
    "instructions": "system",
    "tools": "tools",
    "betas": "betas",
    "output_format": "output",
}
_SET_BY_THE_ENGINE = ("stream", "stream_options", "thread", "n", "previous_response_id")
_SAMPLING = ("temperature", "top_p", "top_k")
_NO_SAMPLING = re.compile(r"claude-(opus-4-[78]|(opus|sonnet|haiku|fable|mythos)-5)")


Layer = tuple[AgentKeys, YamlNode]


class AgentDraft:
    def __init__(self, layers: Sequence[Layer], unit: CompilationUnit) -> None:
        """A later layer's keys win."""
        self.node = layers[-1][1]
        self.keys: Json = {name: field.default for name, field in AgentSpec.model_fields.items()}
        self.nodes: dict[str, YamlNode] = {}
        for spec, node in layers:
            for name in spec.model_fields_set & self.keys.keys():
                self.keys[name], self.nodes[name] = getattr(spec, name), node / name
        self.prompt, self.system = self._text("prompt", unit), self._text("system", unit)
        self.attach = [Template(path, node.place) for path, node in self.items("attach")]

    def items(self, key: str) -> Iterator[tuple[str, YamlNode]]:
        """The items of a list, which may have been written as a single string."""
        for at, item in enumerate(self.keys[key]):
            node = self.nodes[key]
            yield item, node / at if isinstance(node.value, list) else node

    def _text(self, key: str, unit: CompilationUnit) -> Template | None:
        value = self.keys[key]
        if value is None:
            return None
        node = self.nodes[key]
        if isinstance(value, list) and value:
            return Joined([_piece(key, child, unit) for child in node.children()], node.place)
        return _piece(key, node, unit)

    @property
    def templates(self) -> list[Template]:
        whole = filter(None, (self.prompt, self.system, *self.attach))
        return [part for template in whole for part in template.parts]

    def output(self, unit: CompilationUnit) -> tuple[Json | None, Shape]:
        if self.keys["output"] is None:
            return None, TEXT
        schema = unit.values.schema(self.keys["output"], self.nodes["output"])
        return schema, shape_of(schema)

    def compile(
        self,
        unit: CompilationUnit,
        names: Names,
        tools: list[ToolUse] | None,
        name: str | None,
        guards: Sequence[Guard],
    ) -> Agent | None:
        """None if it has no model. `tools` are by default those that it lists."""
        keys, nodes, problems = self.keys, self.nodes, unit.problems
        for template in self.templates:
            unit.values.check(template, names)
        if self.prompt and not self.prompt.source.strip():
            problems.error(nodes["prompt"].key, "the prompt is empty", "write the agent's task")
        self._warn_of_typos(unit)
        if tools is None:
            found = (find_tool(tool, node, unit) for tool, node in self.items("tools"))
            tools = list(dict.fromkeys(use for use in found if use))
        for tool, _ in tools:
            if tool.workflow:
                check_folder_choices(tool.workflow, "a model", tool.pinned, problems)
        output = self.output(unit)[0]
        models = unit.model(None if keys["model"] in (None, "") else nodes["model"], self.node)
        self._check_attachments(unit, models[0].name if models else "")
        if keys["params"]:
            _check_params(keys, nodes["params"], models, problems)
            if "context" in nodes and _server_manages_context(keys["params"]):
                message = "`context` has no effect, since `params` leave that to the server"
                problems.warn(nodes["context"].key, message, "remove one of them")
        if not models:
            return None
        agent = Agent(
            models=models,
            prompt=self.prompt,
            system=self.system,
            tools=tools,
            max_tokens=keys["max_tokens"],
            output=output,
            attach=self.attach,
            cache=keys["cache"],
            betas=keys["betas"],
            params=keys["params"],
            context=None if _server_manages_context(keys["params"]) else keys["context"],
            file=unit.file,
            nodes={**nodes, "": self.node},
            name=name,
            description=keys["description"],
            guards=guards,
        )
        unit.agents.append(agent)
        check_tool_sizes(agent, problems)
        _check_fallbacks(agent, problems)
        check_clouds(agent, problems)
        return agent

    def _warn_of_typos(self, unit: CompilationUnit) -> None:
        for key in self.nodes.keys() & {"params", "output", "betas", "context"}:
            unit.values.warn_of_markup(self.nodes[key], key)
        for template in (
            part for text in (self.prompt, self.system) if text for part in text.parts
        ):
            if re.fullmatch(r"[\w./-]+\.(md|txt|j2|jinja)", template.source):
                message = "this is sent as it is, and no file is read"
                unit.problems.warn(template.place, message, f"write `{{file: {template.source}}}`")

    def _check_attachments(self, unit: CompilationUnit, model: str) -> None:
        files = unit.files
        if files.is_recorded(unit.file):  # The trace holds the attachments; the files may be gone.
            return
        for template in self.attach:
            if not template.is_literal:
                continue
            name = files.beside(unit.file_of(template.place), template.source)
            if not files.path(name).is_file():
                hint = files.hint_for_missing(name) or "a path is relative to the file it is in"
                unit.problems.error(template.place, f"there is no file `{name}` to attach", hint)
                continue
            try:
                read_attachment(files.path(name), model)
            except Unreadable as cause:
                unit.problems.error(template.place, f"cannot attach `{name}`: {cause}")


def _piece(key: str, node: YamlNode, unit: CompilationUnit) -> Template:
    value = node.value
    if not isinstance(value, dict | list | None):
        return Template(value if isinstance(value, str) else str(node.parsed.written), node.place)
    if isinstance(value, dict) and list(value) == ["file"]:
        if source := unit.read(node / "file"):
            return Template(source.text, Place(source, 0, len(source.text)))
    else:
        hint = "quote text that begins with `{` or `[`, or holds `: `"
        message = f"`{key}` must be text or `{{file: PATH}}`, or a list of those"
        unit.problems.error(node.place, message, hint)
    return Template("?", node.place)


def _check_fallbacks(agent: Agent, problems: Diagnostics) -> None:
    for model in agent.models:
        if model.protocol == agent.model.protocol:
            continue
        if agent.params:
            message = f"`params` are not sent to {model.name}, whose API is not that of the first"
            problems.warn(agent.nodes["params"].key, message, "check that it can do without them")
        for tool, _ in agent.tools:
            if tool.kind == "server":
                message = f"{model.name} cannot take over, since its API has no `{tool.name}`"
                problems.error(model.place, message, "fall back to a model of the same API")


def _server_manages_context(params: Json) -> bool:
    is_given = any(params.get(name) for name in ("context_management", "compaction", "transforms"))
    return is_given or params.get("truncation") == "auto"


def _refuses_sampling(model: Model) -> bool:
    """A cloud's id has a prefix. So may a gateway's, but that may drop what a model refuses."""
    api = model.provider.api if model.provider else model.route.provider
    find = _NO_SAMPLING.search if api in ("bedrock", "vertex") else _NO_SAMPLING.match
    return bool(find(model.route.model))


def _check_params(keys: Json, node: YamlNode, models: list[Model], problems: Diagnostics) -> None:
    params, alike = keys["params"], [m for m in models if m.protocol == models[0].protocol]
    model = next((model for model in alike if _refuses_sampling(model)), None)

    def inner(name: str, key: str) -> Any:
        return params[name].get(key) if isinstance(params.get(name), dict) else None

    for name in params:
        place = (node / name).key
        if name in _SET_ELSEWHERE:
            hint = f"use the key `{_SET_ELSEWHERE[name]}` beside `params`"
            problems.error(place, f"`params` cannot set `{name}`", hint)
        elif name in _SET_BY_THE_ENGINE:
            problems.error(place, f"`params` cannot set `{name}`: the engine does", "remove it")
        elif name == "output_config" and not isinstance(params[name], dict):
            problems.error(place, "`output_config` must be a mapping", "such as `{effort: low}`")
        elif name in _SAMPLING and model:
            problems.error(place, f"{model.name} refuses `{name}`", "remove it")
    if inner("output_config", "format") and keys["output"] is not None:
        place = (node / "output_config" / "format").key
        problems.error(place, "`output` sets `output_config.format`", "remove one of them")
    if inner("tool_choice", "type") in ("any", "tool") or params.get("tool_choice") == "required":
        message = "a forced `tool_choice` lets no agent finish, and current models refuse it"
        problems.error((node / "tool_choice").key, message, "use `output`, or a `call` step")
    thinking = inner("thinking", "budget_tokens")
    place = (node / "thinking" / "budget_tokens").place
    if not isinstance(thinking, int | None):
        problems.error(place, "`budget_tokens` must be a whole number", "write digits alone")
    elif thinking and thinking >= keys["max_tokens"]:
        message = f"thinking spends `max_tokens`, which is only {keys['max_tokens']}"
        problems.error(place, message, "raise `max_tokens` above it")
