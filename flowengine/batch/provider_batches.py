"""`--provider-batch`: the calls that rows leave are sent together, and their replies kept ready."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress

from flowengine.batch.submission import Submission
from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.providers.anthropic import Messages
from flowengine.providers.base import ProviderError, Reply, StreamState
from flowengine.providers.dispatch import Dispatcher, ModelCall
from flowengine.providers.message_batches import REFUSED_PARAMS, Unbilled, reply_in
from flowengine.providers.rest import Rest
from flowengine.providers.transport import Transport
from flowengine.settings import seconds_in
from flowengine.spec.diagnostics import Diagnostics
from flowengine.trace.store import TraceStore

_POLL_SECONDS = 30.0


def _poll_seconds() -> float:
    return seconds_in("FLOW_BATCH_POLL_SECONDS", _POLL_SECONDS) or _POLL_SECONDS


def _submission_of(ticket: str) -> str:
    return ticket.partition("-")[0]


def check_plans(plans: Iterable[Plan], temporal: str | None) -> None:
    """Raises Invalid for what a provider's batch cannot take."""
    if temporal:
        raise Invalid("--provider-batch runs its tools here, and not on workers. Leave one out.")
    _poll_seconds()
    problems = Diagnostics()
    for agent in (agent for plan in plans for agent in plan.agents):
        for model in agent.models:
            if (model.provider.api if model.provider else model.route.provider) != "anthropic":
                message = (
                    f"--provider-batch needs Anthropic's own API, and {model.name} is not there"
                )
                problems.error(model.place, message, "use another model, or leave the option out")
        for name in agent.params.keys() & REFUSED_PARAMS:
            message, hint = (
                f"a provider's batch refuses `{name}`",
                "remove it, or leave --provider-batch out",
            )
            problems.error((agent.nodes["params"] / name).key, message, hint)
    problems.raise_errors()


class ProviderBatches(Dispatcher):
    """Rows run until each waits, `deliver` gets their replies, and the rows run again."""

    is_batch = True

    def __init__(self, store: TraceStore, takes_calls: bool, gives_up_lost: bool) -> None:
        """`gives_up_lost`: a call whose batch the provider no longer knows is made again."""
        self._store, self.takes_calls, self._gives_up_lost = store, takes_calls, gives_up_lost
        self._poll_seconds = _poll_seconds()
        self._transport = Transport()
        self._submissions: dict[str, Submission] = {}
        self._filling: dict[object, Submission] = {}  # by the server, its key and the betas
        self._unrecorded: dict[str, bytes] = {}  # by ticket
        self._out: set[str] = set()  # the tickets whose outcome no run has taken yet
        self.expects_tickets = False  # of an earlier start
        self.awaited: list[Submission] = []
        self.on_wait: Callable[[Submission], None] = lambda submission: None

    def has_calls_out(self) -> bool:
        return self.expects_tickets or bool(self._out)

    def _submission(self, id: str, call: ModelCall) -> Submission:
        assert isinstance(call.provider, Messages)
        rest = Rest(call.provider, self._transport, tuple(call.request.betas))
        self._submissions[id] = Submission(id, self._store, rest, self._poll_seconds)
        return self._submissions[id]

    async def ticket(self, call: ModelCall) -> str:
        if not isinstance(call.provider, Messages) or call.provider.endpoint.api != "anthropic":
            raise ProviderError("--provider-batch needs Anthropic's own API", retryable=False)
        params = call.provider.unstreamed_body(call.request)
        kind = repr(vars(call.provider.endpoint)), *call.request.betas
        while not (kind in self._filling and (ticket := self._filling[kind].new_ticket(params))):
            self._filling[kind] = self._submission(secrets.token_hex(12), call)
        self._unrecorded[ticket] = params
        self._out.add(ticket)
        return ticket

    async def reply(self, ticket: str, call: ModelCall, stream: StreamState) -> Reply | None:
        id = _submission_of(ticket)
        if (submission := self._submissions.get(id)) is None:
            (submission := self._submission(id, call)).take_up()
        if (params := self._unrecorded.pop(ticket, None)) is not None:
            submission.add(ticket, params)
        if not submission.is_over:
            self._out.add(ticket)
            return None
        self._out.discard(ticket)
        try:
            return self._result(submission, ticket, call.request.model)
        except ProviderError as error:
            stream.billable = not isinstance(error, Unbilled)
            raise

    def _result(self, submission: Submission, ticket: str, model: str) -> Reply:
        if submission.is_lost:
            raise ProviderError(f"the provider has lost {submission.batch}", retryable=True)
        if (line := submission.line_of(ticket)) is None:
            raise Unbilled("it was never sent", retryable=True)
        return reply_in(line, submission.rest.provider, model)

    def _ended(self, ticket: str) -> Submission | None:
        submission = self._submissions.get(_submission_of(ticket))
        return submission if submission and submission.is_over else None

    def ready_reply(self, ticket: str, model: str) -> Reply | None:
        with suppress(ProviderError):  # The agent that asked decides what follows.
            if submission := self._ended(ticket):
                reply = self._result(submission, ticket, model)
                self._out.discard(ticket)
                return reply
        return None

    def withdraw(self, ticket: str) -> bool:
        if (submission := self._submissions.get(_submission_of(ticket))) is None:
            return False
        self._out.discard(ticket)
        if submission.is_open:
            submission.remove(ticket)
            return True
        try:
            if submission.is_over:
                self._result(submission, ticket, "")
        except ProviderError as error:
            return isinstance(error, Unbilled)
        return False

    async def deliver(self) -> None:
        """Send what is due, and wait for every reply. Raises Invalid."""
        for id in [id for id, each in self._submissions.items() if each.is_over]:
            self._submissions.pop(id).close()
        self._filling.clear()
        self._out = {t for t in self._out if _submission_of(t) in self._submissions}
        self.awaited = list(self._submissions.values())
        try:
            # One that fails must not cut off another that is being created.
            ends = await asyncio.gather(*map(self._finish, self.awaited), return_exceptions=True)
        finally:
            self.expects_tickets, self.is_full, self.awaited = False, False, []
        for end in ends:
            if end:
                raise end

    async def _finish(self, submission: Submission) -> None:
        try:
            await submission.finish(self.on_wait)
        except ProviderError as error:
            is_lost = submission.batch is not None and error.status == 404
            if is_lost and self._gives_up_lost:
                submission.is_lost = submission.is_over = True
            elif is_lost:
                raise Invalid(
                    f"The provider does not know {submission.batch}. Use the API key that sent "
                    "it. If it was deleted, or is over 29 days old, add --retry-failed to pay for "
                    "its calls again."
                ) from None
            else:
                what = f"get {submission.batch}" if submission.batch else "send the calls"
                raise Invalid(f"--provider-batch cannot {what}: {submission.trouble}.") from None

    async def aclose(self) -> None:
        for submission in self._submissions.values():
            submission.close()
        await self._transport.aclose()
