"""What every wire protocol implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from flowengine.providers.base import Endpoint, Reply, Request, StreamState
from flowengine.providers.transport import Transport
from flowengine.values import Json


class Provider(ABC):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @property
    def secrets(self) -> Mapping[str, str]:
        """Credentials that it has fetched itself, each with its name."""
        return {}

    def takes_cache_markers(self, model: str, params: Json) -> bool:
        """Else the server caches by itself, or not at all."""
        return False

    @abstractmethod
    async def send(self, transport: Transport, request: Request, stream: StreamState) -> Reply:
        """Make one attempt. Returns a complete reply or raises ProviderError."""

    async def count(self, transport: Transport, request: Request) -> int | None:
        """The request's input tokens, if the server can tell."""
        return None

    async def prepare(self) -> None:  # noqa: B027
        """Slow set-up, such as a download, done before the run's clock starts."""
