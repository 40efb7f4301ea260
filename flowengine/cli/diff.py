import click

from flowengine.cli import options


@click.command("diff")
@options.workflow_file
@click.option(
    "--base", default="HEAD", show_default=True, metavar="REV", help="The git revision before it."
)
@click.option(
    "--runs",
    type=click.IntRange(0, 10**9),
    default=50,
    show_default=True,
    metavar="N",
    help="Replay this many of its latest stored runs.",
)
@click.option("--check", is_flag=True, help="Exit with 1 if a change widens what it may do.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a pull request's comment.")
@options.as_json
def command(file: str, base: str, runs: int, check: bool, as_markdown: bool, as_json: bool) -> None:
    """Show what an edit changes, and what the workflow may now do that it could not.

    It compares FILE, and all that it uses, with a git revision. It needs no key, and calls no
    model or tool.
    """
    if as_json and as_markdown:
        raise click.UsageError("--json and --markdown are two forms of one report. Choose one.")
    from flowengine.cli.trace import output
    from flowengine.diff import report
    from flowengine.diff.markdown import markdown
    from flowengine.diff.review import review
    from flowengine.errors import Invalid

    try:
        found = review(file, base, runs)
    except Invalid as error:
        if as_json:
            output.print_json({"status": "invalid", "error": str(error)})
        raise
    if as_json:
        output.print_json(report.as_json(found))
    elif as_markdown:
        click.echo(markdown(found))
    else:
        output.print_lines(report.lines(found, output.width()))
    click.get_current_context().exit(int(check and bool(found.widening)))
