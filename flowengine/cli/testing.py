"""`flow test` at the terminal: check every file, run the cases, report, and exit."""

import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, TextIO

import click

from flowengine.cli import running
from flowengine.cli.running import say, write_result
from flowengine.errors import Invalid
from flowengine.runs.results import EXIT_CODES
from flowengine.testing import reports
from flowengine.testing.cases import Case, Options
from flowengine.testing.suite import checked_cases
from flowengine.testing.trials import CaseResult, CaseRunner
from flowengine.text import printable
from flowengine.values import as_text
from flowengine.views.progress import Progress

_EXITS = EXIT_CODES | {"passed": 0, "outdated": EXIT_CODES["diverged"]}
_COLOURS = {"passed": "green", "failed": "red", "outdated": "red", "skipped": "yellow"}


def run_tests(paths: Sequence[str], options: Options, junit: str | None, as_json: bool) -> NoReturn:
    out = running.reserve_stdout()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = Path(junit).absolute() if junit else None  # A tool may change the working directory.
    _write_report(report, b"")  # Before anything is paid for.
    cases, errors = checked_cases(paths, options)
    results: list[CaseResult] = []
    status = "invalid"
    if not errors:
        try:
            status = running.run_to_end(_run(cases, options, results, None if as_json else out))
        except Invalid as error:
            errors.append((cases[len(results)].file, error))
    _write_report(report, reports.as_junit(results, errors))
    if as_json:
        write_result(out, as_text(reports.as_json(status, results, errors)))
    elif errors:
        say("\n\n".join(dict.fromkeys(str(error) for _, error in errors)))
    else:
        opening = "Interrupted. " if status == "interrupted" else ""
        write_result(out, f"\n{opening}{reports.summary(results)}")
    running.exit_with(_EXITS[status])


async def _run(
    cases: list[Case], options: Options, results: list[CaseResult], out: TextIO | None
) -> str:
    runner = CaseRunner(options.repeat, [Progress()] if sys.stderr.isatty() else [])
    with running.interrupting(runner.interrupt):
        for case in cases:
            if out and not (results and results[-1].case.file == case.file):
                write_result(out, printable(case.file))
            done = await runner.result_of(case)
            if runner.interrupted:
                return "interrupted"
            results.append(done)
            if out:
                _show(done, out)
    statuses = {done.status for done in results}
    return next((status for status in ("failed", "outdated") if status in statuses), "passed")


def _show(done: CaseResult, out: TextIO) -> None:
    status = done.status
    word = f"{status if status in ('passed', 'skipped') else status.upper():8}"
    if out.isatty() and not os.environ.get("NO_COLOR"):
        click.echo(click.style(f"  {word}", fg=_COLOURS[status]), out, nl=False)
    else:
        out.write(f"  {word}")
    below = textwrap.indent(reports.explanation(done), "    ")
    write_result(out, f"  {reports.headline(done)}\n{below}")


def _write_report(path: Path | None, data: bytes) -> None:
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise Invalid(f"Cannot write {path} for --junit: {error.strerror}.") from None
