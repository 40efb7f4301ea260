"""The tool calls of one turn, in the order that the model gave."""

from collections.abc import Sequence

from flowengine.runtime.branches import map_concurrently
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, combined
from flowengine.runtime.tool_call import Caller, ToolCall
from flowengine.trace.events import ToolFinished

_MAX_CALLS_AT_ONCE = 256


def _groups(calls: Sequence[ToolCall]) -> list[list[ToolCall]]:
    """Neighbours that may all run together share one."""
    groups: list[list[ToolCall]] = []
    previous_overlaps = False
    for call in calls:
        overlaps = call.offered is None or call.offered.is_concurrent
        if not (overlaps and previous_overlaps):
            groups.append([])
        groups[-1].append(call)
        previous_overlaps = overlaps
    return groups


async def run_calls(gate: Gate, caller: Caller, calls: Sequence[ToolCall]) -> list[ToolFinished]:
    """All approvals are asked at once, and a call that waits holds up those after it."""

    async def run(_: int, call: ToolCall) -> ToolFinished:
        return await gate.call_tool(caller, call)

    groups, waits = _groups(calls), dict[str, Halt]()
    if len(groups) > 1:
        for call in calls:
            try:
                await gate.ask_ahead(caller, call)
            except Halt as halt:  # Unless it waits, the call meets it again in its turn.
                if halt.status == "waiting":
                    waits[call.at] = halt
    results: list[ToolFinished] = []
    for group in groups:
        for call in group:
            waits.pop(call.at, None)
        try:
            results += await map_concurrently(gate, run, group, _MAX_CALLS_AT_ONCE)
        except Halt as halt:
            raise combined([halt, *waits.values()]) from None
    return results
