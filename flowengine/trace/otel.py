"""Whether the standard OTEL variables ask for a run's spans. Unless they do, nothing is loaded."""

import os

from flowengine.settings import otlp_setting, variable
from flowengine.trace.journal import Observer


def captures_content() -> bool:
    choice = variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower()
    return choice in ("true", "span_only", "span_and_event")


def otel_observers() -> list[Observer]:
    """For one run that is recorded. It never raises: telemetry must not stop a run."""
    exporters = variable("OTEL_TRACES_EXPORTER").lower() or "otlp"
    is_disabled = variable("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters
    if is_disabled or not otlp_setting("ENDPOINT"):
        return []
    from flowengine.trace.otlp import shared_sender
    from flowengine.trace.spans import Spans

    sender = shared_sender(otlp_setting("ENDPOINT"), os.getpid())
    return [Spans(sender.add, captures_content())] if sender else []
