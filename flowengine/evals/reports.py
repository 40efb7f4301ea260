"""An outcome as lines for a terminal, as JUnit XML, and as a result for each run."""

from collections.abc import Iterator
from xml.etree.ElementTree import SubElement

from flowengine.batch.out import Out
from flowengine.batch.results import Results
from flowengine.batch.rows import Row
from flowengine.evals.intervals import Estimate
from flowengine.evals.outcome import Outcome, span
from flowengine.testing.junit import Junit
from flowengine.text import counted
from flowengine.views import styled, wording
from flowengine.views.styled import Line, Span

_COLOURS = {"passed": "green", "failed": "red"}


def _change(change: Estimate | None) -> Span:
    if change is None:
        return "", ""
    colour = "green" if change.low > 0 else "red" if change.high < 0 else ""
    return f"{change.mean:+.3f} ({span(change, '+')})", colour


def _scores(outcome: Outcome, since_baseline: bool) -> list[Line]:
    first, rows = outcome.variants[0].variant.name, []
    head = ["score", "variant", ">mean", "95% interval"]
    if since_baseline or outcome.variants[1:]:
        head.append(f"change from {'the baseline' if since_baseline else first[:16]}")
    for score in outcome.evaluation.scores:
        for name in (each.variant.name for each in outcome.variants):
            mean, change, since, _, failures = outcome.figures[name, score]
            row = [(score if name == first else "", "bold"), (name, "")]
            row += [(f"{mean.mean:.3f}", "bold red" if failures else "bold"), (span(mean), "")]
            rows.append([*row, _change(since if since_baseline else change)][: len(head)])
    return styled.table(head, rows, None)


def _costs(outcome: Outcome, width: int | None) -> list[Line]:
    head, rows = ["variant~", ">completed", ">tokens?", ">cost", ">cost a row", ">time a row"], []
    if outcome.evaluation.judges:
        head.append(">judges")
    for each in outcome.variants:
        about = outcome.variant_json(each)
        cost, seconds = about["cost_usd_per_row"], about["seconds_per_row"]
        row = styled.plain(
            each.variant.name,
            f"{each.statuses['completed']:,}/{each.statuses.total():,}",
            f"{about['usage']['total_tokens']:,}",
            wording.cost(about["cost_usd"]),
            f"${cost:.6f}" if cost and cost < 0.01 else wording.cost(cost),
            "" if seconds is None else wording.duration(seconds),
            wording.cost(about["judges"]["cost_usd"]),
        )
        rows.append(row[: len(head)])
    return styled.table(head, rows, width)


def terminal_lines(outcome: Outcome, width: int | None) -> Iterator[Line]:
    """The verdict comes last, where the eye is."""
    repeats, status = len(outcome.variants[0].repeats), outcome.status
    size = outcome.evaluation.size + (f", {counted(repeats, 'repeat')}" if repeats > 1 else "")
    yield from ([(outcome.evaluation.file, "bold"), (f": {size}", "")], [])
    if outcome.variants[1:] or not outcome.baseline:
        yield from (*_scores(outcome, since_baseline=False), [])
    if outcome.baseline:
        yield from (*_scores(outcome, since_baseline=True), [])
    yield from (*_costs(outcome, width), [])
    for note in outcome.notes:
        yield from styled.block(note, width, "", "yellow")
    yield [(status.capitalize(), f"bold {_COLOURS.get(status, 'yellow')}")]
    for reason in outcome.reasons:
        yield from styled.block(reason, width)


def as_junit(outcome: Outcome) -> bytes:
    """A case for each score of each variant."""
    junit, evaluation = Junit("flow eval"), outcome.evaluation
    for (variant, score), figures in outcome.figures.items():
        line = evaluation.scores[score].node.key.line
        case = junit.add_case(evaluation.file, f"{variant}: {score}", line=line)
        problems = figures.failures if outcome.is_whole else outcome.gaps or ["Interrupted."]
        if problems:
            tag = "failure" if outcome.is_whole else "error"
            problem = SubElement(case, tag, type=outcome.status, message=problems[0])
            problem.text = "\n".join(problems)
        SubElement(case, "system-out").text = f"{figures.mean.mean:.3f} ({span(figures.mean)})"
    return junit.as_bytes()


def write_runs(outcome: Outcome, out: Out) -> None:
    """As a batch's OUT, with the variant, the repeat and the scores. Raises OSError."""
    results, rows, leads = Results(0, out.path.parent), [], []
    for each in outcome.variants:
        for number, repeat in enumerate(each.repeats):
            for index, result in enumerate(repeat.runs.batch.results):
                row = each.variant.rows[index]
                scores = {name: values[number][index] for name, values in each.values.items()}
                lead = {"variant": each.variant.name, "repeat": number + 1, "row": row.number}
                cells = {f"row.{k}" if k in lead else k: cell for k, cell in row.written.items()}
                cells |= {f"scores.{name}": value for name, value in scores.items()}
                rows.append(Row(row.number, {}, lead | cells, {}))
                leads.append(lead | {"scores": scores})
                results.append(result)
    out.write(rows, results, leads)
