"""When a turn stops trying one model, and goes to the next."""

from flowengine.compiler.plan import Model
from flowengine.providers.base import ProviderError

#: A model that asks for a longer wait than this is given up at once, if another can answer.
MAX_WAIT_SECONDS = 5.0
_RETRIES_BEFORE_FALLBACK = 1


def max_retries(model: Model, has_next: bool) -> int | None:
    """None leaves it to the rate limiter."""
    if model.provider and model.provider.max_retries is not None:
        return model.provider.max_retries
    return _RETRIES_BEFORE_FALLBACK if has_next else None


def may_fall_back(error: ProviderError) -> bool:
    """A request that is itself wrong would be wrong for the next model too."""
    return error.retryable or error.is_out_of_quota
