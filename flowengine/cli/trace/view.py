import click

from flowengine.cli import completion, options


@click.command("view")
@options.run_or_last
@click.argument("other", required=False, shell_complete=completion.runs)
@click.option("-o", "--output", type=options.FILE, help="Write the page here, and open nothing.")
@options.as_json
def command(run: str, other: str | None, output: str | None, as_json: bool) -> None:
    """Make one HTML file of a run, or of two side by side.

    RUN is `last` by default. With no -o the page goes beside the trace, and at a terminal it
    opens in your browser.
    """
    import sys
    from pathlib import Path

    from flowengine.cli.trace.output import print_json
    from flowengine.text import printable
    from flowengine.views.page import render_page
    from flowengine.views.page.saving import default_path, save
    from flowengine.views.report import Report

    reports = [Report.of(each) for each in (run, other) if each is not None]
    traces = [report.trace for report in reports]
    path = Path(output) if output else default_path(traces)
    save(render_page(*traces), path, traces)
    if as_json:
        return print_json({"page": str(path), "runs": [report.run for report in reports]})
    click.echo(printable(str(path)))
    if not output and sys.stdin.isatty() and sys.stdout.isatty():
        import webbrowser

        webbrowser.open(path.absolute().as_uri())
    return None
