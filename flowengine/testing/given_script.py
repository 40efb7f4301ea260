"""A script that a Python program gives, in the form of a test file's."""

from collections.abc import Callable
from typing import Any

from flowengine.compiler.plan import Plan
from flowengine.providers.base import Reply, Request
from flowengine.runtime.gate.modes import Script
from flowengine.runtime.halts import Halt
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.program import as_document
from flowengine.spec.source import Source
from flowengine.testing.failures import Failures
from flowengine.testing.script import ScriptedModel, read_script
from flowengine.testing.targets import Targets
from flowengine.trace.state import RunState

_NAME = "<script>"


def script_from(replies: Any) -> Callable[[Plan, RunState], Script]:
    """What it gives raises Invalid if the script does not fit the workflow."""
    source = Source(_NAME, as_document(replies, _NAME))

    def for_run(plan: Plan, before: RunState) -> Script:
        problems, failures = Diagnostics(), Failures()
        parsed = read_document(source, problems)
        script = parsed and read_script(YamlNode.root(parsed), Targets(plan, problems))
        problems.raise_errors()
        assert script
        model = ScriptedModel(script, failures, before)

        async def reply(at: str, request: Request) -> Reply:
            try:
                return await model(at, request)
            except Halt as halt:
                raise Halt(halt.status, str(failures[-1])) from None

        return reply

    return for_run
