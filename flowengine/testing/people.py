"""The person in a case: approvals, answers and messages, as the test file gives them."""

from typing import Any, NamedTuple

from flowengine.runs.decisions import chosen_answer
from flowengine.runtime.gate.environment import Person
from flowengine.spec.nodes import Spot
from flowengine.spec.parse import parse
from flowengine.spec.source import Place
from flowengine.testing.failures import Failures
from flowengine.testing.spec import CaseSpec, DenialSpec
from flowengine.testing.targets import Targets, closest_path
from flowengine.text import listed
from flowengine.trace.events import Decided, Waiting


class Responses(NamedTuple):
    approvals: dict[str, tuple[Decided, Spot]]  # by a tool's name
    answers: dict[str, tuple[Decided, Spot]]  # by a step's path
    messages: list[str]


def read_responses(spec: CaseSpec, case: Spot, targets: Targets) -> Responses:
    found, faults = Responses({}, {}, spec.say), targets.faults
    for name, spot in (case / "approvals").entries():
        targets.tools(name, spot.key)
        if spot.value in ("approve", "deny"):
            found.approvals[name] = Decided(verdict=spot.value), spot
        elif not isinstance(spot.value, dict):
            mend = "write `approve`, `deny` or `{deny: WHY}`"
            faults.error(spot.key, f"this is no decision on `{name}`", mend)
        elif denial := parse(DenialSpec, spot, faults):
            found.approvals[name] = Decided(verdict="deny", text=denial.deny), spot
    for path, text in spec.answers.items():
        spot = case / "answers" / path
        targets.step(path, spot.key, "ask")
        found.answers[path] = Decided(verdict="answer", text=text), spot
    agent = targets.plan.root.single_agent
    if spec.say and agent is None:
        faults.error(
            (case / "say").key, "`say` needs a single agent, and this workflow has `steps`"
        )
    elif agent and agent.prompt is None and not spec.say:
        faults.error(case.key, "the workflow has no `prompt`", "give the user's messages in `say`")
    return found


class CasePerson(Person):
    """What the case does not decide is left waiting."""

    def __init__(self, responses: Responses, failures: Failures) -> None:
        self._responses, self._failures = responses, failures
        self._messages = iter(responses.messages)
        given = (*responses.approvals.values(), *responses.answers.values())
        self._unused = {spot.key: None for _, spot in given}

    async def decide(self, waiting: Waiting) -> Decided | None:
        approvals, answers, _ = self._responses
        if waiting.tool:
            found = approvals.get(waiting.tool) or approvals.get(waiting.tool.partition("__")[0])
        else:
            found = answers.get(closest_path(answers, waiting.at) or "")
        if found is None:
            return None
        decided, spot = found
        self._unused.pop(spot.key, None)
        if decided.verdict != "answer":
            return decided
        if (answer := chosen_answer(decided.text or "", waiting.choices)) is None:
            message = f"`{decided.text}` is no answer for `{waiting.at}`"
            mend = f"the choices are {listed(waiting.choices or ())}"
            raise self._failures.halt(spot.place, message, mend=mend)
        return Decided(verdict="answer", text=answer)

    async def next_message(self, answer: Any) -> str | None:
        return next(self._messages, None)

    def unused(self) -> list[Place]:
        return list(self._unused)
