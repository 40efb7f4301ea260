"""Runs that are built on a recorded one: replays and forks. Each raises Invalid, or gives a Run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from flowengine.compiler.outline import outline
from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runs.launch import Setup, assemble, begin
from flowengine.runs.opening import (
    checked_inputs,
)
from flowengine.runs.run import Run
from flowengine.runtime.gate.modes import Fork, Replay
from flowengine.runtime.replay import restore
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.runtime.replay.restore import directory_of as directory_of
from flowengine.text import suggest
from flowengine.trace.codec import Trace
from flowengine.trace.files import LooseFile
from flowengine.trace.journal import Observer
from flowengine.trace.locate import default_store, locate
from flowengine.values import Json


def replay(reference: str, setup: Setup, workflow: str | None = None) -> Run:
    store, run_id = locate(reference, setup.store)
    source = RecordedRun(store.read(run_id).whole(), edited=workflow is not None)
    plan = restore.plan_for(source, store, workflow, None, (), offline=True)
    run = replay_of(plan, source, setup.observers)
    run.reference, run.location = run_id, source.trace.location
    return run


def fork(
    reference: str,
    setup: Setup,
    workflow: str | None = None,
    at: str | None = None,
    inputs: Callable[[Mapping[str, Json]], Json] = lambda declared: {},
    model: str | None = None,
    overrides: Sequence[str] = (),
) -> Run:
    store, run_id = locate(reference, setup.store)
    if store.holder(run_id) == "process":
        raise Invalid(f"{reference} is still running, and a fork could repeat what it does next.")
    edited = bool(workflow or model or overrides)
    source = restore.fork_source(not_a_test(store.read(run_id).whole()), edited, at, store)
    source.file = reference if isinstance(store, LooseFile) else None
    if at is not None and (not at or at not in source.state.entries):
        hint = suggest(at, filter(None, source.state.entries), "addresses")
        raise Invalid(f"The run has no address `{at}`: {hint}.")
    plan = restore.plan_for(source, store, workflow, model, overrides, offline=False)
    given = restore.inputs_for(plan, source) | inputs(plan.root.inputs)
    run, finished = begin(plan, given, setup, Fork(source), source), source.state.finished
    is_same = not edited and at is None and given == source.trace.start.inputs
    if not (is_same and finished and finished.status == "completed"):
        run.reused_changes = source.file_changes()
    return run


def supersede(run: str, plan: Plan, inputs: Json, setup: Setup) -> Run:
    """Go on with a batch's row under a changed workflow, in a fork of its superseded run."""
    store = setup.store or default_store()
    source = restore.fork_source(store.read(run).whole(), True, None, store)
    source.folder, source.keeps_effects = restore.folder_of(source.trace.start, store), True
    source.state.env = {}  # Another value may be the very change.
    before = source.trace.start.inputs  # `10.0` stays so, though a spreadsheet has made it `10`.
    spelled = {name: before[name] for name in inputs if before.get(name, ...) == inputs[name]}
    return begin(plan, inputs | spelled, setup, Fork(source), source)


def replay_of(plan: Plan, source: RecordedRun, observers: Sequence[Observer]) -> Run:
    mode, inputs = Replay(source), checked_inputs(plan, restore.inputs_for(plan, source))
    started = replace(source.trace.start, inputs=inputs, outline=outline(plan))
    setup = Setup(observers=observers)
    return assemble(plan, mode, mode.environment(plan, inputs), setup, None, [], [started])


def not_a_test(trace: Trace) -> Trace:
    if "test" in trace.start.labels:
        by = "eval" if "eval" in trace.start.labels else "test"
        raise Invalid(f"This is a test's run, and going on would use real tools. Use `flow {by}`.")
    return trace
