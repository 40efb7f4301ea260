"""How recorded events become the messages of a request. The runtime and the views both use it.

An entry of `ModelRequested.added` stands for one message:

    {"text": TEXT, "files": [PART, ...]}   a user's message
    {"reply": ADDRESS}                     that model reply
    {"answer": TEXT, "drops": N}           a guard's reply, for a model's and the N before it
    {"results": {ADDRESS: TOOL_USE_ID}}    those tool results
"""

from collections.abc import Iterable
from typing import Any

from flowengine.trace import events as e
from flowengine.trace.events import ModelReply, ModelRequested, ToolFinished
from flowengine.values import Json, as_text

_THINKING = ("thinking", "redacted_thinking")


def reply_text(content: list[Json]) -> str:
    return "".join(str(block.get("text", "")) for block in content if block.get("type") == "text")


def user_message(text: str, files: Iterable[Json] = ()) -> Json:
    return {"role": "user", "content": [*files, {"type": "text", "text": text}]}


def assistant_message(reply: ModelReply) -> Json | None:
    """The reply as it came, less what the API would refuse to take back; None if that is all."""
    content = [
        block
        for block in reply.content
        if (block.get("type") != "text" or str(block.get("text", "")).strip())
        and (block.get("type") != "tool_use" or reply.stop_reason == "tool_use")
    ]
    while content and content[-1].get("type") in _THINKING:
        content.pop()
    return {"role": "assistant", "content": content} if content else None


def answer_message(text: str) -> Json:
    return {"role": "assistant", "content": [{"type": "text", "text": text.strip() or "…"}]}


def handed_over(messages: Iterable[Json]) -> list[Json]:
    """The messages as any other model can take them: text, files, tool calls and their results.

    What is signed is bound to the agent before, and each API has its own rule for a call's id.
    """
    ids: dict[str, str] = {}
    found, calls = [], 0
    for message in messages:
        content = []
        for block in message["content"]:
            if block["type"] == "tool_use":
                calls += 1
                ids[block["id"]] = f"call{calls:05}"
                named = {"id": ids[block["id"]], "name": block["name"], "input": block["input"]}
                # Gemini refuses a call of its own without this. No other server is sent it.
                is_needed = "extra_content" in block.get("_native", {}).get("fields", {})
                content.append(block | named if is_needed else {"type": "tool_use", **named})
            elif block["type"] == "tool_result":
                content.append({**block, "tool_use_id": ids.get(block["tool_use_id"])})
            elif message["role"] == "user":
                content.append(block)
            elif block["type"] == "text":
                content.append({"type": "text", "text": block["text"]})
        if content:
            found.append({"role": message["role"], "content": content})
    return found


def excerpt(output: Any, limit: int) -> str | None:
    """What a model gets of a result that is longer than `limit`."""
    text = as_text(output)
    if len(text) <= limit:
        return None
    head, tail = text[: limit - limit // 5], text[len(text) - limit // 5 :]
    mark = f"[… cut: {len(text) - limit:,} of {len(text):,} characters are left out here …]"
    return f"{head}\n{mark}\n{tail}"


def was_cut(result: ToolFinished) -> bool:
    """Its `excerpt` may also be the whole result, as plain text."""
    return "characters are left out here …]" in (result.excerpt or "")


def shown_text(result: ToolFinished) -> str:
    """The text that the model got for a tool call."""
    text = as_text(result.output) if result.excerpt is None else result.excerpt
    text = text if text.strip() else "(no output)"
    return _change_note(result) + text


def _change_note(result: ToolFinished) -> str:
    changed = result.changed
    return f"[A person changed arguments of this call to: {as_text(changed)}]\n" if changed else ""


def results_message(
    results: Iterable[tuple[str, ToolFinished]], shortened_for: str | None = None
) -> Json:
    """`shortened_for` is the limit that leaves the results no room."""
    content, limit = [], "context" if shortened_for == "context" else "budget"
    left_out = f"This call has ended, but the {limit} has no room for its result."
    for call_id, result in results:
        text = shown_text(result)
        block: Json = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        if shortened_for:
            block["content"] = min(text, _change_note(result) + left_out, key=len)
        elif result.blocks and result.outcome == "ok":
            block["content"] = [{"type": "text", "text": text}, *result.blocks]
        if result.outcome != "ok":
            block["is_error"] = True
        content.append(block)
    return {"role": "user", "content": content}


def whole_request(parts: Json, messages: list[Json], wrap_up: bool) -> Json:
    """A request in the one shape that all providers translate from."""
    head = {name: parts[name] for name in ("system", "tools") if parts.get(name)}
    choice = {"tool_choice": {"type": "none"}} if wrap_up else {}
    return {**(parts.get("settings") or {}), **choice, **head, "messages": messages}


class Requests:
    """Rebuilds any request of a trace. What a damaged trace has lost is left out."""

    def __init__(self, events: Iterable[e.Event]) -> None:
        self.parts: dict[str, Any] = {}
        self._requests: dict[str, ModelRequested] = {}
        self._added: dict[str, list[Json]] = {}
        self._replies: dict[str, ModelReply] = {}
        self._results: dict[str, ToolFinished] = {}
        for event in events:
            if isinstance(event, e.PartStored):
                self.parts[event.key] = event.value
            elif isinstance(event, ModelRequested):
                self._requests[event.at] = event
                if event.added is not None:
                    self._added[event.at] = event.added
            elif isinstance(event, ModelReply):
                self._replies[event.at] = event
            elif isinstance(event, ToolFinished):
                self._results[event.at] = event

    def added(self, at: str) -> list[Json]:
        """The messages that the turn at this address added to its conversation."""
        asked = self._requests.get(at)
        shortened = asked.wrap_up if asked and asked.shortened else None
        messages = (self._message(entry, shortened) for entry in self._added.get(at, []))
        return [message for message in messages if message]

    def _message(self, entry: Json, shortened: str | None) -> Json | None:
        if "reply" in entry:
            reply = self._replies.get(entry["reply"])
            return assistant_message(reply) if reply else None
        if "answer" in entry:
            return answer_message(entry["answer"])
        if "results" in entry:
            calls = entry["results"].items()
            found = [(call_id, self._results[at]) for at, call_id in calls if at in self._results]
            return results_message(found, shortened)
        files = [self.parts[key] for key in entry.get("files", []) if key in self.parts]
        return user_message(entry.get("text", ""), files)

    def request(self, at: str) -> Json | None:
        """The last request at a turn's address. `max_tokens` is the file's, before any lowering."""
        asked = self._requests.get(at)
        if asked is None:
            return None
        messages: list[Json] = []
        segment = 1
        for number in range(1, len(self._requests) + 1):
            turn = f"{e.parent_of(at)}/turn{number}"
            earlier = self._requests.get(turn)
            if earlier and not earlier.summary_of:
                if drops := sum(entry.get("drops", 0) for entry in self._added.get(turn, ())):
                    del messages[-drops:]
                if earlier.segment == segment:
                    messages += self.added(turn)
                elif earlier.carries_on:
                    messages = handed_over(messages + self.added(turn))
                else:
                    messages = self.added(turn)
                segment = earlier.segment
            if turn == at:
                break
        if asked.summary_of:
            messages[asked.summary_of :] = self.added(at)
        parts = {name: self.parts.get(key) for name, key in asked.parts.items()}
        return whole_request(parts, messages, bool(asked.wrap_up or asked.forbids_tools))
