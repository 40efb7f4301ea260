import click

from flowengine.cli import options


@click.command("export")
@options.run_or_last
@click.option(
    "--endpoint",
    metavar="URL",
    help="An OTLP/HTTP collector. By default OTEL_EXPORTER_OTLP_ENDPOINT.",
)
@click.option(
    "-o",
    "--output",
    "file",
    type=options.FILE,
    help="Write the run's trace file here (- for standard output), and send nothing.",
)
@options.as_json
def command(run: str, endpoint: str | None, file: str | None, as_json: bool) -> None:
    """Send a run to OpenTelemetry, or write its trace file.

    RUN is `last` by default.
    """
    from flowengine.cli.trace import output
    from flowengine.errors import Invalid
    from flowengine.text import counted, printable
    from flowengine.trace.locate import locate
    from flowengine.values import Json
    from flowengine.views import exports

    if file is not None and endpoint is not None:
        raise Invalid("-o writes a trace file and --endpoint sends spans. Give one of them.")
    store, run = locate(run)
    if file == "-":
        for line in store.lines(run):
            text = line.decode(errors="replace")
            click.echo(printable(text) if output.width() else line, nl=False)
        return
    done: Json
    if file is not None:
        done = exports.write_trace_file(store, run, file)
        said = f"Wrote {counted(done['events'], 'event')} to {file}."
    else:
        try:
            done = exports.send_spans(store, run, endpoint)
        except ConnectionError as error:
            raise click.ClickException(printable(str(error))) from None
        said = f"Sent {counted(done['spans'], 'span')} as the trace {done['trace_id']}."
        said = "\n".join([said, *done["gaps"][:10]])
    if as_json:
        output.print_json(done)
    else:
        click.echo(printable(said))
