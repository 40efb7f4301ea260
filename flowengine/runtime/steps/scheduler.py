"""Starts each step as soon as those that it needs have settled, and records how it ends."""

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from flowengine.compiler.budgets import default_budget
from flowengine.compiler.plan import SCOPED, Graph, Limit, Limits, Step, Workflow
from flowengine.runtime.agent.loop import Outcome
from flowengine.runtime.branches import together
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Ending, combined, failure, waiting
from flowengine.runtime.limit_scope import Frame
from flowengine.spec.workflow import Stop
from flowengine.templates import RenderError, Scope, Template, holds, render_tree
from flowengine.trace.events import StepFinished, StepRetried, StepStarted
from flowengine.values import Json, type_name

Work = Callable[[Frame], Awaitable[Outcome]]
Perform = Callable[["Scheduler", Step, Frame, Scope], Awaitable[Outcome]]


def limits_of(workflow: Workflow, is_root: bool, around: Limits, step: Limits) -> Limits:
    """A file's limits. Defaults for agents come from `around` it, then its own, then `step`'s."""
    prefix = "stop." if is_root else f"{workflow.file}:stop."
    defaults = {key: Limit(f.default, None, prefix + key) for key, f in Stop.model_fields.items()}
    written = {key: limit for key, limit in around.items() if limit.place}

    def for_agents(limits: Limits) -> dict[str, Limit]:
        return {key: limit for key, limit in limits.items() if key not in SCOPED}

    return {**for_agents(defaults | written), **workflow.limits, **for_agents(step)}


def _visible(finished: StepFinished, step: Step) -> Json:
    """`steps.NAME` in a template."""
    view: Json = {"status": finished.status, "reason": finished.reason, "error": finished.error}
    if step.for_each:
        view["errors"] = finished.errors or []
    return view | ({"output": finished.output} if finished.status == "completed" else {})


def _gathered(output: Any, parts: list[StepFinished]) -> Outcome:
    reasons = (part.reason for part in parts if part.status == "completed" and part.reason)
    return Outcome(output, next(reasons, None))


class Scheduler:
    def __init__(self, gate: Gate, perform: Perform) -> None:
        self.gate, self._perform = gate, perform

    async def workflow(self, workflow: Workflow, frame: Frame, inputs: Json) -> Outcome:
        """`frame` already holds the workflow's limits."""
        scope = {"inputs": inputs, "env": self.gate.environment.env}
        async with frame.timed(self.gate.policy.live_models):
            return (await self.graph(workflow.graph, frame, frame.at, scope))[0]

    async def graph(
        self, graph: Graph, frame: Frame, at: str, scope: Scope
    ) -> tuple[Outcome, Scope]:
        """The graph's outcome, and a scope that sees its steps."""
        visible: Json = {}
        scope = {**scope, "steps": ChainMap(visible, scope.get("steps", {}))}
        settled: dict[str, StepFinished] = {}
        endings: dict[str, Ending] = {}
        awaited = {step.name: len(step.needs) for step in graph.steps}
        followers: dict[str, list[Step]] = {}
        for step in graph.steps:
            for name in step.needs:
                followers.setdefault(name, []).append(step)

        async def run(step: Step) -> None:
            try:
                address = f"{at}/{step.name}" if at else step.name
                settled[step.name] = await self._step(step, frame, address, scope)
            except Ending as ending:
                endings[step.name] = ending
                return
            visible[step.name] = _visible(settled[step.name], step)
            for follower in followers.get(step.name, ()):
                awaited[follower.name] -= 1
                if not awaited[follower.name]:
                    tasks.create_task(run(follower))

        async with asyncio.TaskGroup() as tasks:
            for step in graph.steps:
                if not step.needs:
                    tasks.create_task(run(step))
        if endings or frame.ending:
            ordered = [endings[step.name] for step in graph.steps if step.name in endings]
            raise combined([frame.ending, *ordered] if frame.ending else ordered)
        parts = [settled[step.name] for step in graph.steps]
        if graph.result is None:
            return _gathered(visible[graph.steps[-1].name].get("output"), parts), scope
        return _gathered(render_tree(graph.result.value, scope), parts), scope

    async def _step(self, step: Step, parent: Frame, at: str, scope: Scope) -> StepFinished:
        if settled := self.gate.settled(at):
            return settled
        self.gate.allow_step(parent, at, step)
        started = StepStarted(at=at, step=step.id, kind=step.kind)
        try:
            if not holds(step.when, scope):
                skipped = StepFinished(at=at, step=step.id, status="skipped", settled=True)
                return self.gate.record(skipped)
            if step.for_each is None:
                return await self._one(step, parent, at, scope)
            items = render_tree(step.for_each.items, scope)
            if not isinstance(items, list):
                assert isinstance(step.for_each.items, Template)
                message = f"`for_each` needs a list, but this is {type_name(items)}"
                raise RenderError(step.for_each.items.place, message)
        except RenderError as error:
            tolerant = step.tolerant and not step.for_each
            return await self.unit(started, parent, {}, partial(_raise, error), tolerant=tolerant)
        work = partial(self._fan_out, step, items, scope)
        return await self.unit(replace(started, items=len(items)), parent, {}, work)

    async def _fan_out(self, step: Step, items: list[Any], scope: Scope, frame: Frame) -> Outcome:
        fan = step.for_each
        assert fan

        async def run(index: int, item: Any) -> StepFinished:
            at = f"{frame.at}[{index}]"
            if settled := self.gate.settled(at):
                return settled
            self.gate.allow_step(frame, at, step)
            return await self._one(step, frame, at, {**scope, fan.name: item, "index": index})

        parts = await together(run, items, fan.concurrency)
        errors = [
            {"index": index, "status": part.status, "reason": part.reason, "error": part.error}
            for index, part in enumerate(parts)
            if part.status != "completed"
        ]
        outputs = [part.output if part.status == "completed" else None for part in parts]
        return _gathered(outputs, parts)._replace(errors=errors or None)

    async def _one(self, step: Step, parent: Frame, at: str, scope: Scope) -> StepFinished:
        started = StepStarted(at=at, step=step.id, kind=step.kind)
        work = partial(self._tries, step, scope)
        limits = {**default_budget(step, parent.limits, bool(parent.budgets)), **step.limits}
        return await self.unit(started, parent, limits, work, tolerant=step.tolerant)

    async def _tries(self, step: Step, scope: Scope, frame: Frame) -> Outcome:
        """A further try is a resume in small: recorded calls are read, and the failed one made."""
        gate, before = self.gate, self.gate.own[frame.at]
        while before.retries < step.retry and not gate.policy.offline:
            attempt = Frame(frame, frame.at, {}, before, retrying=True)
            try:
                return await self._perform(self, step, attempt, scope)
            except Ending as raised:
                ending = _prevailing(raised, attempt)
                if not (ending.is_worth_a_retry and ending.cause):
                    raise ending from None
            frame.check()
            gate.record(StepRetried(at=frame.at, error=str(ending), call=ending.cause.call))
            await frame.sleep(min(0.125 * 2.0**before.retries, 8))
        return await self._perform(self, step, frame, scope)

    async def unit(
        self,
        started: StepStarted,
        parent: Frame,
        limits: Limits,
        work: Work,
        tolerant: bool = False,
    ) -> StepFinished:
        """Do a step's or an item's work in a frame of its own. Raises unless it settles."""
        gate, at = self.gate, started.at
        frame = Frame(parent, at, limits, gate.own[at], tolerant=tolerant)
        gate.record(started)
        finished = StepFinished(at=at, step=started.step, status="completed", settled=True)
        ending = None
        try:
            async with frame.timed(gate.policy.live_models):
                finished.output, finished.reason, finished.errors = await work(frame)
        except RenderError as error:
            ending = failure(gate.environment.scrub.text(error.message), at, error.place)
        except Ending as raised:
            ending = _prevailing(raised, frame)
        except asyncio.CancelledError:
            gate.record(replace(finished, status="cancelled", settled=False))
            raise
        if ending and frame.tolerates(ending) and (doubts := gate.ask_about_doubts(at)):
            ending = waiting(doubts)  # Settling the step would close them unseen.
        if ending:
            finished.status = "cancelled" if ending.status == "diverged" else ending.status
            finished.settled, finished.cause = frame.tolerates(ending), ending.cause
            finished.reason, finished.error = ending.reason, ending.message
            if ending.status == "stopped":
                ending.output = frame.last_text if ending.output is None else ending.output
                finished.output = ending.output
        if not (ending and ending.status == "diverged"):
            derived, finished = finished, gate.reconcile(finished)
            ending = ending if finished is derived else _ending_of(finished)
        gate.record(finished)
        if finished.settled or ending is None:
            return finished
        parent.halt(ending)
        raise ending


def _prevailing(raised: Ending, frame: Frame) -> Ending:
    """The first ending to halt a frame, not the cancellations that followed from it."""
    return frame.ending if frame.ending and raised.status != "diverged" else raised


def _ending_of(finished: StepFinished) -> Ending | None:
    status = finished.status
    if status == "completed" or status == "skipped":
        return None
    if status == "waiting":
        return waiting([])
    return Ending(
        status, finished.error, finished.cause, reason=finished.reason, output=finished.output
    )


async def _raise(error: Exception, frame: Frame) -> Outcome:
    raise error
