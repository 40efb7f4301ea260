"""Bedrock's exceptions, as the errors of every other server."""

import re
from collections.abc import Mapping
from typing import Any

from flowengine.providers.base import Endpoint, ProviderError
from flowengine.providers.checks import is_count
from flowengine.providers.errors import api_error

#: The model timed out or failed, so it may have worked first.
MODEL_FAULTS = (408, 424)
#: An exception inside a stream has no status of its own.
_STATUSES = {
    "ValidationException": 400,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelErrorException": 424,
    "ModelStreamErrorException": 424,
    "ThrottlingException": 429,
    "ServiceUnavailableException": 503,
}
_DAILY_QUOTA = re.compile("(tokens|requests) per day", re.IGNORECASE)


def bedrock_error(
    body: Any, endpoint: Endpoint, status: int, headers: Mapping[str, str]
) -> ProviderError:
    if not isinstance(body, dict) or "error" in body:  # a gateway's
        return api_error(body, endpoint, status, headers)
    named = str(headers.get("x-amzn-errortype") or body.get("__type") or "")
    kind = named.partition(":")[0].rpartition("#")[2]
    kind = kind[:1].upper() + kind[1:]
    texts = (body.get(name) for name in ("message", "Message", "originalMessage"))
    message = ": ".join(dict.fromkeys(str(text) for text in texts if text)) or "no message"
    error = {"type": kind, "message": message}
    if kind == "ServiceQuotaExceededException" or _DAILY_QUOTA.search(message):
        error["error_code"] = "insufficient_quota"
    if request_id := headers.get("x-amzn-requestid"):
        headers = {**headers, "request-id": request_id}
    found = api_error(error, endpoint, status or _STATUSES.get(kind, 500), headers)
    if found.status == 424 and found.window is None and not found.is_out_of_quota:
        behind = body["originalStatusCode"] if is_count(body.get("originalStatusCode")) else 500
        found.retryable = behind in (408, 409, 424, 429) or not 400 <= behind < 500
    return found
