"""A workflow file, and the files that it uses, to a plan."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from flowengine.compiler import shapes
from flowengine.compiler.agents import AgentDraft
from flowengine.compiler.budgets import check_budgets
from flowengine.compiler.directories import check_directories
from flowengine.compiler.drafts import draft_steps
from flowengine.compiler.models import Models
from flowengine.compiler.names import Names, Reads, StepFacts
from flowengine.compiler.plan import CREDENTIALS, Agent, Plan, Step, Tool, ToolUse, Workflow
from flowengine.compiler.steps import Compiled, compile_graph, with_result
from flowengine.compiler.tools import compile_tool
from flowengine.compiler.unit import FileContext
from flowengine.compiler.values import Values
from flowengine.errors import Invalid
from flowengine.providers.prices import listed_price
from flowengine.providers.routes import route
from flowengine.schemas import misfits
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import Node, Spot
from flowengine.spec.overrides import apply_override, parse_override
from flowengine.spec.parse import parse
from flowengine.spec.source import Files, Place, Source, Unreadable
from flowengine.spec.workflow import VERSION, AgentKeys, AgentSpec, WorkflowSpec
from flowengine.text import nearest, suggest
from flowengine.values import Json

MOST_NESTED_WORKFLOWS = 16


def is_test_file(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".test.yaml", ".test.yml"))


def compile_file(
    path: str | os.PathLike[str], model: str | None = None, overrides: Sequence[str] = ()
) -> Plan:
    """Raises Invalid, or Faulty with all the faults of the files."""
    if is_test_file(path):
        raise Invalid(f"{path} holds tests, not a workflow. Run it with `flow test`.")
    files = Files(Path.cwd())
    return compile_plan(files, files.name_of(path), model, overrides)


def compile_plan(files: Files, name: str, model: str | None, overrides: Sequence[str]) -> Plan:
    try:
        source = files.read(name)
    except Unreadable as cause:
        mend = files.mend_for_missing(name) or ""
        raise Invalid(
            f"Cannot read {name}: {cause}. {mend[:1].upper()}{mend[1:]}".strip()
        ) from None
    return _Compiler(files, overrides).plan(source, model)


class _Compiler:
    def __init__(self, files: Files, overrides: Sequence[str]) -> None:
        self.files, self.faults = files, Diagnostics()
        self.values = Values(self.faults)
        self.overrides = [parse_override(text) for text in overrides]
        self.override_texts = tuple(overrides)
        self.workflows: dict[str, Workflow | None] = {}
        self.open: list[str] = []
        self.agents: list[Agent] = []
        self.used_tools: dict[Tool, None] = {}
        self.secrets: dict[str, Place] = {}
        self.env_reads: list[tuple[str, Place, bool]] = []
        self.key_reads = Reads()  # by providers' keys and headers

    def plan(self, source: Source, model: str | None) -> Plan:
        forced = None
        if model is not None:
            forced = Spot.root(Node(model, Place(Source("--model", model), 0, len(model))))
        root = self.workflow(source, Models(self.files, self.faults, forced))
        for override in self.overrides:
            if override.file and override.file not in self.workflows and not self.faults.errors:
                mend = suggest(override.file, self.workflows, "files")
                self.faults.error(override.place, f"`{override.file}` is not used here", mend)
        self.check_env()
        check_directories(self.used_tools, self.files, self.faults)
        if root:
            check_budgets(root, self.faults, priced=not self.files.offline)
        self.faults.raise_errors()
        assert root
        return Plan(
            root=root,
            files=self.files,
            model=model,
            overrides=self.override_texts,
            workflows=[workflow for workflow in reversed(self.workflows.values()) if workflow],
            agents=self.agents,
            used_tools=list(self.used_tools),
            env=_needed(self.env_reads),
            secrets=self.secrets,
            key_env=_needed(self.key_reads.env),
            warnings=self.faults.sorted(),
        )

    def check_env(self) -> None:
        keys = {name for name, _, _ in self.key_reads.env}
        for name, place, _ in self.env_reads:
            if name in self.secrets or name in CREDENTIALS or name in keys:
                mend = f"list it under `secrets`, and read `secrets.{name}` inside `tools`"
                message = f"`{name}` is a secret, and what `env` reads is recorded in the trace"
                self.faults.error(place, message, mend)

    def document(self, source: Source) -> Spot | None:
        node = read_document(source, self.faults)
        if node is None:
            return None
        if node.value is None:
            self.faults.error(node.place, "the file is empty", "`flow init` writes a starter")
            return None
        for override in self.overrides if isinstance(node.value, dict) else ():
            if override.file == source.name or (override.file is None and not self.open):
                node = apply_override(node, override, self.faults)
        root = Spot.root(node)
        version = (root / "version").value
        if isinstance(version, int | float) and version != VERSION:
            message = f"this file is in format version {version}; this flowengine reads {VERSION}"
            self.faults.error((root / "version").place, message, "upgrade flowengine")
            return None
        return root

    def workflow(self, source: Source, inherited: Models) -> Workflow | None:
        root = self.document(source)
        spec = root and parse(WorkflowSpec, root, self.faults)
        self.open.append(source.name)
        workflow = self.checked(source.name, spec, root, inherited) if root and spec else None
        self.workflows[self.open.pop()] = workflow
        return workflow

    def sub_workflow(self, spot: Spot, context: FileContext, models: Models) -> Workflow | None:
        source = context.read(spot)
        if source is None:
            return None
        if source.name in self.open or len(self.open) >= MOST_NESTED_WORKFLOWS:
            chain = " -> ".join([*self.open, source.name])
            fault = "use each other in a cycle" if source.name in self.open else "nest too deeply"
            mend = f"use `repeat` for a loop; up to {MOST_NESTED_WORKFLOWS} files may nest"
            self.faults.error(spot.place, f"workflows {fault}: {chain}", mend)
            return None
        if source.name not in self.workflows:
            self.workflow(source, models)
        workflow = self.workflows[source.name]
        if workflow and workflow.single_agent and workflow.single_agent.prompt is None:
            self.faults.error(spot.place, f"`{source.name}` has no prompt", "add `prompt` to it")
        return workflow

    def checked(self, file: str, spec: WorkflowSpec, root: Spot, inherited: Models) -> Workflow:
        errors, reads, secrets = self.faults.errors, Reads(), tuple(spec.secrets)
        self.secrets |= {name: (root / "secrets" / at).place for at, name in enumerate(secrets)}
        models = inherited.within(
            root, self.values, Names(reads, {}, secrets=secrets), self.key_reads
        )
        context = FileContext(
            file=file,
            is_root=len(self.open) == 1,
            files=self.files,
            faults=self.faults,
            values=self.values,
            load=lambda spot: self.sub_workflow(spot, context, models),
            model=models.resolve,
            agents=self.agents,
            used_tools=self.used_tools,
        )
        inputs = {name: _input(name, spot, context) for name, spot in (root / "inputs").entries()}
        shape = shapes.object_of({name: shapes.shape_of(schema) for name, schema in inputs.items()})
        names = Names(reads, {"inputs": shape})
        for name, spot in (root / "tools").entries():
            context.tools[name] = compile_tool(spot, context, replace(names, secrets=secrets))
        for name, spot in (root / "agents").entries():
            agent = parse(AgentSpec, spot, self.faults)
            context.named_agents[name] = (agent, spot) if agent else None
        compiled = (_steps if (root / "steps").exists else _single_agent)(
            spec, root, names, context
        )
        self.env_reads += reads.env
        if self.faults.errors == errors:
            _warn_of_unused(root, reads, context)
        return Workflow(
            name=spec.name or PurePosixPath(file).stem,
            file=file,
            description=spec.description,
            inputs=inputs,
            graph=compiled.graph,
            limits=context.limits(spec.stop, root / "stop"),
            tools={name: tool for name, tool in context.tools.items() if tool},
            output=compiled.output,
            spot=root,
        )


def _needed(reads: list[tuple[str, Place, bool]]) -> dict[str, Place | None]:
    found: dict[str, Place | None] = {}
    for name, place, has_default in reads:
        found[name] = found.get(name) or (None if has_default else place)
    return found


def _input(name: str, spot: Spot, context: FileContext) -> Json:
    context.check_identifier(name, spot, "input")
    context.values.warn_of_markup(spot, "inputs")
    schema = context.values.schema(spot.value, spot)
    if schema.get("default") is not None:
        for misfit in misfits(schema["default"], schema):
            place = (spot / "default").down(misfit.path).place
            mend = "quote it" if schema.get("type") == "string" else None
            context.faults.error(place, f"the default does not fit: {misfit.message}", mend)
    return schema


def _steps(spec: WorkflowSpec, root: Spot, names: Names, context: FileContext) -> Compiled:
    for key in AgentKeys.model_fields:
        if key not in ("model", "stop") and (root / key).exists:
            message = f"`{key}` belongs to a single agent, but this file has `steps`"
            context.faults.error((root / key).key, message, "move it into a step, or into `agents`")
    listing = root / "steps"
    drafts = draft_steps(listing, context) if isinstance(listing.value, dict | None) else {}
    return compile_graph(drafts, root, f"{context.file}#", names, context)


def _single_agent(spec: WorkflowSpec, root: Spot, names: Names, context: FileContext) -> Compiled:
    tools = [tool for tool in context.tools.values() if tool]
    context.used_tools |= dict.fromkeys(tools)
    draft = AgentDraft([(spec.model_copy(update={"tools": []}), root)], context)
    agent, schema = draft.compile(context, names, [ToolUse(tool, None) for tool in tools])
    facts = StepFacts(shapes.TEXT if schema is None else shapes.shape_of(schema))
    setting = context.setting(root)
    steps = (
        [Step(f"{context.file}#main", "main", "agent", agent, root, {}, setting)] if agent else []
    )
    return with_result(steps, facts, root, replace(names, steps={"main": facts}), context)


def _warn_of_unused(root: Spot, reads: Reads, context: FileContext) -> None:
    models = {agent.model for agent in context.agents}
    priced = {name for model in models for name in (model.name, model.route.model)}
    unpriced = sorted(model.name for model in models if not model.own_price)
    for name, spot in (root / "prices").entries():
        if name not in priced and (close := nearest(name, unpriced, cutoff=0.8)):
            if (spare := route(name, ())) and listed_price(spare, spare.provider):
                continue  # It is another real model, perhaps for --model.
            message = f"no agent uses `{name}`, so this price is ignored"
            context.faults.warn(spot.key, message, f"did you mean `{close}`?")
    used_tools = {name for name, tool in context.tools.items() if tool in context.used_tools}
    sections = [
        ("inputs", reads.inputs, "read it as `{{ inputs.NAME }}`"),
        ("tools", used_tools, "list it under a step's `tools`"),
        ("agents", context.used_agents, "start a step from it with `agent: NAME`"),
    ]
    for section, used, how in sections:
        for name, spot in (root / section).entries():
            if name not in used:
                message = f"the {section[:-1]} `{name}` is unused"
                mend = f"{how.replace('NAME', name)}, or remove it"
                context.faults.warn(spot.key, message, mend)
