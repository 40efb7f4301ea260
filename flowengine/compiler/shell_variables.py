"""Warns of `${NAME}` in the settings of tools and providers, where nothing expands it."""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePath

from flowengine.compiler.plan import CREDENTIALS
from flowengine.spec.credentials import Setting, settings_in
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode

_SETTINGS = {"command", "cwd", "env", "headers", "url", "query", "base_url", "api_key", "oauth"}
#: These hold any data, so only a value that is nothing but a variable is taken for one.
_DATA = {"with", "json"}
_VARIABLE = re.compile(
    r"\$\{(?:env[:.])?(?P<braced>[A-Za-z_]\w*)(?::?[-?=][^{}]*)?\}"
    r"|(?<![\w$\\])\$(?P<bare>[A-Z][A-Z0-9_]+)\b"
    r"|\$\{\{\s*(?:env|secrets)\.(?P<actions>\w+)\s*\}\}"
)
_MARKUP = re.compile(r"(?s)\{%-?\s*raw\b.*?endraw\s*-?%\}|(?<!\$)\{\{.*?\}\}|\{%.*?%\}")
_SECRET_NAME = re.compile(r"(?i)(.*_)?(\w*key|token|secret|password|pat)")
_SCRIPT_FLAG = re.compile(r"-[a-z]{0,3}[ce][a-z]{0,3}|--eval|--command|-Command")
_ASSIGNMENT = re.compile(r"\w+=\S*")  # as after `docker run -e`
_READS_DOLLARS = {"ssh", "awk", "gawk", "sed", "jq", "yq", "perl", "envsubst", "pwsh", "powershell"}


def _is_script(word: str, before: list[str]) -> bool:
    if "\n" in word or any(PurePath(other).stem in _READS_DOLLARS for other in before):
        return True
    flag = next((other for other in reversed(before) if other != "--"), "")
    return bool(_SCRIPT_FLAG.fullmatch(flag)) and not _ASSIGNMENT.fullmatch(word)


def _variables(setting: Setting, root: YamlNode) -> Iterator[re.Match[str]]:
    path, text = setting.path, _MARKUP.sub(" ", setting.text)
    key = next((key for key in path[2:4] if key in _SETTINGS | _DATA), None)
    if key == "command" and isinstance(position := path[-1], int):
        before = root.down(path[:-1]).value[:position]
        if _is_script(setting.text, list(map(str, before))):
            return
    if key in _SETTINGS:
        yield from _VARIABLE.finditer(text)
    elif key and (found := _VARIABLE.fullmatch(text)) and (found["braced"] or "").isupper():
        yield found


def warn_of_shell_variables(
    root: YamlNode, secrets: Collection[str], problems: Diagnostics
) -> None:
    for setting in settings_in(root.value):
        for found in _variables(setting, root) if "$" in setting.text else ():
            name = found["braced"] or found["bare"] or found["actions"]
            place = root.down(setting.path).place.find(re.escape(found[0]))
            if found["actions"]:
                message = f"the `$` of `{found[0]}` stays in the value"
                problems.warn(place, message, f"write `{found[0][1:]}`")
                continue
            if name in secrets:
                hint = f'write "{{{{ secrets.{name} }}}}"'
            elif setting.is_credential or name in CREDENTIALS or _SECRET_NAME.fullmatch(name):
                hint = f'write "{{{{ secrets.{name} }}}}", and list `{name}` under `secrets`'
            else:
                hint = f'write "{{{{ env.{name} }}}}"'
            problems.warn(place, f"`{found[0]}` is used as written: no shell expands it", hint)
