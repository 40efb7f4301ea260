"""Claude's `cache_control` markers: on which blocks they may stand, and when they have effect."""

import re
from collections.abc import Iterator
from functools import cache

from flowengine.providers.base import CacheMarks
from flowengine.values import Json

MAX_MARKERS = 4
#: From a marker, the server looks back this many blocks for an entry.
LOOKBACK_BLOCKS = 20
SHORT_CACHE: Json = {"type": "ephemeral"}
LONG_CACHE: Json = {"type": "ephemeral", "ttl": "1h"}
_THINKING = ("thinking", "redacted_thinking")
_MIN_TOKENS = {r"opus-4.[56]|haiku-4": 4096, r"opus-4.7": 2048, r"-[34]\b|sonnet-5(?!.\d\b)": 1024}


@cache
def min_cached_tokens(model: str) -> int:
    """A shorter prefix is not cached."""
    return next((n for pattern, n in _MIN_TOKENS.items() if re.search(pattern, model)), 512)


def marked_tools(tools: list[Json], marker: Json) -> list[Json]:
    """A deferred tool is not part of the prompt, and takes no marker."""
    last = max((at for at, tool in enumerate(tools) if not tool.get("defer_loading")), default=-1)
    return [{**t, "cache_control": marker} if at == last else t for at, t in enumerate(tools)]


def marked_messages(messages: list[Json], marks: CacheMarks) -> Iterator[tuple[int, Json]]:
    """A marked copy of each message that holds one of `marks.blocks`, with its index."""
    for index in {index for index, _ in marks.blocks}:
        content = list(messages[index]["content"])
        for last in (block for message, block in marks.blocks if message == index):
            for at in reversed(range(last + 1)):
                if content[at]["type"] not in _THINKING and content[at].get("text") != "":
                    content[at] = {**content[at], "cache_control": marks.marker}
                    break
        yield index, {**messages[index], "content": content}


def with_tail_on_a_block(marks: CacheMarks, messages: list[Json]) -> CacheMarks:
    """For a server that takes no marker at the top level of a request."""
    if not marks.tail:
        return marks
    last = len(messages) - 1, len(messages[-1]["content"]) - 1
    return marks._replace(tail=False, blocks=(*marks.blocks, last))
