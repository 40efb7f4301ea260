"""A workflow from a file or a mapping, with what the program adds to it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from flowengine.api.output import OutputType
from flowengine.bindings.python_values import jsonable
from flowengine.compiler.model_flags import ModelFlags
from flowengine.compiler.plan import Plan
from flowengine.compiler.workflows import compile_plan, root_name
from flowengine.errors import Invalid
from flowengine.spec.program import as_document
from flowengine.spec.source import MAPPING, Files, Program, Source
from flowengine.values import encode

Output = TypeVar("Output", default=Any)
PathLike = str | os.PathLike[str]
#: Of callables. mypy takes a dict of unlike functions for one of `function`, which is no Callable.
Tools = Mapping[str, object]


class LoadOptions(TypedDict, total=False):
    model: str | Mapping[str, str] | None
    set: Mapping[str, Any] | None
    tools: Tools | None


class Workflow(Generic[Output]):
    """A checked workflow, which `run`, `arun` and `stream` take in place of a path."""

    def __init__(self, plan: Plan, output: OutputType | None) -> None:
        self._plan, self._output = plan, output
        self.name = plan.root.name
        self.description = plan.root.description
        self.inputs: Mapping[str, Mapping[str, Any]] = plan.root.inputs
        self.warnings = [str(warning) for warning in plan.warnings]

    def __repr__(self) -> str:
        return f"<workflow {self.name}>"


def overrides_of(settings: Mapping[str, Any] | None) -> list[str]:
    given = (settings or {}).items()
    return [f"{path}={encode(jsonable(value)).decode()}" for path, value in given]


def program_of(tools: Tools | None, output: OutputType | None) -> Program:
    if not isinstance(tools, Mapping | None):
        raise Invalid('`tools` maps names to functions, as in `tools={"lookup": lookup}`.')
    for name in tools or ():
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise Invalid(
                f"the APIs refuse `{name}` as a tool's name: "
                "use up to 64 ASCII letters, digits, `_` and `-`"
            )
    return Program(dict(tools or {}), output.problem if output else None)


def _compiled(
    files: Files,
    name: str,
    model: str | None,
    overrides: list[str],
    output: OutputType | None,
) -> Workflow[Any]:
    """What the program gives is recorded as a `--set`, so that the trace replays without it."""
    given: dict[str, Any] = {f"tools.{tool}.function": True for tool in files.program.functions}
    given |= {"output": output.schema} if output else {}
    recorded = list(dict.fromkeys([*overrides, *overrides_of(given)]))
    plan = compile_plan(files, name, model, recorded)
    for inner in (tool for flow in plan.workflows[1:] for tool in flow.tools.values()):
        own = plan.root.tools.get(inner.name)
        if inner.name in files.program.functions and own and own.node.key.source.name == "--set":
            raise Invalid(
                f"{inner.node.key}: `{inner.name}` is a tool of this sub-workflow, which a program "
                "cannot replace. Give the function another name, or declare it in the workflow."
            )
    if output:
        output.check(plan)
    return Workflow(plan, output)


def with_additions(loaded: Workflow[Any], tools: Tools | None, output: Any) -> Workflow[Any]:
    """From the text that was loaded, whatever its files hold now."""
    if not tools and output is None:
        return loaded
    plan, kind = loaded._plan, loaded._output if output is None else OutputType(output)
    functions = {**plan.files.program.functions, **program_of(tools, None).functions}
    files = Files(plan.files.directory, program=program_of(functions, kind))
    files.sources |= plan.files.sources
    kept = [text for text in plan.overrides if not (kind and text.startswith("output="))]
    return _compiled(files, plan.root.file, plan.model, kept, kind)


@overload
def load(
    path: PathLike | Mapping[str, Any], *, output: type[Output], **options: Unpack[LoadOptions]
) -> Workflow[Output]: ...
@overload
def load(
    path: PathLike | Mapping[str, Any], *, output: object = None, **options: Unpack[LoadOptions]
) -> Workflow[Any]: ...
def load(
    path: PathLike | Mapping[str, Any], *, output: object = None, **options: Unpack[LoadOptions]
) -> Workflow[Any]:
    """Check a workflow. Raises ValueError, whose text holds all of its errors."""
    check_keywords("load", options, LoadOptions)
    kind = None if output is None else OutputType(output)
    files = Files(Path.cwd(), program=program_of(options.get("tools"), kind))
    if isinstance(path, Mapping):
        files.sources[name := MAPPING] = Source(MAPPING, as_document(path, MAPPING))
    else:
        name = root_name(files, path)
    model = options.get("model")
    model = ModelFlags(None, dict(model)).text if isinstance(model, Mapping) else model
    return _compiled(files, name, model, overrides_of(options.get("set")), kind)


def check_keywords(function: str, given: Mapping[str, object], known: type) -> None:
    for name in given.keys() - known.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
