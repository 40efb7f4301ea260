"""The four ways into the runtime: start, resume, replay and fork.

Each raises Invalid before anything has run, or gives a Run to execute.
"""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from flowengine.compiler.inputs import input_faults, with_defaults
from flowengine.compiler.outline import limit_values, outline
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runtime import earlier
from flowengine.runtime.decisions import Decisions
from flowengine.runtime.gate import Gate
from flowengine.runtime.ledger import Budget, Spend, batch_budget
from flowengine.runtime.policy import Policy
from flowengine.runtime.recording import Recording
from flowengine.runtime.run import Run
from flowengine.runtime.source import SourceRun
from flowengine.runtime.world import Connections, Environment, Person
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Files
from flowengine.text import suggest
from flowengine.trace.codec import Trace
from flowengine.trace.events import FORMAT, Event, RunResumed, RunStarted, StepFinished, StepOutline
from flowengine.trace.files import LooseFile
from flowengine.trace.journal import Journal, Observer
from flowengine.trace.otel import otel_observers
from flowengine.trace.store import TraceStore, TraceWriter, default_store, locate
from flowengine.trace.tally import Tally
from flowengine.values import Json


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a run is given besides its workflow and inputs."""

    store: TraceStore | None = None  # by default the one that the environment names
    observers: Sequence[Observer] = ()
    person: Person = field(default_factory=Person)
    connections: Connections | None = None  # to share; by default the run has its own
    budgets: Sequence[Budget] = ()  # around the run, such as a batch's
    run_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


class _OneMessage(Person):
    """`--say`: one more message, and then whoever else is there."""

    def __init__(self, text: str, other: Person) -> None:
        self.unsaid = text
        self._other, self.is_there = other, other.is_there
        self.decide = other.decide  # type: ignore[method-assign]

    async def next_message(self, answer: Any) -> str | None:
        text, self.unsaid = self.unsaid, None
        return text or await self._other.next_message(answer)


def checked_inputs(plan: Plan, given: Mapping[str, Any]) -> Json:
    faults, declared = Diagnostics(), plan.root.inputs
    for name, message in input_faults(declared, given):
        mend = f"pass `-i {name}=VALUE`, or give it a `default`" if name not in given else None
        faults.error((plan.root.spot / "inputs" / name).key, message, mend)
    faults.raise_errors()
    return with_defaults(declared, given)


def first_event(
    plan: Plan, inputs: Json, store: TraceStore, run: str | None, labels: Mapping[str, str]
) -> RunStarted:
    """A run's `run_started`, without the `env` that whoever executes it reads."""
    commit, steps = _provenance(plan)
    return RunStarted(
        format=FORMAT,
        run=run or os.urandom(6).hex(),
        name=plan.root.name,
        workflow=plan.root.file,
        directory=_relative(plan.files.directory, store.home),
        inputs=inputs,
        sources={name: found.text for name, found in plan.files.sources.items()},
        commit=commit,
        model=plan.model,
        overrides=list(plan.overrides),
        limits=limit_values(plan.root.limits),
        outline=steps,
        labels=dict(labels),
    )


def start(
    plan: Plan,
    inputs: Mapping[str, Any],
    setup: Setup,
    policy: Policy | None = None,
    *,
    chat: bool = False,
) -> Run:
    agent, policy = plan.root.single_agent, policy or Policy()
    if chat and agent is None:
        raise Invalid(f"{plan.root.file} has `steps`, and a chat is with a single agent.")
    if agent and agent.prompt is None and not (chat or policy.source):
        raise Invalid(f"{plan.root.file} has no `prompt`. Add one, or use `flow chat`.")
    source, refusals = policy.source, []
    try:
        values = checked_inputs(plan, inputs)
    except Invalid as error:
        refusals.append(str(error))
    try:
        environment = environment_for(plan, source.recording.env if source else {}, policy)
    except Invalid as error:
        refusals.append(str(error))
    if refusals:
        raise Invalid("\n\n".join(refusals))
    store = setup.store or default_store()
    started = first_event(plan, values, store, setup.run_id, setup.labels)
    started.env, started.defaulted = environment.to_record, [n for n in values if n not in inputs]
    started.batch_budgets = [budget.key for budget in setup.budgets]
    if source and policy.live_models:
        started.forked_from, started.forked_at = source.trace.start.run, source.fresh_from
        started.forked_edited, started.forked_file = source.edited, source.file
    writer = store.create(started.run)
    return _assemble(plan, started, [], [started], writer, environment, setup, policy)


async def resume(
    reference: str,
    setup: Setup,
    decisions: Decisions | None = None,
    overrides: Sequence[str] = (),
    say: str | None = None,
) -> Run:
    store, run_id = locate(reference, setup.store)
    trace, writer = store.reopen(run_id)
    try:
        started, before = _real(trace).start, Recording(trace.events)
        finished = before.finished
        before.reopen_failures()
        decided = (decisions or Decisions()).for_pending(before.pending())
        is_over = finished is not None and finished.status == "completed" and say is None
        files = Files(earlier.directory_of(started, store), before.sources, offline=is_over)
        model = earlier.forced_model(started, before, overrides)
        plan = compile_plan(files, started.workflow, model, [*before.overrides, *overrides])
        if say is not None:
            setup = replace(setup, person=_speaker(say, plan, before, bool(decided), setup.person))
        policy = Policy(None if is_over else earlier.forked_from(started, store))
        environment = environment_for(plan, before.env, _REPLAY if is_over else policy)
        if overrides and not is_over:
            await _check_overrides(plan, trace)
        if "batch" not in setup.labels:  # Only the batch knows how much its budgets have left.
            closed = [batch_budget(key, 0, Spend()) for key in before.batch_budgets]
            setup = replace(setup, budgets=setup.budgets or closed)
        resumed = RunResumed(
            overrides=list(overrides),
            sources={n: s.text for n, s in files.sources.items() if n not in before.sources},
            env=dict(environment.to_record.items() - before.env.items()),
            limits=limit_values(plan.root.limits),
            outline=outline(plan) if overrides else [],
            batch_budgets=[budget.key for budget in setup.budgets],
        )
        opening = [resumed, *decided]
        run = _assemble(plan, started, trace.events, opening, writer, environment, setup, policy)
    except BaseException:
        writer.close()
        raise
    run.reference = run_id
    run.edited_files = [] if is_over else files.edited_since_recorded()
    run.finished_before = finished if is_over else None
    return run


def replay(reference: str, setup: Setup, workflow: str | None = None) -> Run:
    store, run_id = locate(reference, setup.store)
    source = SourceRun(store.read(run_id).whole(), edited=workflow is not None)
    plan = earlier.plan_for(source, store, workflow, None, (), offline=True)
    run = _replay_of(plan, source, setup)
    run.reference = run_id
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
    if store.is_running(run_id):
        raise Invalid(f"{reference} is still running, and a fork could repeat what it does next.")
    edited = bool(workflow or model or overrides)
    source = earlier.fork_source(_real(store.read(run_id).whole()), edited, at)
    earlier.link_to_earlier(source, store)
    source.file = reference if isinstance(store, LooseFile) else None
    if at is not None and (not at or at not in source.recording.entries):
        mend = suggest(at, filter(None, source.recording.entries), "addresses")
        raise Invalid(f"The run has no address `{at}`: {mend}.")
    plan = earlier.plan_for(source, store, workflow, model, overrides, offline=False)
    return start(
        plan,
        {**earlier.inputs_for(plan, source), **inputs(plan.root.inputs)},
        setup,
        Policy(source),
    )


_REPLAY = Policy(live_models=False, live_tools=False)


def environment_for(plan: Plan, recorded: Mapping[str, str | None], policy: Policy) -> Environment:
    models, unneeded = policy.calls_models, policy.stubs.unneeded
    return Environment(plan, recorded, tools=policy.live_tools, models=models, unneeded=unneeded)


def _assemble(
    plan: Plan,
    started: RunStarted,
    history: Sequence[Event],
    opening: Sequence[Event],
    writer: TraceWriter | None,
    environment: Environment,
    setup: Setup,
    policy: Policy,
) -> Run:
    tally = Tally()
    observers = [tally, *setup.observers, *(otel_observers() if policy.calls_models else ())]
    for observer in observers if history else ():
        observer.history(history)
    gate = Gate(
        run=started.run,
        plan=plan,
        inputs=started.inputs,
        policy=policy,
        journal=Journal(writer, observers, len(history)),
        own=Recording(history),
        environment=environment,
        connections=setup.connections or Connections(),
        person=setup.person,
    )
    location = writer.location if writer else ""
    return Run(gate, tally, opening, location, started.run, setup.budgets, not setup.connections)


def _replay_of(plan: Plan, source: SourceRun, setup: Setup) -> Run:
    policy = replace(_REPLAY, source=source)
    started = replace(
        source.trace.start, inputs=checked_inputs(plan, earlier.inputs_for(plan, source))
    )
    started.outline = outline(plan)
    environment = environment_for(plan, source.recording.env, policy)
    run = _assemble(plan, started, [], [started], None, environment, setup, policy)
    run.location = source.trace.location
    return run


async def _check_overrides(plan: Plan, trace: Trace) -> None:
    """A resume may change what is to come, never a call that is recorded."""
    source = earlier.fork_source(trace, edited=False, at=None)
    ended = _SettledSteps()
    await _replay_of(plan, source, Setup(observers=[ended])).execute()
    changes = [(d.seq, d.at, f"{d.message}\n{d.diff}") for d in source.differences if not d.is_gap]
    for now in ended.steps:
        before = source.recording[now.at].finished
        if before and before.settled and (before.status, before.output) != (now.status, now.output):
            changes.append((before.seq, now.at, "the step has settled, and would end otherwise"))
    if changes:
        _, at, how = min(changes)
        raise Invalid(
            f"--set changes `{at}`, which is already recorded: {how}\n"
            f"To run with this change, use: flow fork {trace.start.run} --set …"
        )


class _SettledSteps(Observer):
    def __init__(self) -> None:
        self.steps: list[StepFinished] = []

    def event(self, event: Event) -> None:
        if isinstance(event, StepFinished) and event.settled:
            self.steps.append(event)


def _speaker(say: str, plan: Plan, before: Recording, decides: bool, other: Person) -> Person:
    if plan.root.single_agent is None:
        raise Invalid("--say needs a single agent, and this workflow has `steps`.")
    if not say.strip():
        raise Invalid("--say needs some text.")
    if before.pending() and not decides:
        raise Invalid(
            "The run waits for a decision, which comes before --say. `flow resume` shows it."
        )
    return _OneMessage(say, other)


def _real(trace: Trace) -> Trace:
    if "test" in trace.start.labels:
        raise Invalid("This is a test's run, and going on would use real tools. Use `flow test`.")
    return trace


def _relative(directory: Path, home: Path) -> str:
    """So that a project can move with its traces, and a trace names no user's folder."""
    with suppress(ValueError):
        return Path(os.path.relpath(directory.resolve(), home.resolve())).as_posix()
    return directory.as_posix()


@lru_cache(maxsize=16)
def _provenance(plan: Plan) -> tuple[str | None, list[StepOutline]]:
    """The git commit and the outline, which the runs of a batch share."""
    folder, commit = plan.files.path(plan.root.file).parent, None
    if any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=5, check=True)
            commit = done.stdout.decode().strip()
    return commit, outline(plan)
