"""The person in a case: approvals, answers and messages, as the test file gives them."""

from typing import Any, NamedTuple

from flowengine.runs.decisions import chosen_answer
from flowengine.runtime.gate.people import Human
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.testing.failures import Failures
from flowengine.testing.spec import ApprovalSpec, CaseSpec, DenialSpec
from flowengine.testing.targets import Targets, closest_path
from flowengine.text import listed
from flowengine.trace.events import Decided, Waiting


class Responses(NamedTuple):
    approvals: dict[str, tuple[Decided, YamlNode]]  # by a tool's name
    answers: dict[str, tuple[Decided, YamlNode]]  # by a step's path
    messages: list[str]


def read_responses(spec: CaseSpec, case: YamlNode, targets: Targets) -> Responses:
    found, problems = Responses({}, {}, spec.say), targets.problems
    for name, node in (case / "approvals").entries():
        targets.tools(name, node.key)
        if node.value in ("approve", "deny"):
            found.approvals[name] = Decided(verdict=node.value), node
        elif not isinstance(node.value, dict):
            hint = "write `approve`, `{approve: ARGUMENTS}`, `deny` or `{deny: WHY}`"
            problems.error(node.key, f"invalid decision on `{name}`", hint)
        elif "approve" in node.value:
            if approval := parse(ApprovalSpec, node, problems):
                found.approvals[name] = Decided(verdict="approve", arguments=approval.approve), node
        elif denial := parse(DenialSpec, node, problems):
            found.approvals[name] = Decided(verdict="deny", text=denial.deny), node
    for path, text in spec.answers.items():
        node = case / "answers" / path
        targets.step(path, node.key, "ask")
        found.answers[path] = Decided(verdict="answer", text=text), node
    agent = targets.plan.root.single_agent
    if spec.say and agent is None:
        message = "`say` needs a single agent, and this workflow has `steps`"
        problems.error((case / "say").key, message)
    elif agent and agent.prompt is None and not spec.say:
        hint = "give the user's messages in `say`"
        problems.error(case.key, "the workflow has no `prompt`", hint)
    return found


class CaseHuman(Human):
    """What the case does not decide is left waiting."""

    def __init__(self, responses: Responses, failures: Failures) -> None:
        self._responses, self._failures = responses, failures
        self._messages = iter(responses.messages)
        given = (*responses.approvals.values(), *responses.answers.values())
        self.unused = {node.key: None for _, node in given}

    async def decide(self, waiting: Waiting) -> Decided | None:
        approvals, answers, _ = self._responses
        if waiting.tool:
            found = approvals.get(waiting.tool) or approvals.get(waiting.tool.partition("__")[0])
        else:
            found = answers.get(closest_path(answers, waiting.at) or "")
        if found is None:
            return None
        decided, node = found
        self.unused.pop(node.key, None)
        if decided.verdict != "answer":
            return decided
        if (answer := chosen_answer(decided.text or "", waiting.choices)) is None:
            message = f"`{decided.text}` is not a valid answer for `{waiting.at}`"
            hint = f"the choices are {listed(waiting.choices or ())}"
            raise self._failures.halt(node.place, message, hint=hint)
        return Decided(verdict="answer", text=answer)

    async def next_message(self, answer: Any) -> str | None:
        return next(self._messages, None)
