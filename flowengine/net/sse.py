"""Server-sent events."""

from collections.abc import Iterable, Iterator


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
        for line in chunk.splitlines(keepends=True):
            if not line.endswith((b"\n", b"\r")):
                self._partial.append(line)
                return
            if self._partial:
                line, self._partial = b"".join([*self._partial, line]), []
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and line.isspace():
                data, self._data = b"\n".join(self._data), []
                yield data.decode(errors="replace")
