"""An agent's messages. They only grow, and each is encoded once."""

from collections.abc import Sequence

from flowengine.compiler.plan import Agent
from flowengine.providers.base import Request
from flowengine.providers.output_schema import enforceable
from flowengine.trace.events import ModelReply, ToolFinished
from flowengine.trace.requests import (
    assistant_message,
    results_message,
    user_message,
    whole_request,
)
from flowengine.trace.tally import total_tokens
from flowengine.values import Json, digest, encode

# Tokens that a server adds to what it is sent: its framing, and its own prompt for tools or a
# schema. An image is billed by its pixels, which a small file can hold many of.
_FRAMING_TOKENS, _TOOL_PROMPT_TOKENS, _IMAGE_TOKENS = 64, 800, 5000


class Conversation:
    def __init__(self, agent: Agent, system: str | None, tools: list[Json]) -> None:
        self.agent = agent
        self.format = None if agent.output is None else enforceable(agent.output)
        params = {name: value for name, value in agent.params.items() if name != "cache_control"}
        settings: Json = {"model": agent.model.name, "max_tokens": agent.max_tokens, **params}
        settings |= {"betas": agent.betas} if agent.betas else {}
        settings |= {} if agent.output is None else {"output": agent.output}
        given = {"settings": settings, "system": system, "tools": tools}
        self.parts: Json = {name: part for name, part in given.items() if part}
        encoded = {name: encode(part) for name, part in self.parts.items()}
        self.part_keys = {name: digest(data) for name, data in encoded.items()}
        self.digest = digest(encoded.get("system", b""), encoded.get("tools", b""))
        self.messages: list[Json] = []
        self.added: list[Json] = []  # since the last reply, in the form that the trace stores
        self.shortened = False
        self.correcting = False  # the last message says how the answer missed `output`
        self.holds_document = False  # a PDF may take more tokens than it has bytes
        self.longest_reply = 0  # in tokens
        self._encoded: list[bytes] = []
        self._last_results: Sequence[tuple[str, ToolFinished]] = ()
        self._container: str | None = None
        prompted = bool(tools) + (agent.output is not None)
        self._overhead = _FRAMING_TOKENS + _TOOL_PROMPT_TOKENS * prompted
        self._tokens = sum(map(len, encoded.values()))

    @property
    def input_bound(self) -> int:
        """The last reply's exact usage, a token a byte for what is new, and the overhead."""
        return self._tokens + self._overhead

    def _append(self, message: Json, entry: Json, media: Sequence[Json] = ()) -> None:
        encoded = encode(message)
        self.messages.append(message)
        self._encoded.append(encoded)
        self.added.append(entry)
        self.digest = digest(self.digest.encode(), encoded)
        kinds = [block.get("type") for block in media]
        self._tokens += len(encoded) + _IMAGE_TOKENS * kinds.count("image")
        self.holds_document |= "document" in kinds

    def say(self, text: str, files: Sequence[tuple[str, Json]] = ()) -> None:
        """`files` are blocks, each with the key under which the trace stores it."""
        entry: Json = (
            {"text": text, "files": [key for key, _ in files]} if files else {"text": text}
        )
        blocks = [block for _, block in files]
        self._append(user_message(text, blocks), entry, blocks)

    def add_reply(self, reply: ModelReply, model: str) -> None:
        """`model` wrote it. Another model may count the same text as more tokens."""
        self.added, self._last_results = [], ()
        self.shortened = self.correcting = False
        output = reply.usage.get("output_tokens", 0)
        self.longest_reply = max(self.longest_reply, output)
        if model == self.agent.model.name and total_tokens(reply.usage) > output:
            self._tokens, self.holds_document = total_tokens(reply.usage), False
        if isinstance(container := reply.details.get("container"), dict):
            self._container = container.get("id")
        if message := assistant_message(reply):
            self._append(message, {"reply": reply.at})

    def add_results(self, results: Sequence[tuple[str, ToolFinished]]) -> None:
        """Each result comes with the id of its call."""
        self._last_results = results
        entry = {"results": {result.at: call_id for call_id, result in results}}
        media = [block for _, result in results for block in result.blocks or ()]
        self._append(results_message(results), entry, media)

    def shorten(self) -> None:
        """Leave out the results that have not been sent yet. The digest stays the same."""
        if self._last_results and not self.shortened:
            self.messages[-1] = results_message(self._last_results, shortened=True)
            encoded = encode(self.messages[-1])
            self._tokens += len(encoded) - len(self._encoded[-1])
            self._encoded[-1], self.shortened = encoded, True

    def request(self, max_tokens: int, forbid_tools: bool) -> Request:
        agent = self.agent
        return Request(
            model=agent.model.route.model,
            max_tokens=max_tokens,
            messages=self.messages,
            encoded_messages=self._encoded,
            system=self.parts.get("system"),
            tools=self.parts.get("tools", []),
            forbid_tools=forbid_tools and "tools" in self.parts,
            output=self.format,
            full_output=agent.output,
            correcting=self.correcting,
            params=agent.params,
            betas=agent.betas,
            cache=agent.cache,
            container=self._container,
        )

    def as_recorded(self, wrap_up: bool) -> Json:
        """The next request, in the shape in which a trace gives back an earlier one."""
        return whole_request(self.parts, self.messages, wrap_up)
