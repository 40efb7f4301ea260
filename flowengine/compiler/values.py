"""Checking the values that an author writes: templates, conditions, schemas and arguments."""

import re
from collections.abc import Iterator
from typing import Any

from flowengine.compiler import shapes
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Condition
from flowengine.compiler.schema_files import SchemaFiles
from flowengine.compiler.shapes import TEXT, Shape
from flowengine.schemas import TimeSpelling, invalid_keyword, schema_errors
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.templates import Template, templates_in
from flowengine.text import listed, nearest, suggest
from flowengine.values import Json, as_text

_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_MANY_SCHEMAS = (
    "properties",
    "patternProperties",
    "$defs",
    "anyOf",
    "oneOf",
    "allOf",
    "prefixItems",
)
_KEYWORDS = (
    *_ONE_SCHEMA, *_MANY_SCHEMAS, "type", "description", "title", "default", "enum", "const",
    "required", "format", "pattern", "examples", "example", "definitions", "minimum", "maximum",
    "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems",
    "maxItems", "uniqueItems", "minProperties", "maxProperties", "propertyNames", "$ref",
    "minContains", "maxContains", "unevaluatedProperties", "unevaluatedItems", "additionalItems",
    "dependentRequired",
)  # fmt: skip
_REFERENCE = r"\{\{\s*((inputs|steps|env|secrets|args)\.\w+|item\b)"
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_TYPE_FOR = {
    "text": "string",
    "list": "array",
    "dict": "object",
    "float": "number",
    "map": "object",
}


class Values:
    def __init__(self, problems: Diagnostics, schema_files: SchemaFiles | None = None) -> None:
        self.problems, self._schema_files = problems, schema_files

    def check(self, template: Template, names: Names) -> tuple[Shape, frozenset[str]]:
        if template.is_literal:
            return TEXT, frozenset()
        from flowengine.compiler.references import Checker

        return Checker(template, self.problems).check(names)

    def template(self, text: str, node: YamlNode, names: Names) -> Template:
        template = Template(text, node.place)
        self.check(template, names)
        return template

    def tree(self, value: Any, node: YamlNode, names: Names) -> tuple[Any, Shape]:
        """The value with a Template for each string that holds markup, and its shape."""
        if isinstance(value, dict):
            parts = {key: self.tree(child, node / key, names) for key, child in value.items()}
            shape = shapes.object_of({key: part[1] for key, part in parts.items()})
            return {key: part[0] for key, part in parts.items()}, shape
        if isinstance(value, list):
            items = [self.tree(child, node / at, names) for at, child in enumerate(value)]
            shape = shapes.list_of(shapes.union(item[1] for item in items), len(items))
            return [item[0] for item in items], shape
        if isinstance(value, str) and not (template := Template(value, node.place)).is_literal:
            return template, self.check(template, names)[0]
        return value, shapes.literal(value)

    def warn_of_markup(self, node: YamlNode, key: str) -> None:
        """For a key that takes no template."""
        for child in node.children():
            self.warn_of_markup(child, key)
        if isinstance(node.value, str) and re.search(_REFERENCE, node.value):
            message = f"`{key}` takes no template, so these braces stay as they are"
            self.problems.warn(node.place.find(_REFERENCE), message, "write the value itself")

    def condition(self, node: YamlNode, names: Names) -> tuple[Condition, frozenset[str]]:
        """The condition, and the cases that it rules out when it is true."""
        if isinstance(node.value, bool):
            return node.value, frozenset()
        template = Template(as_text(node.value), node.place)
        shape, guarded = self.check(template, names)
        if template.is_literal:
            example = template.source if isinstance(node.value, str) else "steps.NAME.output.ok"
            hint = f'write it as "{{{{ {example} }}}}"'
            self.problems.error(node.place, "a condition must be a template or a boolean", hint)
        elif not shape.may_be("boolean"):
            hint = "compare inside one `{{ }}`, as in `| length > 0` or `== 'yes'`"
            message = f"a condition must be a boolean, but this is {shape}"
            self.problems.error(node.place, message, hint)
        return template, guarded

    def schema(self, schema: Any, node: YamlNode) -> Json:
        if not isinstance(schema, dict):
            example = f"{{type: {schema if schema in _TYPES else 'string'}}}"
            self.problems.error(node.place, "this must be a JSON Schema", f"write `{example}`")
            return {}
        errors = self.problems.errors
        self._check_schema(node)
        if self._schema_files and self.problems.errors == errors:
            schema = self._schema_files.loaded(node, self._check_file)
        if self.problems.errors == errors:
            self._check_validity(schema, node)
        return schema if self.problems.errors == errors else {}

    def _check_file(self, node: YamlNode) -> None:
        errors = self.problems.errors
        self._check_schema(node)
        if self.problems.errors == errors:
            self._check_validity(node.value, node)

    def _check_schema(self, node: YamlNode) -> None:
        for part in _subschemas(node):
            self._check_keywords(part)

    def _check_validity(self, schema: Json, node: YamlNode) -> None:
        if problem := invalid_keyword(schema):
            message = f"this is not a valid JSON Schema: {problem.message}"
            hint = "a `$ref` must point inside this schema" if "$ref" in as_text(schema) else None
            self.problems.error(node.down(problem.path).place, message, hint)

    def _check_keywords(self, node: YamlNode) -> None:
        # JSON Schema ignores what it does not know, so `{name: string}` would allow anything.
        fields = [
            key
            for key, value in node.value.items()
            if key not in _KEYWORDS and not key.startswith(("x-", "$")) and _is_a_type(value)
        ]
        if fields and "properties" not in node.value:
            hint = f"write `type: object`, and `properties: {{{fields[0]}: {{type: …}}}}`"
            self.problems.error((node / fields[0]).key, "fields belong under `properties`", hint)
            return
        for key, value in node.value.items():
            here = node / key
            if key == "type" and isinstance(value, str) and value not in _TYPES:
                hint = suggest(_TYPE_FOR.get(value, value), _TYPES, "types")
                self.problems.error(here.place, f"unknown type `{value}`", hint)
            elif key == "required" and isinstance(value, bool):
                hint = "an input is required unless it has a `default`; an object lists its own"
                self.problems.error(here.key, "`required` must be a list of names", hint)
            elif key not in (*_KEYWORDS, "file") and (close := nearest(key, _KEYWORDS, cutoff=0.8)):
                message = f"JSON Schema has no keyword `{key}`, so it would be ignored"
                self.problems.error(here.key, message, f"did you mean `{close}`?")

    def arguments(
        self,
        node: YamlNode,
        names: Names,
        schema: Json | None,
        owner: str,
        complete: bool = True,
        times: TimeSpelling = "rfc3339",
    ) -> Json:
        """A `with` mapping, checked against the schema of what takes it, if that is known."""
        tree, given = self.tree(node.value if isinstance(node.value, dict) else {}, node, names)
        if not schema:
            return dict(tree)
        wanted = shapes.shape_of(schema)
        unknown = [key for key in tree if wanted.field(key) is None]
        for key in tree:
            place = (node / key).place
            if key in unknown:
                hint = suggest(key, wanted.fields, "arguments")
                self.problems.error((node / key).key, f"`{owner}` takes no `{key}`", hint)
            elif found := shapes.mismatch(given.fields[key], wanted.fields.get(key, shapes.ANY)):
                self.problems.error(place, f"`{key}` does not fit `{owner}`: {found}")
            elif not any(templates_in(tree[key])):
                for mismatch in schema_errors({key: tree[key]}, schema, times):
                    if mismatch.path:
                        message = f"`{key}` does not fit `{owner}`: {mismatch.message}"
                        self.problems.error(node.down(mismatch.path).place, message)
        missing = [key for key in sorted(wanted.required - set(tree)) if not nearest(key, unknown)]
        if complete and missing:
            hint = f"add `with: {{{missing[0]}: …}}`"
            self.problems.error(node.key, f"`{owner}` needs {listed(missing)}", hint)
        return dict(tree)


def _is_a_type(value: Any) -> bool:
    named = value.get("type") if isinstance(value, dict) else value
    return isinstance(named, str) and named in (*_TYPES, *_TYPE_FOR, "str", "int", "bool")


def _subschemas(node: YamlNode) -> Iterator[YamlNode]:
    if isinstance(node.value, dict):
        yield node
        for key in node.value:
            if key in _ONE_SCHEMA:
                yield from _subschemas(node / key)
            elif key in _MANY_SCHEMAS:
                for child in (node / key).children():
                    yield from _subschemas(child)
