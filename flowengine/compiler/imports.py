"""`import`: the definitions of library files, merged into the document that asks for them.

Each entry keeps its own places, so its errors have their lines and its paths their folder.
"""

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

from flowengine.records import record
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.fields import Model
from flowengine.spec.nodes import Parsed, YamlNode
from flowengine.spec.parse import keys_of, parse, parse_by_kind
from flowengine.spec.source import Files, Place, Source, Unreadable
from flowengine.spec.tools import TOOL_KINDS
from flowengine.spec.workflow import VERSION, AgentSpec
from flowengine.text import suggest
from flowengine.values import texts_in

MAX_NESTED_IMPORTS = 16
SECTIONS = ("tools", "agents", "models", "providers", "prices")
_NOUNS = {"prices": "price of"}
#: The keys that name an entry of each section.
_NAMING = {"tools": ("tools", "call"), "agents": ("agent", "start", "handoffs")}


class Name(NamedTuple):
    section: str
    name: str


@record()
class Library:
    entries: dict[Name, YamlNode] = field(default_factory=dict)
    #: Entries that came along because another needs them. No single agent is offered these.
    implied: set[Name] = field(default_factory=set)
    secrets: dict[str, Place] = field(default_factory=dict)
    files: dict[str, None] = field(default_factory=dict)


def _named_in(value: Any, key: str = "") -> Iterator[Name]:
    """All that this part of a file may refer to. A name too many does no harm."""
    if isinstance(value, dict):
        for inner, child in value.items():
            yield from _named_in(child, inner)
    elif key == "model":
        yield from _models_named(value)
    elif isinstance(value, list):
        for child in value:
            yield from _named_in(child, key)
    elif isinstance(value, str):
        for section in (section for section, keys in _NAMING.items() if key in keys):
            parts = value.split("__")
            yield from (Name(section, "__".join(parts[:n])) for n in range(len(parts), 0, -1))


def _models_named(value: Any) -> Iterator[Name]:
    for text in texts_in(value):
        provider, _, rest = text.partition("/")
        yield from (Name("models", text), Name("providers", provider))
        yield from (Name("prices", text), Name("prices", rest))


def _with_needs(names: Iterable[Name], entries: dict[Name, YamlNode]) -> dict[Name, None]:
    due, found = list(names), dict[Name, None]()
    while due:
        if (name := due.pop()) in entries and name not in found:
            found[name], value = None, entries[name].value
            due += _models_named(value) if name.section == "models" else _named_in(value)
    return found


def _entries_of(root: YamlNode) -> dict[Name, YamlNode]:
    return {Name(s, name): node for s in SECTIONS for name, node in (root / s).entries()}


def is_library(value: Any) -> bool:
    from flowengine.spec.library import LibrarySpec

    keys = {key for key in value if not key.startswith("x-")} if isinstance(value, dict) else set()
    return bool(keys) and keys <= keys_of(LibrarySpec).keys()


class Importer:
    def __init__(self, files: Files, problems: Diagnostics) -> None:
        self._files, self._problems = files, problems
        self._read: dict[str, Library | None] = {}

    def imported_by(self, root: YamlNode, chain: tuple[str, ...]) -> Library:
        """`chain` ends with the name of the file at `root`."""
        found, listing = Library(), root / "import"
        nodes = listing.children() if isinstance(listing.value, list) else [listing]
        for node in nodes if listing.value is not None else ():
            if library := self._one(node, chain):
                self._add(found, library)
        return found

    def _add(self, to: Library, more: Library) -> None:
        for name, node in more.entries.items():
            if name not in to.entries:
                to.entries[name] = node
                to.implied |= more.implied & {name}
            elif to.entries[name].key == node.key:  # It is the same entry, by another way.
                to.implied -= {name} - more.implied
            else:
                noun = _NOUNS.get(name.section, name.section[:-1])
                message = f"the {noun} `{name.name}` is also defined at {to.entries[name].key}"
                hint = "rename one of them, or import with `{file: PATH, only: [NAME]}`"
                self._problems.error(node.key, message, hint)
        to.secrets |= more.secrets
        to.files |= more.files

    def _one(self, node: YamlNode, chain: tuple[str, ...]) -> Library | None:
        path, only = node, None
        if not isinstance(node.value, str):
            if not isinstance(node.value, dict):
                hint = "write a path, or `{file: PATH, only: [NAME]}`"
                self._problems.error(node.place, "this names no file to import", hint)
                return None
            from flowengine.spec.library import ImportSpec

            if (spec := parse(ImportSpec, node, self._problems)) is None:
                return None
            path, only = node / "file", spec.only
        library = self._file(path, chain)
        if library is None or only is None:
            return library
        for at, wanted in enumerate(only):
            if all(name.name != wanted for name in library.entries):
                hint = suggest(wanted, {name.name: None for name in library.entries}, "names")
                place = (node / "only" / at).place
                self._problems.error(place, f"`{path.value}` defines no `{wanted}`", hint)
        named = {name for name in library.entries if name.name in only}
        kept = _with_needs(named, library.entries)
        entries = {name: entry for name, entry in library.entries.items() if name in kept}
        return Library(entries, kept.keys() - named, library.secrets, library.files)

    def _file(self, path: YamlNode, chain: tuple[str, ...]) -> Library | None:
        files, problems = self._files, self._problems
        name = files.name_of(files.beside(chain[-1], str(path.value)))
        if name in chain or len(chain) > MAX_NESTED_IMPORTS:
            problem = "import each other in a cycle" if name in chain else "nest too deeply"
            message = f"files {problem}: {' -> '.join([*chain, name])}"
            problems.error(path.place, message, "move what they share into a file of its own")
            return None
        if name not in self._read:
            try:
                source = files.read(name)
            except Unreadable as cause:
                hint = files.hint_for_missing(name) or "a path is relative to the file it is in"
                problems.error(path.place, f"cannot read `{name}`: {cause}", hint)
                return None
            self._read[name] = self.library(source, (*chain, name))
        return self._read[name]

    def library(self, source: Source, chain: tuple[str, ...]) -> Library | None:
        """Its keys are checked here. What they refer to is checked where a workflow uses them."""
        from flowengine.spec.library import LibrarySpec
        from flowengine.spec.providers import PriceSpec, ProviderSpec

        problems = self._problems
        if (parsed := read_document(source, problems)) is None:
            return None
        root, own = YamlNode.root(parsed), Library(files={source.name: None})
        if parsed.value is None:
            return own
        if (spec := parse(LibrarySpec, root, problems)) is None:
            return None
        if spec.version != VERSION:
            message = f"this file is in format version {spec.version}; this reads {VERSION}"
            problems.error((root / "version").place, message, "upgrade flowengine")
        own.entries = _entries_of(root)
        own.secrets = {name: (root / "secrets" / at).place for at, name in enumerate(spec.secrets)}
        models: dict[str, type[Model]] = {
            "agents": AgentSpec,
            "providers": ProviderSpec,
            "prices": PriceSpec,
        }
        for (section, _), node in own.entries.items():
            if section == "tools":
                parse_by_kind(TOOL_KINDS, node, problems, "tool")
            elif model := models.get(section):
                parse(model, node, problems)
        found = self.imported_by(root, chain)
        self._add(found, own)
        return found

    def merged(self, parsed: Parsed, file: str) -> tuple[Parsed, Library]:
        """A workflow's document with all that it imports."""
        root = YamlNode.root(parsed)
        library = self.imported_by(root, (file,))
        if not library.files:
            return parsed, library
        whole = Library(dict(library.entries))
        self._add(whole, Library(own := _entries_of(root)))
        return with_entries(parsed, whole.entries | own), library


def with_entries(parsed: Parsed, entries: dict[Name, YamlNode]) -> Parsed:
    """A copy whose sections hold exactly these."""
    copy = Parsed({}, parsed.place)
    for key, child in parsed.children.items():
        copy.put(key, child, parsed.key_places.get(key))
    for section in SECTIONS:
        before = parsed.children.get(section)
        nodes = {name: node for (of, name), node in entries.items() if of == section}
        if isinstance(before.value, dict | None) if before else nodes:
            place = before.place if before else next(iter(nodes.values())).key
            listing = Parsed({}, place)
            for name, node in nodes.items():
                listing.put(name, node.parsed, node.key)
            copy.put(section, listing, parsed.key_places.get(section, place))
    return copy


def without_unused(parsed: Parsed, library: Library) -> Parsed:
    """An imported tool or agent that nothing names is not bound, and so needs nothing."""
    entries = _entries_of(YamlNode.root(parsed))
    optional = {name for name in library.entries if name.section in _NAMING}
    if not optional:
        return parsed
    roots = [name for name in entries if name not in optional]
    roots += _named_in({key: value for key, value in parsed.value.items() if key not in SECTIONS})
    if not parsed.value.keys() & {"steps", "start"}:  # A single agent gets all tools.
        roots += [name for name in optional - library.implied if name.section == "tools"]
    used = _with_needs(roots, entries)
    return with_entries(parsed, {name: node for name, node in entries.items() if name in used})
