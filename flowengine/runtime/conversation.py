"""What agents have been told and have said: a list of segments, each of which only grows."""

from collections.abc import Sequence
from copy import copy
from operator import sub
from typing import NamedTuple

from flowengine.compiler.plan import Agent, Model
from flowengine.images import MediaRoom, data_of, image_tokens
from flowengine.providers.base import Request
from flowengine.providers.native import ENCODED_KEY
from flowengine.providers.output_schema import enforceable
from flowengine.trace.events import ModelRequested, ToolFinished
from flowengine.trace.requests import (
    answer_message,
    assistant_message,
    handed_over,
    results_message,
    user_message,
)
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


class Fitted(NamedTuple):
    """A request that the model has taken."""

    messages: int
    digest: str
    size: _Size
    tokens: int


def model_of(request: ModelRequested, agent: Agent) -> Model:
    """The model that this agent would have asked, had the same servers been down."""
    later = agent.models[1:] if request.fell_from == agent.model.name else ()
    return next((model for model in later if model.name == request.model), agent.model)


class Segment:
    """One agent's stretch of a conversation. Each message is encoded once, for all its turns."""

    def __init__(self, number: int, agent: Agent, system: str | None, tools: list[Json]) -> None:
        self.number, self.agent, self.system, self.tools = number, agent, system, tools
        self.model = agent.model  # A fallback lasts until the agent has answered.
        self.format = None if agent.output is None else enforceable(agent.output)
        given = {"system": system, "tools": tools}
        self._parts: Json = {name: part for name, part in given.items() if part}
        encoded = {name: encode(part) for name, part in self._parts.items()}
        self._part_keys = {name: digest(data) for name, data in encoded.items()}
        self.digest = digest(encoded.get("system", b""), encoded.get("tools", b""))
        self.messages: list[Json] = []
        self.added: list[Json] = []  # since the last reply, in the form that the trace stores
        self.shortened = False
        self.carries_on = False  # It began with the messages of the segment before it.
        self.correcting = False  # the last message says how the answer missed `output`
        self.longest_reply = 0  # in tokens
        self.surcharge = 0.0  # the most that the server has billed above the price, for one call
        self.media_room = MediaRoom()
        self.fitted: list[Fitted] = []
        self.limit: int | None = None  # of a request's input tokens
        self.can_shrink = False  # so a request that is too long is no failure
        self.summary_of, self.forbids_tools = 0, False
        self.goes_on = False  # A later request may begin with the one that is due.
        self.cached = 0  # the messages that the server has in its cache
        self.attached: Sequence[int] = ()  # how many files each entry of `attach` gave
        self._output = agent.output
        self._encoded: list[bytes] = []
        self._has_native_blocks = False
        self._settings_keys: dict[Model, str] = {}
        self._last_results: Sequence[tuple[str, ToolFinished]] = ()
        self._results_at, self._results_size = 0, _Size()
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
        settings: Json = {"model": model.name, "max_tokens": agent.max_tokens}
        settings |= agent.params_for(model)
        settings.pop("cache_control", None)
        if agent.betas:
            settings["betas"] = agent.betas
        if self._output is not None:
            settings["output"] = self._output
        return settings

    def parts(self, model: Model) -> Json:
        """What a request holds besides its messages."""
        return {"settings": self._settings(model), **self._parts}

    def part_keys(self, model: Model) -> dict[str, str]:
        if model not in self._settings_keys:
            self._settings_keys[model] = digest(encode(self._settings(model)))
        return {"settings": self._settings_keys[model], **self._part_keys}

    def input_bound(self, model: Model) -> tuple[int, bool]:
        """The most tokens, and whether that is certain. Each model counts text in its own way."""
        tokens, then = self._counted.get(model.name, (0, _Size()))
        bound = tokens + self._size.tokens - then.tokens + self._overhead
        if "gpt-4o-mini" in model.name:
            bound += (self._size.images - then.images) * _TOKENS_AN_IMAGE_OF_4O_MINI
        return bound, self._size.documents == then.documents

    def estimate(self, model: Model) -> int:
        """The likely input tokens, for a server that cannot count them."""
        tokens, then = self._counted.get(model.name, (0, _Size()))
        per_byte = min(1.0, max(1 / 3, tokens / (then.tokens + self._overhead)))
        return tokens + int((self._size.tokens - then.tokens) * per_byte)

    def asking_for_summary(self, covered: int, prompt: str, forbids_tools: bool) -> "Segment":
        """A copy, as it was when it had `covered` messages, with one more."""
        then, asking = next(f for f in self.fitted if f.messages == covered), copy(self)
        asking.messages, asking._encoded = self.messages[:covered], self._encoded[:covered]
        asking.digest, asking._size, asking.added = then.digest, then.size, []
        counted = self._counted.keys() & {self.model.name}
        asking._counted = dict.fromkeys(counted, (then.tokens, then.size))
        asking.summary_of, asking.forbids_tools = covered, forbids_tools
        asking.format = asking._output = None
        asking._settings_keys = {}
        asking.cached = min(self.cached, covered)
        asking._last_results, asking.correcting = (), False
        asking.say(prompt)
        return asking

    def _append(self, message: Json, entry: Json, media: Sequence[Json] = ()) -> None:
        encoded = encode(message)
        self.messages.append(message)
        self._encoded.append(encoded)
        self._has_native_blocks |= ENCODED_KEY in encoded
        self.added.append(entry)
        self.digest = digest(self.digest.encode(), encoded)
        tokens, documents, images = self._size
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
            self.shorten(request.wrap_up)
        self.added, self._last_results = [], ()
        self.shortened = self.correcting = False
        output = reply.usage.get("output_tokens", 0)
        self.longest_reply = max(self.longest_reply, output)
        self.surcharge = max(self.surcharge, reply.surcharge_usd)
        if total_tokens(reply.usage) > output:
            self._counted[request.model] = total_tokens(reply.usage), self._size
        tokens = total_tokens(reply.usage) - output or self._size.tokens // 3
        uncached = reply.usage.get("input_tokens", tokens)
        if self.goes_on and uncached < tokens / 2 and not request.wrap_up:
            self.cached = len(self.messages)
        self.fitted.append(Fitted(len(self.messages), self.digest, self._size, tokens))
        if isinstance(container := reply.details.get("container"), dict):
            self._container = container.get("id")
        if message := assistant_message(reply):
            self._append(message, {"reply": reply.at})

    def replace_answer(self, text: str, parts: int) -> None:
        """Put a guard's reply in the place of the last reply, with its `parts` before a pause."""
        parts, last = min(parts, len(self.fitted)), self.fitted[-1]
        then, entry = self.fitted[-parts], dict[str, object](answer=text)
        del self.messages[then.messages :], self._encoded[then.messages :]
        self.digest, self._size, self.added = then.digest, then.size, []
        self.cached = min(self.cached, then.messages)
        if sent := last.messages - then.messages:
            entry["drops"], self._counted = sent, {}
            del self.fitted[len(self.fitted) - parts + 1 :]
        self._append(answer_message(text), entry)

    def carry_on(self, before: "Segment") -> None:
        """Its last message holds the results of the turn that handed off."""
        *messages, last = handed_over(before.messages)
        for message in messages:
            blocks = message["content"]
            results = (b["content"] for b in blocks if isinstance(b.get("content"), list))
            self._append(message, {}, [*blocks, *(block for inner in results for block in inner)])
        ids = (block["tool_use_id"] for block in last["content"])
        self.add_results([(id, r) for id, (_, r) in zip(ids, before._last_results, strict=True)])
        self.added, self.media_room, self.carries_on = before.added, before.media_room, True
        self.longest_reply = before.longest_reply

    def add_results(self, results: Sequence[tuple[str, ToolFinished]]) -> None:
        """Each result comes with the id of its call."""
        self._last_results = results
        entry = {"results": {result.at: call_id for call_id, result in results}}
        media = [block for _, result in results for block in result.blocks or ()]
        self._results_at, before = len(self.messages), self._size
        self._append(results_message(results), entry, media)
        self._results_size = _Size(*map(sub, self._size, before))

    def shorten(self, limit: str | None) -> bool:
        """Leave out the results that have not been sent yet, if any. The digest stays the same."""
        if self._last_results and not self.shortened:
            message = self.messages[self._results_at] = results_message(self._last_results, limit)
            encoded = self._encoded[self._results_at] = encode(message)
            rest = _Size(*map(sub, self._size, self._results_size))
            self._size, self.shortened = rest._replace(tokens=rest.tokens + len(encoded)), True
        return self.shortened

    def request(self, model: Model, max_tokens: int, forbid_tools: bool) -> Request:
        agent = self.agent
        return Request(
            model=model.route.model,
            max_tokens=max_tokens,
            messages=self.messages,
            encoded_messages=self._encoded,
            has_native_blocks=self._has_native_blocks,
            system=self.system,
            tools=self.tools,
            forbid_tools=(forbid_tools or self.forbids_tools) and bool(self.tools),
            output=self.format,
            full_output=self._output,
            correcting=self.correcting,
            params=agent.params_for(model),
            betas=agent.betas,
            cache=agent.cache,
            container=self._container if model is agent.model else None,
        )


class Conversation:
    """A list of segments, of which only the last is kept. Turns are numbered across all."""

    def __init__(self, agent: Agent, system: str | None, tools: list[Json]) -> None:
        self.segment = Segment(1, agent, system, tools)
        self.turns = self.task_tokens = 0
        self.task: tuple[str, Sequence[tuple[str, Json]]] = "", ()  # with its files
        self.latest_message: str | None = None  # of a chat

    def start_segment(self, agent: Agent, system: str | None, tools: list[Json]) -> Segment:
        """It begins with no message: whatever it carries over is said to it."""
        self.segment = Segment(self.segment.number + 1, agent, system, tools)
        return self.segment

    def hand_off(self, agent: Agent, system: str | None, tools: list[Json]) -> None:
        before = self.segment
        self.start_segment(agent, system, tools).carry_on(before)

    @property
    def has_task(self) -> bool:
        return bool(self.task[0])

    def say(self, text: str, files: Sequence[tuple[str, Json]] = ()) -> None:
        """What the user says."""
        if self.has_task:
            self.latest_message = text
        else:
            self.task = text, files
        self.segment.say(text, files)

    def add_turn(self, turn: Turn) -> None:
        self.turns += 1
        self.segment.add_turn(turn)
        self.task_tokens = self.task_tokens or self.segment.fitted[0].tokens

    def pass_over_turn(self) -> None:
        """Count a turn whose reply does not become a message."""
        self.turns += 1
        self.segment.added = []
