"""The Python API. A run's errors come back in its result; only `load` raises."""

from flowengine.api.calls import aresume, arun, resume, run
from flowengine.api.streams import stream, stream_resume
from flowengine.api.workflow import Workflow, load
from flowengine.context import Context
from flowengine.runs.results import Result

__all__ = [
    "Context",
    "Result",
    "Workflow",
    "aresume",
    "arun",
    "load",
    "resume",
    "run",
    "stream",
    "stream_resume",
]
