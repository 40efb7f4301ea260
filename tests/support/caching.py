"""The stand-in API, billing input by Anthropic's documented rules for the prompt cache.

An entry is written at each marker, and can be read once the reply has begun. A marker finds an
entry up to 20 blocks before it. Nothing expires. The rules were not checked against the hosted API.
"""

import hashlib
import json
from collections import Counter
from typing import NamedTuple

from support.standin import StandIn, blocks

READ, WRITE = 0.1, {"5m": 1.25, "1h": 2.0}  # times the price of plain input
MIN_TOKENS, LOOKBACK, MAX_MARKERS = 1024, 20, 4


class Prefix(NamedTuple):
    digest: str
    tokens: int
    marker: dict | None


class Bill(NamedTuple):
    read: int
    written: int
    plain: int


def prefixes_of(request):
    """One for each block. A message's block also depends on `tool_choice` and `thinking`."""
    settings = [request.get("tool_choice"), request.get("thinking")]
    head = [*request.get("tools", ()), *blocks(request.get("system"))]
    parts = [(None, block) for block in head]
    parts += [([m["role"], settings], b) for m in request["messages"] for b in blocks(m["content"])]
    hasher, tokens, found = hashlib.sha256(request["model"].encode()), 0, []
    for context, block in parts:
        unmarked = json.dumps({k: v for k, v in block.items() if k != "cache_control"})
        hasher.update(f"{context}{unmarked}".encode())
        tokens += len(unmarked) // 4
        found.append(Prefix(hasher.hexdigest(), tokens, block.get("cache_control")))
    found[-1] = found[-1]._replace(marker=found[-1].marker or request.get("cache_control"))
    return found


class CachingStandIn(StandIn):
    """Set `answer` in place of `script`. Amounts are in tokens of plain input."""

    def __init__(self, answer=None, **options):
        super().__init__(self._arrive, **options)
        self.answer, self.bills, self.paid = answer, [], 0.0
        self._entries, self._arrivals = set(), {}
        self._sent = Counter()  # by a prefix's digest and the tokens of its last block

    def _arrive(self, request):
        prefixes = prefixes_of(request)
        if sum(prefix.marker is not None for prefix in prefixes) > MAX_MARKERS:
            self.refused.append("too many cache markers")
        marked = [at for at, p in enumerate(prefixes) if p.marker and p.tokens >= MIN_TOKENS]
        in_reach = [p for at in marked for p in prefixes[max(0, at - LOOKBACK + 1) : at + 1]]
        with self.lock:
            read = max((p.tokens for p in in_reach if p.digest in self._entries), default=0)
            self._arrivals[id(request)] = prefixes, [prefixes[at] for at in marked], read
        return self.answer(request)

    def bill(self, request, reply):
        message = super().bill(request, reply)
        with self.lock:
            prefixes, marked, read = self._arrivals.pop(id(request))
            covered = read
            for prefix in marked:
                self.paid += max(0, prefix.tokens - covered) * WRITE[prefix.marker.get("ttl", "5m")]
                covered = max(covered, prefix.tokens)
                self._entries.add(prefix.digest)
            self.bills.append(bill := Bill(read, covered - read, prefixes[-1].tokens - covered))
            self.paid += bill.read * READ + bill.plain
            for before, prefix in zip([None, *prefixes], prefixes, strict=False):
                self._sent[prefix.digest, prefix.tokens - (before.tokens if before else 0)] += 1
        names = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens")
        message["usage"] |= dict(zip(names, bill, strict=True))
        return message

    @property
    def uncached(self):
        return sum(map(sum, self.bills))

    @property
    def floor(self):
        """With ideal markers and order: a block is paid for plainly, or written once and read."""
        sent = self._sent.items()
        return sum(tokens * min(n, WRITE["5m"] + READ * (n - 1)) for (_, tokens), n in sent)
