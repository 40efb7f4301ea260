"""Output of programs and servers, limited in size and never cut inside a secret."""

import asyncio
import base64
from collections.abc import Callable

from flowengine.bindings.base import MAY_HAVE_HAPPENED, ResultLost
from flowengine.images import media_type_of
from flowengine.values import Json

MAX_OUTPUT_BYTES = 32_000_000
_SHOWN_CHARACTERS = 8_000
#: Longer than any secret. Text is scrubbed, and then loses this much at the edge where it was cut.
_MARGIN = 200_000
#: As base64, it leaves room in the 32 MB that the API takes for a whole request.
_MAX_PDF_BYTES = 15_000_000

Scrub = Callable[[str], str]


def too_large(data: bytes | bytearray, scrub: Scrub) -> ResultLost:
    start = scrub(data[: 5 * _MARGIN].decode(errors="replace"))[:-_MARGIN][:_SHOWN_CHARACTERS]
    return ResultLost(
        f"The call was ended: its output passed the limit of {MAX_OUTPUT_BYTES // 1_000_000} MB. "
        f"Ask for less. {MAY_HAVE_HAPPENED} The output began:\n{start}"
    )


class LimitedOutput:
    """A program's output, up to the chunk that passes the limit."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.overflow: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def add(self, chunk: bytes) -> None:
        if not self.overflow.done():
            self.data += chunk
            if len(self.data) > MAX_OUTPUT_BYTES:
                self.overflow.set_result(None)


class Tail:
    """The end of a stream of any length, such as a program's stderr."""

    def __init__(self) -> None:
        self._data, self._was_cut = bytearray(), False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > 10 * _MARGIN:
            del self._data[: -5 * _MARGIN]
            self._was_cut = True

    def text(self, scrub: Scrub) -> str:
        text = scrub(self._data.decode(errors="replace"))
        text = (text[_MARGIN:] if self._was_cut else text).strip()
        return text if len(text) <= _SHOWN_CHARACTERS else f"…{text[-_SHOWN_CHARACTERS:]}"


def media(
    data: bytes | bytearray, media_type: str, is_image: bool = False
) -> tuple[str, list[Json]]:
    """A placeholder for binary data, and its content block if it is a PDF or an image.

    Servers mislabel images, so each is passed on. The runtime checks its real type and size.
    """
    likely_type = media_type_of(data) or media_type
    about = f"{likely_type or 'binary data'}, {len(data):,} bytes"
    if data and (is_image or likely_type.startswith("image/")):
        kind = "image"
    elif (
        likely_type == "application/pdf" and b"%PDF-" in data[:1024] and len(data) <= _MAX_PDF_BYTES
    ):
        kind = "document"
    else:
        return f"[{about}, which cannot be shown]", []
    source = {"type": "base64", "media_type": likely_type, "data": base64.b64encode(data).decode()}
    return f"[{about}]", [{"type": kind, "source": source}]
