"""What is checked before a run begins, and the event with which it does."""

import os
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from flowengine.compiler.directories import check_directories
from flowengine.compiler.inputs import input_errors
from flowengine.compiler.outline import limit_values, outline
from flowengine.compiler.plan import Plan
from flowengine.compiler.quotas import check_by_values
from flowengine.errors import Invalid
from flowengine.runtime.attachments import Attachments
from flowengine.runtime.gate.credentials import is_hidden, without_credentials
from flowengine.runtime.gate.environment import Environment
from flowengine.runtime.gate.modes import Live, Stubs
from flowengine.spec.credentials import redacted_override, redacted_source
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import seen_from
from flowengine.text import listed
from flowengine.trace.events import FORMAT, RunStarted, StepOutline
from flowengine.trace.store import TraceStore
from flowengine.values import Json

#: The label of a run whose agent is in a hosted session.
MANAGED = "managed"


def checked_inputs(plan: Plan, given: Mapping[str, Any]) -> Json:
    """With their defaults. Raises Invalid."""
    problems, declared = Diagnostics(), plan.root.inputs
    for name, message in input_errors(declared, given):
        if not is_hidden(name, given.get(name)):
            hint = f"pass `-i {name}=VALUE`, or give it a `default`" if name not in given else None
            problems.error((plan.root.node / "inputs" / name).key, message, hint)
    problems.raise_errors()
    inputs = {name: given.get(name, schema.get("default")) for name, schema in declared.items()}
    check_by_values(plan.root, {"inputs": inputs}, problems)
    problems.raise_errors()
    return inputs


def recorded_inputs(plan: Plan, given: Mapping[str, Any]) -> Json:
    return without_credentials(plan, "inputs", checked_inputs(plan, given))


def recorded_env(plan: Plan) -> Json:
    """The variables that a run would record if it started now."""
    found = {name: os.environ[name] for name in plan.env if name in os.environ}
    return without_credentials(plan, "env", found)


def check_environment(plan: Plan, stubs: Stubs | None = None) -> None:
    """For whoever starts many runs, so that a missing key is one error. Raises Invalid."""
    if stubs:
        Live(stubs=stubs).environment(plan, {})
    else:
        Live().environment(plan, {})


def attachments_of(plan: Plan) -> Attachments:
    environment = Environment(plan, {}, tools=False, models=False, unneeded=plan.env)
    return Attachments(plan, environment.env, environment.scrub.text)


def check_files(plan: Plan, inputs: Json, env: Mapping[str, str], runs_tools: bool = True) -> None:
    """The attachments, directories and quotas that the inputs name. Raises Invalid."""
    problems = Diagnostics()
    check_by_values(plan.root, {"inputs": inputs, "env": env}, problems)
    Attachments(plan, env).check(inputs, problems)
    if runs_tools:
        check_directories(plan.used_tools, plan.files, problems, {"inputs": inputs, "env": env})
    problems.raise_errors()


def check_not_hosted(plan: Plan) -> None:
    """For a run with no hosted session, such as a fork. Raises Invalid."""
    problems = Diagnostics()
    for tool in plan.used_tools:
        if tool.is_hosted:
            message = f"`{tool.name}` has no `path`, and its files are in a hosted session"
            hint = "add `path`, or start a new run with `flow run --managed`"
            problems.error(tool.node.key, message, hint)
    problems.raise_errors()


def check_deps(plan: Plan, started: RunStarted, deps: object) -> None:
    """A run that was given `deps` goes on only with some. Raises Invalid."""
    takers = [tool.name for tool in plan.used_tools if tool.binding and tool.binding.takes_context]
    if takers and started.has_deps and deps is None:
        raise Invalid(
            f"A Python program gave this run `deps` for {listed(takers)}, and a trace holds none. "
            "Go on from that program, with `flowengine.resume(run, deps=…)`."
        )


def recorded_sources(plan: Plan) -> dict[str, str]:
    texts = {name: source.text for name, source in plan.files.sources.items()}
    names = [name for flow in plan.workflows for name in (flow.file, *flow.imports)]
    return texts | {name: redacted_source(texts[name]) for name in names}


def first_event(
    plan: Plan, given: Mapping[str, Any], store: TraceStore, run: str | None, labels: Json
) -> RunStarted:
    """A run's `run_started`, without the `env` that whoever executes it reads. Raises Invalid."""
    (commit, steps), inputs = _provenance(plan), recorded_inputs(plan, given)
    return RunStarted(
        format=FORMAT,
        run=run or os.urandom(6).hex(),
        name=plan.root.name,
        workflow=plan.root.file,
        directory=seen_from(store.home, plan.files.directory),
        inputs=inputs,
        now=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        defaulted=[name for name in inputs if name not in given],
        sources=recorded_sources(plan),
        commit=commit,
        model=plan.model,
        overrides=[redacted_override(text) for text in plan.overrides],
        limits=limit_values(plan.root.limits),
        outline=steps,
        labels=labels,
    )


@lru_cache(maxsize=16)
def _provenance(plan: Plan) -> tuple[str | None, list[StepOutline]]:
    """The git commit and the outline, which the runs of a batch share."""
    folder, commit = plan.files.path(plan.root.file).parent, None
    if any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=5, check=True)
            commit = done.stdout.decode().strip()
    return commit, outline(plan)
