"""Running a case: once, or several times with a live model."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from flowengine.compiler.model_flags import ModelFlags
from flowengine.errors import Invalid
from flowengine.runs import launch
from flowengine.runs.results import Result
from flowengine.runs.run import Run
from flowengine.runtime.gate.modes import Test
from flowengine.runtime.replay.difference import Difference
from flowengine.runtime.replay.recorded_run import RecordedRun
from flowengine.settings import flow_home
from flowengine.testing.cases import Case
from flowengine.testing.expectations import CallLog, check_run
from flowengine.testing.failures import Failure, Failures
from flowengine.testing.people import CaseHuman
from flowengine.testing.recordings import read_recording, source_for, write_recording
from flowengine.testing.script import ScriptedModel
from flowengine.testing.stubs import CaseStubs
from flowengine.trace.files import FileStore
from flowengine.trace.journal import Observer

MAX_KEPT_TRACES = 200


class Trial(NamedTuple):
    result: Result  # its `trace` is None unless it is kept
    failures: list[Failure]
    is_outdated: bool = False  # the workflow no longer asks what the recording answers


@dataclass
class CaseResult:
    case: Case
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def passes(self) -> int:
        return sum(not trial.failures for trial in self.trials)

    @property
    def status(self) -> Literal["passed", "failed", "outdated", "skipped"]:
        if not self.trials:
            return "skipped"
        if self.passes / len(self.trials) >= self.case.pass_rate:
            return "passed"
        return "outdated" if self.trials[0].is_outdated else "failed"


def _test_doubles(
    case: Case, failures: Failures
) -> tuple[RecordedRun | None, ScriptedModel | None, CaseStubs]:
    source = source_for(case.recorded, case.plan) if case.recorded else None
    stubs = CaseStubs(
        case.plan,
        case.node,
        case.rules,
        scripted=case.script.tools,
        is_live=case.is_live,
        source=source,
        failures=failures,
    )
    script = None if source or case.is_live else ScriptedModel(case.script, failures)
    return source, script, stubs


def check_environment(case: Case) -> None:
    """Raises Invalid if the case needs a key, a secret or a variable that is not set."""
    if case.mode != "skipped":
        Test(*_test_doubles(case, Failures())).environment(case.plan, {})


class CaseRunner:
    """Test runs have a store of their own, so they stay out of `flow trace list`."""

    def __init__(self, repeat: int, live_observers: Sequence[Observer] = ()) -> None:
        self._repeat, self._live_observers = repeat, live_observers
        self._store = FileStore(flow_home() / "tests")
        self._recorded: set[Path] = set()
        self._run: Run | None = None
        self.interrupted = False
        for old in list(islice(self._store.summaries(), MAX_KEPT_TRACES, None)):
            with suppress(Invalid):
                self._store.delete(old.run)

    def interrupt(self) -> None:
        self.interrupted = True
        if self._run:
            self._run.interrupt()

    async def result_of(self, case: Case) -> CaseResult:
        if case.recording in self._recorded and case.recording:  # Cases may share a recording.
            case = replace(case, mode="recording", recorded=read_recording(case.recording))
        done, began = CaseResult(case), time.monotonic()
        for _ in range({"skipped": 0, "live": self._repeat}.get(case.mode, 1)):
            if not self.interrupted:
                done.trials.append(await self._trial(case, done.notes))
        done.seconds = time.monotonic() - began
        return done

    async def _trial(self, case: Case, notes: list[str]) -> Trial:
        failures, log = Failures(), CallLog()
        source, script, stubs = _test_doubles(case, failures)
        mode, human = Test(source, script, stubs), CaseHuman(case.responses, failures)
        setup = launch.Setup(
            store=self._store,
            observers=[log, *(self._live_observers if case.is_live else ())],
            human=human,
            labels={"test": case.file, "case": case.name},
        )
        chat = bool(case.responses.messages)
        run = self._run = launch.start(case.plan, case.inputs, setup, mode, chat=chat)
        result = await run.execute()
        if source and source.divergence and not failures:
            return Trial(result, [_outdated(case, source.divergence)], is_outdated=True)
        if case.mode == "record":
            is_valid = not failures and result.status == case.expected.spec.status
            notes.append(self._record(case, run) if is_valid else "the recording is left as it was")
        if not failures:
            check_run(case.expected, result, log, failures)
        if not (failures or case.is_live):
            if script:
                for place in script.unused():
                    failures.add(place, "the run never asked for this reply")
            for place in human.unused:
                failures.add(place, "the run never asked a person for this")
        if not (failures or case.is_live):
            self._store.delete(run.started.run)
            result = replace(result, trace=None)
        return Trial(result, failures)

    def _record(self, case: Case, run: Run) -> str:
        assert case.recording
        files = case.plan.files
        held = write_recording(self._store.read(run.started.run), case.recording, files.directory)
        self._recorded.add(case.recording)
        warning = f"; it holds the path {held}, so read it before you commit it" if held else ""
        return f"wrote {files.name_of(case.recording)}{warning}"


def _outdated(case: Case, found: Difference) -> Failure:
    command = ["flow", "test", case.file, "-k", case.name, "--record"]
    command += [
        word for flag in ModelFlags.of(case.plan.model).values for word in ("--model", flag)
    ]
    hint = f"if the change is meant, record it again: {shlex.join(command)}"
    message = f"the recording is outdated {found.headline}"
    return Failure(str(found.place), message, found.diff, hint)
