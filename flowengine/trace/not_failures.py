"""A try with no reply ends as `model_failed`. With one of these errors, nothing went wrong."""

from flowengine.trace.events import Event, ModelFailed

#: The call was taken out of a provider's batch.
WITHDRAWN = "it was no longer needed"
SESSION_USAGE = "the hosted session used this after its last recorded turn"


def is_failed_request(event: Event) -> bool:
    return isinstance(event, ModelFailed) and event.error not in (WITHDRAWN, SESSION_USAGE)
