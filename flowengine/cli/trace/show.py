import click

from flowengine.cli import options


@click.command("show")
@options.run_or_last
@click.option("--at", metavar="ADDRESS", help="Show one turn, call or step in full.")
@click.option("-f", "--follow", is_flag=True, help="Watch a live run until it ends.")
@click.option("--all", "unfold", is_flag=True, help="Fold nothing away in a large run.")
@options.as_json
def command(run: str, at: str | None, follow: bool, unfold: bool, as_json: bool) -> None:
    """Show how a run ended, and its steps, turns and calls.

    RUN is `last` by default. With --follow, --json prints each event as a line.
    """
    from flowengine.cli.trace import output
    from flowengine.views.address_report import AddressReport
    from flowengine.views.report import Report

    if follow:
        import asyncio

        from flowengine.views.following import follow_as_json, follow_as_progress

        if as_json and at is None:
            return asyncio.run(follow_as_json(run))
        run = asyncio.run(follow_as_progress(run, quiet=as_json))
    report = Report.of(run)
    view = report if at is None else AddressReport(report, at)
    if as_json:
        return output.print_json(view.as_json())
    return output.print_lines(view.lines(output.width(), unfold))
