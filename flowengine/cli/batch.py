from collections.abc import Callable
from typing import Any

import click

from flowengine.cli import options

retry_failed = click.option(
    "--retry-failed", is_flag=True, help="Go on with rows that failed or stopped, too."
)
provider_batch = click.option(
    "--provider-batch",
    is_flag=True,
    help="Send the model calls through Anthropic's Message Batches: half price, and slower.",
)


def limits(help: str) -> Callable[[options.F], options.F]:
    """--concurrency, and the budgets, which have this help."""
    dollars = click.FloatRange(min=0, min_open=True)
    return options.combined(
        options.concurrency(8, 1000, "Rows at a time."),
        click.option("--token-budget", type=click.IntRange(min=1), metavar="TOKENS", help=help),
        click.option("--cost-budget", type=dollars, metavar="DOLLARS", help=help),
    )


@click.command("batch")
@options.workflow_file
@click.argument("rows", type=options.FILE)
@click.option(
    "-o",
    "--out",
    required=True,
    type=options.FILE,
    metavar="OUT",
    help="Write the results here: CSV if it ends in .csv or .tsv, else JSON Lines.",
)
@limits("For all rows together, over every start.")
@retry_failed
@provider_batch
@click.option(
    "--if-changed",
    type=click.Choice(["stop", "keep", "rerun"]),
    default="stop",
    show_default=True,
    help="What to do about rows that ran before the workflow changed.",
)
@options.run_options
@options.temporal
def command(**given: Any) -> None:
    """Run a workflow once for each row of a CSV or JSON Lines file.

    A row's columns are its inputs, and -i gives one to all rows. The same command goes on with a
    batch that was cut off, and repeats nothing.
    """
    from flowengine.cli.batching import run_batch

    run_batch(**given)
