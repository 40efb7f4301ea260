"""Finds literal credentials in a workflow file, redacts them for traces, and restores them."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.nodes import Key, YamlNode
from flowengine.spec.overrides import parse_override
from flowengine.spec.source import Files, Place, Source, Unreadable, read_text

#: What a trace holds in place of a literal credential. It is valid anywhere in YAML and in a URL.
REDACTED = "REDACTED"
#: A shorter key is a placeholder, such as `ollama`.
SHORTEST_REAL_KEY = 8

_MARKUP = r"\{\{[^{}]*\}\}"
LOGIN = re.compile(rf"://((?:{_MARKUP}|[^\s/?#:@{{])*):((?:{_MARKUP}|[^\s/?#{{])+)@")
_CREDENTIAL_KEY = re.compile(r"(?i)(.*[-_])?(authorization|api[-_]?key)")
_IN_HEADERS_AND_ENV = re.compile(r"(?i)(.*[-_])?(token|secret|password|cookie)")
#: A file without these needs no second parse.
_KEYWORDS = re.compile(
    r"(?i)(authorization|api[-_]?key|token|secret|password|cookie)\b|://\S*:\S*@"
)
_DEFAULT = re.compile(r"""\b(?:default|d)\(\s*(['"])(.*?)\1""")
_FOR_THE_MODEL = ("description", "input_schema", "server")

Path = tuple[Key, ...]


class ObtainedSecrets:
    """Secrets that this process learns as it runs, such as OAuth tokens.

    Runs share connections, so what one of them obtains is a secret in all.
    """

    _KEPT_PER_SOURCE = 32  # Older tokens have been replaced many times over.

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_source: dict[str, dict[str, str]] = {}
        #: Each text with its name. It is replaced and never changed, so any thread may read it.
        self.named: tuple[tuple[str, str], ...] = ()

    def add(self, source: str, by_name: Mapping[str, object]) -> None:
        found = {text: name for name, text in by_name.items() if text and isinstance(text, str)}
        with self._lock:
            known = self._by_source.get(source, {})
            if not found.keys() <= known.keys():
                older = [item for item in known.items() if item[0] not in found]
                self._by_source[source] = dict([*older, *found.items()][-self._KEPT_PER_SOURCE :])
                self.named = tuple(it for kept in self._by_source.values() for it in kept.items())


obtained_secrets = ObtainedSecrets()


class Setting(NamedTuple):
    """A string value under `tools` or `providers`."""

    path: Path
    text: str

    @property
    def is_credential(self) -> bool:
        if len(self.path) < 3:  # A tool may be named `api_key`.
            return False
        parent, key = map(str, self.path[-2:])
        is_named = parent in ("headers", "env") and _IN_HEADERS_AND_ENV.fullmatch(key)
        return bool(is_named or self._is_client_secret or _CREDENTIAL_KEY.fullmatch(key))

    @property
    def _is_client_secret(self) -> bool:
        return self.path[-3:] == ("mcp", "oauth", "client_secret")

    def literals(self) -> list[str]:
        found = [login[2] for login in LOGIN.finditer(self.text) if "{{" not in login[2]]
        if self.is_credential:
            if "{{" in self.text or "{%" in self.text:
                keys = [default[2] for default in _DEFAULT.finditer(self.text)]
            elif self._is_client_secret:
                keys = [self.text.strip()]
            else:
                keys = [re.sub(r"^[A-Za-z-]+ +", "", self.text.strip())]  # after `Bearer`
            shortest = 1 if self._is_client_secret else SHORTEST_REAL_KEY
            found += [key for key in keys if len(key) >= shortest]
        return found

    def redacted(self, spelling: str | None = None) -> str:
        """`spelling` is the text as the file has it, with its quotes."""
        text = self.text if spelling is None else spelling
        for literal in self.literals():
            if f":{literal}@" in text:
                text = text.replace(f":{literal}@", f":{REDACTED}@")
            else:
                text = text.replace(literal, REDACTED)
        return text


def settings_in(value: Any, path: Path = ()) -> Iterator[Setting]:
    """`path` is the location of `value` in the workflow file."""
    if path[:1] not in ((), ("tools",), ("providers",)):
        return
    if len(path) > 2 and path[2] in _FOR_THE_MODEL:
        return
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from settings_in(child, (*path, key))
    elif type(value) in (str, int):
        yield Setting(path, str(value))


def redacted_value(value: Any, path: Path) -> Any:
    if isinstance(value, dict):
        return {key: redacted_value(child, (*path, key)) for key, child in value.items()}
    if isinstance(value, list):
        return [redacted_value(child, (*path, at)) for at, child in enumerate(value)]
    for setting in settings_in(value, path):
        if setting.literals():
            return setting.redacted()
    return value


def redacted_override(text: str) -> str:
    """A `--set` as a trace records it."""
    override = parse_override(text)
    target, _, value = text.partition("=")
    path = tuple(override.path)
    if (redacted := redacted_value(override.value.value, path)) != override.value.value:
        value = redacted if isinstance(redacted, str) else json.dumps(redacted)
    return f"{target}={value}"


def _literal_places(text: str) -> dict[Setting, Place]:
    try:
        parsed = read_document(Source("", text), Diagnostics()) if _KEYWORDS.search(text) else None
    except InvalidFile:
        return {}
    if parsed is None:
        return {}
    root = YamlNode.root(parsed)
    return {s: root.down(s.path).place for s in settings_in(parsed.value) if s.literals()}


def _rewritten(text: str, replacements: Mapping[tuple[int, int], str]) -> str:
    for (start, end), spelling in sorted(replacements.items(), reverse=True):
        text = text[:start] + spelling + text[end:]
    return text


def _quoted(value: str, old: str) -> str:
    """A scalar to put in the place of `old`, which keeps its anchor and its last line break."""
    anchor = re.match(r"(&\S+\s+)?", old)
    assert anchor
    return anchor[0] + json.dumps(value) + old[len(old.rstrip()) :]


@lru_cache(maxsize=64)
def redacted_source(text: str) -> str:
    """A workflow file as a trace records it."""
    replacements = {}
    for setting, (_, start, end) in _literal_places(text).items():
        old = text[start:end]
        is_verbatim = all(literal in old for literal in setting.literals())  # has no escapes
        new = setting.redacted(old) if is_verbatim else _quoted(setting.redacted(), old)
        replacements[start, end] = new
    return _rewritten(text, replacements)


def restored_sources(recorded: Mapping[str, str], files: Files) -> dict[str, str]:
    """A trace's files, with literal credentials restored from the same keys of the files now."""
    restored = dict(recorded)
    for name, text in recorded.items():
        if REDACTED in text:
            with suppress(Unreadable):
                restored[name] = _restored(text, read_text(files.path(name)))
    return restored


def _restored(recorded: str, current: str) -> str:
    if redacted_source(current) == recorded:
        return current
    known = {Setting(found.path, found.redacted()): found for found in _literal_places(current)}
    replacements = {}
    for setting, (_, start, end) in _literal_places(recorded).items():
        if setting in known:
            replacements[start, end] = _quoted(known[setting].text, recorded[start:end])
    return _rewritten(recorded, replacements)
