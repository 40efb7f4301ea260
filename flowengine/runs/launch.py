"""The ways into the runtime: start, resume, replay and fork.

Each raises Invalid before anything has run, or gives a Run to execute.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from flowengine.compiler.outline import limit_values, outline
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.providers.dispatch import Dispatcher
from flowengine.runs.budgets import budgets_of_row
from flowengine.runs.decisions import Flags, matched, to_decide
from flowengine.runs.inbox import read_inbox
from flowengine.runs.messages import Message, said_again
from flowengine.runs.opening import (
    MANAGED,
    check_deps,
    check_files,
    check_not_hosted,
    checked_inputs,
    first_event,
    recorded_sources,
)
from flowengine.runs.recorded_plans import RecordedPlans
from flowengine.runs.run import Run
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.gate.credentials import is_hidden
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.modes import Fork, Live, Mode, Replay, Script, Stubs
from flowengine.runtime.gate.people import Human
from flowengine.runtime.replay import restore
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.credentials import redacted_override
from flowengine.spec.source import Program
from flowengine.text import suggest
from flowengine.trace.codec import Trace
from flowengine.trace.events import FORMAT, SUPERSEDED, Event, RunResumed, RunStarted, StepFinished
from flowengine.trace.files import LooseFile
from flowengine.trace.journal import Journal, Observer
from flowengine.trace.locate import default_store, locate
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore, TraceWriter
from flowengine.values import Json


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a run is given besides its workflow and inputs."""

    store: TraceStore | None = None  # by default the one that the environment names
    observers: Sequence[Observer] = ()
    human: Human = field(default_factory=Human)
    connections: Connections | None = None  # to share; by default the run has its own
    budgets: Sequence[Budget] = ()  # around the run, such as a batch's
    run_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    #: For a resume: the inputs and the --set as they were given, with what the trace hides of them.
    given_inputs: Mapping[str, Any] = field(default_factory=dict)
    given_overrides: Sequence[str] = ()
    plans: RecordedPlans | None = None  # to share
    dispatcher: Dispatcher | None = None  # takes the model calls, in place of a live request
    stubs: Stubs | None = None  # in the place of tools; with them, a test's run may go on
    #: Of a Python program. A resume's plan is made here, so it is given its functions and checks.
    deps: object = None
    script: Callable[[Plan, RunState], Script] | None = None
    program: Program | None = None
    check_plan: Callable[[Plan], None] = lambda plan: None


def start(
    plan: Plan,
    inputs: Mapping[str, Any],
    setup: Setup,
    mode: Mode | None = None,
    chat: bool = False,
    say: str | None = None,
) -> Run:
    agent = plan.root.single_agent
    if (chat or say is not None) and agent is None:
        raise Invalid(f"{plan.root.file} has `steps`, and a chat is with a single agent.")
    if agent and agent.prompt is None and not chat and say is None:
        raise Invalid(f"{plan.root.file} has no `prompt`. Add one, or use `flow chat`.")
    queued = [] if say is None else [Message(say, after_answer=True).event()]
    mode = mode or Live(script=setup.script(plan, RunState()) if setup.script else None)
    mode.stubs = setup.stubs or mode.stubs
    return _begin(plan, inputs, setup, mode, queued=queued)


def _begin(
    plan: Plan,
    inputs: Mapping[str, Any],
    setup: Setup,
    mode: Mode,
    forked: RecordedRun | None = None,
    queued: Sequence[Event] = (),
) -> Run:
    errors, values = [], {}
    if MANAGED not in setup.labels and mode.calls_models:
        check_not_hosted(plan)
    try:
        values = checked_inputs(plan, inputs)
    except Invalid as error:
        errors.append(str(error))
    try:
        environment = mode.environment(plan, values)
    except Invalid as error:
        errors.append(str(error))
    if errors:
        raise Invalid("\n\n".join(errors))
    store = setup.store or default_store()
    started = first_event(plan, inputs, store, setup.run_id, dict(setup.labels))
    started.env, started.batch_budgets = environment.to_record, [b.key for b in setup.budgets]
    started.now, started.has_deps = mode.now or started.now, setup.deps is not None
    if forked:  # It has what its source attached and ran.
        check_deps(plan, forked.trace.start, setup.deps)
        started.forked_from, started.forked_at = forked.trace.start.run, forked.fresh_from
        started.forked_edited, started.forked_file = forked.edited, forked.file
        queued = [replace(message) for message in forked.state.queued.values()]
    else:
        check_files(plan, values, environment.env, runs_tools="test" not in setup.labels)
    writer, setup = store.create(started.run), replace(setup, store=store)
    return _assemble(plan, mode, environment, setup, writer, [], [started, *queued])


async def resume_here(
    store: TraceStore,
    run_id: str,
    setup: Setup,
    flags: Flags | None = None,
    overrides: Sequence[str] = (),
    say: str | None = None,
) -> Run:
    trace, writer = store.reopen(run_id)
    try:
        started, before = (trace if setup.stubs else _real(trace)).start, RunState(trace.events)
        finished, setup = before.finished, replace(setup, store=store)
        if finished and finished.reason == SUPERSEDED:
            raise Invalid(f"{finished.error} Resume that one, or run the batch's command again.")
        pending = to_decide(before, is_running=False, reopens=True)
        given_now: list[Event] = [*matched(before, pending, (flags or Flags()).decisions(pending))]
        has_message = say is not None or bool(before.queued)
        is_over = finished is not None and finished.status == "completed" and not has_message
        files = restore.recorded_files(started, before, store, offline=is_over)
        files.program = setup.program or files.program
        model = restore.forced_model(started, before, overrides)
        as_given = {redacted_override(text): text for text in setup.given_overrides}
        recorded = [as_given.get(text, text) for text in before.overrides]
        plans = setup.plans or RecordedPlans()
        plan = plans.compile(files, started.workflow, model, [*recorded, *overrides])
        setup.check_plan(plan)
        if MANAGED in started.labels:
            from flowengine.runs.managed.checks import checked_for_resume

            plan = checked_for_resume(plan, before, is_scripted=setup.script is not None)
        elif not is_over and "test" not in started.labels:
            check_not_hosted(plan)
        if say is not None:
            check_message(say, plan, waits=bool(pending) and not given_now)
            if not said_again(before, say):
                given_now.append(Message(say, after_answer=True).event())
        mode = Replay(None) if is_over else Fork(restore.forked_from(started, store))
        if not is_over:
            check_deps(plan, started, setup.deps)
            mode.script = setup.script(plan, before) if setup.script else None
            mode.stubs = setup.stubs or mode.stubs
        given = setup.given_inputs
        hidden = {name: given[name] for name in given if is_hidden(name, started.inputs.get(name))}
        environment = mode.environment(plan, started.inputs | hidden, before.env)
        if not before[""].inside:  # It was only queued.
            check_files(plan, started.inputs, environment.env, runs_tools=not setup.stubs)
        if overrides and not is_over:
            await _check_overrides(plan, trace)
        if "batch" in started.labels and "batch" not in setup.labels:
            setup = replace(setup, budgets=budgets_of_row(store, started, before))
        resumed = RunResumed(
            format=FORMAT,
            overrides=[redacted_override(text) for text in overrides],
            sources={n: t for n, t in recorded_sources(plan).items() if n not in before.sources},
            env=dict(environment.to_record.items() - before.env.items()),
            limits=limit_values(plan.root.limits),
            outline=outline(plan) if overrides else [],
            batch_budgets=[budget.key for budget in setup.budgets],
        )
        run = _assemble(plan, mode, environment, setup, writer, trace.events, [resumed, *given_now])
    except BaseException:
        writer.close()
        raise
    run.reference = run_id
    run.edited_files = [] if is_over else files.edited_since_recorded()
    run.finished_before = finished if is_over else None
    return run


def resumable_plan(store: TraceStore, trace: Trace) -> Plan:
    """The recorded workflow, if this process has all that a resume would need. Raises Invalid."""
    started, before = _real(trace.whole()).start, RunState(trace.events)
    files, model = (
        restore.recorded_files(started, before, store),
        restore.forced_model(started, before, ()),
    )
    plan = compile_plan(files, started.workflow, model, before.overrides)
    check_deps(plan, started, None)
    Live().environment(plan, started.inputs, before.env)
    return plan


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
    source = restore.fork_source(_real(store.read(run_id).whole()), edited, at, store)
    source.file = reference if isinstance(store, LooseFile) else None
    if at is not None and (not at or at not in source.state.entries):
        hint = suggest(at, filter(None, source.state.entries), "addresses")
        raise Invalid(f"The run has no address `{at}`: {hint}.")
    plan = restore.plan_for(source, store, workflow, model, overrides, offline=False)
    given = restore.inputs_for(plan, source) | inputs(plan.root.inputs)
    run, finished = _begin(plan, given, setup, Fork(source), source), source.state.finished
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
    return _begin(plan, inputs | spelled, setup, Fork(source), source)


def _assemble(
    plan: Plan,
    mode: Mode,
    environment: Environment,
    setup: Setup,
    writer: TraceWriter | None,
    history: Sequence[Event],
    opening: Sequence[Event],
) -> Run:
    started, journal = (history or opening)[0], Journal(writer, setup.observers)
    assert isinstance(started, RunStarted)
    environment.deps = setup.deps
    environment.dispatcher = setup.dispatcher if mode.calls_models else None
    connections, human = setup.connections or Connections(), setup.human
    hosted = None
    if MANAGED in started.labels and mode.calls_models:
        from flowengine.runs.managed.dispatcher import ManagedSession

        environment.dispatcher = hosted = ManagedSession(plan, started, environment, connections)
        journal.observers.append(hosted)
    inbox = partial(read_inbox, setup.store, started.run) if setup.store else None
    gate = Gate(plan, mode, started, environment, journal, connections, human, inbox, history)
    location, own = writer.location if writer else "", None if setup.connections else connections
    run = Run(plan, started, started.run, location, gate, journal, opening, setup.budgets, own)
    run.store, run.calls_models, run.hosted = setup.store, mode.calls_models, hosted
    return run


def replay_of(plan: Plan, source: RecordedRun, observers: Sequence[Observer]) -> Run:
    mode, inputs = Replay(source), checked_inputs(plan, restore.inputs_for(plan, source))
    started = replace(source.trace.start, inputs=inputs, outline=outline(plan))
    setup = Setup(observers=observers)
    return _assemble(plan, mode, mode.environment(plan, inputs), setup, None, [], [started])


async def _check_overrides(plan: Plan, trace: Trace) -> None:
    """A resume may change what is to come, never a call that is recorded."""
    source, ended = restore.fork_source(trace, edited=False, at=None), _SettledSteps()
    await replay_of(plan, source, [ended]).execute()
    changes = [(d.seq, d.at, f"{d.message}\n{d.diff}") for d in source.differences if not d.is_gap]
    for now in ended.steps:
        before = source.state[now.at].finished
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


def check_message(say: str, plan: Plan, waits: bool) -> None:
    if plan.root.single_agent is None:
        raise Invalid("--say needs a single agent, and this workflow has `steps`.")
    if not say.strip():
        raise Invalid("--say needs some text.")
    if waits:
        raise Invalid("The run waits for a decision, which comes first. `flow resume` shows it.")


def _real(trace: Trace) -> Trace:
    if "test" in trace.start.labels:
        by = "eval" if "eval" in trace.start.labels else "test"
        raise Invalid(f"This is a test's run, and going on would use real tools. Use `flow {by}`.")
    return trace
