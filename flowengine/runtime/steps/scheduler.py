"""Starts each step as soon as those that it needs have settled, and records how it ends."""

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from flowengine.compiler.budgets import default_budget
from flowengine.compiler.plan import SCOPED, Graph, Limit, Limits, Step, Workflow
from flowengine.runtime.agent.loop import StepResult
from flowengine.runtime.branches import Branches, map_concurrently
from flowengine.runtime.budget.limit_scope import LimitScope
from flowengine.runtime.gate.gate import Gate
from flowengine.runtime.halts import Halt, combined, failure, waiting
from flowengine.spec.workflow import Stop
from flowengine.templates import RenderError, Template, Variables, holds, render_tree
from flowengine.text import one_line
from flowengine.trace.events import StepFinished, StepRetried, StepStarted
from flowengine.values import Json, as_text, type_name

_MAX_ITEM_NAME = 120

Work = Callable[[LimitScope], Awaitable[StepResult]]
Perform = Callable[["Scheduler", Step, LimitScope, Variables], Awaitable[StepResult]]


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


def _gathered(output: Any, parts: list[StepFinished]) -> StepResult:
    reasons = (part.reason for part in parts if part.status == "completed" and part.reason)
    return StepResult(output, next(reasons, None))


class Scheduler:
    def __init__(self, gate: Gate, perform: Perform) -> None:
        self.gate, self._perform = gate, perform

    async def workflow(
        self, workflow: Workflow, scope: LimitScope, inputs: Json, args: Json | None = None
    ) -> StepResult:
        """`scope` already holds the workflow's limits. `args` are those of an agent as a tool."""
        async with self.gate.timed(scope):
            variables = self.gate.variables(inputs) | ({"args": args} if args else {})
            return (await self.graph(workflow.graph, scope, scope.at, variables))[0]

    async def graph(
        self, graph: Graph, scope: LimitScope, at: str, variables: Variables
    ) -> tuple[StepResult, Variables]:
        """The graph's outcome, and the variables that see its steps."""
        visible: Json = {}
        variables = {**variables, "steps": ChainMap(visible, variables.get("steps", {}))}
        settled: dict[str, StepFinished] = {}
        awaited = [len(step.needs) for step in graph.steps]
        followers: dict[str, list[int]] = {}
        for number, step in enumerate(graph.steps):
            for name in step.needs:
                followers.setdefault(name, []).append(number)

        async def run(number: int) -> None:
            step = graph.steps[number]
            address = f"{at}/{step.name}" if at else step.name
            settled[step.name] = await self._step(step, scope, address, variables)
            visible[step.name] = _visible(settled[step.name], step)
            for follower in followers.get(step.name, ()):
                awaited[follower] -= 1
                if not awaited[follower]:
                    branches.start(follower)

        branches = Branches(self.gate, run, len(graph.steps))
        halts = await branches.run(number for number, count in enumerate(awaited) if not count)
        if halts or scope.halted:
            raise combined([scope.halted, *halts] if scope.halted else halts)
        parts = [settled[step.name] for step in graph.steps]
        if graph.result is None:
            return _gathered(visible[graph.steps[-1].name].get("output"), parts), variables
        return _gathered(render_tree(graph.result.value, variables), parts), variables

    async def _step(
        self, step: Step, parent: LimitScope, at: str, variables: Variables
    ) -> StepFinished:
        if settled := self.gate.settled(at):
            return settled
        self.gate.allow_step(parent, at, step)
        started = StepStarted(at=at, step=step.id, kind=step.kind)
        try:
            if not holds(step.when, variables):
                skipped = StepFinished(at=at, step=step.id, status="skipped", settled=True)
                self.gate.record(skipped)
                return skipped
            if step.for_each is None:
                return await self._one(step, parent, at, variables)
            items = render_tree(step.for_each.items, variables)
            if not isinstance(items, list):
                assert isinstance(step.for_each.items, Template)
                message = f"`for_each` needs a list, but this is {type_name(items)}"
                raise RenderError(step.for_each.items.place, message)
        except RenderError as error:
            tolerant = step.tolerant and not step.for_each
            return await self.unit(started, parent, {}, partial(_raise, error), tolerant=tolerant)
        work = partial(self._fan_out, step, items, variables)
        return await self.unit(replace(started, items=len(items)), parent, {}, work)

    async def _fan_out(
        self, step: Step, items: list[Any], variables: Variables, scope: LimitScope
    ) -> StepResult:
        fan = step.for_each
        assert fan

        async def run(index: int, item: Any) -> StepFinished:
            at = f"{scope.at}[{index}]"
            if settled := self.gate.settled(at):
                return settled
            self.gate.allow_step(scope, at, step)
            own = {**variables, fan.name: item, "index": index}
            name = one_line(self.gate.scrubbed(as_text(item)), _MAX_ITEM_NAME)
            return await self._one(step, scope, at, own, name)

        parts = await map_concurrently(self.gate, run, items, fan.concurrency)
        errors = [
            {"index": index, "status": part.status, "reason": part.reason, "error": part.error}
            for index, part in enumerate(parts)
            if part.status != "completed"
        ]
        outputs = [part.output if part.status == "completed" else None for part in parts]
        return _gathered(outputs, parts)._replace(errors=errors or None)

    async def _one(
        self, step: Step, parent: LimitScope, at: str, variables: Variables, item: str | None = None
    ) -> StepFinished:
        started = StepStarted(at=at, step=step.id, kind=step.kind, item=item)
        work = partial(self._tries, step, variables)
        limits = {**default_budget(step, parent.limits, bool(parent.budgets)), **step.limits}
        return await self.unit(started, parent, limits, work, tolerant=step.tolerant)

    async def _tries(self, step: Step, variables: Variables, scope: LimitScope) -> StepResult:
        """A retry works like a resume: recorded calls are read, and the failed one is made."""
        gate = self.gate
        while (retries := gate.retries(scope.at)) is not None and retries < step.retry:
            attempt = gate.scope(scope, scope.at, {}, retrying=True)
            try:
                return await self._perform(self, step, attempt, variables)
            except Halt as raised:
                halt = _prevailing(raised, attempt)
                if not (halt.is_worth_a_retry and halt.cause):
                    raise halt from None
            scope.check()
            gate.record(StepRetried(at=scope.at, error=str(halt), call=halt.cause.call))
            await scope.sleep(min(0.25 * 2.0**retries, 8))
        return await self._perform(self, step, scope, variables)

    async def unit(
        self,
        started: StepStarted,
        parent: LimitScope,
        limits: Limits,
        work: Work,
        tolerant: bool = False,
    ) -> StepFinished:
        """Do a step's or an item's work in a limit scope of its own. Raises unless it settles."""
        gate, at = self.gate, started.at
        scope = gate.scope(parent, at, limits, tolerant=tolerant)
        gate.record(started)
        finished = StepFinished(at=at, step=started.step, status="completed", settled=True)
        halt = None
        try:
            async with gate.timed(scope):
                finished.output, finished.reason, finished.errors = await work(scope)
        except RenderError as error:
            halt = failure(gate.scrubbed(error.message), at, error.place)
        except Halt as raised:
            halt = _prevailing(raised, scope)
        except asyncio.CancelledError:
            gate.record(replace(finished, status="cancelled", settled=False))
            raise
        if halt and scope.tolerates(halt) and (doubts := gate.ask_about_doubts(at)):
            halt = waiting(doubts)  # Settling the step would close them unseen.
        if halt and scope.tolerates(halt):
            gate.withdraw_calls(scope)
        if halt:
            finished.status = "cancelled" if halt.status == "diverged" else halt.status
            finished.settled, finished.cause = scope.tolerates(halt), halt.cause
            finished.reason, finished.error = halt.reason, halt.message
            if halt.status == "stopped":
                halt.output = scope.last_text if halt.output is None else halt.output
                finished.output = halt.output
        if halt and halt.status == "diverged":
            gate.record(finished)
        elif (recorded := gate.finish_step(finished)) is not finished:
            finished, halt = recorded, _halt_of(recorded)
        if finished.settled or halt is None:
            return finished
        parent.halt(halt)
        raise halt


def _prevailing(raised: Halt, scope: LimitScope) -> Halt:
    """A scope's first halt, not the cancellations that followed from it."""
    return scope.halted if scope.halted and raised.status != "diverged" else raised


def _halt_of(finished: StepFinished) -> Halt | None:
    status = finished.status
    if status == "completed" or status == "skipped":
        return None
    if status == "waiting":
        return waiting([])
    return Halt(
        status, finished.error, finished.cause, reason=finished.reason, output=finished.output
    )


async def _raise(error: Exception, scope: LimitScope) -> StepResult:
    raise error
