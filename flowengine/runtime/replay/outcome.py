"""How a replay ends: as the recorded run did, unless it has departed from that."""

from dataclasses import replace
from functools import partial

from flowengine.compiler.plan import Group, SubWorkflow, Workflow
from flowengine.runtime.replay.difference import Difference, diff
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.source import Place
from flowengine.trace.events import Cause, RunFinished


def replay_outcome(
    derived: RunFinished, source: RecordedRun, root: Workflow, whole: bool
) -> RunFinished:
    """`whole`: tools were replayed too, so every call and the result must be the same."""
    recorded = source.state.finished
    was_complete = recorded is not None and recorded.status == "completed"
    expects_all = whole and (was_complete or source.edited)
    difference = source.first_difference(partial(_place_of, root), expects_all)
    if recorded and not difference:
        if derived.status == "interrupted" or (whole and not expects_all):
            return replace(recorded)
        before, now = ({"status": f.status, "output": f.output} for f in (recorded, derived))
        if whole and (before == now or derived.status == recorded.status != "completed"):
            is_derived = derived.cause is not None and not derived.cause.external
            return replace(recorded, error=derived.error if is_derived else recorded.error)
        if whole:
            message = derived.error or "every call is the same, but the result is not"
            difference = Difference("", 0, root.graph.result_place, message, diff(before, now))
    if difference:
        source.divergence = difference
        cause = Cause(at=difference.at, place=str(difference.place))
        error = f"{difference.place}: {difference}"
        return replace(
            derived, status="diverged", error=error, cause=cause, pending=[], reason=None
        )
    if derived.status == "interrupted":
        derived.error = "The recording ends here: the run that it holds never finished."
    return derived


def _place_of(root: Workflow, at: str) -> Place:
    """The innermost step of today's workflow on the way to an address."""
    graph, place = root.graph, (root.node / "steps").key
    for segment in at.split("/"):
        name = segment.partition("[")[0]
        if step := next((step for step in graph.steps if step.name == name), None):
            causes = [step.node / key for key in ("when", "for_each", "repeat", "stop")]
            place = next((node.key for node in causes if node.exists), step.node.key)
            if isinstance(step.action, Group):
                graph = step.action.graph
            elif isinstance(step.action, SubWorkflow):
                graph = step.action.workflow.graph
    return place
