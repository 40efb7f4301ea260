"""Model calls that outlive this process: those in a provider's batch, or in a hosted session."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from flowengine.providers.base import Reply, Request, StreamState

if TYPE_CHECKING:
    from flowengine.providers.provider import Provider
    from flowengine.providers.transport import Transport


class ModelCall(NamedTuple):
    at: str
    request: Request
    provider: "Provider"
    transport: "Transport"


class Dispatcher(ABC):
    """The gate records a call with its ticket before it is sent.

    A resume then asks for the reply to that ticket, and never makes the call a second time.
    """

    #: Its calls cost half, and are tried again with no wait.
    is_batch = False
    #: Whether it takes new calls. Else it only has the replies to earlier ones.
    takes_calls = True
    #: Set by the gate once a call has to wait for room in a batch's budget.
    is_full = False

    @abstractmethod
    async def ticket(self, call: ModelCall) -> str:
        """A name for a new call, which must not be sent yet. Raises ProviderError.

        With an empty one, the call is made as it would be with no dispatcher.
        """

    @abstractmethod
    async def reply(self, ticket: str, call: ModelCall, stream: StreamState) -> Reply | None:
        """Send the call unless it has been sent, perhaps by an earlier process, and give its reply.

        With None the run ends as `waiting`, and asks again when it goes on. Raises ProviderError,
        and sets `stream.billable` if the call may have been paid for.
        """

    def has_calls_out(self) -> bool:
        """Whether its calls still hold reservations, so that a shared budget may get room back."""
        return False

    def ready_reply(self, ticket: str, model: str) -> Reply | None:
        """A reply that is here already. The gate records it before the run goes on."""
        return None

    def withdraw(self, ticket: str) -> bool:
        """The run no longer needs the call. Gives whether it is certain to cost nothing."""
        return False
