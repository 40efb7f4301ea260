"""Anthropic's Message Batches API. Each function makes one try, and raises ProviderError."""

from collections.abc import AsyncGenerator
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

from flowengine.providers.anthropic import Messages
from flowengine.providers.base import ProviderError, Reply
from flowengine.providers.checks import SHAPE_ERRORS, required, shape_error
from flowengine.providers.errors import api_error
from flowengine.providers.rest import Rest, Upload
from flowengine.values import Json, decode

MAX_REQUESTS = 100_000
MAX_BYTES = 256_000_000
#: Request fields that a batch refuses.
REFUSED_PARAMS = ("speed", "fallbacks")
OPENING, SEPARATOR, CLOSING = b'{"requests":[', b",", b"]}"
_PATH = "/messages/batches"


class MessageBatch(NamedTuple):
    id: str
    created: float  # by the server's clock
    requests: int
    has_ended: bool

    @classmethod
    def of(cls, found: Json) -> "MessageBatch":
        try:
            created = datetime.fromisoformat(found["created_at"]).timestamp()
            requests, status = sum(found["request_counts"].values()), found["processing_status"]
            return cls(required(found["id"], str, "id"), created, requests, status == "ended")
        except SHAPE_ERRORS as error:
            raise shape_error(error) from None


def entry_of(custom_id: str, params: bytes) -> bytes:
    return b'{"custom_id":"%b","params":%b}' % (custom_id.encode(), params)


async def create(rest: Rest, body: Upload) -> MessageBatch:
    return MessageBatch.of(await rest.json("POST", _PATH, body))


async def retrieve(rest: Rest, batch: str) -> MessageBatch:
    return MessageBatch.of(await rest.json("GET", f"{_PATH}/{quote(batch, safe='')}"))


async def newest_first(rest: Rest, page_size: int) -> AsyncGenerator[MessageBatch, None]:
    query: dict[str, str | int] = {"limit": page_size}
    while True:
        page = await rest.json("GET", _PATH, query=query)
        batches = [MessageBatch.of(found) for found in required(page.get("data"), list, "data")]
        for batch in batches:
            yield batch
        if not (batches and page.get("has_more")):
            return
        query["after_id"] = batches[-1].id


async def results(rest: Rest, batch: str) -> AsyncGenerator[tuple[str, bytes], None]:
    """Each line with its `custom_id`. `results_url` is not followed, so the key stays here."""
    async with rest.response("GET", f"{_PATH}/{quote(batch, safe='')}/results") as response:
        rest_of_line = b""
        async for chunk in response.aiter_bytes():
            *lines, rest_of_line = (rest_of_line + chunk).split(b"\n")
            for line in filter(bytes.strip, lines):
                yield _custom_id(line), line
        if rest_of_line.strip():
            yield _custom_id(rest_of_line), rest_of_line


def _custom_id(line: bytes) -> str:
    try:
        return str(decode(line)["custom_id"])
    except SHAPE_ERRORS:
        raise ProviderError("a line of the batch's results is damaged", retryable=True) from None


class Unbilled(ProviderError):
    """The batch did not run the request."""


def reply_in(line: bytes, provider: Messages, model: str) -> Reply:
    try:
        result = decode(line)["result"]
        kind = result["type"]
        if kind == "succeeded":
            return provider.whole_reply(result["message"], model)
    except SHAPE_ERRORS as error:
        raise shape_error(error) from None
    if kind == "expired":
        raise Unbilled("the request expired in the provider's batch", retryable=True, status=408)
    if kind == "canceled":
        raise Unbilled("the provider's batch was cancelled", retryable=False)
    found = api_error(result.get("error"), provider.endpoint)
    refusal = Unbilled(str(found), retryable=found.retryable, status=found.status)
    refusal.window, refusal.is_out_of_quota = found.window, found.is_out_of_quota
    raise refusal
