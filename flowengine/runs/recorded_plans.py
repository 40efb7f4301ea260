"""Plans of recorded workflows, kept: a conversation is resumed for each of its messages."""

from collections.abc import Sequence

from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.spec.source import Files


def _is_recorded_in(plan: Plan, files: Files) -> bool:
    return all(
        files.is_recorded(name) and files.read(name).text == source.text
        for name, source in plan.files.sources.items()
    )


class RecordedPlans:
    """For runs that share a `Program`. It holds the latest text of each workflow."""

    def __init__(self) -> None:
        self._plans: dict[object, Plan] = {}

    def compile(self, files: Files, name: str, model: str | None, overrides: Sequence[str]) -> Plan:
        key = files.directory, files.offline, name, model, tuple(overrides)
        if (plan := self._plans.get(key)) and _is_recorded_in(plan, files):
            return plan
        plan = compile_plan(files, name, model, overrides)
        if _is_recorded_in(plan, files):
            self._plans[key] = plan
        return plan
