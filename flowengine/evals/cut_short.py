"""Tells a row that ended on its own merits from one that something outside it cut short."""

from flowengine.compiler.plan import BUDGETS
from flowengine.runs import QUOTA, flag_of
from flowengine.runs.results import Result
from flowengine.trace.codec import Trace
from flowengine.trace.events import ModelRequested, RunResumed, RunStarted
from flowengine.trace.state import RunState


def cut_short_by(result: Result, trace: Trace | None) -> str | None:
    """`waiting`, `interrupted`, `quota`, or the flag of a budget."""
    if result.status in ("waiting", "interrupted"):
        return result.status
    if result.status == "stopped" and result.reason == QUOTA:
        return QUOTA
    if result.status == "stopped" and result.reason in BUDGETS:
        is_own = result.run and not (trace and trace.ending and trace.ending.met_batch_budget)
        return None if is_own else flag_of(result.reason)
    return _wrapped_up_by(trace) if trace else None


def was_wrapped_up_from_outside(trace: Trace) -> bool:
    """It completed, but with an answer that the workflow did not choose."""
    return _wrapped_up_by(trace) is not None


def _wrapped_up_by(trace: Trace) -> str | None:
    if trace.damage or not (trace.ending and trace.ending.status == "completed"):
        return None
    limits = {event.wrap_up for event in trace.events if isinstance(event, ModelRequested)}
    if QUOTA in limits:
        return QUOTA
    starts = (event for event in trace.events if isinstance(event, RunStarted | RunResumed))
    for key in (key for start in starts for key in start.batch_budgets if key in limits):
        # A trace does not say whose budget it was. One that is half unspent was not the cause.
        scopes = (trace.start.limits, *(step.limits for step in trace.start.outline))
        spent = RunState(trace.events)[""].spent
        used = spent.tokens if key == "token_budget" else spent.dollars
        if all(used < scope[key] / 2 for scope in scopes if scope.get(key)):
            return flag_of(key)
    return None
