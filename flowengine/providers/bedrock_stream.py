"""Bedrock's binary event stream. Each of its chunks holds one of Anthropic's events."""

import json
import struct
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any

from botocore.eventstream import EventStreamBuffer, ParserError

from flowengine.providers.base import ProviderError
from flowengine.providers.errors import broken_stream
from flowengine.values import Json


class AwsEventStream:
    def __init__(self, read_error: Callable[[Json], ProviderError]) -> None:
        self._frames, self._read_error = EventStreamBuffer(), read_error

    def feed(self, chunk: bytes) -> Iterator[str]:
        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                if frame.headers.get(":message-type") != "event":
                    raise self._read_error(_error_in(frame))
                if frame.headers.get(":event-type") == "chunk":
                    yield b64decode(json.loads(frame.payload)["bytes"]).decode(errors="replace")
        except (ParserError, struct.error):
            raise broken_stream("was damaged, or is not in AWS's event stream format") from None


def _error_in(frame: Any) -> Json:
    headers = frame.headers
    if kind := headers.get(":exception-type"):
        return {**json.loads(frame.payload or "{}"), "__type": kind}
    return {"__type": headers.get(":error-code"), "message": headers.get(":error-message")}
