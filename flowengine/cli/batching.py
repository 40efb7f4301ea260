"""`flow batch` from its options to its exit code."""

import math
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NoReturn

from flowengine.batch.identity import todays_version
from flowengine.batch.opening import open_record
from flowengine.batch.out import Out
from flowengine.batch.progress import BatchProgress
from flowengine.batch.results import Results
from flowengine.batch.rows import Row, read_rows
from flowengine.batch.survey import IfChanged, Survey
from flowengine.batch.work import Batch
from flowengine.cli import running
from flowengine.cli.options import load_env_files
from flowengine.cli.runners import open_executor
from flowengine.cli.running import say
from flowengine.compiler.budgets import check_budgets
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_file
from flowengine.errors import Invalid
from flowengine.runs.executor import GRACE_SECONDS
from flowengine.runs.run import EXIT_CODES
from flowengine.runtime.budget.ledger import flag_of
from flowengine.runtime.gate.environment import Connections
from flowengine.spec.diagnostics import Diagnostics
from flowengine.text import counted, dollars
from flowengine.trace.store import default_store
from flowengine.trace.tally import Tally
from flowengine.values import Json, as_text, texts_in

_FILES_A_ROW, _SPARE_FILES = 8, 256
_LONGEST_PATH = 4096


@dataclass
class BatchCommand:
    file: str
    rows: str
    out: str
    concurrency: int
    token_budget: int | None
    cost_budget: float | None
    retry_failed: bool
    if_changed: IfChanged
    pairs: tuple[str, ...]
    inputs_file: str | None
    model: str | None
    overrides: tuple[str, ...]
    env_files: tuple[str, ...]
    as_json: bool
    quiet: bool
    temporal: str | None

    def drive(self) -> NoReturn:
        stdout = running.reserve_stdout()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        summary: Json = {"status": "invalid", "error": None, "out": None, "rows": 0, "statuses": {}}
        summary |= {"turns": 0, "usage": Tally().usage, "cost_usd": 0.0}
        try:
            summary |= running.run_to_end(self._execute())
        except Invalid as error:
            summary["error"] = str(error)
        except KeyboardInterrupt:
            summary |= {"status": "interrupted", "error": "Interrupted. The same command goes on."}
        except OSError as error:
            hint = "Mend that, and run the same command; it repeats nothing."
            cause = f"Cannot write {self.out}: {error.strerror}. {hint}"
            summary |= {"status": "failed", "error": cause}
        if summary["error"]:
            say(summary["error"])
        if self.as_json:
            running.write_result(stdout, as_text(summary))
        running.leave(EXIT_CODES[summary["status"]])

    async def _execute(self) -> Json:
        load_env_files(self.env_files)
        plan = compile_file(self.file, self.model, self.overrides)
        running.show_warnings(plan)
        limits, declared = self._limits(plan), plan.root.inputs
        out = Out(self.out, self._files_read(plan))
        shared = read_inputs(declared, self.pairs, self.inputs_file)
        rows, notes = read_rows(self.rows, declared, shared)
        if attached := [template for agent in plan.agents for template in agent.attach]:
            out.spare(_attached(plan, [] if all(t.is_literal for t in attached) else rows))
        for note in notes:
            say(note)
        store = default_store()
        with out.claimed():
            in_out, today = out.results(), todays_version(plan, out.path, shared)
            record = open_record(store, out, plan.root.name, [r.run for r in in_out if r.run])
            batch = Batch(plan, record, rows, Results(len(rows), out.path.parent), self.out)
            survey = Survey(plan, record, today, in_out, self.retry_failed, self.if_changed)
            batch.begin(survey, shared, limits, is_local=self.temporal is None)
            await self._run(batch, out)
            if batch.refusal and not batch.advanced:
                raise batch.refusal
            out.write(rows, batch.results)
            batch.end()
        if not self.quiet:
            say(_totals(batch))
        is_whole = batch.results.statuses["completed"] == len(rows)
        status = "completed" if is_whole else "interrupted" if batch.was_interrupted else "failed"
        error = "\n".join(_advice(batch)) or None
        return {"status": status, "error": error, "out": self.out, **batch.results.totals()}

    async def _run(self, batch: Batch, out: Out) -> None:
        if (settled := len(batch.rows) - len(batch.due)) and not self.quiet:
            say(f"{settled:,} of {counted(len(batch.rows), 'row')} ran before; none is repeated.")
        if not batch.due:
            return
        _allow_open_files(self.concurrency * _FILES_A_ROW + _SPARE_FILES)
        executor = await open_executor(batch.store, self.temporal, Connections(batch.new_limiter))
        progress = BatchProgress(batch)
        on_result = (lambda row, result: None) if self.quiet else progress.row_ended
        out.marker.write_text(batch.record.id, "utf-8")

        def wind_down() -> None:
            if batch.wind_down():
                say(f"Waiting up to {GRACE_SECONDS:g} s for the calls in flight")

        with running.interrupting(batch.interrupt, wind_down):
            try:
                with nullcontext() if self.quiet else progress.shown():
                    await batch.run(executor, self.concurrency, on_result)
            finally:
                await executor.aclose()

    def _limits(self, plan: Plan) -> dict[str, float]:
        given = {"token_budget": self.token_budget, "cost_budget": self.cost_budget}
        limits = {key: value for key, value in given.items() if value is not None}
        if not math.isfinite(self.cost_budget or 0):
            raise Invalid("--cost-budget must be a number of dollars, such as 2.50.")
        problems = Diagnostics()
        check_budgets(plan.root, problems, priced=True, around=frozenset(limits))
        problems.raise_errors()
        for warning in problems.sorted():
            if warning not in plan.warnings:
                say(f"{warning}\n")
        return limits

    def _files_read(self, plan: Plan) -> list[str]:
        values = (pair.partition("=")[2] for pair in self.pairs)
        named = [value[1:] for value in values if value.startswith("@")]
        return [self.rows, self.inputs_file or "", *self.env_files, *plan.files.sources, *named]


def _attached(plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    """Whatever could be the path of an attachment, before any step has run."""
    defaults = [schema.get("default") for schema in plan.root.inputs.values()]
    given = set(texts_in([defaults, *(row.inputs for row in rows)]))
    paths = {text for text in given if len(text) <= _LONGEST_PATH}
    for agent in plan.agents:
        for template in agent.attach:
            names = [template.source] if template.is_literal else paths
            yield from (plan.files.beside(agent.file, name) for name in names)
    yield from paths


def _allow_open_files(wanted: int) -> None:
    """Each running row holds a trace, a lock and a socket, and macOS allows 256 at first."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                most = wanted if hard < 0 else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _totals(batch: Batch) -> str:
    results = batch.results
    counts = ", ".join(f"{n:,} {status}" for status, n in (+results.statuses).most_common())
    cost = "cost unknown" if results.cost_usd is None else dollars(results.cost_usd)
    used = f"{counted(results.usage['total_tokens'], 'token')}, {cost}"
    return f"{counted(len(results), 'row')}: {counts}; {used}. The results are in {batch.out}"


def _advice(batch: Batch) -> list[str]:
    """What went wrong, and how to go on."""
    statuses, lines = batch.results.statuses, []
    if batch.refusal:
        lines.append(str(batch.refusal))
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
    if statuses["waiting"]:
        run = next(result.run for result in batch.results if result.status == "waiting")
        lines.append(
            f"{counted(statuses['waiting'], 'row')} waiting for a person. Decide each, starting "
            f"with `flow resume {run}`; the same command then brings {batch.out} up to date."
        )
    return lines
