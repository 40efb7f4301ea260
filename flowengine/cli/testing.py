"""`flow test` at the terminal: check every file, run the cases, report, and exit."""

import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, TextIO

import click

from flowengine.cli.running import (
    interrupting,
    leave,
    reserve_stdout,
    run_to_end,
    say,
    write_result,
)
from flowengine.errors import Invalid
from flowengine.runs.run import EXIT_CODES
from flowengine.testing import reports
from flowengine.testing.cases import Case, Options, find_test_files, read_cases
from flowengine.testing.trials import CaseResult, CaseRunner, check_environment
from flowengine.text import printable
from flowengine.values import as_text
from flowengine.views.progress import Progress

_EXITS = EXIT_CODES | {"passed": 0, "outdated": EXIT_CODES["diverged"]}
_COLOURS = {"passed": "green", "failed": "red", "outdated": "red", "skipped": "yellow"}


def run_tests(paths: Sequence[str], options: Options, junit: str | None, as_json: bool) -> NoReturn:
    out = reserve_stdout()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = Path(junit).absolute() if junit else None  # A tool may change the working directory.
    _write_report(report, b"")  # Before anything is paid for.
    cases, refusals = _checked(paths, options)
    cases_done: list[CaseResult] = []
    status = "invalid"
    if not refusals:
        try:
            status = run_to_end(_run(cases, options, cases_done, None if as_json else out))
        except Invalid as error:
            refusals.append((cases[len(cases_done)].file, error))
    _write_report(report, reports.as_junit(cases_done, refusals))
    if as_json:
        write_result(out, as_text(reports.as_json(status, cases_done, refusals)))
    elif refusals:
        say("\n\n".join(dict.fromkeys(str(error) for _, error in refusals)))
    else:
        write_result(
            out, "\n" + "Interrupted. " * (status == "interrupted") + reports.summary(cases_done)
        )
    leave(_EXITS[status])


def _checked(paths: Sequence[str], options: Options) -> tuple[list[Case], list[reports.FileError]]:
    cases: list[Case] = []
    refusals: list[reports.FileError] = []
    try:
        for file in find_test_files(paths):
            try:
                for case in read_cases(file, options):
                    check_environment(case)
                    cases.append(case)
            except Invalid as error:
                refusals.append((file, error))
        if not refusals and (why := _nothing_to_do(cases, options)):
            raise Invalid(why)
    except Invalid as error:
        refusals.append((" ".join(paths) or ".", error))
    return cases, refusals


def _nothing_to_do(cases: list[Case], options: Options) -> str | None:
    modes = {case.mode for case in cases}
    if not cases:
        return f"No case has `{options.only}` in its name."
    if options.record and "record" not in modes:
        return "There is nothing to record. Give a case `recording: recordings/NAME.jsonl`."
    if options.live and "live" not in modes:
        return "Every case has a `script`, so --live would ask no model."
    if modes == {"skipped"}:
        return "No case has a `script` or a `recording`, so none can run. Add one, or pass --live."
    return None


async def _run(
    cases: list[Case], options: Options, cases_done: list[CaseResult], out: TextIO | None
) -> str:
    runner = CaseRunner(options.repeat, [Progress()] if sys.stderr.isatty() else [])
    with interrupting(runner.interrupt):
        for case in cases:
            if out and not (cases_done and cases_done[-1].case.file == case.file):
                write_result(out, printable(case.file))
            verdict = await runner.verdict(case)
            if runner.interrupted:
                return "interrupted"
            cases_done.append(verdict)
            if out:
                _show(verdict, out)
    statuses = {verdict.status for verdict in cases_done}
    return next((status for status in ("failed", "outdated") if status in statuses), "passed")


def _show(verdict: CaseResult, out: TextIO) -> None:
    status = verdict.status
    word = f"{status if status in ('passed', 'skipped') else status.upper():8}"
    if out.isatty() and not os.environ.get("NO_COLOR"):
        click.echo(click.style(f"  {word}", fg=_COLOURS[status]), out, nl=False)
    else:
        out.write(f"  {word}")
    below = textwrap.indent(reports.explanation(verdict), "    ")
    write_result(out, f"  {reports.headline(verdict)}\n{below}")


def _write_report(path: Path | None, data: bytes) -> None:
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except OSError as error:
        raise Invalid(f"Cannot write {path} for --junit: {error.strerror}.") from None
