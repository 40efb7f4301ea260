"""Going on with a stored run. Each function raises Invalid before anything has run."""

from collections.abc import Sequence
from dataclasses import replace

from flowengine.compiler.outline import limit_values, outline
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runs.budgets import budgets_of_row
from flowengine.runs.decisions import Flags, matched, to_decide
from flowengine.runs.forking import not_a_test, replay_of
from flowengine.runs.launch import Setup, assemble
from flowengine.runs.messages import Message, said_again
from flowengine.runs.opening import (
    MANAGED,
    check_deps,
    check_files,
    check_not_hosted,
    recorded_sources,
)
from flowengine.runs.recorded_plans import RecordedPlans
from flowengine.runs.run import Run
from flowengine.runtime.gate.credentials import is_hidden
from flowengine.runtime.gate.modes import Fork, Live, Replay
from flowengine.runtime.replay import restore
from flowengine.spec.credentials import redacted_override
from flowengine.trace.codec import Trace
from flowengine.trace.events import FORMAT, SUPERSEDED, Event, RunResumed, StepFinished
from flowengine.trace.journal import Observer
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore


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
        started, before = (
            (trace if setup.stubs else not_a_test(trace)).start,
            RunState(trace.events),
        )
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
        run = assemble(plan, mode, environment, setup, writer, trace.events, [resumed, *given_now])
    except BaseException:
        writer.close()
        raise
    run.reference = run_id
    run.edited_files = [] if is_over else files.edited_since_recorded()
    run.finished_before = finished if is_over else None
    return run


def resumable_plan(store: TraceStore, trace: Trace) -> Plan:
    """The recorded workflow, if this process has all that a resume would need. Raises Invalid."""
    started, before = not_a_test(trace.whole()).start, RunState(trace.events)
    files, model = (
        restore.recorded_files(started, before, store),
        restore.forced_model(started, before, ()),
    )
    plan = compile_plan(files, started.workflow, model, before.overrides)
    check_deps(plan, started, None)
    Live().environment(plan, started.inputs, before.env)
    return plan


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
