"""The kinds of score, and what each makes of an output."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowengine.bindings.python_errors import error_text
from flowengine.compiler.plan import Plan
from flowengine.spec.nodes import YamlNode
from flowengine.templates import RenderError, Template
from flowengine.text import one_line
from flowengine.values import Json


class Scored(NamedTuple):
    value: float = 0.0
    error: str | None = None  # why it is 0
    is_broken: bool = False  # The error is the score's own, and says nothing of the output.


@dataclass(frozen=True)
class TemplateScore:
    node: YamlNode
    template: Template
    sides: tuple[Template, Template] | None  # the label and the answer, if it compares them

    def __call__(self, output: Any, row: Json) -> Scored:
        try:
            return _checked(self.template.value({"output": output, "row": row}))
        except RenderError as error:  # The output lacks what was wanted of it.
            return Scored(error=error.message)


@dataclass(frozen=True)
class PythonScore:
    node: YamlNode
    function: Callable[..., Any]

    def __call__(self, output: Any, row: Json) -> Scored:
        try:
            value = self.function(*copy.deepcopy((output, row)))
            if inspect.iscoroutine(value):
                value = asyncio.run(value)
            return _checked(value.item() if hasattr(value, "item") else value)  # as NumPy's have
        except (Exception, SystemExit) as error:
            return Scored(error=error_text(error), is_broken=True)


@dataclass(frozen=True)
class JudgeScore:
    node: YamlNode
    criterion: Template
    plan: Plan


Score = TemplateScore | PythonScore | JudgeScore


def _checked(value: Any) -> Scored:
    if isinstance(value, int | float) and 0 <= value <= 1:
        return Scored(float(value))
    error = f"it gave `{one_line(repr(value), 60)}`, not a boolean or a number from 0 to 1"
    return Scored(error=error, is_broken=True)
