"""Takes the values of secrets out of what tools and servers return."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus


def placeholder(name: str) -> str:
    return f"[secret {name}]"


def _spellings(value: str) -> set[str]:
    value = value.encode(errors="replace").decode()
    in_urls = {quote(value), quote(value, safe=""), quote_plus(value)}
    in_urls |= {re.sub("%..", lambda found: found[0].lower(), text) for text in in_urls}
    in_json = {json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    in_json |= {text.replace("/", "\\/") for text in in_json}
    return {value, value.strip(), repr(value)[1:-1], *in_urls, *in_json} - {""}


class Scrubber:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._names = {text: name for name, value in secrets.items() for text in _spellings(value)}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def text(self, text: str) -> str:
        if not any(spelling in text for spelling in self._names):
            return text
        return self._pattern.sub(lambda found: placeholder(self._names[found[0]]), text)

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
