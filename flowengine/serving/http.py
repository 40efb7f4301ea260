"""The HTTP server's socket and life."""

import asyncio
import os
import socket
from contextlib import AbstractContextManager, nullcontext

import anyio
import uvicorn

from flowengine.errors import Invalid
from flowengine.serving.access import Access
from flowengine.serving.console.routes import console_routes
from flowengine.serving.console.sessions import OneTimeLink
from flowengine.serving.routes import HEADERS, application
from flowengine.serving.runs import Runs, log
from flowengine.text import listed
from flowengine.trace.codec import prepare_to_read

MAX_CONNECTIONS = 2000


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The command line has them, and sets `stop`.


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        number = error.errno or 0
        cause = os.strerror(number) if number > 0 else "the name is unknown"
        raise Invalid(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from None
    # asyncio leaves this out for such a socket, and every answer would be 40 ms late.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _warm_up() -> None:
    """Load what a run and its stream need, for which the first caller would else wait."""
    import filelock  # noqa: F401

    prepare_to_read()
    await anyio.sleep(0)  # This imports its backend.


async def serve_http(
    runs: Runs,
    access: Access,
    host: str,
    port: int,
    stop: asyncio.Event,
    link: OneTimeLink | None = None,
) -> None:
    """Until `stop` is set. With a `link`, it is the console of `flow ui`. Raises Invalid."""
    config = uvicorn.Config(
        application(runs, access, console_routes(runs.archive, access, link)),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=list(HEADERS.items()),
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    listener, server = _listen(host, port), _Server(config)
    await _warm_up()
    await runs.recover()
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    if link:
        link.announce(url)
    else:
        log(f"Serving {listed(runs.archive.catalog)} at {url}")
        log(f"The console is at {url}/ui, and the routes are described at {url}/openapi.json")
    await stop.wait()
    server.should_exit = True
    await runs.aclose()
    await serving
