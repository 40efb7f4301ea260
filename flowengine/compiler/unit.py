"""What the parts of the compiler share while they work on one file."""

import keyword
import re
from collections.abc import Callable
from dataclasses import field

from flowengine.compiler.plan import Agent, Limit, Limits, Model, Tool, Workflow
from flowengine.compiler.schema_files import SchemaFiles
from flowengine.compiler.values import Values
from flowengine.records import record
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Place, Source, Unreadable
from flowengine.spec.workflow import AgentSpec, Stop
from flowengine.text import nearest, suggest

STOP_REASONS = (
    "end_turn", "stop_sequence", "tool_use", "pause_turn", "max_tokens", "refusal", "compaction",
    "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout",
)  # fmt: skip
_OPENAI_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


@record()
class CompilationUnit:
    file: str
    is_root: bool
    files: Files
    problems: Diagnostics
    values: Values
    load: Callable[[YamlNode], Workflow | None]  # the sub-workflow whose path the node holds
    #: The entry of `agents` that the node names, as a workflow.
    load_agent: Callable[[YamlNode], Workflow | None]
    model: Callable[[YamlNode | None, YamlNode], list[Model]]  # by an agent's `model` key
    agents: list[Agent]  # of all files, as is `used_tools`
    used_tools: dict[Tool, None]
    tools: dict[str, Tool | None] = field(default_factory=dict)  # None: invalid, and reported
    named_agents: dict[str, tuple[AgentSpec, YamlNode] | None] = field(default_factory=dict)
    #: Imported, and named by nothing but another import's tool or agent.
    implied_tools: set[str] = field(default_factory=set)
    used_agents: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # The path of a schema's file is relative to this one.
        self.values = Values(self.problems, SchemaFiles(self.files, self.problems, (self.file,)))

    def file_of(self, place: Place) -> str:
        return self.files.written_in(place, self.file)

    def read(self, node: YamlNode) -> Source | None:
        """Read the file whose path `node` holds."""
        name = self.files.beside(self.file_of(node.place), str(node.value))
        try:
            return self.files.read(name)
        except Unreadable as cause:
            hint = self.files.hint_for_missing(name) or "a path is relative to the file it is in"
            self.problems.error(node.place, f"cannot read `{name}`: {cause}", hint)
            return None

    def named_agent(self, name: str, node: YamlNode) -> tuple[AgentSpec, YamlNode] | None:
        """The entry of `agents` that `node` names. None if that is reported as wrong."""
        known = self.named_agents
        if name not in known:
            hint = suggest(name, known, "agents") if known else "declare it under `agents`"
            self.problems.error(node.place, f"unknown agent `{name}`", hint)
        self.used_agents.add(name)
        return known.get(name)

    def check_identifier(self, name: str, node: YamlNode, noun: str) -> None:
        if not re.fullmatch(r"[^\W\d]\w*", name):
            better = re.sub(r"\W+", "_", name).strip("_") or noun
            better = f"{noun}_{better}" if better[0].isdigit() else better
            message = f"no template could refer to the {noun} `{name}`: it is not an identifier"
            self.problems.error(node.key, message, f"use `{better}`")
        elif noun == "variable" and keyword.iskeyword(name):
            self.problems.error(node.place, f"`{name}` is a keyword", "choose another name")

    def setting(self, node: YamlNode) -> str:
        return node.dotted if self.is_root else f"{self.file}:{node.dotted}"

    def limits(self, stop: Stop | None, node: YamlNode) -> Limits:
        """Only the keys that the file sets."""
        given = sorted(stop.model_fields_set) if stop else []
        if stop and "allowed_stop_reasons" in given:
            self._check_reasons(stop.allowed_stop_reasons, node / "allowed_stop_reasons")
        return {
            key: Limit(getattr(stop, key), (node / key).key, self.setting(node / key))
            for key in given
        }

    def _check_reasons(self, reasons: list[str], node: YamlNode) -> None:
        for at, reason in enumerate(reasons):
            if reason in STOP_REASONS:
                continue
            place = (node / at).place
            if close := _OPENAI_REASONS.get(reason) or nearest(reason, STOP_REASONS, cutoff=0.75):
                hint = f"did you mean `{close}`?"
                self.problems.error(place, f"unknown stop reason `{reason}`", hint)
            else:
                message = f"`{reason}` is not a stop reason that this flowengine knows"
                self.problems.warn(place, message, "keep it if the API has added it")
        if not set(reasons) - {"tool_use", "pause_turn"}:
            self.problems.warn(node.place, "no reply can complete this agent", "add `end_turn`")
