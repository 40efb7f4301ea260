"""Events to lines of JSON and back."""

import json
import re
from collections.abc import Iterable
from dataclasses import MISSING, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any

from flowengine.errors import Invalid
from flowengine.records import record
from flowengine.trace import events as e
from flowengine.trace.events import FORMAT, Event, RunFinished, RunResumed, RunStarted
from flowengine.trace.status import Holder, is_cut_off, status_of
from flowengine.values import Json

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@cache
def _defaults(kind: type) -> Json:
    return {
        spec.name: spec.default if spec.default_factory is MISSING else spec.default_factory()
        for spec in fields(kind)
    }


def _set_fields(record: Any) -> Json:
    defaults = _defaults(record.__class__)
    return {name: value for name, value in vars(record).items() if value != defaults[name]}


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_set_fields).encode


def to_line(event: Event) -> bytes:
    head = {"seq": event.seq, "time": event.time, "type": event.type, "at": event.at}
    line = _dumps(head | _set_fields(event))
    if not line.isascii():  # Many readers of JSON Lines break a line at these three.
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator, f"\\u{ord(separator):04x}")
    return line.encode("utf-8", "replace") + b"\n"


@cache
def _adapter(kind: str) -> "TypeAdapter[Event]":
    from pydantic import TypeAdapter

    return TypeAdapter(e.EVENT_TYPES[kind])


def prepare_to_read() -> None:
    for kind in e.EVENT_TYPES:
        _adapter(kind)


def from_line(line: bytes) -> Event:
    """Raises ValueError with the cause."""
    from pydantic import ValidationError

    try:
        data = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not isinstance(data, dict):
        raise ValueError("it is not an event")
    opens = data.get("type") in ("run_started", "run_resumed")
    if opens and data.get("format", 1) not in range(1, FORMAT + 1):
        raise _OtherFormat(data["format"])
    kind = str(data.get("type"))
    if kind not in e.EVENT_TYPES:
        raise ValueError(f"its type {data.get('type')!r} is unknown")
    try:
        event = _adapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"`{first['loc'][0]}`: {first['msg']}") from None
    if isinstance(event, e.ModelReply):
        calls = [block for block in event.content if block.get("type") == "tool_use"]
        _check_keys(calls, {"id": str, "name": str, "input": dict}, "a tool call")
    elif isinstance(event, e.ToolsDefined):
        _check_keys(event.tools, {"name": str, "description": str, "input_schema": dict}, "a tool")
    return event


def _check_keys(records: list[Json], kinds: dict[str, type], noun: str) -> None:
    for key, kind in kinds.items():
        if not all(isinstance(record.get(key), kind) for record in records):
            raise ValueError(f"{noun} lacks its `{key}`")


#: Format 1 put the advice to the operator at the end of a run's error.
_ADVICE_OF_FORMAT_1 = re.compile(
    r"(\n(Ask again|Go on|When that is mended, go on) with"
    r"(: flow (resume|fork) .*| the `flow batch`.*)"
    r"|\nThe message of --say was not sent.*)+\Z"
)


class _OtherFormat(ValueError):
    pass


@record()
class Trace:
    """What could be read of a run."""

    location: str  # the file's path, or the store's name for the run
    events: list[Event] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    torn: bool = False  # the last line was cut off, and is dropped
    holder: Holder = None  # just before it was read; see `TraceStore.inspect`

    @property
    def ending(self) -> RunFinished | None:
        """None if the run is at work, or was cut off and should go on by itself."""
        last = self.events[-1] if self.events else None
        if isinstance(last, RunFinished) and not is_cut_off(last.status, last.reason):
            return last
        return None

    @property
    def status(self) -> str:
        first, last = self.events[0], self.events[-1]
        labels = first.labels if isinstance(first, RunStarted) else {}
        status, why = (last.status, last.reason) if isinstance(last, RunFinished) else (None, None)
        return status_of(status, why, labels, last is not first, lambda: self.holder)

    @property
    def start(self) -> RunStarted:
        first = self.events[0] if self.events else None
        if not isinstance(first, RunStarted):
            cause = self.damage[0] if self.damage else f"{self.location}: it is empty"
            if self.location.endswith((".yaml", ".yml")):
                raise Invalid(f"{self.location} is not a trace. Name a run: an id, or `last`.")
            raise Invalid(f"{cause}. A trace begins with `run_started`, so nothing can go on.")
        return first

    def whole(self) -> "Trace":
        """This trace, if a run can be built on it."""
        if self.start and self.damage:
            raise Invalid(
                f"{self.damage[0]}. Restore the file from a copy; "
                "`flow trace show` prints what is left."
            )
        return self


def read_lines(lines: Iterable[bytes], location: str) -> Trace:
    """Read every line that can be read. Lines keep their line ends."""
    trace, expected, written_in = Trace(location), 1, FORMAT
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            event = from_line(line)
        except _OtherFormat as found:
            raise Invalid(
                f"{location} is in trace format {found}, and this flowengine reads formats "
                f"up to {FORMAT}. Upgrade flowengine to open it."
            ) from None
        except ValueError as error:
            if line.endswith(b"\n"):
                trace.damage.append(f"{location}:{number}: line {number} is damaged: {error}")
            else:
                trace.torn = True
            expected += 1
            continue
        if event.seq != expected:
            trace.damage.append(
                f"{location}:{number}: line {number} holds event {event.seq} "
                f"where event {expected} belongs"
            )
        if isinstance(event, RunStarted | RunResumed):
            written_in = event.format
        elif isinstance(event, RunFinished) and event.error and written_in == 1:
            event.error = _ADVICE_OF_FORMAT_1.sub("", event.error)
        expected = event.seq + 1
        trace.events.append(event)
    return trace
