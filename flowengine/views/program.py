"""What a Python program gave a run. The trace records it among the overrides."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from flowengine.spec.source import MAPPING
from flowengine.text import listed, one_line
from flowengine.trace.events import RunStarted
from flowengine.values import Json, encode

_FUNCTION = re.compile(r"tools\.([\w-]+)\.function=true")


class Given(NamedTuple):
    settings: Sequence[str] = ()  # the overrides that are a `--set`
    functions: Sequence[str] = ()
    output: Json | None = None  # the schema of the program's type
    has_deps: bool = False

    @property
    def needs_program(self) -> bool:
        """Whether only the program can go on with the run."""
        return bool(self.functions) or self.has_deps

    def in_words(self) -> str:
        parts = []
        if self.functions:
            parts.append(f"the function{'s' * (len(self.functions) > 1)} {listed(self.functions)}")
        if self.output is not None:
            title = self.output.get("title")
            parts.append(f"the output type `{one_line(str(title))}`" if title else "an output type")
        if self.has_deps:
            parts.append("deps")
        return "; ".join(parts)


def given_to(start: RunStarted | None, overrides: Sequence[str]) -> Given:
    settings, functions, output = [], [], None
    for text in overrides:
        if function := _FUNCTION.fullmatch(text):
            functions.append(function[1])
        elif (schema := _schema_in(text)) is not None:
            output = schema
        else:
            settings.append(text)
    return Given(settings, list(dict.fromkeys(functions)), output, bool(start and start.has_deps))


def file_in_words(workflow: str) -> str:
    return "a mapping in a Python program" if workflow == MAPPING else workflow


def _schema_in(override: str) -> Json | None:
    """A program's is JSON just as the engine encodes it, where a person's is YAML."""
    path, _, text = override.partition("=")
    try:
        schema = json.loads(text) if path == "output" else None
        return schema if isinstance(schema, dict) and encode(schema).decode() == text else None
    except (ValueError, RecursionError):
        return None
