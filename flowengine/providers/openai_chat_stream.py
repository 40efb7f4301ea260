"""A streamed Chat Completions reply, put together as content blocks."""

import json
from dataclasses import dataclass, field
from typing import Any

from flowengine.net.sse import event_in, join_deltas
from flowengine.providers.base import MALFORMED, Endpoint, Reply, Request, StreamState, tool_input
from flowengine.providers.checks import optional, required
from flowengine.providers.citations import sources
from flowengine.providers.errors import api_error, broken_stream
from flowengine.providers.native import origin_of, with_native
from flowengine.providers.openai_shared import ToolUses, usage_of
from flowengine.values import Json

#: `thinking` stands for the parts of that type in `content`, as Mistral sends them.
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_DETAIL_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_ORDINARY_ENDS = ("", "stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn")
_STOP_REASONS = {
    "length": "max_tokens",
    "content_filter": "refusal",
    "model_length": "model_context_window_exceeded",
}
_ERRORS = ("error", "abort", "insufficient_system_resource")


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    native: Json = field(default_factory=dict)

    def name_goes_on(self, part: Json, tools: list[str]) -> bool:
        """Whether a delta holds the next piece of this call's name."""
        piece = (part.get("function") or {}).get("name")
        if not (self.name and isinstance(piece, str)) or (part.get("id") or self.id) != self.id:
            return False
        has_arguments = any(self.pieces)
        if piece and any(tool.startswith(self.name + piece) for tool in tools):
            return piece not in tools or not (has_arguments or self.name in tools)
        return not (has_arguments or self.name in tools or piece in (self.name, *tools))

    def is_followed_by(self, part: Json) -> bool:
        """Whether a delta begins the next call. Servers leave out indexes, ids, or both."""
        function, unindexed = part.get("function") or {}, part.get("index") is None
        if part.get("id") and self.id and part["id"] != self.id:
            return unindexed or bool(function.get("name"))
        if not (self.name and function.get("name")):
            return False
        if function["name"] != self.name:
            return True
        arguments = function.get("arguments")
        if not arguments or (part.get("id") and not unindexed):
            return False
        if MALFORMED in (so_far := tool_input("".join(self.pieces))):
            return False
        # Under one index, the same arguments again may be a repeat, and must not run twice.
        new = tool_input(arguments) if isinstance(arguments, str) else arguments
        return unindexed or (bool(so_far) and new != so_far)


class CompletionBuilder:
    def __init__(self, endpoint: Endpoint, request: Request, stream: StreamState) -> None:
        self._endpoint, self._request, self._stream = endpoint, request, stream
        self._pieces: dict[str, list[str]] = {}
        self._reasoning_details: list[Json] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._details: Json = {}
        self._notes: list[Any] = []  # on sources
        self._finish = self._tier = ""
        self._parts = 0  # of text, reasoning and calls, that have come so far
        self._done = self._final_usage = False

    def add(self, data: str) -> bool:
        """Returns whether the reply made progress. Gateways send empty chunks as pings."""
        before = self._state()
        self._done |= data == "[DONE]"
        chunk = event_in(data)
        choices = optional(chunk.get("choices"), list, "choices")[:1]
        for choice in choices:
            self._add_choice(required(choice, dict, "choices[]"))
        for name in ("search_results", "citations"):  # Perplexity repeats them in every chunk.
            if isinstance(notes := chunk.get(name), list):
                self._notes = sources([*self._notes, *notes])
        self._tier = str(chunk.get("service_tier") or self._tier)
        # Running totals, so each replaces the last. Moonshot and Groq have places of their own.
        places = (chunk, *choices, optional(chunk.get("x_groq"), dict, "x_groq"))
        if usage := next(filter(None, (place.get("usage") for place in places)), None):
            self._stream.usage = usage_of(usage, "prompt_tokens", "completion_tokens", self._tier)
            self._final_usage = bool(self._finish)
        if chunk.get("error") or chunk.get("object") == "error":
            raise api_error(chunk, self._endpoint)
        self._details |= {name: chunk[name] for name in ("id", "model") if chunk.get(name)}
        return self._state() != before

    def _state(self) -> tuple[object, ...]:
        return self._parts, self._finish, self._done, self._stream.usage, bool(self._details)

    def _add_choice(self, choice: Json) -> None:
        if choice.get("error"):
            raise api_error(choice, self._endpoint)
        delta = required(choice.get("delta") or {}, dict, "delta")
        if isinstance(parts := delta.get("content"), list):
            delta["content"] = "".join(part["text"] for part in parts if part["type"] == "text")
            thoughts = (part["thinking"] for part in parts if part["type"] == "thinking")
            delta["thinking"] = "".join(map(_text_of, thoughts))
        elif not isinstance(delta.get("thinking"), str):
            delta.pop("thinking", None)
        self._notes += optional(delta.get("annotations"), list, "annotations")
        for name in ("content", "refusal", *_REASONING_FIELDS):
            if piece := optional(delta.get(name), str, name):
                self._pieces.setdefault(name, []).append(piece)
                self._parts += 1
                if name == "content":
                    self._stream.on_text(piece)
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(required(detail, dict, "reasoning_details[]"))
            self._parts += 1
        for part in delta.get("tool_calls") or ():
            self._add_call(required(part, dict, "tool_calls[]"))
        if legacy := delta.get("function_call"):
            self._add_call({"index": 0, "function": legacy})
        self._stream.has_output = self._parts > 0
        finish = optional(choice.get("finish_reason"), str, "finish_reason")
        self._finish = finish.lower() or self._finish
        if isinstance(matched := choice.get("stop_reason"), str):  # vLLM names the sequence.
            self._details["stop_sequence"] = matched

    def _add_reasoning_detail(self, detail: Json) -> None:
        """OpenRouter streams one block as many, with its signature in the last."""
        name = _DETAIL_FIELDS.get(detail.get("type", ""))
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        continues = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if name and continues and not last.get("signature"):
            text = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: text}
        else:
            self._reasoning_details.append(dict(detail))

    def _add_call(self, part: Json) -> None:
        index, function = part.get("index"), part.get("function") or {}
        last = self._calls[-1] if self._calls else None
        call = last if index is None else self._by_index.get(index)
        if call and call.name_goes_on(part, [tool.get("name", "") for tool in self._request.tools]):
            call.name = function["name"] = call.name + function["name"]
            self._parts += 1
        elif call is None or call.is_followed_by(part):
            self._calls.append(call := _Call())
        if index is not None:
            self._by_index[index] = call
        given_id = optional(part.get("id"), str, "tool_calls[].id")
        name = optional(function.get("name"), str, "function.name")
        arguments: Any = function.get("arguments")
        if arguments or (name and name != call.name):
            self._parts += 1
        call.id, call.name = call.id or given_id, name or call.name
        if arguments is not None:
            call.pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if extra := part.get("extra_content"):  # Gemini's thought signature
            call.native["extra_content"] = extra

    def reply(self) -> Reply:
        if not (self._done or self._finish):
            raise broken_stream("ended before it was complete")
        if self._finish in _ERRORS:
            raise broken_stream(f"was aborted by the server (`{self._finish}`)")
        texts = {name: join_deltas(pieces) for name, pieces in self._pieces.items()}
        origin = origin_of(self._endpoint, self._request.model)
        content = self._thinking(texts, origin)
        if text := texts.get("content"):
            content.append({"type": "text", "text": text})
        uses = ToolUses(self._request, origin, "id")
        is_ordinary = self._finish in _ORDINARY_ENDS
        calls = [call for call in self._calls if call.name or (is_ordinary and any(call.pieces))]
        content += [uses.block(c.id, c.name, join_deltas(c.pieces), c.native) for c in calls]
        if refusal := texts.get("refusal"):
            reason = "refusal"
            self._details["stop_details"] = {"type": "refusal", "explanation": refusal}
        elif not is_ordinary:
            reason = _STOP_REASONS.get(self._finish, self._finish)
        elif calls or self._finish in ("tool_calls", "function_call"):
            reason = "tool_use"
        else:
            reason = "stop_sequence" if "stop_sequence" in self._details else "end_turn"
        usage = self._stream.usage if self._done or self._final_usage else {}
        return Reply(content, reason, usage, self._details, sources(self._notes))

    def _thinking(self, texts: dict[str, str], origin: str) -> list[Json]:
        """`text_field` names the field in which the block's text goes back."""
        name = next((name for name in _REASONING_FIELDS if name in texts), None)
        native: Json = {"text_field": name} if name else {}
        if self._reasoning_details:
            native = {"reasoning_details": self._reasoning_details}
        detailed = (d.get("text") or d.get("summary") or "" for d in self._reasoning_details)
        block = {"type": "thinking", "thinking": texts[name] if name else "".join(detailed)}
        return [with_native(block, origin, native)] if native else []


def _text_of(thinking: Any) -> str:
    if isinstance(thinking, str):
        return thinking
    return "".join(part["text"] for part in thinking if part["type"] == "text")
