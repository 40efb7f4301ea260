"""The secrets that no file lists: whatever fills a credential, however it was written."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import field
from typing import Any
from urllib.parse import unquote

from flowengine.compiler.plan import Plan
from flowengine.records import record
from flowengine.runtime.gate.credential_uses import EXPRESSION, Variable, credential_uses, reads_in
from flowengine.runtime.gate.input_fields import named_texts, texts_under, with_texts
from flowengine.runtime.gate.scrub import placeholder
from flowengine.spec.credentials import LOGIN, SHORTEST_REAL_KEY
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.values import Json, as_text


@record()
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
        reads = ((variables.get(space, {}), name) for space, name in reads_in(expression[0]))
        values = (known.get(name) or texts_under(name, known).get(name) for known, name in reads)
        return as_text(next(filter(None, values), ""))

    for setting, node, reads, secret_reads in credential_uses(plan).uses:
        key = str(setting.path[-1]) if setting.is_credential else "password"
        for literal in setting.literals():
            found.add(key, literal)
            found.literals.append((literal, node))
        for login in LOGIN.finditer(setting.text):
            user, password = (EXPRESSION.sub(first_value, part) for part in login.groups())
            if password:
                found.add_login(next((name for _, name in reads_in(login[2])), key), user, password)
        for read in (*reads, *secret_reads):
            for name, value in texts_under(read.name, variables[read.space]).items():
                shown, variable = found.add_logins(name, value), Variable(read.space, name)
                if value and read in secret_reads:
                    found.add(name, value)
                    found.add(name, value.strip().rpartition(" ")[2])  # after `Bearer`
                    found.hidden[variable] = placeholder(name), node
                elif shown != value:
                    found.hidden.setdefault(variable, (shown, node))
    return found


def without_credentials(plan: Plan, space: str, values: Mapping[str, Any]) -> Json:
    """`env` or `inputs` as a trace records them and steps see them. Raises Invalid."""
    problems, shown = Diagnostics(), {}
    hidden = find_credentials(plan, {"env": {}, "inputs": {}, "secrets": {}, space: values}).hidden
    for variable, (text, node) in hidden.items():
        shown[variable.name] = text
        if credential_uses(plan).is_read_by_steps(variable):
            message = (
                f"`{space}.{variable.name}` holds a credential here, so it is a secret, "
                "but a step or a prompt reads it too"
            )
            hint = (
                "read it only inside `tools` and `providers`. A `with` may pass it to a "
                "credential: with no filter, in no object, and through no input whose schema "
                "checks its text"
            )
            problems.error(node.place, message, hint)
    problems.raise_errors()
    if not shown:
        return dict(values)
    return {name: with_texts(name, value, shown.get) for name, value in values.items()}


def is_hidden(name: str, value: object) -> bool:
    """Whether a recorded variable held a credential, or a field of it did."""
    return any(placeholder(inner) in text for inner, text in named_texts(name, value))
