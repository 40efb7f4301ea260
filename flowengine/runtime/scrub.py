"""Takes the values of secrets out of what tools and servers return."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any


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


class Scrubber:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._names = {
            text.encode(errors="replace").decode(): name
            for name, value in secrets.items()
            for text in (value, value.strip())
            if text
        }
        self._texts = sorted(self._names, key=len, reverse=True)
        # No encoder changes these, so text without any of them holds no secret.
        self._signs = [max(re.split("[^A-Za-z0-9]", text), key=len) for text in self._texts]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(f"({''.join(map(_any_spelling, t))})" for t in self._texts))

    def text(self, text: str) -> str:
        if not any(sign in text for sign in self._signs):
            return text
        names = [placeholder(self._names[secret]) for secret in self._texts]
        return self._pattern.sub(lambda found: names[(found.lastindex or 1) - 1], text)

    def value(self, value: Any) -> Any:
        if not self._names:
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.value(child) for child in value]
        if isinstance(value, str) or (type(value) is int and str(value) in self._names):
            return self.text(str(value))
        return value
