"""What agents have been told and have said: a list of segments, each of which only grows."""

from collections.abc import Sequence
from typing import NamedTuple

from flowengine.compiler.plan import Agent, Model
from flowengine.images import MediaRoom, data_of, image_tokens
from flowengine.providers.base import Request
from flowengine.providers.output_schema import enforceable
from flowengine.trace.events import ToolFinished
from flowengine.trace.requests import assistant_message, results_message, user_message
from flowengine.trace.state import Turn
from flowengine.trace.tally import total_tokens
from flowengine.values import Json, digest, encode

# Tokens that a server adds to what it is sent: its framing, and its own prompt for tools or a
# schema.
_FRAMING_TOKENS, _TOOL_PROMPT_TOKENS = 64, 800
_TOKENS_AN_IMAGE_OF_4O_MINI = 48_169  # It counts 33 times what gpt-4o does, for the same cost.


class _Size(NamedTuple):
    tokens: int = 0
    documents: int = 0  # A PDF may take more tokens than it has bytes.
    images: int = 0


class Segment:
    """One agent's stretch of a conversation. Each message is encoded once, for all its turns."""

    def __init__(self, number: int, agent: Agent, system: str | None, tools: list[Json]) -> None:
        self.number, self.agent, self.system, self.tools = number, agent, system, tools
        self.format = None if agent.output is None else enforceable(agent.output)
        given = {"system": system, "tools": tools}
        self._parts: Json = {name: part for name, part in given.items() if part}
        encoded = {name: encode(part) for name, part in self._parts.items()}
        self._part_keys = {name: digest(data) for name, data in encoded.items()}
        self.digest = digest(encoded.get("system", b""), encoded.get("tools", b""))
        self.messages: list[Json] = []
        self.added: list[Json] = []  # since the last reply, in the form that the trace stores
        self.shortened = False
        self.correcting = False  # the last message says how the answer missed `output`
        self.longest_reply = 0  # in tokens
        self.surcharge = 0.0  # the most that the server has billed above the price, for one call
        self.media_room = MediaRoom()
        self._encoded: list[bytes] = []
        self._last_results: Sequence[tuple[str, ToolFinished]] = ()
        self._before_last = _Size()
        self._container: str | None = None
        prompted = bool(tools) + (agent.output is not None)
        self._overhead = _FRAMING_TOKENS + _TOOL_PROMPT_TOKENS * prompted
        # At a token a byte.
        settings = encode(self._settings(agent.model))
        self._size = _Size(sum(map(len, encoded.values())) + len(settings))
        #: By model: the tokens of its last reply with all before it, and `_size` at that time.
        self._counted: dict[str, tuple[int, _Size]] = {}

    def _settings(self, model: Model) -> Json:
        agent = self.agent
        settings: Json = {"model": model.name, "max_tokens": agent.max_tokens, **agent.params}
        settings.pop("cache_control", None)
        if agent.betas:
            settings["betas"] = agent.betas
        if agent.output is not None:
            settings["output"] = agent.output
        return settings

    def parts(self, model: Model) -> Json:
        """What a request holds besides its messages."""
        return {"settings": self._settings(model), **self._parts}

    def part_keys(self, model: Model) -> dict[str, str]:
        return {"settings": digest(encode(self._settings(model))), **self._part_keys}

    def input_bound(self, model: Model) -> tuple[int, bool]:
        """The most tokens, and whether that is certain. Each model counts text in its own way."""
        tokens, then = self._counted.get(model.name, (0, _Size()))
        bound = tokens + self._size.tokens - then.tokens + self._overhead
        if "gpt-4o-mini" in model.name:
            bound += (self._size.images - then.images) * _TOKENS_AN_IMAGE_OF_4O_MINI
        return bound, self._size.documents == then.documents

    def _append(self, message: Json, entry: Json, media: Sequence[Json] = ()) -> None:
        encoded = encode(message)
        self.messages.append(message)
        self._encoded.append(encoded)
        self.added.append(entry)
        self.digest = digest(self.digest.encode(), encoded)
        self._before_last = tokens, documents, images = self._size
        tokens += len(encoded)
        for block in media:
            if block.get("type") == "image":  # It is billed by its pixels, and not by its bytes.
                tokens, images = tokens + image_tokens(block) - len(data_of(block)), images + 1
            documents += block.get("type") == "document"
        self._size = _Size(tokens, documents, images)

    def say(self, text: str, files: Sequence[tuple[str, Json]] = ()) -> None:
        """`files` are blocks, each with the key under which the trace stores it."""
        entry: Json = {"text": text}
        if files:
            entry["files"] = [key for key, _ in files]
        blocks = [block for _, block in files]
        for block in blocks:
            self.media_room.take(block)
        self._append(user_message(text, blocks), entry, blocks)

    def add_turn(self, turn: Turn) -> None:
        request, reply = turn
        if request.shortened:
            self.shorten()
        self.added, self._last_results = [], ()
        self.shortened = self.correcting = False
        output = reply.usage.get("output_tokens", 0)
        self.longest_reply = max(self.longest_reply, output)
        self.surcharge = max(self.surcharge, reply.surcharge_usd)
        if total_tokens(reply.usage) > output:
            self._counted[request.model] = total_tokens(reply.usage), self._size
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
            self._size = self._before_last._replace(tokens=self._before_last.tokens + len(encoded))
            self._encoded[-1], self.shortened = encoded, True

    def request(self, model: Model, max_tokens: int, forbid_tools: bool) -> Request:
        agent = self.agent
        return Request(
            model=model.route.model,
            max_tokens=max_tokens,
            messages=self.messages,
            encoded_messages=self._encoded,
            system=self.system,
            tools=self.tools,
            forbid_tools=forbid_tools and bool(self.tools),
            output=self.format,
            full_output=agent.output,
            correcting=self.correcting,
            params=agent.params,
            betas=agent.betas,
            cache=agent.cache,
            container=self._container,
        )


class Conversation:
    """A request holds the last segment alone. Turns are numbered across all of them."""

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.turns = 0

    def start_segment(self, agent: Agent, system: str | None, tools: list[Json]) -> Segment:
        """It begins with no message: whatever it carries over is said to it."""
        self.segments.append(Segment(len(self.segments) + 1, agent, system, tools))
        return self.segments[-1]

    def add_turn(self, turn: Turn) -> None:
        self.turns += 1
        self.segments[-1].add_turn(turn)
