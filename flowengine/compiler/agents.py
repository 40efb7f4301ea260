"""An agent, from its own keys and those of the entry of `agents` that it starts from."""

import re
from collections.abc import Mapping
from typing import Any

from flowengine.compiler.names import Names
from flowengine.compiler.plan import Agent, Model, ToolUse
from flowengine.compiler.tools import find_tool
from flowengine.compiler.unit import FileContext
from flowengine.spec.attachment import read_attachment
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Spot
from flowengine.spec.source import Place, Unreadable
from flowengine.spec.workflow import AgentKeys, AgentSpec
from flowengine.templates import Template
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


class AgentDraft:
    def __init__(self, layers: list[tuple[AgentKeys, Spot]], context: FileContext) -> None:
        """A later layer's keys win."""
        self.spot = layers[-1][1]
        self.keys: dict[str, Any] = {
            name: field.default for name, field in AgentSpec.model_fields.items()
        }
        self.spots: dict[str, Spot] = {}
        for spec, spot in layers:
            for name in spec.model_fields_set & self.keys.keys():
                self.keys[name], self.spots[name] = getattr(spec, name), spot / name
        self.prompt, self.system = self._text("prompt", context), self._text("system", context)
        self.attach = [
            Template(path, _element(self.spots["attach"], at).place)
            for at, path in enumerate(self.keys["attach"])
        ]

    def _text(self, key: str, context: FileContext) -> Template | None:
        value = self.keys[key]
        if value is None:
            return None
        spot = self.spots[key]
        if not isinstance(value, dict | list):
            return Template(value if isinstance(value, str) else str(spot.node.written), spot.place)
        if isinstance(value, dict) and list(value) == ["file"]:
            if source := context.read(spot / "file"):
                return Template(source.text, Place(source, 0, len(source.text)))
        else:
            mend = "quote text that begins with `{` or `[`, or holds `: `"
            context.faults.error(spot.place, f"`{key}` must be text or `{{file: PATH}}`", mend)
        return Template("?", spot.place)

    @property
    def templates(self) -> list[Template]:
        return [template for template in (self.prompt, self.system, *self.attach) if template]

    def compile(
        self, context: FileContext, names: Names, tools: list[ToolUse] | None = None
    ) -> tuple[Agent | None, Json | None]:
        """The agent, unless it has no model, and the schema of its output."""
        keys, spots, faults = self.keys, self.spots, context.faults
        for template in self.templates:
            context.values.check(template, names)
        if self.prompt and not self.prompt.source.strip():
            faults.error(
                spots["prompt"].key, "the prompt is empty", "write what the agent is to do"
            )
        self._check_attachments(context)
        self._warn_of_slips(context)
        if tools is None:
            found = (
                find_tool(name, _element(spots["tools"], at), context)
                for at, name in enumerate(keys["tools"])
            )
            tools = list(dict.fromkeys(use for use in found if use))
        output = keys["output"]
        if output is not None:
            output = context.values.schema(output, spots["output"])
        model = context.model(spots["model"] if keys["model"] else None, self.spot)
        if keys["params"]:
            _check_params(keys, spots["params"], model, faults)
        if model is None:
            return None, output
        agent = Agent(
            model=model,
            prompt=self.prompt,
            system=self.system,
            tools=tools,
            max_tokens=keys["max_tokens"],
            output=output,
            attach=self.attach,
            cache=keys["cache"],
            betas=keys["betas"],
            params=keys["params"],
            file=context.file,
            spots={**spots, "": self.spot},
        )
        context.agents.append(agent)
        return agent, output

    def _warn_of_slips(self, context: FileContext) -> None:
        for key in self.spots.keys() & {"params", "output", "betas"}:
            context.values.warn_of_markup(self.spots[key], key)
        for template in filter(None, (self.prompt, self.system)):
            if re.fullmatch(r"[\w./-]+\.(md|txt|j2|jinja)", template.source):
                message = "this is sent as it is, and no file is read"
                context.faults.warn(template.place, message, f"write `{{file: {template.source}}}`")

    def _check_attachments(self, context: FileContext) -> None:
        files = context.files
        # A trace holds what its run attached, so the files may be gone.
        for template in () if files.is_recorded(context.file) else self.attach:
            name = files.beside(context.file, template.source)
            if not template.is_literal:
                continue
            if not files.path(name).is_file():
                mend = files.mend_for_missing(name) or "a path is relative to the file it is in"
                context.faults.error(template.place, f"there is no file `{name}` to attach", mend)
                continue
            try:
                read_attachment(files.path(name))
            except Unreadable as cause:
                context.faults.error(template.place, f"cannot attach `{name}`: {cause}")


def _element(spot: Spot, at: int) -> Spot:
    """An item of a list that may have been written as its one item."""
    return spot / at if isinstance(spot.value, list) else spot


def _check_params(
    keys: Mapping[str, Any], spot: Spot, model: Model | None, faults: Diagnostics
) -> None:
    params = keys["params"]

    def inner(name: str, key: str) -> Any:
        return params[name].get(key) if isinstance(params.get(name), dict) else None

    for name in params:
        place = (spot / name).key
        if name in _SET_ELSEWHERE:
            mend = f"use the key `{_SET_ELSEWHERE[name]}` beside `params`"
            faults.error(place, f"`params` cannot set `{name}`", mend)
        elif name in _SET_BY_THE_ENGINE:
            faults.error(place, f"`params` cannot set `{name}`: the engine does", "remove it")
        elif name == "output_config" and not isinstance(params[name], dict):
            faults.error(place, "`output_config` must be a mapping", "such as `{effort: low}`")
        elif name in _SAMPLING and model and _NO_SAMPLING.match(model.route.model):
            faults.error(place, f"{model.name} refuses `{name}`", "remove it")
    if inner("output_config", "format") and keys["output"] is not None:
        place = (spot / "output_config" / "format").key
        faults.error(place, "`output` sets `output_config.format`", "remove one of them")
    if inner("tool_choice", "type") in ("any", "tool") or params.get("tool_choice") == "required":
        message = "a forced `tool_choice` lets no agent finish, and current models refuse it"
        faults.error((spot / "tool_choice").key, message, "use `output`, or a `call` step")
    thinking = inner("thinking", "budget_tokens")
    place = (spot / "thinking" / "budget_tokens").place
    if not isinstance(thinking, int | None):
        faults.error(place, "`budget_tokens` must be a whole number", "write digits alone")
    elif thinking and thinking >= keys["max_tokens"]:
        message = f"thinking spends `max_tokens`, which is only {keys['max_tokens']}"
        faults.error(place, message, "raise `max_tokens` above it")
