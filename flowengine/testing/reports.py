"""Test results as text, as JSON, and as JUnit XML."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import SubElement

from flowengine.errors import Invalid
from flowengine.spec.diagnostics import InvalidFile
from flowengine.testing.junit import Junit
from flowengine.testing.trials import CaseResult, Trial
from flowengine.text import counted, dollars, one_line, printable
from flowengine.values import Json

STATUSES = ("passed", "failed", "outdated", "skipped")
_MAX_FAILURES_SHOWN, _MAX_TRIALS_SHOWN = 10, 3
_WHY_SKIPPED = "it has no script and no recording, so it runs with --live"

#: An invalid file, and its error.
FileError = tuple[str, Invalid]


def _cost(trials: Sequence[Trial]) -> str:
    costs = [trial.result.cost_usd for trial in trials]
    return "cost unknown" if None in costs else dollars(sum(filter(None, costs)))


def headline(result: CaseResult) -> str:
    """What follows a case's status: its name, and where the replies came from."""
    case, trials = result.case, result.trials
    about = [_WHY_SKIPPED if not trials else "no model" if case.mode == "none" else case.mode]
    if case.is_live and trials:
        if len(trials) > 1:
            about.append(f"{result.passes} of {len(trials)} passed, {case.pass_rate:.0%} needed")
        tokens = sum(trial.result.usage["total_tokens"] for trial in trials)
        about += [counted(tokens, "token"), _cost(trials)]
    return f"{one_line(case.name, 200)} ({', '.join(about)})"


def explanation(result: CaseResult) -> str:
    lines = list(result.notes)
    failed = [(at, trial) for at, trial in enumerate(result.trials, 1) if trial.failures]
    for at, trial in failed[:_MAX_TRIALS_SHOWN]:
        parts = list(map(str, trial.failures[:_MAX_FAILURES_SHOWN]))
        if rest := trial.failures[_MAX_FAILURES_SHOWN:]:
            parts.append(f"and {len(rest):,} more")
        parts.append(f"See the run with: flow trace show {shlex.quote(trial.result.trace or '')}")
        if len(result.trials) > 1:
            parts = [f"run {at}:", *(textwrap.indent(part, "  ") for part in parts)]
        lines += parts
    if failed[_MAX_TRIALS_SHOWN:]:
        lines.append(f"and {counted(len(failed) - _MAX_TRIALS_SHOWN, 'more failed run')}")
    return printable("\n".join(lines))


def summary(results: Sequence[CaseResult]) -> str:
    counts = Counter[str](result.status for result in results)
    text = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    live = [trial for result in results if result.case.is_live for trial in result.trials]
    spent = f" {counted(len(live), 'live run')}, {_cost(live)}." if live else ""
    return f"{text or 'No case ran'}.{spent}"


def as_json(status: str, results: Sequence[CaseResult], errors: Sequence[FileError]) -> Json:
    counts = Counter[str](result.status for result in results)
    return {
        "status": status,
        "counts": {status: counts[status] for status in STATUSES},
        "cases": list(map(_case_json, results)),
        "diagnostics": [found for error in errors for found in diagnostics_json(*error)],
    }


def _case_json(result: CaseResult) -> Json:
    case = result.case
    runs = [
        {**vars(trial.result), "failures": [failure.as_json() for failure in trial.failures]}
        for trial in result.trials
    ]
    return {
        "file": case.file,
        "line": case.node.key.line,
        "name": case.name,
        "status": result.status,
        "mode": case.mode,
        "pass_rate": result.passes / len(runs) if runs else None,
        "seconds": round(result.seconds, 3),
        "notes": result.notes,
        "runs": runs,
    }


def diagnostics_json(file: str, error: Invalid) -> list[Json]:
    if isinstance(error, InvalidFile):
        return [found.as_json() for found in error.diagnostics]
    whole_file = {"severity": "error", "file": file, "line": 1, "column": 1}
    return [{**whole_file, "message": str(error), "mend": None}]


def as_junit(results: Sequence[CaseResult], errors: Sequence[FileError]) -> bytes:
    junit = Junit("flow test")
    for file, error in errors:
        junit.add_invalid(file, error)
    for result in results:
        case = result.case
        element = junit.add_case(case.file, case.name, result.seconds, case.node.key.line)
        if result.status == "skipped":
            SubElement(element, "skipped", message=_WHY_SKIPPED)
        elif result.status != "passed":
            first = next(failure for trial in result.trials for failure in trial.failures)
            failure = SubElement(element, "failure", type=result.status, message=first.message)
            failure.text = explanation(result)
        SubElement(element, "system-out").text = headline(result)
    return junit.as_bytes()
