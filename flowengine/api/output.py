"""An agent's answer as a Python type."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from flowengine.bindings.python_signature import json_schema_of
from flowengine.bindings.typed_dicts import backport
from flowengine.compiler.plan import Plan
from flowengine.compiler.shapes import mismatch, shape_of
from flowengine.errors import Invalid
from flowengine.runs.results import Result
from flowengine.templates import templates_in
from flowengine.values import encode


class OutputType:
    def __init__(self, kind: Any) -> None:
        """Raises Invalid."""
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(backport(kind))
            self.schema = json_schema_of(self._adapter, "validation")
        except Exception as error:
            raise Invalid(
                f"`output` has no JSON form: {str(error).partition('. ')[0]}. "
                "Use JSON types, enums, dates, dataclasses or pydantic models."
            ) from None

    def check(self, plan: Plan) -> None:
        """Raises Invalid unless the run's output is an answer under the file's top `output`."""
        agent = plan.root.single_agent
        if agent is None or plan.root.graph.result is not None:
            has = "`result`" if agent else "`steps`"
            raise Invalid(f"`output` is the type of a single agent's answer, and this has {has}.")
        if agent.output is None:
            raise Invalid("This run was started with no `output`, so it answers in text.")
        if (node := agent.nodes["output"]).path != ("output",):
            raise Invalid(f"{node.key}: this `output` would win over the type. Remove one of them.")
        if found := mismatch(shape_of(agent.output), shape_of(self.schema)):
            raise Invalid(f"`output` is not the type that this run was started with: {found}.")
        for guard in (guard for member in agent.team for guard in member.guards):
            if not any(templates_in(guard.reply)) and (found := self.problem(guard.reply)):
                raise Invalid(f"{(guard.node / 'reply').key}: this does not fit `output`: {found}.")

    def problem(self, answer: Any) -> str | None:
        """What the type's own validators find, which a JSON Schema cannot say."""
        try:
            self._adapter.validate_json(encode(answer))
        except ValidationError as error:
            return "; ".join(
                f"{'.'.join(map(str, found['loc']))}: {found['msg']}".removeprefix(": ")
                for found in error.errors()[:20]
            )
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    def typed(self, result: Result) -> Result:
        """Only a completed run has an answer of the type."""
        if result.status != "completed":
            return replace(result, output=None)
        if problem := self.problem(result.output):
            error = f"The run's answer does not fit `output`: {problem}."
            return replace(result, status="failed", output=None, error=error)
        return replace(result, output=self._adapter.validate_json(encode(result.output)))
