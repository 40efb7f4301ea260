"""Loads each `{file: PATH}` that stands where a JSON Schema is written."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flowengine.records import record
from flowengine.schema_drafts import Path, embedded, map_subschemas
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files, Unreadable

_MAX_NESTED_FILES = 16


@record(frozen=True)
class SchemaFiles:
    files: Files
    problems: Diagnostics
    #: The file in which the schema is written, after those that led to it.
    chain: tuple[str, ...]

    def loaded(self, node: YamlNode, check: Callable[[YamlNode], None] | None = None) -> Any:
        """The schema at `node`, with its files in place. `check` is given each file's content."""

        def load(part: Any, path: Path) -> Any:
            if not isinstance(part, dict):
                return part
            found = map_subschemas(part, lambda child, step: load(child, (*path, *step)))
            written = node.down(path) / "file"
            if not self._names_a_file(written, is_alone=len(part) == 1):
                return found
            del found["file"]
            if (content := self._content(written)) is None:
                return found
            if check:
                check(content)
            chain = (*self.chain, content.place.source.name)
            schema = replace(self, chain=chain).loaded(content, check)
            return (embedded(schema, path) if path else schema) | found

        return load(node.value, ())

    def _name(self, node: YamlNode) -> str:
        return self.files.beside(self.files.written_in(node.place, self.chain[-1]), str(node.value))

    def _names_a_file(self, node: YamlNode, is_alone: bool) -> bool:
        if not (node.exists and (is_alone or isinstance(node.value, str))):
            return False
        # A run that was recorded without the file never enforced it, and must go on as it began.
        name = self._name(node)
        return self.files.is_recorded(name) or not self.files.is_recorded(node.place.source.name)

    def _content(self, node: YamlNode) -> YamlNode | None:
        if not isinstance(node.value, str):
            hint = "write `{file: PATH}`; a field named `file` belongs under `properties`"
            self.problems.error(node.place, "`file` must be the path of a JSON Schema", hint)
            return None
        name = self._name(node)
        if name in self.chain or len(self.chain) > _MAX_NESTED_FILES:
            problem = "include each other in a cycle" if name in self.chain else "nest too deeply"
            message = f"schema files {problem}: {' -> '.join([*self.chain, name])}"
            self.problems.error(node.place, message, "use `$ref` within one file")
            return None
        try:
            source = self.files.read(name)
        except Unreadable as cause:
            hint = self.files.hint_for_missing(name) or "a path is relative to the file it is in"
            self.problems.error(node.place, f"cannot read `{name}`: {cause}", hint)
            return None
        if (parsed := read_document(source, self.problems)) is None:
            return None
        if not isinstance(parsed.value, dict):
            hint = "it must hold one mapping in JSON or YAML, such as `{type: object}`"
            self.problems.error(node.place, f"`{name}` holds no JSON Schema", hint)
            return None
        return YamlNode.root(parsed)
