"""The bearer tokens of a server. Each is taken out of the environment, so that no workflow, tool
or child process can read it there."""

import os
import re
from pathlib import Path

from flowengine.errors import Invalid
from flowengine.serving.access import (
    ANYONE,
    MAKE_A_TOKEN,
    OPERATOR,
    ROLES,
    TOKEN_VARIABLE,
    Caller,
)
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.fields import Model, Names, key
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.source import Source, Unreadable, read_text
from flowengine.text import one_line, suggest

_MIN_LENGTH = 16
_TOKEN = re.compile(f"[!-~]{{{_MIN_LENGTH},}}")
_TOO_WEAK = f"needs at least {_MIN_LENGTH} characters, in ASCII and with no spaces"
_ENTRY = "write `NAME: {env: VARIABLE, may: [run, read, decide]}`"
_LONG_VALUE = re.compile(rf"""(:[ \t]+["']?)([^\s"',\[\]{{}}]{{{_MIN_LENGTH},}})""")


class _Entry(Model):
    env: str = key("The environment variable that holds the token.", ...)
    may: Names = key("Its roles.", ...)


def take_tokens(file: str | None = None) -> dict[str, Caller]:
    """Each caller by its token: that of FLOW_SERVE_TOKEN, and those of the file. Raises Invalid."""
    callers, variables = {}, [TOKEN_VARIABLE]
    if (token := os.environ.get(TOKEN_VARIABLE)) is not None:
        if not _TOKEN.fullmatch(token.strip()):
            raise Invalid(f"{TOKEN_VARIABLE} {_TOO_WEAK}. {MAKE_A_TOKEN}")
        callers[token.strip()] = OPERATOR
    problems = Diagnostics()
    for name, node in _entries(file, problems) if file is not None else ():
        _check_name(name, node, problems)
        if entry := parse(_Entry, node, problems):
            variables.append(entry.env)
            caller = Caller(name, _roles(entry, node / "may", problems))
            token = _token(entry.env, node / "env", problems)
            if token and (other := callers.setdefault(token, caller)) is not caller:
                message = f"`{name}` has the same token as `{other.name}`"
                problems.error((node / "env").place, message, "give each caller its own")
    problems.raise_errors()
    for variable in variables:
        os.environ.pop(variable, None)
    return callers


def _masked(found: re.Match[str]) -> str:
    """An error quotes its line, where somebody may have pasted the token itself."""
    is_variable = found[2] in os.environ or re.fullmatch("[A-Z0-9]+(_[A-Z0-9]+)+", found[2])
    return found[0] if is_variable else found[1] + "•" * len(found[2])


def _entries(file: str, problems: Diagnostics) -> list[tuple[str, YamlNode]]:
    try:
        text = read_text(Path(file))
    except Unreadable as cause:
        raise Invalid(f"Cannot read {file} for --tokens: {cause}.") from None
    parsed = read_document(Source(file, _LONG_VALUE.sub(_masked, text)), problems)
    if parsed is None:
        return []
    root = YamlNode.root(parsed)
    if not root.entries():
        problems.error(root.key, "the file names no caller", _ENTRY)
    return root.entries()


def _check_name(name: str, node: YamlNode, problems: Diagnostics) -> None:
    if name in (ANYONE.name, OPERATOR.name):
        problems.error(node.key, f"the name `{name}` is reserved", "choose another")
    elif not re.fullmatch(r"\w[\w .@-]{0,63}", name):
        hint = "use up to 64 letters, digits, spaces and `_.@-`"
        problems.error(node.key, f"`{one_line(name)}` cannot name a caller", hint)


def _roles(entry: _Entry, node: YamlNode, problems: Diagnostics) -> frozenset[str]:
    if not entry.may:
        problems.error(node.place, "`may` is empty", suggest("", ROLES, "roles"))
    for position, role in enumerate(entry.may):
        if role not in ROLES:
            place = (node / position).place if (node / position).exists else node.place
            problems.error(place, f"unknown role `{one_line(role)}`", suggest(role, ROLES, "roles"))
    return frozenset(entry.may)


def _token(variable: str, node: YamlNode, problems: Diagnostics) -> str | None:
    if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
        hint = "put the token into a variable, and write its name alone, such as `SHOP_TOKEN`"
        problems.error(node.place, "`env` must be the name of an environment variable", hint)
    elif not (token := os.environ.get(variable, "").strip()):
        message = f"the environment variable `{variable}` is not set"
        problems.error(node.place, message, "set it, or pass `--env-file`")
    elif not _TOKEN.fullmatch(token):
        hint = MAKE_A_TOKEN[0].lower() + MAKE_A_TOKEN[1:]
        problems.error(node.place, f"the token in `{variable}` {_TOO_WEAK}", hint)
    else:
        return token
    return None
