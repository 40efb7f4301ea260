"""All that Temporal knows: a workflow with one activity for the run, and the ids it carries."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import FailureError
from temporalio.service import RPCError

from flowengine.errors import Invalid
from flowengine.settings import idle_timeout
from flowengine.text import one_line

ACTIVITY = "flowengine.advance"
ANNOUNCE_STOP = "flowengine.announce_stop"
MAX_ATTEMPTS = 100
MAX_QUEUE_BYTES = 1000  # Temporal's limit on an id
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Ticket:
    run: str
    handover: str
    takeover_seconds: float


@workflow.defn(name="flowengine.run", sandboxed=False)
class RunWorkflow:
    @workflow.run
    async def run(self, ticket: Ticket) -> str | None:
        """Why the workers refuse the run, if they do. How it ends is in its trace."""
        advancing: asyncio.Task[str | None] = workflow.start_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=timedelta(days=365),  # The workflow file has `timeout`.
            heartbeat_timeout=timedelta(seconds=ticket.takeover_seconds),
            retry_policy=RetryPolicy(
                maximum_interval=timedelta(minutes=1), maximum_attempts=MAX_ATTEMPTS
            ),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            return await asyncio.shield(advancing)
        except asyncio.CancelledError:
            advancing.cancel()
            # Else the worker hears of it only at its next heartbeat. A local activity does not
            # queue behind runs.
            with suppress(FailureError):
                await workflow.execute_local_activity(
                    ANNOUNCE_STOP, ticket, schedule_to_close_timeout=timedelta(seconds=5)
                )
            return await advancing


def task_queue() -> str:
    given = os.environ.get("FLOW_TASK_QUEUE") or "flowengine"
    if not given.isprintable() or given != given.strip() or len(given.encode()) > MAX_QUEUE_BYTES:
        raise Invalid(
            f"FLOW_TASK_QUEUE is `{one_line(given)}`, which cannot name a queue. Give printable "
            f"text of at most {MAX_QUEUE_BYTES} bytes, with no space at either end."
        )
    return given


def takeover_seconds() -> float:
    given = os.environ.get("FLOW_TAKEOVER_SECONDS") or "30"
    with suppress(ValueError):
        if 3 <= int(given) <= 86_400:
            return int(given)
    raise Invalid(
        f"FLOW_TAKEOVER_SECONDS is `{one_line(given)}`. Give a whole number from 3 to 86400."
    )


async def connect(address: str) -> Client:
    """The namespace, TLS and API key come from Temporal's own variables and profile."""
    if "/" in address or ":" not in address:
        raise Invalid(
            f"--temporal takes HOST:PORT, such as localhost:7233, and not `{one_line(address)}`. "
            "For TLS, set TEMPORAL_TLS=true."
        )
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**config)
            await client.get_workflow_handle("flow-").describe()
    except RPCError as error:
        # No such workflow is the answer of a namespace that exists and lets us in.
        if error.status.name != "NOT_FOUND" or "namespace" in error.message.lower():
            raise Invalid(
                f"Temporal at {address} refuses this client: {error.message.rstrip('.')}. "
                "Check TEMPORAL_NAMESPACE and TEMPORAL_API_KEY."
            ) from None
    except (RuntimeError, ValueError, OSError) as error:
        cause = "connection refused" if "ConnectionRefused" in str(error) else str(error)
        raise Invalid(
            f"Cannot reach Temporal at {address}: {one_line(cause or 'no answer', 200)}. "
            "Start it, or give --temporal its HOST:PORT."
        ) from None
    # A worker would otherwise start, and then refuse every run that it takes.
    idle_timeout()
    task_queue()
    takeover_seconds()
    return client
