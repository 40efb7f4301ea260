"""Replaying a stored run against a plan that the caller has compiled."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flowengine.compiler.plan import Plan, Tool
from flowengine.runs.forking import replay_of
from flowengine.runtime.replay import restore
from flowengine.runtime.replay.difference import Difference
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.diagnostics import InvalidFile
from flowengine.spec.overrides import is_outdated
from flowengine.spec.source import Files
from flowengine.templates import RenderError, holds
from flowengine.trace.codec import Trace
from flowengine.trace.state import RunState

__all__ = ["Difference", "first_difference", "flags_of"]


def flags_of(trace: Trace, files: Files, name: str) -> tuple[str | None, tuple[str, ...]]:
    """The run's --model and --set, but for a --set of a key that `name` has changed since."""
    started, state = trace.start, RunState(trace.events)
    kept = (
        text
        for text in state.overrides
        if not is_outdated(text, state.sources, started.workflow, files, name)
    )
    return restore.forced_model(started, state, ()), tuple(kept)


async def first_difference(plan: Plan, trace: Trace, folder: Path) -> Difference | None:
    """`folder` is where the run's workflow was. It needs no variable. Raises Invalid."""
    source = RecordedRun(trace, edited=True, folder=folder)
    for name, is_required in plan.env.items():
        if source.state.env.get(name) is None:
            source.state.env[name] = f"[variable {name}]" if is_required else None
    try:
        run = replay_of(plan, source, ())
    except InvalidFile as error:
        return Difference("", -1, error.diagnostics[0].place, "the run's inputs are refused")
    await run.execute()
    found = [*_overspent(plan, source), *_approvals(plan, source)]
    if ended := source.divergence:
        is_of_result = not ended.at and not ended.seq
        message = "every call is the same, but the outcome is not"
        found.append(ended._replace(seq=math.inf, message=message) if is_of_result else ended)
    return min(found, key=lambda difference: difference.seq, default=None)


def _overspent(plan: Plan, source: RecordedRun) -> Iterator[Difference]:
    """A replay reserves nothing, so it does not meet a budget."""
    if finished := source.state.finished:
        spent = {"token_budget": finished.usage["total_tokens"], "cost_budget": finished.cost_usd}
        for key, amount in spent.items():
            limit = plan.root.limits.get(key)
            if limit and limit.place and limit.value and (amount or 0) > limit.value:
                yield Difference("", finished.seq, limit.place, f"the run spent more than `{key}`")


def _approvals(plan: Plan, source: RecordedRun) -> Iterator[Difference]:
    """A replay reads a call's result without asking whether it needs approval."""
    state, owners = source.state, dict[str, list[Tool]]()
    for tool in plan.used_tools:
        for definition in state.tools.get(tool.id, ()):
            owners.setdefault(definition["name"], []).append(tool)
    env = {name: value for name, value in state.env.items() if value is not None}
    for at, entry in state.entries.items():
        asked = entry.waiting if entry.waiting and entry.waiting.kind == "approval" else None
        call = asked or entry.tool_started
        is_reused = entry.tool_finished and entry.tool_finished.reused  # A fork did not ask.
        if call is None or is_reused or len(tools := owners.get(call.tool or "", [])) != 1:
            continue
        variables = {"args": call.arguments, "env": env}
        if tools[0] in plan.root.tools.values():
            variables["inputs"] = source.trace.start.inputs
        with suppress(RenderError):  # It reads what the trace does not hold.
            if holds(tools[0].approval, variables) != bool(asked):
                how = "no longer wait" if asked else "wait"
                message = f"a call of `{tools[0].name}` would {how} for approval"
                yield Difference(at, call.seq, (tools[0].node / "approval").key, message)
