"""`flow`. A command's file imports the engine only when it runs, so that `--help` is quick."""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from flowengine.errors import Invalid
from flowengine.text import printable

#: Each is a module here with a `command`, in the order of `--help`.
_COMMANDS = (
    "run",
    "validate",
    "init",
    "schema",
    "graph",
    "chat",
    "resume",
    "replay",
    "fork",
    "test",
    "trace",
    "tools",
    "batch",
    "serve",
    "worker",
)


class _Flow(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        wants_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if wants_json and ctx.invoked_subcommand in ("run", "chat", "resume", "replay", "fork"):
                from flowengine.runtime.run import refusal
                from flowengine.values import as_text

                click.echo(as_text(vars(refusal(Invalid(error.format_message())))))
            raise
        except Invalid as error:
            if wants_json and ctx.invoked_subcommand == "trace":
                from flowengine.values import as_text

                click.echo(as_text({"status": "invalid", "error": str(error)}))
            click.echo(printable(str(error)), err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Flow, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="flowengine")
def main() -> None:
    """Run LLM agents that are declared in YAML."""
    # Most objects are made by imports and live on, so frequent collections find nothing.
    gc.set_threshold(200_000)
    # httpx imports its own command line, and with it rich and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
