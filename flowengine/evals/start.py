"""One start of an evaluation: what it checks, runs and writes."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from flowengine.batch.out import Out
from flowengine.batch.start import checked_limits
from flowengine.batch.work import Batch
from flowengine.errors import Invalid
from flowengine.evals import reports
from flowengine.evals.baseline import baseline_text, read_baseline
from flowengine.evals.batches import Batches, Part
from flowengine.evals.outcome import Outcome
from flowengine.evals.outputs import OutputFile, check_distinct
from flowengine.evals.page import render_report
from flowengine.evals.reading import Evaluation, Flags, read_evaluation
from flowengine.evals.scoring import score_variant
from flowengine.evals.spec import MAX_BATCHES, MAX_RUNS
from flowengine.evals.work import Work
from flowengine.runs.executor import Executor
from flowengine.testing.junit import Junit
from flowengine.text import counted


@dataclass
class Options:
    file: str
    repeat: int
    limit: int | None
    baseline: str | None
    save: str | None
    report: str | None
    junit: str | None
    out: str | None
    concurrency: int
    token_budget: int | None
    cost_budget: float | None
    retry_failed: bool
    pairs: tuple[str, ...]
    inputs_file: str | None
    model: str | None
    overrides: tuple[str, ...]
    env_files: tuple[str, ...]
    quiet: bool
    temporal: str | None
    provider_batch: bool


class Terminal(NamedTuple):
    """What the command line lends an evaluation."""

    say: Callable[[str], None]
    drive: Callable[[Work, Awaitable[None]], None]  # to its end, with signals going to the work
    workers: Callable[[Batch], Awaitable[Executor]]


def evaluate(options: Options, terminal: Terminal) -> Outcome:
    """Raises Invalid if nothing ran, or OSError if the store cannot be written."""
    named = {"--junit": options.junit, "--save": options.save, "--report": options.report}
    check_distinct([*named.items(), ("-o", options.out)])
    junit = OutputFile("--junit", options.junit) if options.junit else None
    try:
        if junit:  # An earlier pass must not outlive this start.
            junit.write(b"")
        return _evaluate(options, terminal, junit)
    except Invalid as error:
        if junit:
            report = Junit("flow eval")
            report.add_invalid(options.file, error)
            junit.write(report.as_bytes())
        raise


def _evaluate(options: Options, terminal: Terminal, junit: OutputFile | None) -> Outcome:
    flags = Flags(
        options.model, options.overrides, options.pairs, options.inputs_file, options.limit
    )
    evaluation = read_evaluation(options.file, flags)
    for warning in evaluation.warnings:
        terminal.say(f"{warning}\n")
    for note in evaluation.notes:
        terminal.say(note)
    _check_size(evaluation, options.repeat)
    if options.temporal:
        _check_for_workers(evaluation)
    plans = [variant.plan for variant in evaluation.variants]
    plans += [judge.plan for judge in evaluation.judges.values()]
    if options.provider_batch:
        from flowengine.batch.provider_batches import check_plans

        check_plans(plans, options.temporal)
    for plan in plans:
        limits = checked_limits(plan, options.token_budget, options.cost_budget, terminal.say)
    baseline = read_baseline(options.baseline, evaluation) if options.baseline else None
    save = OutputFile("--save", options.save) if options.save else None
    report = OutputFile("--report", options.report) if options.report else None
    out = _out(options, evaluation)
    batches = Batches(evaluation, limits, options.retry_failed)
    with batches.claimed():
        work = _run(batches, options, terminal)
    variants = [score_variant(evaluation, v, batches.repeats[v.name]) for v in evaluation.variants]
    gaps, notes = [str(work.error)] if work.error else [], baseline.notes if baseline else []
    outcome = Outcome(evaluation, variants, baseline, work.was_interrupted, gaps, notes)
    _write(outcome, options, out, save, report, junit)
    return outcome


def _check_size(evaluation: Evaluation, repeat: int) -> None:
    batches = len(evaluation.variants) * repeat
    if batches > MAX_BATCHES or batches * len(evaluation.rows) > MAX_RUNS:
        raise Invalid(
            f"{evaluation.file} has {evaluation.size}, with --repeat {repeat}. Variants times "
            f"repeats may be {MAX_BATCHES} at most, and runs {MAX_RUNS:,}. Lower --repeat, or "
            "pass --limit."
        )


def _check_for_workers(evaluation: Evaluation) -> None:
    doubles = evaluation.doubles
    if doubles.decides or any(doubles.setup(v.plan).stubs for v in evaluation.variants):
        raise Invalid(
            "--temporal: workers run every tool for real, and take no stubs, `approvals` or "
            f"`answers` from {evaluation.file}. Make each tool `real`, or leave --temporal out."
        )


def _out(options: Options, evaluation: Evaluation) -> Out | None:
    if options.out is None:
        return None
    given = [options.baseline or "", options.inputs_file or "", *options.env_files]
    given += [pair.partition("=@")[2] for pair in options.pairs]
    out = Out(options.out, [*evaluation.sources, *given])
    with out.claimed():  # So its folder can be written to.
        return out


def _run(batches: Batches, options: Options, terminal: Terminal) -> Work:
    batches.begin(options.repeat, is_local=options.temporal is None)
    work = Work(
        batches.pool,
        options.concurrency,
        terminal.workers,
        options.quiet,
        options.provider_batch,
        options.retry_failed,
    )

    def run(parts: list[Part], noun: str) -> None:
        total = sum(len(part.batch.rows) for part in parts)
        settled = total - sum(len(part.batch.due) for part in parts)
        if settled and not options.quiet:
            terminal.say(f"{settled:,} of {counted(total, noun)} ended before; none is repeated.")
        terminal.drive(work, work.run(parts, noun))

    run(batches.runs, "run")
    if work.error and not any(part.batch.has_run for part in batches.runs):
        raise work.error
    batches.begin_judges()
    run(batches.judges, "judgement")
    return work


def _write(
    outcome: Outcome,
    options: Options,
    out: Out | None,
    save: OutputFile | None,
    report: OutputFile | None,
    junit: OutputFile | None,
) -> None:
    """A file that cannot be written is a gap, so the command does not pass."""

    def write(file: OutputFile, data: bytes) -> None:
        if failure := file.write(data):
            outcome.gaps.append(failure)

    if out:
        try:
            reports.write_runs(outcome, out)
        except OSError as error:
            outcome.gaps.append(f"Cannot write {out.name}: {error.strerror}. Name another file.")
    if save and not outcome.is_whole:
        outcome.notes.append(f"{save.name} is not written, since the scores are not whole.")
    elif save and outcome.has_dropped and _is_same(save, options.baseline):
        outcome.notes.append(f"{save.name} is kept. To accept the drop, leave --baseline out.")
    elif save:
        write(save, baseline_text(outcome.evaluation, outcome.variants).encode(errors="replace"))
    if report:
        write(report, render_report(outcome).encode())
    if junit:
        write(junit, reports.as_junit(outcome))


def _is_same(file: OutputFile, other: str | None) -> bool:
    return other is not None and str(file.path) == os.path.realpath(other)
