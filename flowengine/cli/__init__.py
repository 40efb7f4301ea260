"""`flow`. A command's file imports the engine only when it runs, so that `--help` is quick."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, TextIO

import click

from flowengine import host
from flowengine.cli.encoding import check_arguments, restart_in_utf8_mode
from flowengine.errors import Invalid
from flowengine.text import printable

_SETTINGS = {"help_option_names": ["-h", "--help"]}
#: In the order of `--help`.
_COMMANDS = (
    "run",
    "validate",
    "diff",
    "init",
    "schema",
    "graph",
    "chat",
    "resume",
    "replay",
    "fork",
    "test",
    "eval",
    "trace",
    "tools",
    "login",
    "batch",
    "serve",
    "ui",
    "worker",
)


class Output(io.FileIO):
    """Standard output or error. A write that fails is dropped, so that it cannot end a run."""

    is_lost = False  # Some of standard output could not be written, so the exit code is 1.

    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            if self.fileno() == 1:
                if isinstance(error, BrokenPipeError):  # click exits quietly on a closed pipe.
                    raise
                self.report_loss(error)
            return len(data)

    @staticmethod
    def report_loss(error: OSError) -> None:
        if not Output.is_lost:
            Output.is_lost = True
            hint = "Send it elsewhere, or free some space if the disk is full."
            print(f"Cannot write to standard output: {error.strerror}. {hint}", file=sys.stderr)


def _guarded(stream: TextIO | None, descriptor: int) -> TextIO:
    """The replacement for a standard stream, which is None if it was closed at the start."""
    if stream is None:
        # Otherwise the next opened file gets this descriptor. A result sent there is still lost.
        mode = os.O_RDONLY if descriptor == 1 else os.O_WRONLY
        os.dup2(os.open(os.devnull, mode), descriptor)
        os.set_inheritable(descriptor, True)
    else:
        is_callers_own = stream not in (sys.__stdout__, sys.__stderr__)
        is_console = os.name == "nt" and stream.isatty()  # which is not written to as a file is
        if is_callers_own or is_console:
            return stream
    buffer = io.BufferedWriter(Output(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, "utf-8", "replace", line_buffering=True)


class LazyGroup(click.Group):
    """Each name is a module of `package` with a `command`, imported only when it is needed."""

    def __init__(self, package: str, names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self._package, self._names = package, names

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._names)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{self._package}.{name}").command if name in self._names else None


class _Flow(LazyGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        if not arguments and "args" not in options:  # Else this is some other program's process.
            restart_in_utf8_mode()
        sys.stdout, sys.stderr = _guarded(sys.stdout, 1), _guarded(sys.stderr, 2)
        try:
            return super().main(*arguments, **options)
        except SystemExit:
            if Output.is_lost:
                sys.exit(1)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        wants_json, ctx.meta["words"] = "--json" in ctx.args, ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if wants_json and ctx.invoked_subcommand in ("run", "chat", "resume", "replay", "fork"):
                from flowengine.runs.results import invalid_result
                from flowengine.values import as_text

                click.echo(as_text(vars(invalid_result(Invalid(error.format_message())))))
            raise
        except Invalid as error:
            if wants_json and ctx.invoked_subcommand == "trace":
                from flowengine.values import as_text

                click.echo(as_text({"status": "invalid", "error": str(error)}))
            click.echo(printable(str(error)), err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Flow, package=__name__, names=_COMMANDS, context_settings=_SETTINGS)
@click.version_option(package_name="flowengine")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run LLM agents that are declared in YAML."""
    check_arguments(ctx.meta["words"])
    host.owns_process = True
    # Most objects are made by imports and live on, so frequent collections find nothing.
    gc.set_threshold(200_000)
    # httpx imports its own command line, and with it rich and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
