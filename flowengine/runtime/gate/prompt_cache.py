"""Where a request gets its cache markers: only at entries that a later request can read."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from flowengine.compiler.plan import Model, Plan
from flowengine.images import image_tokens
from flowengine.providers.base import CacheMarks
from flowengine.providers.cache_markers import (
    LONG_CACHE,
    LOOKBACK_BLOCKS,
    MAX_MARKERS,
    SHORT_CACHE,
    min_cached_tokens,
)
from flowengine.providers.prefixes import Prefix, prefix_named
from flowengine.runtime.conversation import Segment
from flowengine.values import digest, encode

#: These err towards more tokens: a marker on a prefix that is too short costs nothing.
_BYTES_A_TOKEN, _TOOL_PROMPT_TOKENS = 2.5, 300
_TOOLS, _SYSTEM = 0, 1  # Later positions are the blocks of the first message.
#: An entry of the long cache pays from its second read, so a batch waits for a longer conversation.
_TURNS_BEFORE_CACHING_A_BATCH = 2


class _Opening(NamedTuple):
    """What a segment's first request has in common with other conversations."""

    position: int  # of the last shared part; -1 if nothing long enough is shared
    prefixes: dict[int, Prefix]  # by position, those that are shared and long enough
    has_short_head: bool  # The tools and the system prompt seem too short, so a marker is free.


class PromptCache:
    """For one conversation."""

    def __init__(self, plan: Plan, is_batched: bool) -> None:
        self._plan, self._is_batched, self._identity = plan, is_batched, object()
        self._openings: dict[tuple[int, str], _Opening] = {}

    def marks(
        self, segment: Segment, model: Model, url: str, forbids_tools: bool
    ) -> tuple[CacheMarks, list[Prefix]]:
        """With the marked prefixes that other calls may be writing at the same time."""
        params = segment.agent.params_for(model)
        # A `server` tool may bring a marker. No long one may follow a short one.
        own = [tool["cache_control"] for tool in segment.tools if tool.get("cache_control")]
        is_long = self._is_batched and all(each == LONG_CACHE for each in own)
        marker = params.get("cache_control", LONG_CACHE if is_long else SHORT_CACHE)
        is_asked_for = "cache_control" in params
        if not (marker and segment.agent.cache):
            return CacheMarks(marker, tail=bool(marker and is_asked_for)), []
        turns = len(segment.fitted) - _TURNS_BEFORE_CACHING_A_BATCH * self._is_batched
        tail = (segment.goes_on and turns >= 0) or is_asked_for
        # Forbidding tools hides every cached message from the request, and its own from the next.
        tail = tail and not (forbids_tools or segment.summary_of)
        shared, prefixes, has_short_head = self._opening(segment, model, url)
        blocks = []
        if segment.cached and turns > 0 and not forbids_tools:
            newer = sum(len(message["content"]) for message in segment.messages[segment.cached :])
            if newer >= LOOKBACK_BLOCKS or not tail:
                last = segment.cached - 1
                blocks.append((last, len(segment.messages[last]["content"]) - 1))
        if shared > _SYSTEM and not (forbids_tools and segment.fitted):
            blocks.append((0, shared - _SYSTEM - 1))
        # A wrap-up or a summary's next segment can then read the system prompt.
        head = shared >= _SYSTEM or has_short_head or tail or (segment.cached > 0 and turns > 0)
        room = max(0, MAX_MARKERS - len(own) - tail)
        del blocks[room:]
        system = head and segment.system is not None and len(blocks) < room
        has_room = len(blocks) + system < room
        tools = has_room and (_TOOLS in prefixes or (head and not (system or has_short_head)))
        marks = CacheMarks(marker, tools and bool(segment.tools), system, tuple(blocks), tail)
        return marks, [] if forbids_tools else list(prefixes.values())

    def _opening(self, segment: Segment, model: Model, url: str) -> _Opening:
        if (key := (segment.number, model.name)) not in self._openings:
            parts, shortest = list(_parts(segment)), min_cached_tokens(model.route.model)
            server = encode([url, model.route.model, segment.agent.params])
            prefixes = dict(self._shared(segment, parts, digest(server), shortest))
            is_short = sum(size for _, size in parts[: _SYSTEM + 1]) < shortest
            self._openings[key] = _Opening(max(prefixes, default=-1), prefixes, is_short)
        return self._openings[key]

    def _shared(
        self, segment: Segment, parts: list[tuple[bytes, float]], name: str, shortest: int
    ) -> Iterator[tuple[int, Prefix]]:
        """The compiler foresees most sharing. The rest shows when a prefix is sent again."""
        tokens = 0.0
        for position, (part, size) in enumerate(parts):
            name, tokens = digest(name.encode(), part), tokens + size
            if size and tokens >= shortest:
                prefix = prefix_named(name)
                if prefix.is_shared_by(self._identity) or position <= self._foreseen(segment):
                    yield position, prefix

    def _foreseen(self, segment: Segment) -> int:
        from flowengine.compiler.sharing import shared_parts

        ends = [-1, _TOOLS, _SYSTEM]
        if segment.number == 1:  # A later one begins with a message of the conversation's own.
            ends[-1:] = accumulate([_SYSTEM, *segment.attached, 1])
        return ends[min(shared_parts(self._plan, segment.agent), len(ends) - 1)]


def _parts(segment: Segment) -> Iterator[tuple[bytes, float]]:
    """Each part of the first request, with about its tokens."""
    tools, system = (encode(head) if head else b"" for head in (segment.tools, segment.system))
    yield tools, len(tools) / _BYTES_A_TOKEN + _TOOL_PROMPT_TOKENS if tools else 0
    yield system, len(system) / _BYTES_A_TOKEN
    for block in segment.messages[0]["content"]:
        data = encode(block)
        yield data, image_tokens(block) if block["type"] == "image" else len(data) / _BYTES_A_TOKEN
