"""Server-sent events."""

import json
from collections.abc import Iterable, Iterator

from flowengine.values import Json

_read_value = json.JSONDecoder().raw_decode


def event_in(data: str) -> Json:
    """Empty if the data is no JSON object. Raises ValueError if it is a malformed one."""
    if not data.startswith("{"):
        return {}
    found, end = _read_value(data)
    if data[end:].strip():
        raise json.JSONDecodeError("Extra data", data, end)
    event: Json = found
    return event


def join_deltas(pieces: Iterable[str]) -> str:
    text = "".join(pieces)  # An escaped emoji may be split between two pieces.
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class EventStream:
    """The data of server-sent events. It splits bytes, so U+2028 in a string ends no line."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[str]:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else None
        if lines and self._partial:
            lines[0], self._partial = b"".join([*self._partial, lines[0]]), []
        if rest is not None:
            self._partial.append(rest)
        for line in lines:
            if line[:5] == b"data:":
                self._data.append(line[5:].strip())
            elif self._data and (not line or line.isspace()):
                data, self._data = b"\n".join(self._data), []
                yield data.decode(errors="replace")
