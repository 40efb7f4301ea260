"""Keeps credentials out of what is printed, since that may go into a pull request."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from flowengine.spec.credentials import LOGIN, REDACTED, settings_in
from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.source import Source

_NAMES = r"authorization|api[-_]?key|\bkey\b|token(?!s|_budget)|secret|passw|cookie|credential"
_HIDDEN_KEY = re.compile(rf"(?i)(^|\.)(headers|env|query|stdin|json)\b|{_NAMES}")
_AFTER_A_NAME = re.compile(
    rf"""(?i)((?:{_NAMES}|\bbearer|\s-u|--user)[\w-]*["']?[=: ]+["']?(?:(?:bearer|basic) )?)"""
    r"""(?![{\s=])[^\s"'&]+"""
)
_QUERY_VALUE = re.compile(r"([?&][\w.-]+=)(?!\{)[^\s&#]+")
_QUOTED = re.compile(r"`([^`\n]*)`")
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16,}")


def is_hidden(key: str) -> bool:
    """Whether no value of this key is shown."""
    return bool(_HIDDEN_KEY.search(key))


def masked(value: str) -> str:
    """Without what looks like a credential in a URL or on a command line."""
    value = LOGIN.sub(f"://{REDACTED}@", value)
    for pattern in (_QUERY_VALUE, _AFTER_A_NAME):
        value = pattern.sub(rf"\1{REDACTED}", value)
    return _RANDOM.sub(REDACTED, value)


@cache
def _literals(source: Source) -> list[str]:
    with suppress(InvalidFile):
        if parsed := read_document(source, Diagnostics()):
            return [text for setting in settings_in(parsed.value) for text in setting.literals()]
    return []


def without_literals(text: str, sources: Iterable[Source]) -> str:
    """An anchor can take a credential of these files to any other key."""
    found = {literal for source in sources for literal in _literals(source)}
    for literal in sorted(found, key=len, reverse=True):
        edge = "" if len(literal) >= 8 else r"\b"
        text = re.sub(edge + re.escape(literal) + edge, REDACTED, text)
    return text


def errors_of(error: Exception) -> str:
    """Without the lines of the file, which may hold a credential that no parser could find."""
    if not isinstance(error, InvalidFile):
        return str(error)
    errors = [found for found in error.diagnostics if found.severity == "error"]
    lines = (
        f"{e.place}: error: {e.message}" + (f"\n  hint: {e.hint}" if e.hint else "") for e in errors
    )
    text = _QUOTED.sub(lambda quoted: f"`{masked(quoted[1])}`", "\n".join(lines))
    return without_literals(text, {found.place.source for found in errors})
