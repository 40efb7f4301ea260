import click

from flowengine.cli import options

_FILES_A_RUN, _FILES_FOR_CALLERS = 8, 4096


@click.command("serve")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.FILE)
@click.option("--mcp", is_flag=True, help="Speak MCP on standard input and output, not HTTP.")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to listen. Any but loopback needs a token.",
)
@click.option(
    "--port",
    default=8642,
    show_default=True,
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="0 takes any free one.",
)
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="Also answer to this host name, as behind a proxy.",
)
@click.option(
    "--tokens",
    type=options.FILE,
    help="Callers and their roles, as YAML of NAME: {env: VARIABLE, may: [run, read, decide]}.",
)
@options.concurrency(256, None, "The most runs at work at one time.")
@click.option(
    "--max-waiting",
    default=1000,
    show_default=True,
    type=click.IntRange(1),
    metavar="N",
    help="Refuse new runs while this many are queued.",
)
@click.option(
    "--message-rate",
    default=60,
    show_default=True,
    type=click.IntRange(1),
    metavar="N",
    help="The most messages a minute from one user. A token may send 100 times as many.",
)
@options.model
@options.overrides
@options.env_file
@options.temporal
@click.pass_context
def command(
    context: click.Context,
    files: tuple[str, ...],
    mcp: bool,
    host: str,
    port: int,
    names: tuple[str, ...],
    tokens: str | None,
    concurrency: int,
    max_waiting: int,
    message_rate: int,
    model: str | None,
    overrides: tuple[str, ...],
    env_files: tuple[str, ...],
    temporal: str | None,
) -> None:
    """Offer workflows to other programs, over HTTP or as MCP tools.

    Callers give inputs only. Over HTTP, unfinished runs go on after a restart, and requests need
    a bearer token if FLOW_SERVE_TOKEN or --tokens gives any.
    """
    import asyncio
    import gc

    from flowengine.cli import running
    from flowengine.compiler.workflows import compile_file
    from flowengine.errors import Invalid
    from flowengine.extras import require_extra
    from flowengine.open_files import allow_open_files
    from flowengine.runs.opening import check_environment
    from flowengine.serving.access import Access
    from flowengine.serving.archive import Archive
    from flowengine.serving.catalog import catalog_of, needs_message, warm_up
    from flowengine.serving.runs import Runs
    from flowengine.serving.tokens import take_tokens
    from flowengine.trace.locate import default_store

    if mcp:
        sources = map(context.get_parameter_source, ("host", "port", "names", "tokens"))
        if click.core.ParameterSource.COMMANDLINE in sources:
            raise click.UsageError(
                "--host, --port, --allow-host and --tokens are for HTTP, not for --mcp."
            )
        require_extra("mcp", "mcp", "`flow serve --mcp`")
    else:
        for module in ("fastapi", "uvicorn"):
            require_extra("serve", module, "`flow serve`")
    out = running.reserve_stdout()
    options.load_env_files(env_files)
    callers = take_tokens(tokens)
    access = None if mcp else Access(host, names, callers)
    catalog = catalog_of([compile_file(file, model, overrides) for file in files])
    for plan in catalog.values():
        if mcp and needs_message(plan):
            raise Invalid(f"{plan.root.file} has no `prompt`. Add one, or serve it over HTTP.")
        running.show_warnings(plan)
        if temporal is None:  # A missing key or secret is reported now, and not by every run.
            check_environment(plan)
            warm_up(plan)

    async def serve() -> None:
        store, stop = default_store(), asyncio.Event()
        executor = await running.open_executor(store, temporal)
        archive = Archive(store, catalog, "mcp" if mcp else "http")
        runs = Runs(archive, executor, concurrency, max_waiting, message_rate)
        try:
            with running.interrupting(stop.set):
                if access:
                    from flowengine.serving.http import serve_http

                    await serve_http(runs, access, host, port, stop)
                else:
                    from flowengine.serving.mcp import serve_mcp

                    await serve_mcp(runs, out, stop)
        finally:
            await executor.aclose()

    allow_open_files(concurrency * _FILES_A_RUN + _FILES_FOR_CALLERS)
    # A command collects garbage rarely, to start quickly. A server would pile up its ended runs.
    gc.freeze()
    gc.set_threshold(10_000)
    running.run_to_end(serve())
    running.exit_with(0)
