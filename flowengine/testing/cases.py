"""Finding test files, and reading their cases. All errors are reported at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from flowengine.compiler.given_inputs import as_written
from flowengine.compiler.inputs import input_errors
from flowengine.compiler.plan import Plan
from flowengine.compiler.shapes import shape_of
from flowengine.compiler.workflows import compile_plan, is_eval_file, is_test_file
from flowengine.errors import Invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.folders import yaml_files
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.source import Files, Unreadable, read_text
from flowengine.testing.expectations import Expectations, read_expectations
from flowengine.testing.people import Responses, read_responses
from flowengine.testing.recordings import read_recording
from flowengine.testing.script import Script, read_script
from flowengine.testing.spec import CaseSpec, SuiteSpec
from flowengine.testing.stubs import Rule, read_rules
from flowengine.testing.targets import Targets
from flowengine.text import suggest
from flowengine.trace.codec import Trace
from flowengine.trace.events import RunResumed, RunStarted
from flowengine.values import Json

#: Where the model's replies come from. `none`: the workflow has no agent.
Mode = Literal["script", "recording", "live", "record", "none", "skipped"]


class Options(NamedTuple):
    live: bool = False
    record: bool = False
    model: str | None = None
    repeat: int = 1
    pass_rate: float = 1.0
    only: str = ""  # text that a case's name must contain


@dataclass(frozen=True, kw_only=True)
class Case:
    file: str
    name: str
    node: YamlNode
    mode: Mode
    plan: Plan
    inputs: Json
    script: Script
    recording: Path | None
    recorded: Trace | None  # if that is what the case replays
    rules: dict[str, Rule]
    responses: Responses
    expected: Expectations
    pass_rate: float

    @property
    def is_live(self) -> bool:
        return self.mode in ("live", "record")


def find_test_files(paths: Sequence[str]) -> list[str]:
    """A folder selects the test files in it, and a workflow the test file beside it."""
    files, found = Files(Path.cwd()), []
    for path in paths or ["."]:
        stem, suffix = os.path.splitext(path)
        if not os.path.exists(path):
            hint = files.hint_for_missing(path) or ""
            raise Invalid(f"There is no {path}. {hint[:1].upper()}{hint[1:]}".strip())
        if is_eval_file(path):
            raise Invalid(f"{path} is an evaluation, not a test file. Run it with `flow eval`.")
        if os.path.isdir(path):
            inside = list(filter(is_test_file, yaml_files(path)))
        else:
            inside = [path] if is_test_file(path) else [f"{stem}.test{suffix}"]
        if not (inside and os.path.exists(inside[0])):
            raise Invalid(
                f"No test was found for `{path}`. The tests of NAME.yaml go in NAME.test.yaml "
                "beside it, under `cases`."
            )
        found += inside
    return list(dict.fromkeys(map(files.name_of, found)))


def read_cases(file: str, options: Options | None = None) -> list[Case]:
    """Raises Invalid, or InvalidFile with the errors of the file or of its workflow."""
    return _Reader(file, options or Options()).cases()


def workflow_of(
    root: YamlNode, given: str | None, files: Files, problems: Diagnostics
) -> str | None:
    """The one that `workflow` names. By default `NAME.KIND.yaml` is about `NAME.yaml`."""
    file = root.place.source.name
    stem, suffix = os.path.splitext(file)
    name = os.path.splitext(stem)[0] + suffix if given is None else files.beside(file, given)
    if os.path.isfile(files.path(name)):
        return name
    hint = given and files.hint_for_missing(name)
    hint = hint or "name it with `workflow: PATH`, as seen from this file"
    problems.error((root / "workflow").place, f"there is no workflow `{name}`", hint)
    return None


class _Reader:
    def __init__(self, file: str, options: Options) -> None:
        self.file, self.options, self.problems = file, options, Diagnostics()
        self.files = Files(Path.cwd())
        if options.record and (os.path.isabs(file) or file.startswith("../")):
            # A recording stores relative paths, which must not reveal where the project lives.
            self.files = Files(Path(os.path.abspath(file)).parent)
        self.name = self.files.name_of(os.path.abspath(file) if options.record else file)
        self._plans: dict[tuple[str | None, tuple[str, ...]], Plan] = {}

    def cases(self) -> list[Case]:
        try:
            node = read_document(self.files.read(self.name), self.problems)
        except Unreadable as cause:
            raise Invalid(f"Cannot read {self.file}: {cause}.") from None
        root = None
        if node and node.value is None:
            hint = "add `cases:`, and a case below it"
            self.problems.error(node.place, "the file is empty", hint)
        elif node:
            root = YamlNode.root(node)
        spec = root and parse(SuiteSpec, root, self.problems)
        cases: list[Case | None] = []
        if (
            root
            and spec
            and (workflow := workflow_of(root, spec.workflow, self.files, self.problems))
        ):
            if not (listing := (root / "cases").entries()):
                self.problems.error((root / "cases").key, "there is no case", "add `NAME: {…}`")
            wanted = self.options.only.casefold()
            chosen = [node for name, node in listing if wanted in name.casefold()]
            cases = [self._case(node, root, workflow) for node in chosen]
        self.problems.raise_errors()
        return [case for case in cases if case]

    def _plan(self, workflow: str, model: str | None, overrides: tuple[str, ...]) -> Plan:
        if (model, overrides) not in self._plans:
            files = Files(self.files.directory)
            self._plans[model, overrides] = compile_plan(files, workflow, model, overrides)
        return self._plans[model, overrides]

    def _mode(self, node: YamlNode) -> Mode:
        if (node / "script").exists:
            if (node / "recording").exists:
                message = "a case has a `script` or a `recording`, not both"
                self.problems.error((node / "recording").key, message, "make it two cases")
            return "script"
        if (node / "recording").exists and not self.options.live:
            return "record" if self.options.record else "recording"
        return "live" if self.options.live else "skipped"

    def _case(self, node: YamlNode, root: YamlNode, workflow: str) -> Case | None:
        spec = CaseSpec() if node.value is None else parse(CaseSpec, node, self.problems)
        if spec is None:
            return None
        mode = self._mode(node)
        recording, recorded = self._recording(spec, node / "recording", mode)
        model = self.options.model if mode in ("live", "record") else None
        if recorded:
            launches = (e for e in recorded.events if isinstance(e, RunStarted | RunResumed))
            overrides = tuple(text for launch in launches for text in launch.overrides)
            plan = self._plan(workflow, recorded.start.model, overrides)
        else:
            plan = self._plan(workflow, model, ())
        if mode == "skipped" and not plan.agents:
            mode = "none"
        targets = Targets(plan, self.problems)
        return Case(
            file=self.file,
            name=str(node.path[-1]),
            node=node,
            mode=mode,
            plan=plan,
            inputs=self._inputs(node / "inputs", plan),
            script=read_script(node / "script", targets),
            recording=recording,
            recorded=recorded,
            rules=read_rules(root / "tools", node / "tools", targets),
            responses=read_responses(spec, node, targets),
            expected=read_expectations(node / "expect", targets),
            pass_rate=spec.pass_rate or self.options.pass_rate,
        )

    def _recording(
        self, spec: CaseSpec, node: YamlNode, mode: Mode
    ) -> tuple[Path | None, Trace | None]:
        if spec.recording is None:
            if node.exists and node.value is None:
                self.problems.error(node.key, "`recording` is empty", "give it a path")
            return None, None
        name = self.files.beside(self.name, spec.recording)
        path = self.files.path(name)
        if not name.lower().endswith(".jsonl"):  # `--record` overwrites it.
            self.problems.error(node.place, "a recording's name ends in `.jsonl`", "rename it")
        elif mode == "recording" and not os.path.exists(path):
            make = f"make it with `flow test {self.file} --record`"
            hint = " Or ".join(filter(None, [self.files.hint_for_missing(name), make]))
            self.problems.error(node.place, f"there is no recording `{name}`", hint)
        elif mode == "recording":
            try:
                return path, read_recording(Path(name))
            except Invalid as error:
                self.problems.error(node.place, str(error), "or make it again with `--record`")
        return path, None

    def _inputs(self, listing: YamlNode, plan: Plan) -> Json:
        declared, given, errors = plan.root.inputs, {}, self.problems.errors
        for name, node in listing.entries():
            if name not in declared:
                hint = suggest(name, declared, "inputs")
                self.problems.error(node.key, f"unknown input `{name}`", hint)
                continue
            shape = shape_of(declared[name])
            if "string" in shape.kinds and isinstance((node / "file").value, str):
                given[name] = self._text(node / "file")
            else:
                given[name] = as_written(node.parsed, shape)
        for name, message in input_errors(declared, given):
            if name in given:
                self.problems.error((listing / name).place, message)
            elif self.problems.errors == errors:  # Else it may be the one that is misspelt.
                self.problems.error(listing.key, message, f"write `inputs: {{{name}: VALUE}}`")
        return given

    def _text(self, node: YamlNode) -> str:
        name = self.files.beside(self.name, node.value)
        try:
            return read_text(self.files.path(name))
        except Unreadable as cause:
            hint = self.files.hint_for_missing(name)
            self.problems.error(node.place, f"cannot read `{name}`: {cause}", hint)
            return ""
