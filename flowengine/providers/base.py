"""The request, reply and error types of all providers."""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

from flowengine.records import record
from flowengine.values import Json, decode

#: The one key of a `tool_use` block's input when the model's arguments were not a JSON object.
MALFORMED = "_malformed_arguments"


def tool_input(text: str) -> Json:
    """Parses a call's arguments. Invalid text is kept, so that the model can be told."""
    try:
        value = decode(text, strict=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {MALFORMED: text}


@record(frozen=True)
class Endpoint:
    api: str
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    key_source: str = "`api_key`"  # what to check when the key is refused
    server: str = ""  # `ollama` or `embedded`, where it is known
    region: str = ""
    project: str = ""


class CacheMarks(NamedTuple):
    """Where a request has cache markers. They are in no digest and no trace."""

    marker: Json = {}  # noqa: RUF012 (it is never changed)
    tools: bool = False
    system: bool = False
    blocks: tuple[tuple[int, int], ...] = ()  # the index of a message, and of a block in it
    tail: bool = False  # at the end of the request


@record()
class Request:
    """Messages and tools are in Anthropic's shape. A provider changes none of them."""

    model: str  # as the server names it
    max_tokens: int
    messages: list[Json]
    encoded_messages: list[bytes]  # each message as JSON, made once for all turns
    has_native_blocks: bool = True  # Some message may hold what only one provider understands.
    system: str | None = None
    tools: list[Json] = field(default_factory=list)
    forbid_tools: bool = False
    output: Json | None = None  # the answer's schema, as `output_schema.enforceable` reduced it
    params: Json = field(default_factory=dict)
    betas: list[str] = field(default_factory=list)
    cache: bool = True
    marks: CacheMarks = field(default_factory=CacheMarks)
    container: str | None = None
    full_output: Json | None = None  # the schema as it was written
    correcting: bool = False  # the last message says how an answer violated the schema


@record()
class Reply:
    content: list[Json]
    stop_reason: str | None
    usage: Json  # in Anthropic's shape; empty if the server reported none
    details: Json = field(default_factory=dict)
    citations: list[Json] = field(default_factory=list)


@record()
class StreamState:
    """What has arrived of a reply so far. It outlives a call that fails or is cancelled."""

    on_text: Callable[[str], None]
    usage: Json = field(default_factory=dict)  # only counters that have been checked
    billable: bool = False  # the server may have begun to work
    has_output: bool = False
    on_begin: Callable[[], None] | None = None  # It is called once, when the reply has begun.


class ProviderError(Exception):
    def __init__(
        self,
        message: str,
        *,
        retryable: bool,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.retryable, self.status, self.retry_after = retryable, status, retry_after
        #: Set if the request is too long for the model: its window, or 0 if the server names none.
        self.window: int | None = None
        self.is_out_of_quota = False
