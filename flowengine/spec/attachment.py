"""Reads a file for `attach`."""

from pathlib import Path

from flowengine.images import media_type_of, oversize
from flowengine.spec.source import Unreadable, decode_text, read_bytes

MAX_ATTACHMENT_BYTES = 23_000_000  # In base64 it fills the API's 32 MB.


def read_attachment(path: Path, model: str) -> tuple[str, bytes] | str:
    """The media type and data of an image or a PDF, or else the text. Raises Unreadable."""
    data = read_bytes(path, MAX_ATTACHMENT_BYTES)
    if media := media_type_of(data):
        if "claude" in model and media.startswith("image") and (cause := oversize(data)):
            raise Unreadable(f"{cause}. Scale it down")
        return media, data
    if data.startswith(b"PK\x03\x04") or "\0" in (text := decode_text(data)):
        raise Unreadable("it is no PNG, JPEG, GIF or WebP image, no PDF, and no text")
    return text
