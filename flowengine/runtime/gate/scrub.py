"""Takes the values of secrets out of what tools and servers return."""

import json
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from flowengine.spec.credentials import obtained_secrets

_SHORTEST_UNIQUE = 16
#: Also after an escape, such as `%3D` or `\n`, whose last character is a letter or a digit.
_WORD_START = r"(?a:(?<!\w)|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt])|(?<=\\u[0-9A-Fa-f]{4}))"


def placeholder(name: str) -> str:
    return f"[secret {name}]"


def _any_spelling(character: str) -> str:
    """A pattern. Encoders differ in which characters they escape, and in the case of hex digits."""
    if character.isascii() and character.isalnum():
        return character
    units = character.encode("utf-16-be").hex(" ", 2).split()
    coded = (
        "".join(f"%{byte:02x}" for byte in character.encode()),
        "".join(rf"\\u{unit}" for unit in units),
    )
    short = {" ": "+", "/": r"\/", "'": r"\'"}.get(character, character)
    plain = {character, short, json.dumps(character)[1:-1], repr(character)[1:-1]}
    longest_first = sorted(plain, key=len, reverse=True)
    return f"(?:(?i:{'|'.join(coded)})|{'|'.join(map(re.escape, longest_first))})"


def _pattern_of(secret: str) -> str:
    """A short secret may be part of an ordinary word, and is found only as a whole one."""
    pattern = "".join(map(_any_spelling, secret))
    if len(secret) < _SHORTEST_UNIQUE:
        if re.match(r"\w", secret[0]):
            pattern = _WORD_START + pattern
        if re.match(r"\w", secret[-1]):
            pattern += r"(?a:(?!\w))"
    return pattern


class _Secrets:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.names = {
            text.encode(errors="replace").decode(): name
            for value, name in secrets.items()
            for text in (value, value.strip())
            if text
        }
        self._texts = sorted(self.names, key=len, reverse=True)
        # No encoder changes these, so text without any of them holds no secret.
        self._signs = [max(re.split("[^A-Za-z0-9]", text), key=len) for text in self._texts]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(f"({_pattern_of(text)})" for text in self._texts))

    def removed_from(self, text: str) -> str:
        if not any(sign in text for sign in self._signs):
            return text
        names = [placeholder(self.names[secret]) for secret in self._texts]
        return self._pattern.sub(lambda found: names[(found.lastindex or 1) - 1], text)


@lru_cache(maxsize=1)
def _obtained(named: tuple[tuple[str, str], ...]) -> _Secrets:
    return _Secrets(dict(named))


class Scrubber:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` gives each one's name, by its text. Those obtained later are scrubbed too."""
        self._given = _Secrets(secrets)

    def text(self, text: str) -> str:
        if obtained := obtained_secrets.named:
            text = _obtained(obtained).removed_from(text)
        return self._given.removed_from(text)

    def value(self, value: Any) -> Any:
        if not (self._given.names or obtained_secrets.named):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.value(child) for child in value]
        if isinstance(value, str) or (type(value) is int and str(value) in self._given.names):
            return self.text(str(value))
        return value
