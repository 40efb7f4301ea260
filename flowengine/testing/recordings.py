"""Traces that are kept beside the tests, as the source of a model's replies."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path

from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.source import Files
from flowengine.trace import events as e
from flowengine.trace.codec import Trace, to_line
from flowengine.trace.files import LooseFile


def read_recording(path: Path) -> Trace:
    """Raises Invalid."""
    return LooseFile(path).read(path.name).whole()


def source_for(trace: Trace, plan: Plan) -> RecordedRun:
    """The recording with its files' current names, and without its decisions and messages."""
    folder = posixpath.dirname(trace.start.workflow) or "."

    def renamed(name: str) -> str:
        if name == trace.start.workflow:
            return plan.root.file
        return Files.beside(plan.root.file, posixpath.relpath(name, folder))

    events: list[e.Event] = []
    for event in trace.events:
        if isinstance(event, e.RunStarted | e.RunResumed):
            event = replace(event, sources={renamed(n): t for n, t in event.sources.items()})
        elif isinstance(event, e.ToolsDefined) and "#" in event.binding:
            file, _, name = event.binding.rpartition("#")
            event = replace(event, binding=f"{renamed(file)}#{name}")
        elif isinstance(event, e.ModelReply):
            event = replace(event, reused=False)  # A fork got it for free, and a run would not.
        if not isinstance(event, e.Waiting | e.Decided | e.UserSaid | e.MessageQueued):
            events.append(event)
    return RecordedRun(Trace(trace.location, events), edited=True)


def write_recording(trace: Trace, path: Path, directory: Path) -> str | None:
    """Save a run that began in `directory`. Returns a local path, if it still contains one."""
    relative = Path(os.path.relpath(directory, path.parent)).as_posix()
    start = replace(
        trace.start,
        directory=relative if set(relative.split("/")) == {".."} else ".",
        commit=None,  # It would name the commit before the one that holds the recording.
        labels={},
    )
    data = b"".join(map(to_line, [start, *trace.events[1:]]))
    draft = path.with_name(f"{path.name}.{start.run}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        message = f"Cannot write {path.name}: {error.strerror}. The run is in {trace.location}."
        raise Invalid(message) from None
    folders = (folder.as_posix() for folder in (directory, Path.home()) if folder.name)
    return next((folder for folder in folders if f"{folder}/".encode() in data), None)
