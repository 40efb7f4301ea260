"""The events of a trace. A field that holds its default is left out of the line.

`at` is a structural address, such as `check[3]/turn2/call1`; the run's own is empty. An address
recurs when a call or step is tried again, and the last event of a type is then the one in force.
"""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, Literal, get_args

from flowengine.records import record
from flowengine.values import Json

FORMAT = 2

RunStatus = Literal[
    "completed", "failed", "invalid", "stopped", "waiting", "diverged", "interrupted"
]
StepStatus = Literal["completed", "skipped", "failed", "stopped", "waiting", "cancelled"]
#: `lost`: the call was made, but its result never came, as over a broken connection.
Outcome = Literal["ok", "error", "timeout", "lost", "rejected", "denied", "skipped"]
#: After these, nobody knows whether the call had its effect.
UNKNOWN_OUTCOMES = ("timeout", "lost", "skipped")
FAILED_OUTCOMES = ("error", "timeout", "lost", "rejected")
#: The `reason` of an `interrupted` run whose batch has gone on with the row in another run.
SUPERSEDED = "superseded"
#: The `kind` in `pending`, and the `reason`, of a wait for a provider's batch.
PROVIDER = "provider"
WaitKind = Literal["approval", "question", "in_doubt"]
Verdict = Literal["approve", "deny", "answer", "rerun", "skip"]
VERDICTS_OF: dict[str, tuple[Verdict, ...]] = {
    "approval": ("approve", "deny"),
    "question": ("answer",),
    "in_doubt": ("rerun", "skip"),
}
KIND_OF = {verdict: kind for kind, verdicts in VERDICTS_OF.items() for verdict in verdicts}
COUNTERS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


@record(kw_only=True)
class BaseEvent:
    type: ClassVar[str]
    seq: int = 0
    time: str = ""
    at: str = ""


@record(kw_only=True)
class GuardOutline:
    stage: Literal["input", "output"]
    place: str  # as in its `guard_checked`
    call: str | None = None
    block_when: str


@record(kw_only=True)
class AgentOutline:
    name: str | None = None  # its entry of `agents`, in a conversation with hand-offs
    model: str
    tools: list[str] = field(default_factory=list)
    handoffs: list[str] = field(default_factory=list)
    guards: list[GuardOutline] = field(default_factory=list)


@record(kw_only=True)
class StepOutline:
    """A step as the file declares it, so that a view needs no compiler."""

    id: str  # `FILE#group/step`
    name: str
    kind: str  # agent, call, set, fail, ask, workflow or group
    file: str
    lines: tuple[int, int]
    parent: str | None = None  # the group around it
    needs: list[str] = field(default_factory=list)  # names of siblings
    detail: str | None = None  # the model, the tool, or the file of a sub-workflow
    tools: list[str] = field(default_factory=list)
    when: str | None = None
    for_each: str | None = None
    max_rounds: int | None = None
    limits: Json = field(default_factory=dict)
    agents: list[AgentOutline] = field(default_factory=list)  # if it has hand-offs or guards


@record(kw_only=True)
class RunStarted(BaseEvent):
    type = "run_started"
    format: int
    run: str
    name: str
    workflow: str  # a key of `sources`
    directory: str = "."  # where the run was started, seen from the store
    inputs: Json
    now: str = ""  # as templates read it; a fork has its source's
    defaulted: list[str] = field(default_factory=list)  # the inputs that nobody gave
    sources: dict[str, str]
    commit: str | None = None
    env: dict[str, str | None] = field(default_factory=dict)  # None: it was not set
    model: str | None = None  # --model
    overrides: list[str] = field(default_factory=list)  # --set
    limits: Json = field(default_factory=dict)
    outline: list[StepOutline] = field(default_factory=list)
    forked_from: str | None = None
    forked_file: str | None = None  # its path, if it was named by that
    forked_at: str | None = None
    forked_edited: bool = False  # the fork changed the workflow
    has_deps: bool = False  # A Python program gave it `deps`, which are never recorded.
    labels: dict[str, str] = field(default_factory=dict)  # such as the batch and its row
    batch_budgets: list[str] = field(default_factory=list)  # the keys of those around the run


@record(kw_only=True)
class RunResumed(BaseEvent):
    type = "run_resumed"
    format: int = 1  # of the events that follow
    overrides: list[str] = field(default_factory=list)  # on top of the earlier ones
    sources: dict[str, str] = field(default_factory=dict)  # files that the overrides bring in
    env: dict[str, str | None] = field(default_factory=dict)  # None: it was not set
    limits: Json = field(default_factory=dict)
    outline: list[StepOutline] = field(default_factory=list)  # if there are overrides
    batch_budgets: list[str] = field(default_factory=list)


@record(kw_only=True)
class Cause:
    """Where a failure or a stop came from."""

    at: str = ""  # the step or call that met it
    owner: str = ""  # the step that failed or whose limit it is
    place: str | None = None  # file:line:column
    setting: str | None = None  # a --set that lets the run go on
    limit: Any = None
    call: str | None = None  # the call that a further try makes again
    external: bool = False  # decided by timing or a server, so a replay cannot derive it


def is_batch_budget(reason: str | None, cause: Cause | None) -> bool:
    """A budget of the workflow has a setting that raises it, and a batch's has none."""
    return reason in ("token_budget", "cost_budget") and not (cause and cause.setting)


@record(kw_only=True)
class RunFinished(BaseEvent):
    type = "run_finished"
    status: RunStatus
    reason: str | None = None
    output: Any = None
    error: str | None = None
    cause: Cause | None = None
    pending: list[Json] = field(default_factory=list)
    citations: list[Json] = field(default_factory=list)
    models: dict[str, int] = field(default_factory=dict)  # replies; the last to answer is last
    turns: int
    usage: dict[str, int]
    cost_usd: float | None
    cache_saved_usd: float | None = None

    @property
    def met_batch_budget(self) -> bool:
        return self.status == "stopped" and is_batch_budget(self.reason, self.cause)


@record(kw_only=True)
class StepStarted(BaseEvent):
    """A step, or one item of a `for_each`. A resume writes it again for what goes on."""

    type = "step_started"
    step: str  # StepOutline.id
    kind: str
    items: int | None = None  # set on a `for_each` as a whole
    item: str | None = None  # the beginning of an item's value, to name it by


@record(kw_only=True)
class StepRetried(BaseEvent):
    type = "step_retried"
    error: str
    call: str | None = None


@record(kw_only=True)
class StepFinished(BaseEvent):
    type = "step_finished"
    step: str
    status: StepStatus
    settled: bool = False  # later steps may build on it, so no resume opens it again
    output: Any = None
    reason: str | None = None
    error: str | None = None
    errors: list[Json] | None = None  # of a `for_each`
    cause: Cause | None = None


@record(kw_only=True)
class ToolsDefined(BaseEvent):
    type = "tools_defined"
    binding: str  # `FILE#name`
    tools: list[Json]


@record(kw_only=True)
class PartStored(BaseEvent):
    """A piece of a request, stored once under its digest however many requests hold it."""

    type = "part_stored"
    key: str
    value: Any


@record(kw_only=True)
class FileAttached(BaseEvent):
    type = "file_attached"
    path: str
    part: str


@record(kw_only=True)
class ModelRequested(BaseEvent):
    """Written before each try is sent. `requests.py` rebuilds the request from it."""

    type = "model_requested"
    model: str
    provider: str | None = None  # who is behind an entry of `providers`, by its well-known name
    segment: int = 1  # of its conversation; a request holds the messages of that one alone
    parts: dict[str, str]  # `settings`, `system` and `tools`, as keys of PartStored
    added: list[Json] | None = None  # the messages since the last turn; None: as on the last try
    digest: str  # of system, tools and messages
    max_tokens: int
    reserved_tokens: int = 0
    reserved_usd: float = 0.0
    lowered_by: str | None = None  # the budget that lowered `max_tokens`
    wrap_up: str | None = None  # the limit for which tools were forbidden
    wrapped_under: list[float] | None = None  # the budgets in force, if one of them did that
    shortened: bool = False  # the last tool results were left out, to make room for the wrap-up
    context_limit: int | None = None
    summary_of: int = 0  # It asks for a summary of this many of the segment's first messages.
    forbids_tools: bool = False  # in a summary; a wrap-up always does
    agent: str | None = None  # its entry of `agents`, in a conversation with hand-offs
    carries_on: bool = False  # After a hand-off, its segment begins with the messages of the last.
    fell_from: str | None = None  # the agent's first model, if this is a later one
    withheld: bool = False  # A guard has yet to pass its text, or it is a guard's own call.
    ticket: str | None = None  # A provider holds the call under this name, even after a kill.
    quota_pools: list[str] = field(default_factory=list)  # With a ticket: where it is reserved.


@record(kw_only=True)
class ContextFull(BaseEvent):
    """The request that was due at this turn's address did not fit, and what was done about it."""

    type = "context_full"
    digest: str  # of that request
    action: Literal["summarize", "cut", "stop"]
    tokens: int | None  # None if the server refused it
    limit: int | None
    refusal: str | None = None
    window: int | None = None  # as a server has named it
    under: Json = field(default_factory=dict)  # the model and `context`
    covered: int = 0  # the messages that the summary is of
    words: int = 0  # that it may have
    forbids_tools: bool = False
    room: int = 0  # characters, in the next segment's first message, besides the task
    obstacle: str | None = None  # why it stops, though it was to summarize


@record(kw_only=True)
class ModelReply(BaseEvent):
    type = "model_reply"
    content: list[Json]
    stop_reason: str | None
    usage: dict[str, int]  # COUNTERS; empty if the server reported none
    cost_usd: float | None
    cache_saved_usd: float | None = None  # negative if writes cost more than reads saved
    details: Json = field(default_factory=dict)  # id, model, stop_details, container, awaits
    citations: list[Json] = field(default_factory=list)
    surcharge_usd: float = 0.0  # what the server billed above the listed price of the tokens
    format: int = 1  # under which it was first read; a replay or a fork reads it in the same way
    seconds: float = 0.0
    reused: bool = False  # taken from another run, and not paid for by this one


@record(kw_only=True)
class ModelFailed(BaseEvent):
    type = "model_failed"
    error: str
    status: int | None = None
    billed: bool = False  # the final usage is unknown, so the whole reservation counts
    usage: dict[str, int] = field(default_factory=dict)
    cost_usd: float | None = 0.0
    retry_in: float | None = None


@record(kw_only=True)
class FellBack(BaseEvent):
    """The turn gives up `model`, and goes `to` the next."""

    type = "fell_back"
    model: str
    to: str
    why: str


@record(kw_only=True)
class ToolStarted(BaseEvent):
    type = "tool_started"
    tool: str
    arguments: Json
    digest: str
    key: str  # the idempotency key
    idempotent: bool = False
    reused: bool = False  # it was another run that started it
    changed: Json | None = None  # the arguments that a person changed; `digest` is of the model's


@record(kw_only=True)
class ToolFinished(BaseEvent):
    type = "tool_finished"
    tool: str
    digest: str
    outcome: Outcome
    output: Any = None  # the whole result, or the text of the error
    blocks: list[Json] | None = None  # images and documents that come with it
    excerpt: str | None = (
        None  # what the model got, if that was less, or plain text in place of JSON
    )
    arguments: Json | None = None  # only where no ToolStarted holds them
    changed: Json | None = None
    seconds: float = 0.0
    reused: bool = False


@record(kw_only=True)
class Waiting(BaseEvent):
    type = "waiting"
    kind: WaitKind
    digest: str
    tool: str | None = None
    arguments: Json | None = None
    question: str | None = None
    choices: list[str] | None = None
    takes: str | None = None  # the part with the tool's `schema` and its `pinned` names

    def pending(self) -> Json:
        """Its entry in a result's `pending`."""
        if self.kind == "question":
            about: Json = {"question": self.question, "choices": self.choices}
        else:
            about = {"tool": self.tool, "arguments": self.arguments}
        return {"at": self.at, "kind": self.kind, **about}


@record(kw_only=True)
class Decided(BaseEvent):
    type = "decided"
    verdict: Verdict
    text: str | None = None
    by: str | None = None
    arguments: Json | None = None  # those that an approval changes


@record(kw_only=True)
class Notified(BaseEvent):
    """The call of `on_wait`. It is written before the call, and again with its outcome."""

    type = "notified"
    waits: list[str]  # their addresses
    tool: str
    arguments: Json
    idempotent: bool = False
    outcome: Outcome | None = None
    error: str | None = None


@record(kw_only=True)
class WaitEnded(BaseEvent):
    """A person who was asked has left without an answer."""

    type = "wait_ended"


@record(kw_only=True)
class MessageQueued(BaseEvent):
    """A message has arrived. The agent takes it later, in a `user_said`."""

    type = "message_queued"
    text: str
    key: str
    by: str | None = None
    after_answer: bool = False  # It waits for the agent's answer, and not just its next request.


@record(kw_only=True)
class UserSaid(BaseEvent):
    type = "user_said"
    text: str
    key: str | None = None  # of its `message_queued`
    before: str | None = None  # the turn that it went into, if the agent was at work


@record(kw_only=True)
class Answered(BaseEvent):
    """What a user is told: by a single agent, or by any agent with guards."""

    type = "answered"
    output: Any = None
    reason: str | None = None
    is_unstreamed: bool = False  # It comes from a guard, or has just passed one.


@record(kw_only=True)
class AnswerRejected(BaseEvent):
    """By the validators of a Python program's `output` type, which a replay does not have."""

    type = "answer_rejected"
    digest: str  # of the answer
    problem: str


@record(kw_only=True)
class GuardChecked(BaseEvent):
    type = "guard_checked"
    stage: Literal["input", "output"]
    place: str
    blocked: bool = False
    prompt: str | None = None  # if that is what it blocked, which no other event then holds


@record(kw_only=True)
class HandedOff(BaseEvent):
    """At the address of the `transfer_to_…` call."""

    type = "handed_off"
    to: str


#: A fold matches on this union, so mypy names each one that leaves a new type out.
Event = (
    (RunStarted | RunResumed | RunFinished | StepStarted | StepRetried | StepFinished)
    | (ToolsDefined | PartStored | FileAttached | ModelRequested | ModelReply | ModelFailed)
    | (ToolStarted | ToolFinished | Waiting | Decided | WaitEnded | UserSaid | ContextFull)
    | (MessageQueued | Answered | AnswerRejected | GuardChecked | HandedOff | Notified | FellBack)
)
EVENT_TYPES: dict[str, type[Event]] = {kind.type: kind for kind in get_args(Event)}
#: The time before one of these is not the run's: no process ran it, or a person was thinking.
AFTER_A_PAUSE = (RunStarted, RunResumed, Decided, UserSaid, WaitEnded)


def is_within(address: str, outer: str) -> bool:
    """Whether `address` is `outer`, or an item, turn, call or step inside it."""
    return not outer or address == outer or address.startswith((f"{outer}/", f"{outer}["))


def parent_of(address: str) -> str:
    return address.rpartition("[" if address.endswith("]") else "/")[0]


def for_people(pending: Sequence[Json]) -> list[Json]:
    return [item for item in pending if item["kind"] != PROVIDER]


def source_key(source: Json) -> str:
    """What makes two entries of `citations` the same."""
    return str(source.get("url") or source.get("file_id") or source.get("title"))
