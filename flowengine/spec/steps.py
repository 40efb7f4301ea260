"""The keys of each kind of step."""

from typing import Any, Literal

from flowengine.spec.fields import (
    Condition,
    Count,
    Model,
    Names,
    Retries,
    key,
)
from flowengine.spec.workflow import AgentSpec, Stop
from flowengine.values import Json


class StepSpec(Model):
    description: str | None = key("What the step is for.")
    when: Condition = key("A condition. The step is skipped if it is false.")
    needs: Names = key("Steps to wait for, besides those that this one reads.", [])
    for_each: Any = key("A list. The step runs once for each item, and outputs a list.")
    concurrency: Count = key("How many items of `for_each` run at a time.", 8)
    as_: str = key("The name of the item in templates.", "item", alias="as")
    retry: Retries = key("Retries after a failure. They resume from the call that failed.", 0)
    on_error: Literal["fail", "continue"] = key(
        "`continue` lets the run proceed when this step fails or reaches its own limit.", "fail"
    )
    stop: Stop | None = key("Stop conditions for this step, or for each of its items.")


class AgentStep(StepSpec, AgentSpec):
    agent: str | None = key("An entry of `agents` to start from. The step's own keys win.")


class CallStep(StepSpec):
    call: str = key("The tool to call, with no model.", ...)
    with_: Json = key("Its arguments.", {}, alias="with")


class SetStep(StepSpec):
    set: Any = key("A value, which may hold templates.", ...)


class FailStep(StepSpec):
    fail: str = key("Fail the run with this message.", ...)


class AskStep(StepSpec):
    ask: str = key("A question for a person. The output is the answer.", ...)
    choices: Names | None = key("The answers that are allowed, or a template that gives them.")


class WorkflowStep(StepSpec):
    workflow: str = key("The path of a workflow to run. The output is its result.", ...)
    with_: Json = key("Its inputs.", {}, alias="with")


class Repeat(Model):
    until: Condition = key("A condition on this round's steps that ends the loop.", ...)
    max: Count = key("Maximum number of rounds.", ...)


class GroupStep(StepSpec):
    steps: Json = key("The steps of the group, by name.", ...)
    result: Any = key("The group's output; by default that of its last step.")
    repeat: Repeat | None = key("Run the group in rounds.")


#: The key that gives a step its kind. An agent has either of two.
STEP_KINDS: dict[str, type[StepSpec]] = {
    "call": CallStep,
    "set": SetStep,
    "fail": FailStep,
    "ask": AskStep,
    "workflow": WorkflowStep,
    "steps": GroupStep,
    "prompt": AgentStep,
    "agent": AgentStep,
}
