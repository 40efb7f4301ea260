"""Options that several commands share."""

import io
import os
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from flowengine.cli import completion
from flowengine.compiler.model_flags import joined
from flowengine.errors import Invalid
from flowengine.settings import env_files, variable


def load_env_files(paths: tuple[str, ...]) -> None:
    """A variable that has a value keeps it, and else the first file that gives one wins."""
    for path in paths:
        from dotenv import dotenv_values

        from flowengine.spec.source import read_text

        env_files.add(Path(os.path.abspath(path)))
        try:
            given = dotenv_values(stream=io.StringIO(read_text(Path(path))), interpolate=False)
            for name, value in given.items():
                if value is not None and not variable(name):
                    os.environ[name] = value
        except ValueError as cause:
            raise Invalid(f"Cannot read {path} for --env-file: {cause}.") from None


F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(readable=False)

workflow_file = click.argument("file", type=FILE)
run_reference = click.argument("run", shell_complete=completion.runs)
run_or_last = click.argument("run", default="last", shell_complete=completion.runs)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
model = click.option(
    "--model",
    metavar="[NAME=]MODEL",
    multiple=True,
    callback=lambda context, option, values: joined(values),
    help="Use this model for every agent, or in place of an entry of `models`.",
)
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change any key, such as steps.check.stop.max_turns=9.",
)
env_file = click.option(
    "--env-file",
    "env_files",
    multiple=True,
    type=FILE,
    help="Read environment variables from this file.",
)
input_pairs = click.option(
    "-i",
    "--input",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="An input. NAME=@FILE reads a file, and NAME=@- standard input.",
)
inputs_file = click.option(
    "--inputs", "inputs_file", type=FILE, help="Read inputs from a JSON or YAML file."
)
temporal = click.option(
    "--temporal", metavar="ADDRESS", help="Submit to workers through this Temporal server."
)
edited_workflow = click.option(
    "--workflow", type=FILE, help="Use this file in place of the recorded workflow."
)


def combined(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, listed in the order of `--help`."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def concurrency(default: int, maximum: int | None, help: str) -> Callable[[F], F]:
    kind = click.IntRange(1, maximum)
    return click.option(
        "--concurrency", type=kind, default=default, show_default=True, metavar="N", help=help
    )


run_options = combined(input_pairs, inputs_file, model, overrides, env_file, as_json, quiet)
