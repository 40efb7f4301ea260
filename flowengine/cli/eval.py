from functools import partial
from typing import Any

import click

from flowengine.cli import batch, options

_file = partial(click.option, metavar="FILE", type=options.FILE)


@click.command("eval")
@options.workflow_file
@click.option(
    "--repeat",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Run each row this many times, and average its scores.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N rows.")
@_file("--baseline", help="Fail if a score has dropped from this baseline.")
@_file("--save", help="Write a baseline here.")
@_file("--report", help="Write an HTML page here.")
@_file("--junit", help="Write JUnit XML here.")
@_file("-o", "--out", help="Write each run's result and scores here, as CSV or JSON Lines.")
@batch.limits("For all variants, repeats and judges, over every start.")
@batch.retry_failed
@batch.provider_batch
@click.option("--if-changed", default="rerun", hidden=True)
@options.run_options
@options.temporal
def command(as_json: bool, if_changed: str, **given: Any) -> None:
    """Score a workflow and its variants over the rows of a data file.

    FILE is NAME.eval.yaml. Started again, it pays only for rows and variants that are new or
    changed. A tool runs only where the file says `real`.
    """
    if if_changed != "rerun":
        raise click.UsageError(
            f"--if-changed {if_changed}: an evaluation runs a changed workflow again, since old "
            "results say nothing of it. Leave the option out."
        )
    from flowengine.cli.evaluating import run_evaluation
    from flowengine.evals.start import Options

    run_evaluation(Options(**given), as_json)
