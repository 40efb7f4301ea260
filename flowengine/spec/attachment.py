"""Reads a file for `attach` and detects its media type."""

from pathlib import Path

from flowengine.spec.source import Unreadable, decode_text, read_bytes

MAX_ATTACHMENT_BYTES = 23_000_000  # In base64 it fills the API's 32 MB.
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


def read_attachment(path: Path) -> tuple[str, bytes] | str:
    """The media type and data of an image or a PDF, or else the text. Raises Unreadable."""
    data = read_bytes(path, MAX_ATTACHMENT_BYTES)
    if data[:4] + data[8:12] == b"RIFFWEBP":
        return "image/webp", data
    if media := next((kind for head, kind in _SIGNATURES.items() if data.startswith(head)), None):
        return media, data
    if data.startswith(b"PK\x03\x04") or "\0" in (text := decode_text(data)):
        raise Unreadable("it is no PNG, JPEG, GIF or WebP image, no PDF, and no text")
    return text
