"""What a resume, a replay or a fork takes from a recorded run: its plan, inputs and sources."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from flowengine.compiler.model_flags import ModelFlags
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan
from flowengine.errors import Invalid
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.spec.credentials import restored_sources
from flowengine.spec.overrides import is_outdated, parse_override
from flowengine.spec.source import MAPPING, Files
from flowengine.trace.codec import Trace
from flowengine.trace.events import RunStarted
from flowengine.trace.files import LooseFile
from flowengine.trace.state import RunState
from flowengine.trace.store import TraceStore
from flowengine.values import Json, as_text


def fork_source(
    trace: Trace, edited: bool, at: str | None, store: TraceStore | None = None
) -> RecordedRun:
    """With a `store`, an unfinished fork also stands for the run that it would have reused."""
    source = RecordedRun(trace, edited, at)
    source.state.reopen_failures()
    finished = source.state.finished
    if store and not (finished and finished.status == "completed"):
        source.load_earlier = partial(forked_from, trace.start, store, edited)
    return source


def forked_from(started: RunStarted, store: TraceStore, edited: bool = False) -> RecordedRun | None:
    """The run that a fork reuses, if that is still there."""
    run, file = started.forked_from, started.forked_file
    if run and run in store.ids(run):
        trace = store.read(run)
    elif file and os.path.isfile(path := directory_of(started, store) / file):
        trace = LooseFile(path).read(file)
    else:
        return None
    source = fork_source(trace.whole(), edited or started.forked_edited, started.forked_at, store)
    source.folder, source.keeps_effects = folder_of(trace.start, store), "batch" in started.labels
    return source


def recorded_files(
    started: RunStarted, recording: RunState, store: TraceStore, offline: bool = False
) -> Files:
    directory = directory_of(started, store)
    if offline:
        return Files(directory, recording.sources, offline=True)
    return Files(directory, restored_sources(recording.sources, Files(directory)))


def plan_for(
    source: RecordedRun,
    store: TraceStore,
    workflow: str | None,
    model: str | None,
    overrides: Sequence[str],
    offline: bool,
) -> Plan:
    """The recorded workflow or a file of today, under the recorded --model and --set."""
    started, sources, earlier = source.trace.start, source.state.sources, source.state.overrides
    if workflow is None:
        files, name = recorded_files(started, source.state, store, offline), started.workflow
    else:
        files, source.folder = Files(Path.cwd()), folder_of(started, store)
        name = files.name_of(workflow)
        earlier = [t for t in earlier if not is_outdated(t, sources, started.workflow, files, name)]
    if model:
        given = ModelFlags.of(model)
        model = given._replace(named=ModelFlags.of(started.model).named | given.named).text
    else:
        model = forced_model(started, source.state, overrides)
    return compile_plan(files, name, model, [*earlier, *overrides])


def forced_model(started: RunStarted, before: RunState, overrides: Sequence[str]) -> str | None:
    """The run's --model, which a later `--set model=` replaces, since it would have no effect."""
    if not started.model:
        return None
    model, named = ModelFlags.of(started.model)
    for text in [*before.overrides[len(started.overrides) :], *overrides]:
        override = parse_override(text)
        if override.path[0] == "models" and override.file is None:
            if len(override.path) == 2 and override.path[1] in named:
                named[override.path[1]] = as_text(override.value.value)
        elif model is None:
            continue
        elif override.path == ["model"] and override.file is None:
            model = as_text(override.value.value)
        elif re.fullmatch(r"((steps|agents)\.[^.]+\.)*model", ".".join(override.path)):
            raise Invalid(
                f"--set {text} would do nothing, since the run's --model holds for every agent. "
                "Change that with `--set model=NAME`."
            )
    return ModelFlags(model, named).text


def inputs_for(plan: Plan, source: RecordedRun) -> Json:
    """What the run was given. Where it took a default, an edited workflow gives its own."""
    started, declared = source.trace.start, plan.root.inputs
    return {
        name: value
        for name, value in started.inputs.items()
        if name in declared
        and not (
            name in started.defaulted
            and declared[name].get("default", value) != value
            and source.edited
        )
    }


def directory_of(started: RunStarted, store: TraceStore) -> Path:
    """Where the run was started, if its workflow is still there; else here."""
    recorded = Path(os.path.normpath(store.home.resolve() / started.directory))
    workflow = "" if started.workflow == MAPPING else started.workflow
    return recorded if os.path.exists(recorded / workflow) else Path.cwd()


def folder_of(started: RunStarted, store: TraceStore) -> Path:
    return (directory_of(started, store) / started.workflow).parent
