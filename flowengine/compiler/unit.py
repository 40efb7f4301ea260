"""What the parts of the compiler share while they work on one file."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from flowengine.compiler.plan import Agent, Limit, Limits, Model, Tool, Workflow
from flowengine.compiler.values import Values
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Spot
from flowengine.spec.source import Files, Source, Unreadable
from flowengine.spec.workflow import AgentSpec, Stop
from flowengine.text import nearest

STOP_REASONS = (
    "end_turn", "stop_sequence", "tool_use", "pause_turn", "max_tokens", "refusal", "compaction",
    "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout",
)  # fmt: skip
_OPENAI_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


@dataclass
class FileContext:
    file: str
    is_root: bool
    files: Files
    faults: Diagnostics
    values: Values
    load: Callable[[Spot], Workflow | None]  # the sub-workflow whose path stands there
    model: Callable[[Spot | None, Spot], Model | None]  # by its `model` key, for an agent
    agents: list[Agent]  # of all files, as is `used_tools`
    used_tools: dict[Tool, None]
    tools: dict[str, Tool | None] = field(default_factory=dict)  # None: faulty, and reported
    named_agents: dict[str, tuple[AgentSpec, Spot] | None] = field(default_factory=dict)
    used_agents: set[str] = field(default_factory=set)

    def read(self, spot: Spot) -> Source | None:
        """The file whose path stands at `spot`."""
        name = self.files.beside(self.file, str(spot.value))
        try:
            return self.files.read(name)
        except Unreadable as cause:
            mend = self.files.mend_for_missing(name) or "a path is relative to the file it is in"
            self.faults.error(spot.place, f"cannot read `{name}`: {cause}", mend)
            return None

    def check_identifier(self, name: str, spot: Spot, noun: str) -> None:
        if not re.fullmatch(r"[^\W\d]\w*", name):
            better = re.sub(r"\W+", "_", name).strip("_") or noun
            better = f"{noun}_{better}" if better[0].isdigit() else better
            message = f"no template could refer to the {noun} `{name}`: it is no identifier"
            self.faults.error(spot.key, message, f"use `{better}`")
        elif noun == "variable" and keyword.iskeyword(name):
            self.faults.error(spot.place, f"`{name}` is a keyword", "choose another name")

    def setting(self, spot: Spot) -> str:
        return spot.dotted if self.is_root else f"{self.file}:{spot.dotted}"

    def limits(self, stop: Stop | None, spot: Spot) -> Limits:
        """The keys that this `stop` gives."""
        given = sorted(stop.model_fields_set) if stop else []
        if stop and "allowed_stop_reasons" in given:
            self._check_reasons(stop.allowed_stop_reasons, spot / "allowed_stop_reasons")
        return {
            key: Limit(getattr(stop, key), (spot / key).key, self.setting(spot / key))
            for key in given
        }

    def _check_reasons(self, reasons: list[str], spot: Spot) -> None:
        for at, reason in enumerate(reasons):
            if reason in STOP_REASONS:
                continue
            place = (spot / at).place
            if close := _OPENAI_REASONS.get(reason) or nearest(reason, STOP_REASONS, cutoff=0.75):
                mend = f"did you mean `{close}`?"
                self.faults.error(place, f"unknown stop reason `{reason}`", mend)
            else:
                message = f"`{reason}` is no stop reason that this flowengine knows"
                self.faults.warn(place, message, "keep it if the API has added it")
        if not set(reasons) - {"tool_use", "pause_turn"}:
            self.faults.warn(spot.place, "no reply can end this agent well", "add `end_turn`")
