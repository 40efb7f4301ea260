from typing import Any

import click

from flowengine.cli import options


@click.command("tools")
@options.workflow_file
@click.argument("name", metavar="[TOOL]", required=False)
@click.option("--call", is_flag=True, help="Run TOOL, for real and with no approval asked.")
@click.option(
    "-a",
    "--arg",
    "arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="An argument for --call. NAME=@FILE reads a file.",
)
@options.input_pairs
@options.overrides
@options.env_file
@options.as_json
def command(name: str | None, call: bool, arguments: tuple[str, ...], **given: Any) -> None:
    """List a workflow's tools as the model sees them, or call one.

    It starts the MCP servers that it needs, calls no model, and writes no trace.
    """
    if call and name is None:
        raise click.UsageError("--call needs a tool: flow tools FILE TOOL --call")
    if arguments and not call:
        raise click.UsageError("-a gives an argument to a call. Add --call.")
    from flowengine.cli.connecting import use_tools

    use_tools(name=name, arguments=arguments if call else None, **given)
