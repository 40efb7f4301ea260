"""The `oauth` key of an MCP server, and the `flow login` command that goes with it."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from flowengine import settings
from flowengine.bindings.base import BindContext, ToolError
from flowengine.errors import Invalid
from flowengine.spec.credentials import LOGIN, obtained_secrets, redacted_value
from flowengine.spec.network_tools import McpServer
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import MAPPING
from flowengine.templates import Template, Variables
from flowengine.values import as_text


class SignIn(NamedTuple):
    """Tokens belong to one URL, client and set of scopes."""

    url: str
    client_id: str | None
    client_secret: str | None
    scopes: tuple[str, ...]
    home: Path
    command: str  # that signs in, as a part of a sentence


def _as_typed(path: Path) -> str:
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _overrides(node: YamlNode) -> Iterator[str]:
    if node.exists and node.place.source.name == "--set":
        value = redacted_value(node.value, node.path)
        is_plain = isinstance(value, str) and value.startswith(("http", "{{"))
        yield f"{node.dotted}={value if is_plain else json.dumps(value)}"
    else:
        for child in node.children():
            yield from _overrides(child)


@dataclass(frozen=True)
class OAuthSettings:
    client_id: Template | None
    client_secret: Template | None
    scopes: list[Template]
    name: str
    node: YamlNode  # of `mcp`
    root: Path | None  # the file that is run; None for a program's mapping
    sub_workflow: Path | None

    def sign_in(self, url: str, variables: Variables) -> SignIn:
        client_id = self.client_id.text(variables).strip() if self.client_id else None
        secret = self.client_secret.text(variables).strip() if self.client_secret else None
        if client_id == "":
            raise ToolError("its `client_id` is empty. Set the variable that it reads.")
        obtained_secrets.add(f"client {client_id}", {"client_secret": secret})
        scopes = {word for scope in self.scopes for word in scope.text(variables).split()}
        try:
            home = settings.flow_home().absolute()
        except Invalid as error:
            raise ToolError(str(error)) from None
        return SignIn(url, client_id, secret, tuple(sorted(scopes)), home, self._command(variables))

    def _command(self, variables: Variables) -> str:
        within = f"{_as_typed(self.sub_workflow)}:" if self.sub_workflow else ""
        words = ["flow", "login", _as_typed(self.root) if self.root else "FILE", within + self.name]
        for name, value in variables["inputs"].items():
            if re.search(rf"\binputs\W+{re.escape(name)}\b", as_text(self.node.value)):
                words += ["-i", f"{name}={as_text(value)}"]
        for override in _overrides(self.node):
            words += ["--set", within + override]
        for path in sorted(settings.env_files):
            words += ["--env-file", _as_typed(path)]
        command = f"`{shlex.join(words)}`"
        if home := settings.variable("FLOW_HOME"):
            command += f" with FLOW_HOME={home}"
        return command if self.root else f"{command}, where FILE is a workflow with this binding"


def checked_oauth(server: McpServer, node: YamlNode, context: BindContext) -> OAuthSettings | None:
    if not (server.oauth and server.url):
        return None
    oauth, keys, problems = server.oauth, node / "oauth", context.problems
    for name in server.headers:
        if name.lower() == "authorization":
            message = f"`oauth` fills the header `{name}` itself"
            problems.error((node / "headers" / name).key, message, "keep one of the two")
    if LOGIN.search(server.url):
        message = "`oauth` does not go with a password in `url`"
        problems.error(keys.key, message, "keep one of the two")
    if oauth.client_secret is not None and oauth.client_id is None:
        hint = "add the `client_id` that it belongs to"
        problems.error((keys / "client_secret").key, "`client_secret` needs `client_id`", hint)

    def template(text: str | None, key: str) -> Template | None:
        return None if text is None else context.template(text, keys / key)

    files, own = context.files, context.workflow_file
    root = next(iter(files.sources))  # It is read first.
    return OAuthSettings(
        client_id=template(oauth.client_id, "client_id"),
        client_secret=template(oauth.client_secret, "client_secret"),
        scopes=[context.template(s, keys / "scopes" / at) for at, s in enumerate(oauth.scopes)],
        name=context.name,
        node=node,
        root=None if root == MAPPING else files.path(root),
        sub_workflow=None if own == root else files.path(own),
    )
