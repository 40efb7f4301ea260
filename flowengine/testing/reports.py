"""Verdicts for a person, as JSON, and as JUnit XML."""

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from flowengine.errors import Invalid
from flowengine.spec.diagnostics import InvalidFile
from flowengine.testing.trials import CaseResult, Trial
from flowengine.text import counted, dollars, one_line, printable
from flowengine.values import Json

STATUSES = ("passed", "failed", "outdated", "skipped")
_MAX_FAILURES_SHOWN, _MAX_TRIALS_SHOWN = 10, 3
_WHY_SKIPPED = "it has no script and no recording, so it runs with --live"

#: A file that was refused, and why.
FileError = tuple[str, Invalid]


def _cost(trials: Sequence[Trial]) -> str:
    costs = [trial.result.cost_usd for trial in trials]
    return "cost unknown" if None in costs else dollars(sum(filter(None, costs)))


def headline(verdict: CaseResult) -> str:
    """What follows a case's status: its name, and what stood for the model."""
    case, trials = verdict.case, verdict.trials
    about = [_WHY_SKIPPED if not trials else "no model" if case.mode == "none" else case.mode]
    if case.is_live and trials:
        if len(trials) > 1:
            about.append(f"{verdict.passes} of {len(trials)} passed, {case.pass_rate:.0%} needed")
        tokens = sum(trial.result.usage["total_tokens"] for trial in trials)
        about += [counted(tokens, "token"), _cost(trials)]
    return f"{one_line(case.name, 200)} ({', '.join(about)})"


def explanation(verdict: CaseResult) -> str:
    lines = list(verdict.notes)
    failed = [(at, trial) for at, trial in enumerate(verdict.trials, 1) if trial.failures]
    for at, trial in failed[:_MAX_TRIALS_SHOWN]:
        parts = list(map(str, trial.failures[:_MAX_FAILURES_SHOWN]))
        if rest := trial.failures[_MAX_FAILURES_SHOWN:]:
            parts.append(f"and {len(rest):,} more")
        parts.append(f"See the run with: flow trace show {shlex.quote(trial.result.trace or '')}")
        if len(verdict.trials) > 1:
            parts = [f"run {at}:", *(textwrap.indent(part, "  ") for part in parts)]
        lines += parts
    if failed[_MAX_TRIALS_SHOWN:]:
        lines.append(f"and {counted(len(failed) - _MAX_TRIALS_SHOWN, 'more failed run')}")
    return printable("\n".join(lines))


def summary(cases_done: Sequence[CaseResult]) -> str:
    counts = Counter[str](verdict.status for verdict in cases_done)
    text = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    live = [trial for verdict in cases_done if verdict.case.is_live for trial in verdict.trials]
    spent = f" {counted(len(live), 'live run')}, {_cost(live)}." if live else ""
    return f"{text or 'No case ran'}.{spent}"


def as_json(status: str, cases_done: Sequence[CaseResult], refusals: Sequence[FileError]) -> Json:
    counts = Counter[str](verdict.status for verdict in cases_done)
    return {
        "status": status,
        "counts": {status: counts[status] for status in STATUSES},
        "cases": list(map(_case_json, cases_done)),
        "diagnostics": [found for refusal in refusals for found in _diagnostics(*refusal)],
    }


def _case_json(verdict: CaseResult) -> Json:
    case = verdict.case
    runs = [
        {**vars(trial.result), "failures": [failure.as_json() for failure in trial.failures]}
        for trial in verdict.trials
    ]
    return {
        "file": case.file,
        "line": case.node.key.line,
        "name": case.name,
        "status": verdict.status,
        "mode": case.mode,
        "pass_rate": verdict.passes / len(runs) if runs else None,
        "seconds": round(verdict.seconds, 3),
        "notes": verdict.notes,
        "runs": runs,
    }


def _diagnostics(file: str, error: Invalid) -> list[Json]:
    if isinstance(error, InvalidFile):
        return [found.as_json() for found in error.diagnostics]
    whole_file = {"severity": "error", "file": file, "line": 1, "column": 1}
    return [{**whole_file, "message": str(error), "mend": None}]


def as_junit(cases_done: Sequence[CaseResult], refusals: Sequence[FileError]) -> bytes:
    root, suites = Element("testsuites", name="flow test"), dict[str, Element]()

    def add_case(file: str, name: str, seconds: float = 0.0, line: int = 1) -> Element:
        if file not in suites:
            suites[file] = SubElement(root, "testsuite", name=file)
        where = {"classname": file, "file": file, "line": str(line)}
        return SubElement(suites[file], "testcase", where, name=name, time=f"{seconds:.3f}")

    for file, error in refusals:
        problem = SubElement(add_case(file, "the file is valid"), "error", type="invalid")
        problem.set("message", str(error).partition("\n")[0])
        problem.text = str(error)
    for verdict in cases_done:
        case = verdict.case
        element = add_case(case.file, case.name, verdict.seconds, case.node.key.line)
        if verdict.status == "skipped":
            SubElement(element, "skipped", message=_WHY_SKIPPED)
        elif verdict.status != "passed":
            first = next(failure for trial in verdict.trials for failure in trial.failures)
            failure = SubElement(element, "failure", type=verdict.status, message=first.message)
            failure.text = explanation(verdict)
        SubElement(element, "system-out").text = headline(verdict)
    for group in (root, *suites.values()):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        group.attrib |= {name: str(len(list(group.iter(tag)))) for name, tag in tags.items()}
        seconds = sum(float(element.attrib["time"]) for element in group.iter("testcase"))
        group.set("time", f"{seconds:.3f}")
    indent(root)
    text = re.sub("[\ufffe\uffff]", "?", printable(tostring(root, "unicode")))  # XML has none.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()
