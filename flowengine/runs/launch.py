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

from flowengine.compiler.directories import check_directories
from flowengine.compiler.inputs import input_errors
from flowengine.compiler.outline import limit_values, outline
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runs.decisions import Decisions
from flowengine.runs.run import Run
from flowengine.runtime.agent.attachments import Attachments
from flowengine.runtime.budget.ledger import Budget, Spend, batch_budget
from flowengine.runtime.gate.credentials import is_hidden, without_credentials
from flowengine.runtime.gate.environment import Connections, Environment, Human
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.gate.modes import Mode
from flowengine.runtime.replay import restore
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.credentials import redacted_override, redacted_source
from flowengine.spec.diagnostics import Diagnostics
from flowengine.text import suggest
from flowengine.trace.batches import BatchRecord
from flowengine.trace.codec import Trace
from flowengine.trace.events import (
    FORMAT,
    SUPERSEDED,
    Event,
    RunResumed,
    RunStarted,
    StepFinished,
    StepOutline,
)
from flowengine.trace.files import LooseFile
from flowengine.trace.journal import Journal, Observer
from flowengine.trace.otel import otel_observers
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore, TraceWriter, default_store, locate
from flowengine.trace.tally import Tally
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


class _OneMessage(Human):
    """`--say`: one more message, and then whoever else is there."""

    def __init__(self, text: str, other: Human) -> None:
        self.unsaid = text
        self._other, self.is_there = other, other.is_there
        self.decide = other.decide  # type: ignore[method-assign]

    async def next_message(self, answer: Any) -> str | None:
        text, self.unsaid = self.unsaid, None
        return text or await self._other.next_message(answer)


def checked_inputs(plan: Plan, given: Mapping[str, Any]) -> Json:
    """With their defaults. Raises Invalid."""
    problems, declared = Diagnostics(), plan.root.inputs
    for name, message in input_errors(declared, given):
        if not is_hidden(name, given.get(name)):
            hint = f"pass `-i {name}=VALUE`, or give it a `default`" if name not in given else None
            problems.error((plan.root.node / "inputs" / name).key, message, hint)
    problems.raise_errors()
    return {name: given.get(name, schema.get("default")) for name, schema in declared.items()}


def first_event(
    plan: Plan,
    given: Mapping[str, Any],
    store: TraceStore,
    run: str | None,
    labels: Mapping[str, str],
) -> RunStarted:
    """A run's `run_started`, without the `env` that whoever executes it reads. Raises Invalid."""
    commit, steps = _provenance(plan)
    inputs = without_credentials(plan, "inputs", checked_inputs(plan, given))
    return RunStarted(
        format=FORMAT,
        run=run or os.urandom(6).hex(),
        name=plan.root.name,
        workflow=plan.root.file,
        directory=_relative(plan.files.directory, store.home),
        inputs=inputs,
        defaulted=[name for name in inputs if name not in given],
        sources=_sources(plan),
        commit=commit,
        model=plan.model,
        overrides=[redacted_override(text) for text in plan.overrides],
        limits=limit_values(plan.root.limits),
        outline=steps,
        labels=dict(labels),
    )


def _sources(plan: Plan) -> dict[str, str]:
    texts = {name: source.text for name, source in plan.files.sources.items()}
    return texts | {flow.file: redacted_source(texts[flow.file]) for flow in plan.workflows}


def start(
    plan: Plan,
    inputs: Mapping[str, Any],
    setup: Setup,
    mode: Mode | None = None,
    *,
    chat: bool = False,
) -> Run:
    agent, mode = plan.root.single_agent, mode or Mode()
    if chat and agent is None:
        raise Invalid(f"{plan.root.file} has `steps`, and a chat is with a single agent.")
    if agent and agent.prompt is None and not (chat or mode.source):
        raise Invalid(f"{plan.root.file} has no `prompt`. Add one, or use `flow chat`.")
    source, refusals, values = mode.source, [], {}
    try:
        values = checked_inputs(plan, inputs)
    except Invalid as error:
        refusals.append(str(error))
    try:
        environment = environment_for(plan, source.recording.env if source else {}, mode, values)
    except Invalid as error:
        refusals.append(str(error))
    if refusals:
        raise Invalid("\n\n".join(refusals))
    if source is None:  # A fork has what its source attached and ran.
        check_files(plan, values, environment.env, runs_tools="test" not in setup.labels)
    store = setup.store or default_store()
    started = first_event(plan, inputs, store, setup.run_id, setup.labels)
    started.env = environment.to_record
    started.batch_budgets = [budget.key for budget in setup.budgets]
    if source and mode.live_models:
        started.forked_from, started.forked_at = source.trace.start.run, source.fresh_from
        started.forked_edited, started.forked_file = source.edited, source.file
    writer = store.create(started.run)
    return _assemble(plan, started, [], [started], writer, environment, setup, mode)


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
        started, before = _real(trace).start, RunState(trace.events)
        finished = before.finished
        if finished and finished.reason == SUPERSEDED:
            raise Invalid(f"{finished.error} Resume that one, or run the batch's command again.")
        before.reopen_failures()
        decided = (decisions or Decisions()).for_pending(before.pending())
        is_over = finished is not None and finished.status == "completed" and say is None
        files = restore.recorded_files(started, before, store, offline=is_over)
        model = restore.forced_model(started, before, overrides)
        as_given = {redacted_override(text): text for text in setup.given_overrides}
        recorded = [as_given.get(text, text) for text in before.overrides]
        plan = compile_plan(files, started.workflow, model, [*recorded, *overrides])
        if say is not None:
            setup = replace(setup, human=_speaker(say, plan, before, bool(decided), setup.human))
        mode = Mode(None if is_over else restore.forked_from(started, store))
        given = setup.given_inputs
        hidden = {name: given[name] for name in given if is_hidden(name, started.inputs.get(name))}
        inputs = started.inputs | hidden
        environment = environment_for(plan, before.env, _REPLAY if is_over else mode, inputs)
        if len(trace.events) == 1:  # It was only queued.
            check_files(plan, inputs, environment.env)
        if overrides and not is_over:
            await _check_overrides(plan, trace)
        if "batch" in started.labels and "batch" not in setup.labels:
            # Only the batch knows how much its budgets have left.
            state = BatchRecord(store, started.labels["batch"]).state
            keys = state.budgets if state else before.batch_budgets
            setup = replace(setup, budgets=[batch_budget(key, 0, Spend()) for key in keys])
        resumed = RunResumed(
            format=FORMAT,
            overrides=[redacted_override(text) for text in overrides],
            sources={n: text for n, text in _sources(plan).items() if n not in before.sources},
            env=dict(environment.to_record.items() - before.env.items()),
            limits=limit_values(plan.root.limits),
            outline=outline(plan) if overrides else [],
            batch_budgets=[budget.key for budget in setup.budgets],
        )
        opening = [resumed, *decided]
        run = _assemble(plan, started, trace.events, opening, writer, environment, setup, mode)
    except BaseException:
        writer.close()
        raise
    run.reference = run_id
    run.edited_files = [] if is_over else files.edited_since_recorded()
    run.finished_before = finished if is_over else None
    return run


def replay(reference: str, setup: Setup, workflow: str | None = None) -> Run:
    store, run_id = locate(reference, setup.store)
    source = RecordedRun(store.read(run_id).whole(), edited=workflow is not None)
    plan = restore.plan_for(source, store, workflow, None, (), offline=True)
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
    source = restore.fork_source(_real(store.read(run_id).whole()), edited, at)
    restore.link_to_earlier(source, store)
    source.file = reference if isinstance(store, LooseFile) else None
    if at is not None and (not at or at not in source.recording.entries):
        hint = suggest(at, filter(None, source.recording.entries), "addresses")
        raise Invalid(f"The run has no address `{at}`: {hint}.")
    plan = restore.plan_for(source, store, workflow, model, overrides, offline=False)
    return start(
        plan,
        {**restore.inputs_for(plan, source), **inputs(plan.root.inputs)},
        setup,
        Mode(source),
    )


def supersede(run: str, plan: Plan, inputs: Json, setup: Setup) -> Run:
    """Go on with a batch's row under a changed workflow, in a fork of its superseded run."""
    store = setup.store or default_store()
    source = restore.fork_source(store.read(run).whole(), edited=True, at=None)
    restore.link_to_earlier(source, store)
    source.folder, source.keeps_effects = restore.folder_of(source.trace.start, store), True
    source.recording.env = {}  # Another value may be the very change.
    before = source.trace.start.inputs  # `10.0` stays so, though a spreadsheet has made it `10`.
    spelled = {name: before[name] for name in inputs if before.get(name, ...) == inputs[name]}
    return start(plan, inputs | spelled, setup, Mode(source))


_REPLAY = Mode(live_models=False, live_tools=False)


def environment_for(
    plan: Plan, recorded: Mapping[str, str | None], mode: Mode, inputs: Json | None = None
) -> Environment:
    tools, models, unneeded = mode.live_tools, mode.calls_models, mode.stubs.unneeded
    return Environment(plan, recorded, inputs, tools=tools, models=models, unneeded=unneeded)


def check_files(plan: Plan, inputs: Json, env: Mapping[str, str], runs_tools: bool = True) -> None:
    """The attachments and directories that the inputs name. Raises Invalid."""
    Attachments(plan).check(inputs, env)
    if runs_tools:
        problems, variables = Diagnostics(), {"inputs": inputs, "env": env}
        check_directories(plan.used_tools, plan.files, problems, variables)
        problems.raise_errors()


def _assemble(
    plan: Plan,
    started: RunStarted,
    history: Sequence[Event],
    opening: Sequence[Event],
    writer: TraceWriter | None,
    environment: Environment,
    setup: Setup,
    mode: Mode,
) -> Run:
    tally = Tally()
    observers = [tally, *setup.observers, *(otel_observers() if mode.calls_models else ())]
    for observer in observers if history else ():
        observer.history(history)
    gate = Gate(
        run=started.run,
        plan=plan,
        inputs=started.inputs,
        mode=mode,
        journal=Journal(writer, observers, len(history)),
        own=RunState(history),
        environment=environment,
        connections=setup.connections or Connections(),
        human=setup.human,
    )
    location = writer.location if writer else ""
    return Run(gate, tally, opening, location, started.run, setup.budgets, not setup.connections)


def _replay_of(plan: Plan, source: RecordedRun, setup: Setup) -> Run:
    mode = replace(_REPLAY, source=source)
    started = replace(
        source.trace.start, inputs=checked_inputs(plan, restore.inputs_for(plan, source))
    )
    started.outline = outline(plan)
    environment = environment_for(plan, source.recording.env, mode, started.inputs)
    run = _assemble(plan, started, [], [started], None, environment, setup, mode)
    run.location = source.trace.location
    return run


async def _check_overrides(plan: Plan, trace: Trace) -> None:
    """A resume may change what is to come, never a call that is recorded."""
    source = restore.fork_source(trace, edited=False, at=None)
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


def _speaker(say: str, plan: Plan, before: RunState, decides: bool, other: Human) -> Human:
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
