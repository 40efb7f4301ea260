"""Tools over a small building code. The code is invented: it is sample data, and no law."""

import csv
import re
from pathlib import Path

from typing_extensions import TypedDict

_TABLE = Path(__file__).parent / "data" / "building_code.csv"
_MAX_RESULTS = 3
_COMMON_WORDS = frozenset(["and", "are", "for", "has", "have", "least", "shall", "the"])


class Section(TypedDict):
    section: str
    title: str
    text: str


def _sections() -> list[Section]:
    lines = _TABLE.read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return [Section(section=row["section"], title=row["title"], text=row["text"]) for row in rows]


def _words(text: str) -> set[str]:
    words = set(re.findall(r"[a-z]{3,}", text.casefold())) - _COMMON_WORDS
    return {word.removesuffix("s") for word in words}


def lookup_building_code(section: str) -> Section:
    """Get one section of the sample building code by its number.

    Args:
        section: The section's number, such as 2.1.
    """
    sections = {found["section"]: found for found in _sections()}
    if section.strip() not in sections:
        raise LookupError(f"the code has no section {section}; it has {', '.join(sections)}")
    return sections[section.strip()]


def search_building_code(query: str) -> list[Section]:
    """Find the sections of the sample building code on a subject, best first.

    Args:
        query: A few words, such as: roof snow load.
    """
    wanted = _words(query)

    def score(found: Section) -> int:
        return 2 * len(wanted & _words(found["title"])) + len(wanted & _words(found["text"]))

    return sorted(filter(score, _sections()), key=score, reverse=True)[:_MAX_RESULTS]
