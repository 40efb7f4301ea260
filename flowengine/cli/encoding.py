"""Makes arguments, file names, variables and tools' text UTF-8 in every locale."""

import os
import sys
from collections.abc import Iterable

import click

from flowengine.text import one_line


def restart_in_utf8_mode() -> None:
    """Python takes these encodings from the locale as it starts, and cannot change them later."""
    if sys.getfilesystemencoding() != "utf-8":
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def check_arguments(words: Iterable[str]) -> None:
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            shown = one_line(word.encode(errors="replace").decode())
            raise click.UsageError(
                f"The argument `{shown}` is not UTF-8 text. Set the terminal to UTF-8, "
                "or convert the script or file name that it comes from."
            ) from None
