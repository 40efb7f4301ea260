"""The keys of a workflow file, and of its agents."""

from typing import Annotated, Any, Literal

from pydantic import Field

from flowengine.spec.fields import (
    Condition,
    Count,
    Duration,
    Imports,
    Model,
    ModelChoice,
    Names,
    Prompt,
    key,
)
from flowengine.values import Json

VERSION = 1
Stage = Literal["input", "output"]


class Stop(Model):
    max_turns: Count = key("Maximum model replies of an agent; in a chat, per message.", 20)
    token_budget: Count | None = key("Maximum tokens, input and output, over all calls.")
    cost_budget: Annotated[float, Field(gt=0)] | None = key("Maximum cost in US dollars.")
    timeout: Duration | None = key("Seconds, or `90s`, `10m`, `2h`. Excludes waits for a person.")
    allowed_stop_reasons: Names = key(
        "The stop reasons on which an agent may end well.", ["end_turn", "stop_sequence"]
    )
    max_repeats: Count | None = key(
        "Stop after this many turns in a row with the same calls and results; null turns it off.", 5
    )
    on_limit: Literal["stop", "wrap_up"] = key(
        "`wrap_up` keeps the last turn, and its tokens, for an answer without tools.", "stop"
    )


class Context(Model):
    limit: Count | None = key("Maximum input tokens of a request; by default the model's window.")
    when_full: Literal["summarize", "stop"] = key("What to do at the limit.", "summarize")
    instructions: str | None = key("What a summary must keep.")


class GuardSpec(Model):
    call: str | None = key("A tool that is given `text`. Its result is `verdict`.")
    block_when: Condition = key("A condition on `text` and `verdict` that blocks the text.", ...)
    reply: Any = key("The answer when it blocks.", ...)


class Guards(Model):
    input: list[GuardSpec] = key("Checks of each user message, before any model sees it.", [])
    output: list[GuardSpec] = key("Checks of each answer, before any user sees it.", [])


class OnWaitSpec(Model):
    call: str = key("The tool to call.", ...)
    with_: Json = key("Its arguments, which may read `run` and `pending`.", {}, alias="with")


class AgentKeys(Model):
    prompt: Prompt = key("The first user message: a template, `{file: PATH}`, or a list of them.")
    system: Prompt = key("The system prompt: a template, `{file: PATH}`, or a list of them.")
    model: ModelChoice = key(
        "`claude-…`, `local`, `PROVIDER/MODEL` or an entry of `models`; or a list, to fall back."
    )
    max_tokens: Count = key("Maximum tokens of one reply.", 8192)
    output: Json | None = key("The answer's JSON Schema, or `{file: PATH}`. By default it is text.")
    attach: Names = key("Paths of images, PDFs and text files to send with the prompt.", [])
    cache: bool = key("Prompt caching.", True)
    betas: Names = key("Names for the `anthropic-beta` header.", [])
    params: Json = key("Request fields passed through, such as `thinking`.", {})
    context: Context = key(
        "How long the conversation may grow, and what happens then.", Context.model_construct()
    )
    handoffs: Names = key("Entries of `agents` that may take the conversation over.", [])
    guards: Guards = key("Checks of messages and answers.", Guards.model_construct())
    stop: Stop | None = key("Stop conditions.")


class AgentSpec(AgentKeys):
    description: str | None = key(
        "What the agent is for. A model reads it, to call it or to hand off."
    )
    tools: Names = key("The tools that this agent may call, by name.", [])


class WorkflowSpec(AgentKeys):
    """The top level. Entries of its mappings are checked one by one, so all errors are found."""

    version: int = key("The version of the file format.", VERSION)
    name: str | None = key("The workflow's name; by default the file's stem.")
    description: str | None = key("What the workflow does. A model reads it if it is a tool.")
    import_: Imports = key("Library files: paths, or `{file: PATH, only: NAMES}`.", alias="import")
    models: Json = key("Name to a model, or to a list of them in the order of fallback.", {})
    inputs: Json = key("Name to JSON Schema. An input is required unless it has a `default`.", {})
    tools: Json = key("Name to binding. A single agent gets all; a step, those that it lists.", {})
    stop: Stop | None = key("Budgets and `timeout` cover the run; other keys are agent defaults.")
    steps: Json | None = key("Name to step. References between steps give the order.")
    agents: Json = key("Name to agent keys, for steps to start from with `agent: NAME`.", {})
    start: str | None = key("The entry of `agents` with which a single agent starts.")
    on_wait: OnWaitSpec | None = key("A tool to call when something new waits for a person.")
    result: Any = key("The run's output; by default that of the last step in the file.")
    providers: Json = key("Name to API endpoint, for models written as `NAME/MODEL`.", {})
    prices: Json = key("Model to its prices, which win over the built-in ones.", {})
    quotas: Json = key("Name to a budget across runs, by hour, day or month.", {})
    secrets: Names = key("Environment variables for `secrets.NAME` in `tools` or `providers`.", [])
