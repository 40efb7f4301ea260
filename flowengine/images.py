"""An image's real type and size, and whether a model's API takes it."""

import base64
import io
from contextlib import suppress

from flowengine.values import Json

_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}
# Anthropic's limits. They hold for every model, since a resume may change it.
_MAX_SIDE, _MAX_IMAGES, _MAX_IMAGE_BYTES = 8000, 100, 7_500_000
_MAX_LARGE_IMAGES, _LARGE_SIDE = 20, 2000
_MAX_CHARACTERS = 28_000_000  # of base64, which leaves the text 4 MB of a request
# Upper bounds over the common models: each scales a large image down, and pads a small one.
_PIXELS_A_TOKEN, _MIN_TOKENS, _MAX_TOKENS = 400, 1200, 16_384


def media_type_of(data: bytes | bytearray) -> str | None:
    """By its first bytes, if it is of a type that models read."""
    if data[:4] + data[8:12] == b"RIFFWEBP":
        return "image/webp"
    return next((kind for head, kind in _SIGNATURES.items() if data.startswith(head)), None)


def data_of(block: Json) -> str:
    """The base64 of an image or a document; empty for any other block."""
    source = block.get("source")
    return str(source.get("data", "")) if isinstance(source, dict) else ""


def _pixels(data: bytes) -> tuple[int, int] | None:
    import imagesize

    with suppress(ValueError):
        width, height = imagesize.get(io.BytesIO(data))
        if width > 0 and height > 0:
            return width, height
    return None


def _is_whole(data: bytes) -> bool:
    kind = media_type_of(data)
    if kind == "image/webp":
        return len(data) >= int.from_bytes(data[4:8], "little") + 8
    ends = {"image/png": b"IEND", "image/jpeg": b"\xff\xd9", "image/gif": b";"}
    return kind in ends and ends[kind] in data


def image_tokens(block: Json) -> int:
    """The most that an image is billed at."""
    width, height = _pixels(base64.b64decode(data_of(block))) or (_MAX_SIDE, _MAX_SIDE)
    return min(max(width * height // _PIXELS_A_TOKEN, _MIN_TOKENS), _MAX_TOKENS)


def oversize(data: bytes) -> str | None:
    """How an image exceeds the limits for a single one."""
    width, height = _pixels(data) or (0, 0)
    if max(width, height) > _MAX_SIDE:
        return f"it has {width}×{height} pixels, and a side may have {_MAX_SIDE:,}"
    if len(data) > _MAX_IMAGE_BYTES:
        return f"an image may have at most {_MAX_IMAGE_BYTES / 1e6:g} MB"
    return None


class MediaRoom:
    """What one request can still take. A block that it refuses would fail every later turn too."""

    def __init__(self) -> None:
        self._images = self._characters = self._longest_side = 0

    def take(self, block: Json) -> str | None:
        """Count a block in, or else say why the API would refuse it."""
        size = len(data_of(block))
        if self._characters + size > _MAX_CHARACTERS:
            return f"a request holds at most {_MAX_CHARACTERS * 3 // 4_000_000} MB of files"
        if block.get("type") == "image":
            data = base64.b64decode(data_of(block))
            if not (_is_whole(data) and (pixels := _pixels(data))):
                return "the image is damaged, or is not a PNG, JPEG, GIF or WebP"
            if cause := oversize(data):
                return cause
            longest = max(self._longest_side, *pixels)
            limit = _MAX_LARGE_IMAGES if longest > _LARGE_SIDE else _MAX_IMAGES
            if self._images >= limit:
                return f"a conversation holds at most {limit} images of this size"
            self._images, self._longest_side = self._images + 1, longest
        self._characters += size
        return None
