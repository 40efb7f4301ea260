"""Which input a heading names, and which it may have been meant for."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import SequenceMatcher

_MIN_TYPO_RATIO = 0.8
_MAX_ABBREVIATION = 4
_WORD = re.compile(r"[^\W\d_]+|\d+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_GLUED_ON = re.compile(r"^(total|net|gross)|(total|eur|usd|gbp|chf)$")


def folded(heading: str) -> str:
    """`Home Town`, `home-town` and `HomeTown` all head the input `home_town`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", heading)).casefold()


def resembled(heading: str, names: Iterable[str]) -> list[str]:
    """The names that it is a typo of, or whose words include its own or are among them."""
    whole, words = folded(heading), _words(heading)
    if not words:
        return []
    return [
        name
        for name in names
        if _is_like(whole, folded(name))
        or _includes(words, _words(name))
        or _includes(_words(name), words)
    ]


def _words(heading: str) -> list[str]:
    spaced = _CAMEL_HUMP.sub(" ", unicodedata.normalize("NFKC", heading))
    return [folded(word) for word in _WORD.findall(spaced)]


def _includes(words: list[str], parts: list[str]) -> bool:
    return all(any(_is_like(word, part) for word in words) for part in parts)


def _is_like(one: str, other: str) -> bool:
    """`amounts`, `amout` and `amt` are like `amount`; `country` is another word than `count`."""
    short, long = sorted((one, other), key=len)
    if len(short) < 2:
        return short == long
    if long in (short, short + "s", short + "es", short[:-1] + "ies"):
        return True
    if _GLUED_ON.sub("", long) == short:
        return True
    if len(short) == 2 or short[0] != long[0]:
        return len(short) > 4 and long[1:] in (short, short[1:])
    if len(long) - len(short) <= 1:
        is_shuffled = sorted(short) == sorted(long)
        return is_shuffled or SequenceMatcher(None, short, long).ratio() >= _MIN_TYPO_RATIO
    if len(short) > _MAX_ABBREVIATION:
        return False
    if re.search("[aeiou]", short[1:]):
        return long.startswith(short) and len(long) >= len(short) + 3
    return set(short) <= set(long)
