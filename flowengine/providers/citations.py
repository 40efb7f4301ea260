"""The sources that a reply cites, in one shape for every protocol."""

from collections.abc import Iterable
from typing import Any

from flowengine.trace.events import source_key
from flowengine.values import Json

#: Each of our fields, and the names under which servers give it.
_FIELDS = {
    "url": ("url", "source"),
    "title": ("title", "document_title", "filename"),
    "file_id": ("file_id",),
}


def sources(notes: Iterable[Any]) -> list[Json]:
    """Each once. `notes` are citations, annotations or bare URLs; any other note is left out."""
    found: dict[str, Json] = {}
    for note in notes:
        note = {"url": note} if isinstance(note, str) else note
        if not isinstance(note, dict):
            continue
        if isinstance(note.get("url_citation"), dict):  # as on Chat Completions
            note = note["url_citation"]
        source = {}
        for field, names in _FIELDS.items():
            for name in reversed(names):
                if note.get(name) and isinstance(note[name], str):
                    source[field] = note[name]
        if (
            "url" in source and "://" not in source["url"]
        ):  # A search result's `source` is any text.
            source.setdefault("title", source.pop("url"))
        if not source and isinstance(note.get("document_index"), int):
            source["title"] = f"document {note['document_index'] + 1}"
        if source:
            found[source_key(source)] = source | found.get(source_key(source), {})
    return list(found.values())
