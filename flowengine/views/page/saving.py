"""Saving a page. It contains the whole trace, so only its owner may read it."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.trace.codec import Trace


def default_path(traces: Sequence[Trace]) -> Path:
    """Beside the first trace, so that it goes when the run is pruned. Else in this folder."""
    ids = [getattr(trace.events[0], "run", "trace") for trace in traces]
    name = "-vs-".join(re.sub(r"[^\w-]", "_", run)[:48] for run in ids)
    first = traces[0].location
    return (Path(first).parent if os.path.isfile(first) else Path()) / f"{name}.html"


def save(page: str, path: Path, traces: Sequence[Trace]) -> None:
    try:
        for trace in traces:
            if path.exists() and os.path.isfile(trace.location) and path.samefile(trace.location):
                hint = "Give -o another name, such as run.html."
                raise Invalid(f"{path} is the trace itself. {hint}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # It may have been there before.
                path.chmod(0o600)
            file.write(page.encode())
    except OSError as error:
        hint = "Name a file that you may write with -o FILE."
        raise Invalid(f"Cannot write {path}: {error.strerror}. {hint}") from None
