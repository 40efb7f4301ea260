from collections.abc import Callable

import click

from flowengine.cli import options

_CONCURRENCY, _MAX_QUEUED = 32, 1000
_OPEN = "import sys, webbrowser; (link := sys.stdin.read()) and webbrowser.open(link)"


def _browser_opener() -> Callable[[str], None]:
    """It starts before any tool is loaded, since what starts later is ended with this process."""
    import subprocess
    import sys

    opener = subprocess.Popen(
        [sys.executable, "-I", "-c", _OPEN],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the console, and not for the person's other tabs.
    )

    def open_link(link: str) -> None:
        assert opener.stdin
        with opener.stdin as pipe:
            pipe.write(link.encode())

    return open_link


@click.command("ui")
@click.argument("files", metavar="[FILE...]", nargs=-1, type=options.FILE)
@click.option(
    "--port",
    default=0,
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="By default any free one.",
)
@click.option("--no-open", is_flag=True, help="Print the link, and open no browser.")
@options.model
@options.overrides
@options.env_file
def command(
    files: tuple[str, ...],
    port: int,
    no_open: bool,
    model: str | None,
    overrides: tuple[str, ...],
    env_files: tuple[str, ...],
) -> None:
    """Open the console in your browser, over every run in the store.

    It shows runs and what waits for a person, and can start the workflows in FILE. It listens on
    loopback, behind a link that works once.
    """
    import asyncio
    import secrets
    import sys

    from flowengine.cli import running
    from flowengine.extras import require_extra

    if (model or overrides) and not files:
        raise click.UsageError("--model and --set change the workflows in FILE, so name one.")
    for module in ("fastapi", "uvicorn"):
        require_extra("serve", module, "`flow ui`")

    from flowengine.compiler.workflows import compile_file
    from flowengine.runs.decisions import login
    from flowengine.runs.opening import check_environment
    from flowengine.serving.access import ROLES, Access, Caller
    from flowengine.serving.catalog import catalog_of
    from flowengine.serving.console.sessions import OneTimeLink
    from flowengine.serving.console.whole_store import StoreArchive, StoreRuns
    from flowengine.serving.http import serve_http
    from flowengine.trace.locate import default_store

    opens = not no_open and sys.stdin.isatty() and sys.stdout.isatty()
    open_link = _browser_opener() if opens else None
    running.reserve_stdout()
    options.load_env_files(env_files)
    catalog = catalog_of([compile_file(file, model, overrides) for file in files])
    for plan in catalog.values():
        running.show_warnings(plan)
        check_environment(plan)

    def show(link: str) -> None:
        running.say(f"The console is at {link}\nThe link works once. Ctrl-C ends the console.")
        if open_link:
            open_link(link)

    host, caller = "127.0.0.1", Caller(login() or "console", frozenset(ROLES))
    # Nobody is told this token, so the link is the only way in.
    access = Access(host, (), {secrets.token_urlsafe(): caller})

    async def serve() -> None:
        store, stop = default_store(), asyncio.Event()
        executor = await running.open_executor(store, None)
        runs = StoreRuns(StoreArchive(store, catalog), executor, _CONCURRENCY, _MAX_QUEUED)
        try:
            with running.interrupting(stop.set):
                await serve_http(runs, access, host, port, stop, OneTimeLink(caller, show))
        finally:
            await executor.aclose()

    running.run_to_end(serve())
    running.exit_with(0)
