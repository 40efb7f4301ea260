"""FLOW_… variables that several parts read. Each reader raises Invalid for a malformed value."""

import math
import os
import stat
from contextlib import suppress
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.text import one_line


def idle_timeout() -> float | None:
    return seconds_in("FLOW_IDLE_TIMEOUT", 300)


def seconds_in(name: str, example: float) -> float | None:
    """None if the variable is not set."""
    if not (given := variable(name)):
        return None
    with suppress(ValueError):
        if 0 < (seconds := float(given)) < math.inf:
            return seconds
    raise Invalid(
        f"{name} is `{one_line(given)}`, which is not a finite number of seconds "
        f"above 0. Set it to one, such as {example:g}, or unset it."
    )


def flow_home() -> Path:
    given = os.environ.get("FLOW_HOME") or ".flow"
    try:
        if stat.S_ISDIR(os.stat(given).st_mode):
            return Path(given)
        cause = "it is a file"
    except FileNotFoundError:  # The first run makes it.
        return Path(given)
    except OSError as error:
        cause = str(error.strerror)
    raise Invalid(
        f"FLOW_HOME is `{one_line(given)}`, which cannot hold traces: {cause}. "
        "Set it to a folder that you may write to, or unset it."
    )


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def otlp_setting(name: str) -> str:
    """The setting for traces, or else that for all signals."""
    return variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or variable(f"OTEL_EXPORTER_OTLP_{name}")


#: The files that --env-file has read. No tool of a workspace may see them.
env_files: set[Path] = set()
