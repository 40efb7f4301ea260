import click

from flowengine.cli import completion, options


@click.command("diff")
@click.argument("a", shell_complete=completion.runs)
@click.argument("b", default="last", shell_complete=completion.runs)
@click.option("--all", "unfold", is_flag=True, help="Show every difference in full.")
@options.as_json
def command(a: str, b: str, unfold: bool, as_json: bool) -> None:
    """Compare two runs, from their first difference on.

    B is `last` by default. Ids, timings and token counts are ignored.
    """
    from flowengine.cli.trace import output
    from flowengine.views.diff_report import DiffReport
    from flowengine.views.report import Report

    report = DiffReport(Report.of(a), Report.of(b))
    if as_json:
        output.print_json(report.as_json())
    else:
        output.print_lines(report.lines(output.width(), unfold))
