import click

from flowengine.cli import options


@click.command("worker")
@click.option(
    "--temporal", metavar="ADDRESS", required=True, help="The Temporal server, as HOST:PORT."
)
@options.concurrency(32, 1000, "The maximum number of concurrent runs.")
@options.env_file
@options.quiet
def command(temporal: str, concurrency: int, env_files: tuple[str, ...], quiet: bool) -> None:
    """Take runs from a Temporal task queue.

    Start it in a copy of the folder that runs are submitted from, with the keys and secrets that
    they need, and with FLOW_DATABASE_URL naming the database of traces. At SIGINT or SIGTERM it
    finishes the calls in flight and hands its runs on.
    """
    import asyncio

    from flowengine.cli.running import exit_with, interrupting, reserve_stdout, run_to_end, say
    from flowengine.fleet import connect_worker
    from flowengine.trace.locate import default_store

    async def work() -> None:
        options.load_env_files(env_files)
        worker = await connect_worker(temporal, default_store(), concurrency, say, quiet)
        stop = asyncio.Event()
        with interrupting(stop.set):
            await worker.work_until(stop)

    reserve_stdout()
    run_to_end(work())
    exit_with(0)
