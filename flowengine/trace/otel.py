"""Whether the standard OTEL variables ask for a run's spans. Unless they do, nothing is loaded."""

import os

from flowengine.trace.journal import Observer


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def otlp_setting(name: str) -> str:
    """The setting for traces, or else that for all signals."""
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def captures_content() -> bool:
    choice = _variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower()
    return choice in ("true", "span_only", "span_and_event")


def otel_observers() -> list[Observer]:
    """For one run that is recorded. It never raises: telemetry must not stop a run."""
    exporters = _variable("OTEL_TRACES_EXPORTER").lower() or "otlp"
    is_disabled = _variable("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters
    if is_disabled or not otlp_setting("ENDPOINT"):
        return []
    from flowengine.trace.otlp import shared_sender
    from flowengine.trace.spans import Spans

    sender = shared_sender(otlp_setting("ENDPOINT"), os.getpid())
    return [Spans(sender.add, captures_content())] if sender else []
