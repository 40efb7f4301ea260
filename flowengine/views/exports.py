"""Exporting a stored run as a trace file or as OpenTelemetry spans."""

import os
import tempfile
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.trace.store import TraceStore
from flowengine.values import Json


def write_trace_file(store: TraceStore, run: str, file: str) -> Json:
    """The file appears whole or not at all, and only its owner can read it."""
    target, events = Path(os.path.realpath(file)), 0
    if target.exists() and not target.is_file():
        raise Invalid(
            f"Cannot write {file}: it is not a regular file. Name one, such as run.jsonl."
        )
    if target.is_relative_to(store.home.resolve() / "runs"):
        raise Invalid(f"{file} is among the stored runs, and could replace one. Write elsewhere.")
    try:
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".trace-")
        try:
            with open(descriptor, "wb") as out:
                for line in store.lines(run):
                    out.write(line)
                    events += 1
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise Invalid(f"Cannot write {file}: {error.strerror}.") from None
    return {"run": run, "file": file, "events": events}


def send_spans(store: TraceStore, run: str, endpoint: str | None) -> Json:
    """Raises ConnectionError if the collector does not take them."""
    from flowengine.trace.otel import captures_content
    from flowengine.trace.otlp import Collector
    from flowengine.trace.spans import Span, Spans
    from flowengine.views.report import Report

    report, collector = Report(store.inspect(run), run), Collector(endpoint)
    found: list[Span] = []
    spans = Spans(found.append, captures_content())
    for event in (report.trace.start, *report.trace.events[1:]):
        spans.event(event)
    if not report.is_active:
        spans.abandon()
    collector.send(found)
    trace_id = f"{spans.trace_id:032x}"
    return {"run": report.run, "trace_id": trace_id, "spans": len(found), "gaps": report.gaps()}
