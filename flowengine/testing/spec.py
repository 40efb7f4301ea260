"""The keys of a test file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from flowengine.spec.fields import Model, Names, as_list, key
from flowengine.spec.nodes import YamlNode
from flowengine.spec.workflow import Stage
from flowengine.values import Json

Limit = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
Stages = Annotated[list[Stage], BeforeValidator(as_list)]
Status = Literal["completed", "failed", "stopped", "waiting"]
StepStatus = Literal["completed", "skipped", "failed", "stopped", "waiting", "not_reached"]


class SuiteSpec(Model):
    workflow: str | None = key("The workflow; by default this file's name without `.test`.")
    tools: Json = key("Each tool's stub, `real` or `live`: the default for all cases.", {})
    cases: Json = key("Name to case.", ...)


class CaseSpec(Model):
    description: str | None = key("What the case is for.")
    inputs: Json = key("The workflow's inputs. Text may be `{file: PATH}`.", {})
    say: Names = key("Further user messages for a single agent, one after each answer.", [])
    recording: str | None = key("The trace that holds the model's replies.")
    script: Any = key("The model's replies in order, or a step's path to its replies.")
    tools: Json = key("Name to `real`, `live`, or a stub.", {})
    approvals: Json = key("A tool's name to `approve`, `deny` or `{deny: WHY}`.", {})
    answers: dict[str, str] = key("The path of an `ask` step to its answer.", {})
    pass_rate: Share | None = key("The share of live repeats that must pass.")
    expect: Json = key("What must hold after the run.", {})


class ReplySpec(Model):
    sees: Names = key("Texts that the prompt or the results before this reply must contain.", [])
    text: str | None = key("What the model says.")
    output: Any = key("A value that the model answers as JSON.")
    call: Any = key("A call, or a list of calls made at once.")
    handoff: str | None = key("The agent to which the model hands the conversation.")
    stop_reason: str | None = key("By default `tool_use` with a call, and else `end_turn`.")


class StubSpec(Model):
    with_: Json = key("The arguments that this stub matches; by default any.", {}, alias="with")
    returns: Any = key("The tool's result.")
    fails: str | None = key("The tool's error.")


class ApprovalSpec(Model):
    approve: Json = key("The arguments that the person changes.", ...)


class DenialSpec(Model):
    deny: str = key("Why, as the model is told.", ...)


class ExpectSpec(Model):
    status: Status = key("How the run ends.", "completed")
    reason: str | None = key("The limit that it met, or what it waits for.")
    error: Names = key("Texts that its error must contain.", [])
    output: Any = key("A pattern for its output.")
    called: Any = key("Calls that were made, in any order.")
    called_in_order: Any = key("Calls that were made in this order, with any others between.")
    not_called: Any = key("Calls that were not made.")
    max_calls: dict[str, Limit] = key("A tool's name to its maximum number of calls.", {})
    steps: Json = key("A step's path to its status, or to `{status, output}`.", {})
    handoffs: Names = key("All the agents that took the conversation over, in order.", [])
    blocked: Stages = key("`input` or `output` for each text that a guard blocked, in order.", [])
    max_turns: Limit | None = key("The maximum model replies of the whole run.")
    max_tokens: Limit | None = key("The maximum tokens of the whole run.")
    max_cost: Annotated[float, Field(ge=0)] | None = key("The maximum cost in USD.")


class StepExpectation(Model):
    status: StepStatus = key("How the step ends.", "completed")
    output: Any = key("A pattern for its output.")


def items(node: YamlNode) -> list[YamlNode]:
    """The items of a list. A single value counts as a list of one."""
    if isinstance(node.value, list):
        return [node / at for at in range(len(node.value))]
    return [] if node.value is None else [node]


def written(node: YamlNode) -> str:
    """A scalar as its author spelt it, so that `4.10` is not `4.1`."""
    return node.parsed.written or str(node.value)
