"""Spans to a collector, through OpenTelemetry's own OTLP/HTTP exporter."""

import atexit
import logging
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from flowengine import host
from flowengine.errors import Invalid
from flowengine.extras import require_extra
from flowengine.settings import otlp_setting
from flowengine.text import one_line
from flowengine.trace.spans import Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_BATCH, _MAX_QUEUED = 256, 50_000
_PAUSE_SECONDS = 1.0  # between batches while a run goes on
_LAST_RUN_SECONDS = 0.25
_PATIENCE_SECONDS, _MAX_WAITS = 2.0, 5  # at exit: for any progress, and how often


class _Complaints(logging.Handler):
    """Keeps the exporter's account of a failure, which it would print on every try."""

    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().partition(", retrying")[0]
        if unreachable := re.search(r"\[(?:Errno|WinError) -?\d+\] ([^\"')]+)", message):
            message = f"It cannot be reached: {unreachable[1]}."
        self.first = self.first or one_line(message, 300)


def _encodable(value: Any) -> Any:
    """Protocol buffers take no lone surrogate, and no integer beyond 64 bits."""
    if isinstance(value, list):
        return [_encodable(inner) for inner in value]
    if isinstance(value, int | float) and abs(value) < 2**63:
        return value
    return str(value).encode(errors="replace").decode()


class Collector:
    def __init__(self, endpoint: str | None = None) -> None:
        """`endpoint` stands in for OTEL_EXPORTER_OTLP_ENDPOINT. Raises Invalid."""
        url = endpoint or otlp_setting("ENDPOINT")
        if not url:
            raise Invalid(
                "Name a collector with --endpoint URL or OTEL_EXPORTER_OTLP_ENDPOINT, "
                "or write the trace file with -o FILE."
            )
        if not url.lower().startswith(("http://", "https://")):
            raise Invalid("The collector's URL must begin with http:// or https://.")
        if not endpoint and otlp_setting("PROTOCOL").lower() == "grpc":
            raise Invalid(
                "OTEL_EXPORTER_OTLP_PROTOCOL is `grpc`, and flowengine sends `http/protobuf`. "
                "Set that, and name the collector's HTTP port, which is usually 4318."
            )
        # `find_spec` needs a module's parents, and other packages install some of them.
        module = ""
        for name in ("opentelemetry", "exporter", "otlp", "proto", "http"):
            module = f"{module}.{name}".lstrip(".")
            require_extra("otel", module, "Export to OpenTelemetry")
        self._connect(endpoint and endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces")

    def _connect(self, url: str | None) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.util.instrumentation import InstrumentationScope

        self.complaints = _Complaints(logging.WARNING)
        try:
            self._exporter = OTLPSpanExporter(endpoint=url)
            self._resource = Resource.create()
        except Exception as error:
            raise Invalid(f"An OTEL variable cannot be used: {error}") from None
        if str(self._resource.attributes.get("service.name")).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "flowengine"}))
        self._scope = InstrumentationScope("flowengine")

    def send(self, spans: Sequence[Span]) -> None:
        """Raises ConnectionError."""
        for start in range(0, len(spans), _BATCH):
            batch = [self._readable(span) for span in spans[start : start + _BATCH]]
            self.complaints.first, logger = "", logging.getLogger("opentelemetry.exporter")
            logger.addHandler(self.complaints)
            try:
                if self._exporter.export(batch).name == "SUCCESS":
                    continue
                cause = self.complaints.first
            except Exception as error:
                cause = one_line(str(error), 300)
            finally:
                logger.removeHandler(self.complaints)
            raise ConnectionError(f"The collector took {start:,} of {len(spans):,} spans. {cause}")

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def _readable(self, span: Span) -> "ReadableSpan":
        from opentelemetry.sdk.trace import ReadableSpan
        from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

        def context(number: int) -> SpanContext:
            return SpanContext(span.trace_id, number, False, TraceFlags(TraceFlags.SAMPLED))

        status = Status(StatusCode.UNSET)
        if "error.type" in span.attributes:
            description = _encodable(span.error or span.attributes["error.type"])
            status = Status(StatusCode.ERROR, description)
        is_request = span.attributes.get("gen_ai.operation.name") == "chat"
        return ReadableSpan(
            name=_encodable(span.name),
            context=context(span.id),
            parent=context(span.parent) if span.parent else None,
            resource=self._resource,
            attributes={_encodable(k): _encodable(v) for k, v in span.attributes.items()},
            kind=SpanKind.CLIENT if is_request else SpanKind.INTERNAL,
            status=status,
            start_time=round(span.start * 1e6) * 1000,
            end_time=round(span.end * 1e6) * 1000,
            instrumentation_scope=self._scope,
        )


class Sender:
    """Sends from a thread, so that no run waits for the collector until the process exits."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._queue: deque[Span] = deque()
        self._wake, self._sent = threading.Event(), threading.Event()
        self._is_closing = self._has_warned = False
        self._thread = threading.Thread(target=self._work, name="flow-otlp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def add(self, span: Span) -> None:
        if len(self._queue) < _MAX_QUEUED:
            self._queue.append(span)
        else:
            self._lose("The collector is too slow.")
        if "flow.at" not in span.attributes or len(self._queue) >= _BATCH:
            self._wake.set()

    def _work(self) -> None:
        while self._queue or not self._is_closing:
            if not self._is_closing:
                self._wake.wait(_PAUSE_SECONDS)
                self._wake.clear()
            while batch := [self._queue.popleft() for _ in range(min(_BATCH, len(self._queue)))]:
                try:
                    self._collector.send(batch)
                    self._sent.set()
                except ConnectionError as error:
                    self._lose(str(error))
        if not host.owns_process:
            self._collector.close()
            atexit.unregister(self.close)

    def release(self) -> Callable[[], None]:
        """Its thread ends once all is sent. A slow collector holds up no caller for that."""
        self._is_closing = True
        self._wake.set()
        return partial(self._thread.join, _LAST_RUN_SECONDS)

    def close(self) -> None:
        self._is_closing = True
        self._wake.set()
        for _ in range(_MAX_WAITS):
            self._sent.clear()
            self._thread.join(_PATIENCE_SECONDS)
            if not (self._thread.is_alive() and self._sent.is_set()):
                break
        if self._thread.is_alive():
            self._lose(self._collector.complaints.first or "The collector did not answer in time.")

    def _lose(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _warn(f"Some spans were not sent; `flow trace export` sends a run again. {why}")


def _warn(message: str) -> None:
    with suppress(OSError, ValueError):
        print(f"OpenTelemetry: {message}", file=sys.stderr)


_senders: dict[tuple[str, int], Sender | None] = {}


def shared_sender(endpoint: str, process: int) -> Sender | None:
    """One for all runs. The arguments only tell senders apart: no thread outlives a fork."""
    if (key := (endpoint, process)) not in _senders:
        host.release_when_idle(_release_senders)
        try:
            _senders[key] = Sender(Collector())
        except (Invalid, ImportError) as error:
            _warn(f"No spans are sent. {error}")
            _senders[key] = None
    return _senders[key]


def _release_senders() -> Callable[[], object]:
    senders = [_senders.pop(key) for key, sender in list(_senders.items()) if sender]
    waits = [sender.release() for sender in senders if sender]
    return lambda: [wait() for wait in waits]
