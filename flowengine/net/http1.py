"""HTTP/1.1 as bytes: the head of a request, and a response as it arrives."""

import re

import httptools
import httpx

_MAX_HEAD_BYTES = 256_000
_TOKEN = rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]+"
_NAME, _VALUE = re.compile(_TOKEN), re.compile(rb"([^\0\s]+([ \t]+[^\0\s]+)*)?")
_FRAMING = (b"content-length", b"transfer-encoding")
_BLANK_LINE, _INTERIM = re.compile(rb"\n\r?\n"), re.compile(rb"HTTP/\S+ +[01]\d\d\b")
_LENGTH = re.compile(rb"(?im)^content-length:(.*)\n")


def request_head(request: httpx.Request, size: int) -> bytes:
    """The body's `size` frames it, whatever the headers say."""
    method = request.method.encode()
    if not _NAME.fullmatch(method):
        raise httpx.LocalProtocolError("the method is not a token")
    given = request.headers.raw
    lines = [_line(name, value) for name, value in given if name.lower() not in _FRAMING]
    if size or len(lines) < len(given):
        lines.append(b"Content-Length: %d\r\n" % size)
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, request.url.raw_path, b"".join(lines))


def _line(name: bytes, value: bytes) -> bytes:
    if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
        raise httpx.LocalProtocolError(f"Illegal header name or value in {name!r}")
    return b"%b: %b\r\n" % (name, value)


def _with_one_length(head: bytes) -> bytes:
    """Some proxies repeat `Content-Length`, which llhttp refuses even if the values agree."""
    lengths = [value.strip() for found in _LENGTH.findall(head) for value in found.split(b",")]
    if len(lengths) < 2 or len(set(lengths)) > 1:
        return head
    first, _, rest = _LENGTH.sub(b"", head).partition(b"\n")
    return b"%b\nContent-Length: %b\r\n%b" % (first, lengths[0], rest)


class ResponseReader:
    """For one response. The `on_…` methods are the parser's."""

    def __init__(self, method: str) -> None:
        self.status = 0  # until the head is whole
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_complete = self.keeps_alive = False
        self.error: str | None = None  # What came before it still stands.
        self._is_head, self._head = method == "HEAD", b""
        self._body: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)
        # These guard a proxy against smuggled requests. A client would only refuse old servers.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_version=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        """No data is the end of the connection."""
        if not data:
            self._hung_up()
        elif data := data if self.status else self._from_final_head(data):
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self.error, self.keeps_alive = f"the answer is not HTTP: {error}", False

    def _from_final_head(self, data: bytes) -> bytes:
        """All from there on, once that head is whole. An interim one, such as 103, is dropped."""
        self._head += data
        while (end := _BLANK_LINE.search(self._head)) and _INTERIM.match(self._head):
            self._head = self._head[end.end() :]
        if end:
            return _with_one_length(self._head[: end.end()]) + self._head[end.end() :]
        if len(self._head) > _MAX_HEAD_BYTES or not b"HTTP/".startswith(self._head[:5]):
            self.error = "the answer is not HTTP, or its headers are too long"
        return b""

    def _hung_up(self) -> None:
        if not self.status:
            self.error = "the server hung up without an answer"
        elif any(name.lower() in _FRAMING for name, _ in self.headers):
            self.error = "the server hung up before its answer was complete"
        else:
            self.is_complete = True

    def take_body(self) -> bytes:
        """What has arrived of it since the last call."""
        data, self._body = b"".join(self._body), []
        return data

    def on_message_begin(self) -> None:
        self.keeps_alive = False  # It sends more than was asked for.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Else it is a trailer.
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if not self.status:
            self.status, self.is_complete = self._parser.get_status_code(), self._is_head

    def on_body(self, data: bytes) -> None:
        if not self.is_complete:
            self._body.append(data)

    def on_message_complete(self) -> None:
        if not self.is_complete:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
