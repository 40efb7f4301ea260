"""Standard output, for the commands that inspect runs. click ends quietly on a closed pipe."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

import click

from flowengine.views.styled import Line, rendered

_MAX_WIDTH = 140  # Beyond this, figures are too far from their rows.


def width() -> int | None:
    """None for a pipe."""
    return min(shutil.get_terminal_size().columns, _MAX_WIDTH) if sys.stdout.isatty() else None


def print_lines(lines: Iterable[Line]) -> None:
    is_capable = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    colour = not os.environ.get("NO_COLOR") and (is_capable or bool(os.environ.get("FORCE_COLOR")))
    rest = iter(lines)
    while some := list(islice(rest, 500)):
        click.echo("\n".join(rendered(line, colour) for line in some), color=True)


def print_json(value: Any) -> None:
    """In ASCII, so that no control character reaches a terminal."""
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))
