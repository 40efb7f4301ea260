"""The way into the runtime. `start` raises Invalid before anything has run, or gives a Run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.providers.dispatch import Dispatcher
from flowengine.records import record
from flowengine.runs.inbox import read_inbox
from flowengine.runs.opening import (
    MANAGED,
    check_deps,
    check_files,
    check_not_hosted,
    checked_inputs,
    first_event,
)
from flowengine.runs.run import Run
from flowengine.runtime.budget.ledger import Budget
from flowengine.runtime.gate.environment import Connections, Environment
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.modes import Live, Mode, Script, Stubs
from flowengine.runtime.gate.people import Human
from flowengine.spec.source import Program
from flowengine.trace.events import Event, RunStarted
from flowengine.trace.journal import Journal, Observer
from flowengine.trace.locate import default_store
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore, TraceWriter

if TYPE_CHECKING:
    from flowengine.runs.recorded_plans import RecordedPlans
    from flowengine.runtime.replay.recorded_run import RecordedRun


@record(frozen=True, kw_only=True)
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
    plans: "RecordedPlans | None" = None  # to share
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
    queued = []
    if say is not None:
        from flowengine.runs.messages import Message

        queued.append(Message(say, after_answer=True).event())
    mode = mode or Live(script=setup.script(plan, RunState()) if setup.script else None)
    mode.stubs = setup.stubs or mode.stubs
    return begin(plan, inputs, setup, mode, queued=queued)


def begin(
    plan: Plan,
    inputs: Mapping[str, Any],
    setup: Setup,
    mode: Mode,
    forked: "RecordedRun | None" = None,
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
    return assemble(plan, mode, environment, setup, writer, [], [started, *queued])


def assemble(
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
