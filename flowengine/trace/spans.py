"""Events as spans, named by OpenTelemetry's GenAI conventions. It needs no OpenTelemetry.

Ids derive from the trace, so a run has the same spans whether it is sent live or later.
"""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, assert_never

from flowengine.trace import events as e
from flowengine.trace.journal import Observer, seconds_of
from flowengine.trace.not_failures import is_failed_request
from flowengine.trace.requests import shown_text
from flowengine.trace.tally import total_tokens
from flowengine.values import Json, as_text

_MAX_CHARACTERS = 32_000  # of one text in an attribute
_CLOUDS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai"}
_GOOD_ENDS = ("completed", "skipped", "waiting")
_GUARD = re.compile(r"(.+)/(message|turn)\d+/guard\d+")
_ON_WAIT = "(on_wait)"  # It has no address, and no step can have this one.


@dataclass
class Span:
    trace_id: int
    id: int
    parent: int | None
    name: str
    start: float
    attributes: Json
    end: float = 0.0
    error: str | None = None  # its description, if `attributes` has `error.type`


def _number(name: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:size])


def _clipped(value: Any) -> Any:
    text = as_text(value)
    return value if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"


def _text_part(text: Any, kind: str = "text") -> Json:
    return {"type": kind, "content": _clipped(text)}


def _part(block: Json) -> Json:
    kind = block.get("type")
    if kind in ("text", "thinking"):
        return _text_part(block.get(kind, ""), "text" if kind == "text" else "reasoning")
    if kind == "tool_use":
        about = {"id": block.get("id"), "name": block.get("name")}
        return {"type": "tool_call", **about, "arguments": _clipped(block.get("input"))}
    return {"type": kind}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Spans(Observer):
    """Gives each span to `emit` as it ends. Every try, and every resume, is a span of its own."""

    def __init__(self, emit: Callable[[Span], None], content: bool) -> None:
        """`content`: whether prompts, replies, arguments, results and error texts go too."""
        self._emit, self._content = emit, content
        self.trace_id = 0
        self._run = self._name = ""
        self._steps: dict[str, e.StepOutline] = {}
        self._open: dict[str, Span] = {}
        self._at_provider: dict[str, Span] = {}  # Such a call outlasts its run's process.
        self._first: int | None = None
        self._now, self._has_begun, self._has_completed = 0.0, False, False
        self._parts: Json = {}
        self._uses: dict[str, Any] = {}  # the model's id for each call that is to come
        self._results: dict[str, Any] = {}  # until a request carries them
        self._handoffs: dict[str, str] = {}  # until their calls end
        self._guards: dict[str, str] = {}  # by its agent's address, one that has yet to decide

    def history(self, events: Sequence[e.Event]) -> None:
        """An earlier process has sent the spans that it ended."""
        emit, self._emit = self._emit, lambda span: None
        super().history(events)
        self._emit = emit

    def event(self, event: e.Event) -> None:
        if isinstance(event, e.RunResumed):
            if not self._has_begun:  # A served run is recorded first, and taken up later.
                return
            self.abandon()
        self._has_begun |= not isinstance(event, e.RunStarted | e.MessageQueued)
        self._now = seconds_of(event) or self._now
        match event:
            case e.RunStarted():
                self._run_started(event)
            case e.RunResumed():
                why = "flow.next_message" if self._has_completed else "flow.resumed"
                about, self._has_completed = self._workflow(self._name) | {why: True}, False
                self._begin(event, "invoke_workflow", self._name, about)
            case e.StepStarted():
                self._step_started(event)
            case e.StepFinished() | e.RunFinished():
                self._finished(event)
            case e.PartStored():
                if self._content:
                    self._parts[event.key] = event.value
            case e.ModelRequested():
                self._model_requested(event)
            case e.ModelReply():
                self._model_reply(event)
            case e.ModelFailed():
                error = str(event.status or "_OTHER") if is_failed_request(event) else None
                self._end(event.at, _usage(event), error, event.error)
            case e.ToolStarted():
                self._tool_started(event)
            case e.ToolFinished():
                self._tool_finished(event)
            case e.GuardChecked():
                self._guard_checked(event)
            case e.HandedOff():
                self._handoffs[event.at] = event.to
            case e.Notified():
                self._notified(event)
            case e.AnswerRejected():
                self._begin(event, None, "output", {}, kind="validate")
                self._end(event.at, {}, "rejected", event.problem)
            case e.StepRetried() | e.ToolsDefined() | e.FileAttached() | e.ContextFull():
                pass
            case e.Waiting() | e.Decided() | e.WaitEnded() | e.UserSaid() | e.MessageQueued():
                pass
            case e.Answered() | e.FellBack():
                pass
            case _:
                assert_never(event)

    def abandon(self, why: str = "unfinished") -> None:
        for at in reversed(list(self._open)):
            self._end(at, {}, why)

    def _begin(
        self, event: e.Event, operation: str | None, name: str, attributes: Json, kind: str = "step"
    ) -> None:
        """`kind` leads the name of a span for which the conventions have no operation."""
        at = outer = event.at
        self._end(at, {}, "unfinished")
        while outer and outer not in self._open:
            outer = e.parent_of(outer)
        parent = self._open[outer].id if outer in self._open else self._first
        number = _number(f"{self.trace_id}/{event.seq}" + ("/guard" if kind == "guard" else ""), 8)
        common = {"gen_ai.operation.name": operation, "flow.run": self._run, "flow.at": at or None}
        name = f"{operation or kind} {name}"
        self._open[at] = Span(self.trace_id, number, parent, name, self._now, common | attributes)
        self._first = self._first or number

    def _end(self, at: str, attributes: Json, error: str | None, text: Any = None) -> None:
        if span := self._open.pop(at, None) or self._at_provider.pop(at, None):
            merged = span.attributes | attributes | {"error.type": error}
            span.attributes = {name: value for name, value in merged.items() if value is not None}
            span.end = max(span.start, self._now)
            span.error = _clipped(as_text(text)) if error and text and self._content else None
            self._emit(span)

    def _run_started(self, event: e.RunStarted) -> None:
        self.trace_id = _number(json.dumps([event.run, event.time]), 16)
        self._run, self._name = event.run, event.name
        self._steps = {step.id: step for step in event.outline}
        about = {"flow.forked_from": event.forked_from, "vcs.ref.head.revision": event.commit}
        about |= {f"flow.label.{name}": value for name, value in event.labels.items()}
        self._begin(event, "invoke_workflow", event.name, about | self._workflow(event.name))

    def _workflow(self, name: str) -> Json:
        return {"gen_ai.workflow.name": name}

    def _step_started(self, event: e.StepStarted) -> None:
        step = self._steps.get(event.step)
        name = step.name if step else event.at.rpartition("/")[2]
        if event.items is not None:
            self._begin(event, None, name, {"flow.items": event.items})
        elif event.kind == "agent":
            name = self._name if event.at == "main" and len(self._steps) == 1 else name
            about = {"gen_ai.agent.name": name, "gen_ai.request.model": step and step.detail}
            self._begin(event, "invoke_agent", name, about | self._conversation(event.at))
        elif event.kind == "workflow":
            self._begin(event, "invoke_workflow", name, self._workflow(name))
        else:
            self._begin(event, None, name, {})

    def _conversation(self, agent: str) -> Json:
        return {"gen_ai.conversation.id": f"{self._run}/{agent}"}

    def _finished(self, event: e.StepFinished | e.RunFinished) -> None:
        error = None if event.status in _GOOD_ENDS else event.reason or event.status
        if isinstance(event, e.RunFinished):
            self._has_completed = event.status == "completed"
            never_answered = self._at_provider if self._has_completed else ()
            for at in [at for at in (*never_answered, *self._open) if at]:
                self._end(at, {}, "cancelled")
        elif guard := self._guards.pop(event.at, None):
            self._end(guard, {}, error, event.error)
        about = {"flow.status": event.status, "flow.reason": event.reason}
        self._end(event.at, about, error, event.error)

    def _begin_guard(self, event: e.Event, at: str) -> None:
        """A guard has no event until it decides, so its span begins with its call."""
        if (found := _GUARD.fullmatch(at)) and at not in self._open:
            stage, self._guards[found[1]] = "input" if found[2] == "message" else "output", at
            self._begin(replace(event, at=at), None, stage, {}, kind="guard")

    def _guard_checked(self, event: e.GuardChecked) -> None:
        self._begin_guard(event, event.at)
        self._guards.pop(e.parent_of(e.parent_of(event.at)), None)
        about = {"flow.guard.blocked": event.blocked, "flow.guard.place": event.place}
        self._end(event.at, about, None)

    def _notified(self, event: e.Notified) -> None:
        if event.outcome is None or _ON_WAIT not in self._open:
            about = self._tool(event.tool, event.arguments) | {"flow.waits": event.waits}
            self._begin(replace(event, at=_ON_WAIT), "execute_tool", event.tool, about)
        if event.outcome:
            self._end(_ON_WAIT, {}, None if event.outcome == "ok" else event.outcome, event.error)

    def _model_requested(self, event: e.ModelRequested) -> None:
        provider, slash, model = event.model.partition("/")
        if not slash:
            provider, model = "local" if provider == "local" else "anthropic", provider
        about: Json = {
            "gen_ai.provider.name": event.provider or _CLOUDS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": event.max_tokens,
            "gen_ai.agent.name": event.agent,
            "flow.fell_from": event.fell_from,
            "flow.summary": True if event.summary_of else None,
            **self._conversation(e.parent_of(event.at)),
        }
        if self._content and event.added:
            messages = filter(None, map(self._message, event.added))
            about["gen_ai.input.messages"] = _json(list(messages))
            if system := self._parts.get(event.parts.get("system", "")):
                about["gen_ai.system_instructions"] = _json([_text_part(system)])
        self._begin(event, "chat", model, about)
        if event.ticket:
            self._at_provider[event.at] = self._open.pop(event.at)

    def _message(self, entry: Json) -> Json | None:
        """Only what is new, or the spans of a conversation would grow with its square."""
        if "text" in entry:
            return {"role": "user", "parts": [_text_part(entry["text"])]}
        if "answer" in entry:
            return {"role": "assistant", "parts": [_text_part(entry["answer"])]}
        if not isinstance(results := entry.get("results"), dict):
            return None
        parts = [
            {"type": "tool_call_response", "id": use, "response": self._results.pop(at, None)}
            for at, use in results.items()
        ]
        return {"role": "tool", "parts": parts}

    def _model_reply(self, event: e.ModelReply) -> None:
        uses = (block for block in event.content if block.get("type") == "tool_use")
        self._uses |= {f"{event.at}/call{n}": use.get("id") for n, use in enumerate(uses, 1)}
        about: Json = {
            "gen_ai.response.id": event.details.get("id"),
            "gen_ai.response.model": event.details.get("model"),
            "gen_ai.response.finish_reasons": [event.stop_reason] if event.stop_reason else None,
        }
        if self._content:
            parts = [_part(block) for block in event.content]
            message = {"role": "assistant", "parts": parts, "finish_reason": event.stop_reason}
            about["gen_ai.output.messages"] = _json([message])
        used = {"flow.reused": True} if event.reused else _usage(event)
        self._end(event.at, about | used, None)

    def _tool_started(self, event: e.ToolStarted | e.ToolFinished) -> None:
        if event.at in self._open:  # A fork records the start of a workflow tool twice.
            return
        self._begin_guard(event, e.parent_of(event.at))
        about = self._tool(event.tool, event.arguments) | {
            "gen_ai.tool.call.id": self._uses.pop(event.at, None),
            "flow.handoff.to": self._handoffs.pop(event.at, None),
            "flow.changed_arguments": list(event.changed) if event.changed else None,
        }
        self._begin(event, "execute_tool", event.tool, about)

    def _tool(self, name: str, arguments: Json | None) -> Json:
        about = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        if self._content and arguments is not None:
            about["gen_ai.tool.call.arguments"] = _clipped(_json(arguments))
        return about

    def _tool_finished(self, event: e.ToolFinished) -> None:
        self._tool_started(event)  # A call that was refused never started.
        about: Json = {"flow.reused": event.reused or None}
        if self._content:
            self._results[event.at] = about["gen_ai.tool.call.result"] = _clipped(shown_text(event))
        self._end(event.at, about, None if event.outcome == "ok" else event.outcome, event.output)


def _usage(event: e.ModelReply | e.ModelFailed) -> Json:
    """The conventions count cached tokens as input too."""
    usage = event.usage
    if not usage:
        return {}
    return {
        "gen_ai.usage.input_tokens": total_tokens(usage) - usage.get("output_tokens", 0),
        "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        "gen_ai.usage.cache_read.input_tokens": usage.get("cache_read_input_tokens"),
        "gen_ai.usage.cache_write.input_tokens": usage.get("cache_creation_input_tokens"),
        "flow.cost_usd": event.cost_usd,
    }
