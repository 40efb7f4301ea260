"""HTTP/1.1 as bytes: the head of a request, and a response as it arrives."""

import re

import httptools
import httpx

_MAX_HEAD_BYTES = 256_000
_TOKEN = rb"[-!#$%&'*+.^_`|~0-9a-zA-Z]+"
_NAME, _VALUE = re.compile(_TOKEN), re.compile(rb"([^\0\s]+([ \t]+[^\0\s]+)*)?")
_FRAMING = (b"content-length", b"transfer-encoding")


def request_head(request: httpx.Request, size: int) -> bytes:
    """The body's `size` frames it, whatever the headers say."""
    method = request.method.encode()
    if not _NAME.fullmatch(method):
        raise httpx.LocalProtocolError("the method is not a token")
    lines = [_line(*header) for header in request.headers.raw if header[0].lower() not in _FRAMING]
    if size or method in (b"POST", b"PUT", b"PATCH"):
        lines.append(b"Content-Length: %d\r\n" % size)
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, request.url.raw_path, b"".join(lines))


def _line(name: bytes, value: bytes) -> bytes:
    if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
        raise httpx.LocalProtocolError(f"Illegal header name or value in {name!r}")
    return b"%b: %b\r\n" % (name, value)


class ResponseReader:
    """For one response. The `on_…` methods are the parser's."""

    def __init__(self, method: str) -> None:
        self.status = 0  # until the head is whole
        self.headers: list[tuple[bytes, bytes]] = []
        self.is_complete = self.keeps_alive = False
        self._is_head, self._head_bytes = method == "HEAD", 0
        self._body: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)
        # Small servers end lines with a bare LF, or put a space after a chunk's size.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        """No data is the end of the connection."""
        if not data:
            return self._hung_up()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            if not self.is_complete:
                raise httpx.RemoteProtocolError(f"the answer is not HTTP: {error}") from None
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                raise httpx.RemoteProtocolError("the answer's headers are too long")
        return None

    def _hung_up(self) -> None:
        if not self.status:
            raise httpx.RemoteProtocolError("the server hung up without an answer")
        if any(name.lower() in _FRAMING for name, _ in self.headers):
            raise httpx.RemoteProtocolError("the server hung up before its answer was complete")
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
        if self.status:
            return
        if (status := self._parser.get_status_code()) < 200:  # an interim response, such as 103
            self.headers = []
        else:
            self.status, self.is_complete = status, self._is_head

    def on_body(self, data: bytes) -> None:
        if not self.is_complete:
            self._body.append(data)

    def on_message_complete(self) -> None:
        if self.status and not self.is_complete:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
