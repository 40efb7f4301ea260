"""`flow batch` at the terminal."""

import signal
from contextlib import nullcontext
from typing import Any, NoReturn

from flowengine.batch.progress import BatchProgress
from flowengine.batch.rounds import Rounds
from flowengine.batch.start import Options, open_batch
from flowengine.batch.work import Batch
from flowengine.cli import running
from flowengine.cli.options import load_env_files
from flowengine.cli.running import say
from flowengine.compiler.workflows import compile_file
from flowengine.errors import Invalid
from flowengine.runs import flag_of
from flowengine.runs.executor import GRACE_SECONDS
from flowengine.runs.results import EXIT_CODES
from flowengine.text import counted
from flowengine.trace.events import PROVIDER
from flowengine.trace.tally import Tally
from flowengine.values import Json, as_text
from flowengine.views import wording


def run_batch(
    file: str,
    model: str | None,
    overrides: tuple[str, ...],
    concurrency: int,
    as_json: bool,
    quiet: bool,
    **given: Any,
) -> NoReturn:
    stdout, options = running.reserve_stdout(), Options(**given)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    summary: Json = {"status": "invalid", "error": None, "out": None, "rows": 0, "statuses": {}}
    summary |= {"turns": 0, "usage": Tally().usage, "cost_usd": 0.0, "cache_saved_usd": 0.0}
    try:
        load_env_files(options.env_files)
        plan = compile_file(file, model, overrides)
        running.show_warnings(plan)
        with open_batch(plan, options, say) as batch:
            if (settled := len(batch.rows) - len(batch.due)) and not quiet:
                rows = counted(len(batch.rows), "row")
                say(f"{settled:,} of {rows} ran before; none is repeated.")
            if batch.due:
                running.run_to_end(_run(batch, options, concurrency, quiet))
        if not quiet:
            say(_totals(batch))
        error = "\n".join(_advice(batch)) or None
        summary |= {"status": batch.status, "error": error, "out": options.out}
        summary |= batch.results.totals()
    except Invalid as invalid:
        summary["error"] = str(invalid)
    except KeyboardInterrupt:
        summary |= {"status": "interrupted", "error": "Interrupted. The same command goes on."}
    except OSError as cause:
        hint = "Fix that, and run the same command; it repeats nothing."
        error = f"Cannot write {options.out}: {cause.strerror}. {hint}"
        summary |= {"status": "failed", "error": error}
    if summary["error"]:
        say(summary["error"])
    if as_json:
        running.write_result(stdout, as_text(summary))
    running.exit_with(EXIT_CODES[summary["status"]])


async def _run(batch: Batch, options: Options, concurrency: int, quiet: bool) -> None:
    rounds = Rounds([batch], options.provider_batch, options.retry_failed)
    executor = await running.open_executor(batch.store, options.temporal, batch.connections)
    progress = BatchProgress(rounds, out=batch.out)
    on_result = None if quiet else progress.row_ended

    def wind_down() -> None:
        if rounds.wind_down():
            say(f"Waiting up to {GRACE_SECONDS:g} s for the calls in flight")

    with running.interrupting(rounds.interrupt, wind_down):
        try:
            with nullcontext() if quiet else progress.shown():
                await rounds.run(lambda batch: batch.run(executor, concurrency, on_result))
        finally:
            await executor.aclose()


def _totals(batch: Batch) -> str:
    results = batch.results
    counts = ", ".join(f"{n:,} {status}" for status, n in (+results.statuses).most_common())
    cost = wording.cost_with_saving(results.cost_usd, results.cache_saved_usd)
    used = f"{counted(results.usage['total_tokens'], 'token')}, {cost}"
    return f"{counted(len(results), 'row')}: {counts}; {used}. The results are in {batch.out}"


def _advice(batch: Batch) -> list[str]:
    """What went wrong, and how to continue."""
    statuses, lines = batch.results.statuses, []
    if batch.error:
        lines.append(str(batch.error))
    if statuses["interrupted"]:
        rows = counted(statuses["interrupted"], "row")
        lines.append(f"{rows} did not finish. The same command goes on, and repeats nothing.")
    if batch.exhausted:
        flag = flag_of(batch.exhausted)
        lines.append(f"The batch reached its {flag}. The same command with a higher one goes on.")
    elif statuses["stopped"]:
        rows = counted(statuses["stopped"], "row")
        lines.append(f"{rows} stopped at a limit. To go on, raise it: add --set stop.KEY=VALUE.")
    if statuses["failed"]:
        rows = counted(statuses["failed"], "row")
        lines.append(f"{rows} failed. To go on from the calls that failed, add --retry-failed.")
    waiting = [r for r in batch.results if r.status == "waiting"] if statuses["waiting"] else []
    if held := sum(result.reason == PROVIDER for result in waiting):
        lines.append(
            f"{counted(held, 'row')} waiting for the provider. The same command collects what was "
            "sent, and pays for nothing twice."
        )
    if asking := [result.run for result in waiting if result.reason != PROVIDER]:
        lines.append(
            f"{counted(len(asking), 'row')} waiting for a person. Decide each, starting with "
            f"`flow resume {asking[0]}`; the same command then brings {batch.out} up to date."
        )
    return lines
