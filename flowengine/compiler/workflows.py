"""Compiles a workflow file, and the files that it uses, to a plan."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from flowengine.compiler import shapes
from flowengine.compiler.agent_tools import agent_workflow, in_order_of_use
from flowengine.compiler.budgets import check_budgets
from flowengine.compiler.directories import check_directories
from flowengine.compiler.hooks import compile_on_wait, guards_in
from flowengine.compiler.imports import Importer, Library, Name, is_library, without_unused
from flowengine.compiler.model_flags import ModelFlags
from flowengine.compiler.models import Models
from flowengine.compiler.names import Names, Reads, StepFacts
from flowengine.compiler.plan import CREDENTIALS, Agent, Limits, Plan, Step, Tool, ToolUse, Workflow
from flowengine.compiler.quotas import compile_quotas
from flowengine.compiler.results import Compiled, with_result
from flowengine.compiler.teams import TeamDraft
from flowengine.compiler.tools import compile_tool
from flowengine.compiler.unit import CompilationUnit
from flowengine.compiler.values import Values
from flowengine.errors import Invalid
from flowengine.providers.prices import listed_price
from flowengine.providers.routes import AWS_KEY_VARIABLES, route
from flowengine.schemas import schema_errors
from flowengine.spec.credentials import settings_in
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.overrides import apply_override, parse_override
from flowengine.spec.parse import parse
from flowengine.spec.source import MAPPING, Files, Place, Source, Unreadable
from flowengine.spec.workflow import VERSION, AgentKeys, AgentSpec, WorkflowSpec
from flowengine.text import nearest, suggest
from flowengine.values import Json, as_text

MAX_NESTED_WORKFLOWS = 16


def is_test_file(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".test.yaml", ".test.yml"))


def is_eval_file(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".eval.yaml", ".eval.yml"))


def compile_file(
    path: str | os.PathLike[str], model: str | None = None, overrides: Sequence[str] = ()
) -> Plan:
    """Raises Invalid, or InvalidFile with all the errors in the files."""
    files = Files(Path.cwd())
    return compile_plan(files, root_name(files, path), model, overrides)


def check_library(path: str | os.PathLike[str]) -> bool:
    """False if the file is none. Raises InvalidFile if its keys are wrong."""
    files, problems = Files(Path.cwd()), Diagnostics()
    try:
        source = files.read(files.name_of(path))
    except Unreadable:
        return False
    if re.search(r"(?m)^(steps|prompt|model):", source.text):  # Most files need no second reading.
        return False
    if not ((parsed := read_document(source, Diagnostics())) and is_library(parsed.value)):
        return False
    Importer(files, problems).library(source, (source.name,))
    problems.raise_errors()
    return True


def root_name(files: Files, path: str | os.PathLike[str]) -> str:
    if is_test_file(path):
        raise Invalid(f"{path} holds tests, not a workflow. Run it with `flow test`.")
    if is_eval_file(path):
        raise Invalid(f"{path} is an evaluation, not a workflow. Run it with `flow eval`.")
    return files.name_of(path)


def compile_plan(files: Files, name: str, model: str | None, overrides: Sequence[str]) -> Plan:
    try:
        source = files.read(name)
    except Unreadable as cause:
        hint = files.hint_for_missing(name) or ""
        message = f"Cannot read {name}: {cause}. {hint[:1].upper()}{hint[1:]}"
        raise Invalid(message.strip()) from None
    return _Compiler(files, overrides).plan(source, model)


class _Compiler:
    def __init__(self, files: Files, overrides: Sequence[str]) -> None:
        self.files, self.problems = files, Diagnostics()
        self.values = Values(self.problems)
        self.overrides = [parse_override(text) for text in overrides]
        self.override_texts = tuple(overrides)
        self.workflows: dict[str, Workflow | None] = {}
        self.open: list[str] = []
        self.agents: list[Agent] = []
        self.used_tools: dict[Tool, None] = {}
        self.secrets: dict[str, Place] = {}
        self.env_reads: list[tuple[str, Place, bool]] = []
        self.importer = Importer(files, self.problems)
        self.listed_secrets: set[str] = set()  # also those of imports that nothing reads
        self.key_reads = Reads()  # by providers' keys and headers

    def plan(self, source: Source, model: str | None) -> Plan:
        models = Models(self.files, self.problems, ModelFlags.of(model))
        root = self.workflow(source, models)
        if not self.problems.errors:
            models.check_flags()
        for override in self.overrides:
            if override.file and override.file not in self.workflows and not self.problems.errors:
                hint = suggest(override.file, self.workflows, "files")
                self.problems.error(override.place, f"`{override.file}` is not used here", hint)
        self.check_env()
        check_directories(self.used_tools, self.files, self.problems)
        if root:
            check_budgets(root, self.problems, priced=not self.files.offline)
        self.problems.raise_errors()
        assert root
        return Plan(
            root=root,
            files=self.files,
            model=model,
            overrides=self.override_texts,
            workflows=[workflow for workflow in reversed(self.workflows.values()) if workflow],
            agents=self.agents,
            used_tools=list(self.used_tools),
            env=_first_required_reads(self.env_reads),
            secrets=self.secrets,
            key_env=_first_required_reads(self.key_reads.env),
            warnings=self.problems.sorted(),
            listed_secrets=sorted(self.listed_secrets),
        )

    def check_env(self) -> None:
        keys = {name for name, _, _ in self.key_reads.env}
        for name, place, _ in self.env_reads:
            is_credential = name in CREDENTIALS and not self.is_for_a_tool(name, place)
            if name in self.listed_secrets or is_credential or name in keys:
                hint = f"list it under `secrets`, and read `secrets.{name}` inside `tools`"
                message = f"`{name}` is a secret, and what `env` reads is recorded in the trace"
                self.problems.error(place, message, hint)

    def is_for_a_tool(self, name: str, read: Place) -> bool:
        """A binding may pass on a key of AWS, which the trace then hides. Stored runs stand."""
        tools = (tool for flow in self.workflows.values() if flow for tool in flow.tools.values())
        places = (tool.node.place for tool in tools)
        is_inside = any(p.source is read.source and p.start <= read.start < p.end for p in places)
        return name in AWS_KEY_VARIABLES and (is_inside or self.files.is_recorded(read.source.name))

    def document(self, source: Source) -> tuple[YamlNode, Library] | None:
        parsed = read_document(source, self.problems)
        if parsed is None:
            return None
        if parsed.value is None:
            self.problems.error(parsed.place, "the file is empty", "`flow init` writes a starter")
            return None
        library = Library()
        if isinstance(parsed.value, dict):
            own = [o for o in self.overrides if o.file == source.name or not (o.file or self.open)]
            for override in (o for o in own if o.path[0] == "import"):
                parsed = apply_override(parsed, override, self.problems)
            errors = self.problems.errors
            parsed, library = self.importer.merged(parsed, source.name)
            if self.problems.errors > errors:  # Every name that it would give would be reported.
                return None
            for override in (o for o in own if o.path[0] != "import"):
                parsed = apply_override(parsed, override, self.problems)
            parsed = without_unused(parsed, library)
        root = YamlNode.root(parsed)
        version = (root / "version").value
        if isinstance(version, int | float) and version != VERSION:
            message = f"this file is in format version {version}; this flowengine reads {VERSION}"
            self.problems.error((root / "version").place, message, "upgrade flowengine")
            return None
        return root, library

    def workflow(self, source: Source, inherited: Models) -> Workflow | None:
        found, workflow = self.document(source), None
        self.open.append(source.name)
        if found and (spec := parse(WorkflowSpec, found[0], self.problems)):
            workflow = self.compile(source.name, spec, *found, inherited)
        self.workflows[self.open.pop()] = workflow
        return workflow

    def load(self, node: YamlNode, unit: CompilationUnit, models: Models) -> Workflow | None:
        source = unit.read(node)
        if source is None:
            return None
        if source.name in self.open or len(self.open) >= MAX_NESTED_WORKFLOWS:
            chain = " -> ".join([*self.open, source.name])
            problem = "use each other in a cycle" if source.name in self.open else "nest too deeply"
            hint = f"use `repeat` for a loop; up to {MAX_NESTED_WORKFLOWS} files may nest"
            self.problems.error(node.place, f"workflows {problem}: {chain}", hint)
            return None
        if source.name not in self.workflows:
            self.workflow(source, models)
        workflow = self.workflows[source.name]
        if workflow and workflow.single_agent and workflow.single_agent.prompt is None:
            self.problems.error(node.place, f"`{source.name}` has no prompt", "add `prompt` to it")
        return workflow

    def compile(
        self, file: str, spec: WorkflowSpec, root: YamlNode, library: Library, inherited: Models
    ) -> Workflow:
        errors, reads, secrets = self.problems.errors, Reads(), (*spec.secrets, *library.secrets)
        self.listed_secrets.update(secrets)
        self.secrets |= {
            name: (root / "secrets" / at).place for at, name in enumerate(spec.secrets)
        }
        if any("$" in setting.text for setting in settings_in(root.value)):
            from flowengine.compiler.shell_variables import warn_of_shell_variables

            warn_of_shell_variables(root, secrets, self.problems)
        provider_names = Names(reads, {}, secrets=secrets)
        imported = {name for section, name in library.entries if section == "providers"}
        models = inherited.within(root, self.values, provider_names, self.key_reads, imported)
        unit = CompilationUnit(
            file=file,
            is_root=len(self.open) == 1,
            files=self.files,
            problems=self.problems,
            values=self.values,
            load=lambda node: self.load(node, unit, models),
            load_agent=lambda node: agent_workflow(node, unit, names, limits),
            model=models.resolve,
            agents=self.agents,
            used_tools=self.used_tools,
        )
        inputs = {name: _input(name, node, unit) for name, node in (root / "inputs").entries()}
        shape = shapes.object_of({name: shapes.shape_of(schema) for name, schema in inputs.items()})
        names = Names(reads, {"inputs": shape, "now": shapes.TEXT})
        limits = unit.limits(spec.stop, root / "stop")
        for name, node in (root / "agents").entries():
            agent = parse(AgentSpec, node, self.problems)
            unit.named_agents[name] = (agent, node) if agent else None
        unit.tools = {name: None for name, _ in (root / "tools").entries()}
        for section, name in library.entries:  # An unused one is still a hint for a typo.
            if section in ("tools", "agents"):
                (unit.tools if section == "tools" else unit.named_agents).setdefault(name, None)
        unit.implied_tools = {name for section, name in library.implied if section == "tools"}
        for name, node in in_order_of_use(root, unit):
            unit.tools[name] = compile_tool(node, unit, replace(names, secrets=secrets))
        compiled = (_steps if (root / "steps").exists else _single_agent)(spec, root, names, unit)
        quotas = compile_quotas(root, unit, names)
        on_wait = compile_on_wait(spec, root, unit, names)
        self.env_reads += reads.env
        self.secrets |= _secrets_read(library, root, imported - models.used_providers)
        if self.problems.errors == errors:
            _warn_of_unused(root, reads, unit, library)
        return Workflow(
            name=spec.name or ("workflow" if file == MAPPING else PurePosixPath(file).stem),
            file=file,
            description=spec.description,
            inputs=inputs,
            graph=compiled.graph,
            limits=limits,
            tools={name: tool for name, tool in unit.tools.items() if tool},
            output=compiled.output,
            node=root,
            quotas=quotas,
            on_wait=on_wait,
            imports=list(library.files),
        )


def _secrets_read(library: Library, root: YamlNode, idle_providers: set[str]) -> dict[str, Place]:
    """Of a library's secrets, those that the workflow's tools and providers name."""
    if not library.secrets:
        return {}
    providers = [
        n.value for name, n in (root / "providers").entries() if name not in idle_providers
    ]
    words = set(re.findall(r"\w+", as_text([(root / "tools").value, providers])))
    return {name: place for name, place in library.secrets.items() if name in words}


def _first_required_reads(reads: list[tuple[str, Place, bool]]) -> dict[str, Place | None]:
    found: dict[str, Place | None] = {}
    for name, place, has_default in reads:
        found[name] = found.get(name) or (None if has_default else place)
    return found


def _input(name: str, node: YamlNode, unit: CompilationUnit) -> Json:
    unit.check_identifier(name, node, "input")
    unit.values.warn_of_markup(node, "inputs")
    schema = unit.values.schema(node.value, node)
    if schema.get("default") is not None:
        for mismatch in schema_errors(schema["default"], schema):
            place = (node / "default").down(mismatch.path).place
            hint = "quote it" if schema.get("type") == "string" else None
            unit.problems.error(place, f"the default does not fit: {mismatch.message}", hint)
    return schema


def _steps(spec: WorkflowSpec, root: YamlNode, names: Names, unit: CompilationUnit) -> Compiled:
    from flowengine.compiler.drafts import draft_steps
    from flowengine.compiler.steps import compile_graph

    for key in (*AgentKeys.model_fields, "start"):
        if key not in ("model", "stop") and (root / key).exists:
            message = f"`{key}` belongs to a single agent, but this file has `steps`"
            unit.problems.error((root / key).key, message, "move it into a step, or into `agents`")
    listing = root / "steps"
    drafts = draft_steps(listing, unit) if isinstance(listing.value, dict | None) else {}
    return compile_graph(drafts, root, f"{unit.file}#", names, unit)


def _single_agent(
    spec: WorkflowSpec, root: YamlNode, names: Names, unit: CompilationUnit
) -> Compiled:
    limits: Limits = {}
    tools, kept_back = None, set[str]()
    if spec.start is None:
        kept_back = _not_for_a_model(spec, root, unit)
        offered = [tool for tool in unit.tools.values() if tool and tool.name not in kept_back]
        unit.used_tools |= dict.fromkeys(offered)
        tools = [ToolUse(tool, None) for tool in offered]
    else:
        if entry := unit.named_agent(spec.start, root / "start"):
            limits = unit.limits(entry[0].stop, entry[1] / "stop")
        if spec.handoffs:
            message = "with `start`, each agent lists its own `handoffs`"
            unit.problems.error((root / "handoffs").key, message, f"move it into `{spec.start}`")
    own = spec.model_copy(update={"tools": []})
    own.model_fields_set.remove("tools")
    team = TeamDraft(spec.start, (own, root), unit, is_shared=spec.start is not None)
    agent, shape = team.compile(unit, names, tools)
    if agent:
        agent.not_offered.update(kept_back)
    facts, main, setting = StepFacts(shape), f"{unit.file}#main", unit.setting(root)
    steps = [Step(main, "main", "agent", agent, root, limits, setting)] if agent else []
    return with_result(steps, facts, root, replace(names, steps={"main": facts}), unit)


def _not_for_a_model(spec: WorkflowSpec, root: YamlNode, unit: CompilationUnit) -> set[str]:
    """A single agent gets all tools of its file, but for these."""
    guarded = [(spec, root), *filter(None, unit.named_agents.values())]
    called = {guard.call for keys, node in guarded for _, guard, _ in guards_in(keys.guards, node)}
    called.add(spec.on_wait.call if spec.on_wait else None)
    return {*filter(None, called), *unit.implied_tools}


def _warn_of_unused(root: YamlNode, reads: Reads, unit: CompilationUnit, library: Library) -> None:
    models = {model for agent in unit.agents for model in agent.models}
    priced = {name for model in models for name in (model.name, model.route.model)}
    unpriced = sorted(model.name for model in models if not model.own_price)
    for name, node in (root / "prices").entries():
        if Name("prices", name) in library.entries:
            continue
        if name not in priced and (close := nearest(name, unpriced, cutoff=0.8)):
            if (other := route(name, ())) and listed_price(other, other.provider):
                continue  # It is another real model, perhaps for --model.
            message = f"no agent uses `{name}`, so this price is ignored"
            unit.problems.warn(node.key, message, f"did you mean `{close}`?")
    used_tools = {name for name, tool in unit.tools.items() if tool in unit.used_tools}
    sections = [
        ("inputs", reads.inputs, "read it as `{{ inputs.NAME }}`"),
        ("tools", used_tools, "list it under an agent's `tools`"),
        ("agents", unit.used_agents, "name it in `start`, in `handoffs` or in a step's `agent`"),
    ]
    for section, used, how in sections:
        for name, node in (root / section).entries():
            if name not in used and Name(section, name) not in library.entries:
                message = f"the {section[:-1]} `{name}` is unused"
                hint = f"{how.replace('NAME', name)}, or remove it"
                unit.problems.warn(node.key, message, hint)
