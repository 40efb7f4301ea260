"""The secrets that no file lists: whatever fills a credential, however it was written."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from flowengine.compiler.plan import Plan, Workflow
from flowengine.providers.routes import AWS_KEY_VARIABLES
from flowengine.runtime.gate.scrub import placeholder
from flowengine.spec.credentials import LOGIN, SHORTEST_REAL_KEY, Setting, settings_in
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.values import Json, as_text

_READ = re.compile(r"""\b(env|inputs|secrets|args)(?:\.|\[\\?['"])(\w+)""")
_EXPRESSION = re.compile(r"\{\{[^{}]*\}\}")


class Variable(NamedTuple):
    space: str  # env, inputs or secrets
    name: str


class _Use(NamedTuple):
    setting: Setting
    node: YamlNode
    reads: list[Variable]
    secret_reads: list[Variable]  # those that fill a credential


def _reads(text: str) -> list[Variable]:
    return [Variable(*found) for found in _READ.findall(text)] if "{" in text else []


def _secret_reads(setting: Setting, workflow: Workflow) -> Iterator[Variable]:
    keys = (read for read in _reads(setting.text) if read.name in AWS_KEY_VARIABLES)
    yield from (key for key in keys if key.space == "env")
    passwords = [login[2] for login in LOGIN.finditer(setting.text)]
    for text in [setting.text] if setting.is_credential else passwords:
        reads = _reads(text)
        for name in [name for space, name in reads if space == "args"]:
            reads += _reads(as_text(workflow.node.down((*setting.path[:2], "with", name)).value))
        # Beside a listed secret, the others only choose it or name its user.
        if all(space != "secrets" for space, _ in reads):
            yield from reads


@lru_cache(maxsize=64)
def _uses(plan: Plan) -> list[_Use]:
    uses = []
    for workflow in plan.workflows:
        # A sub-workflow's inputs are not the run's.
        spaces = ("env", "secrets", "inputs") if workflow is plan.root else ("env", "secrets")
        for setting in settings_in(workflow.node.value):
            reads, secret_reads = _reads(setting.text), list(_secret_reads(setting, workflow))
            if reads or setting.is_credential or "@" in setting.text:
                own = ([v for v in found if v.space in spaces] for found in (reads, secret_reads))
                uses.append(_Use(setting, workflow.node.down(setting.path), *own))
    return uses


@lru_cache(maxsize=64)
def _read_by_steps(plan: Plan) -> set[Variable]:
    """The variables that something other than `tools` and `providers` reads."""
    found: set[Variable] = set()
    for workflow in plan.workflows:
        rest = {k: v for k, v in workflow.node.value.items() if k not in ("tools", "providers")}
        agents = (agent for agent in plan.agents if agent.file == workflow.file)
        prompts = [text.source for agent in agents for text in (agent.prompt, agent.system) if text]
        reads = _reads(as_text([rest, prompts]))
        found.update(read for read in reads if read.space == "env" or workflow is plan.root)
    return found


@dataclass
class Credentials:
    #: The texts to scrub, each with the name that its placeholder shows.
    secrets: dict[str, str] = field(default_factory=dict)
    #: The variables that hold one: the value to record, and where it is read.
    hidden: dict[Variable, tuple[str, YamlNode]] = field(default_factory=dict)
    literals: list[tuple[str, YamlNode]] = field(default_factory=list)

    def add(self, name: str, text: str) -> None:
        if len(text) >= SHORTEST_REAL_KEY:
            self.secrets.setdefault(text, name)

    def add_login(self, name: str, user: str, password: str) -> None:
        """With the form in which an HTTP client sends it."""
        self.add(name, password)
        self.add(name, unquote(password))
        self.secrets.setdefault(f"{user}:{password}", name)
        self.secrets.setdefault(b64encode(unquote(f"{user}:{password}").encode()).decode(), name)

    def add_logins(self, name: str, text: str) -> str:
        """Gives the text without the passwords of its URLs."""
        for login in LOGIN.finditer(text):
            self.add_login(name, login[1], login[2])
        return LOGIN.sub(lambda login: f"://{login[1]}:{placeholder(name)}@", text)


def find_credentials(plan: Plan, variables: Mapping[str, Mapping[str, Any]]) -> Credentials:
    """`variables` holds the real `env`, `inputs` and `secrets`."""
    found = Credentials()

    def first_value(expression: re.Match[str]) -> str:
        values = (variables.get(space, {}).get(name) for space, name in _reads(expression[0]))
        return as_text(next(filter(None, values), ""))

    for setting, node, reads, secret_reads in _uses(plan):
        key = str(setting.path[-1]) if setting.is_credential else "password"
        for literal in setting.literals():
            found.add(key, literal)
            found.literals.append((literal, node))
        for login in LOGIN.finditer(setting.text):
            user, password = (_EXPRESSION.sub(first_value, part) for part in login.groups())
            if password:
                found.add_login(next((name for _, name in _reads(login[2])), key), user, password)
        for variable in (*reads, *secret_reads):
            value = variables[variable.space].get(variable.name)
            if not (value and isinstance(value, str)):
                continue
            shown = found.add_logins(variable.name, value)
            if variable in secret_reads:
                found.add(variable.name, value)
                found.add(variable.name, value.strip().rpartition(" ")[2])  # after `Bearer`
                shown = placeholder(variable.name)
                found.hidden[variable] = shown, node
            elif shown != value:
                found.hidden.setdefault(variable, (shown, node))
    return found


def without_credentials(plan: Plan, space: str, values: Mapping[str, Any]) -> Json:
    """`env` or `inputs` as a trace records them and steps see them. Raises Invalid."""
    problems, shown = Diagnostics(), dict(values)
    hidden = find_credentials(plan, {"env": {}, "inputs": {}, "secrets": {}, space: values}).hidden
    for variable, (text, node) in hidden.items():
        shown[variable.name] = text
        if variable in _read_by_steps(plan):
            message = (
                f"`{space}.{variable.name}` holds a credential here, so it is a secret, "
                "but a step or a prompt reads it too"
            )
            problems.error(node.place, message, "read it only inside `tools` and `providers`")
    problems.raise_errors()
    return shown


def is_hidden(name: str, value: object) -> bool:
    """Whether a recorded variable held a credential."""
    return isinstance(value, str) and placeholder(name) in value
