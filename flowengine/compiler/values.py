"""Checking the values that an author writes: templates, conditions, schemas and arguments."""

import re
from collections.abc import Iterator
from typing import Any

from flowengine.compiler import shapes
from flowengine.compiler.names import Names
from flowengine.compiler.plan import Condition
from flowengine.compiler.shapes import TEXT, Shape
from flowengine.schemas import misfits, schema_fault
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import Spot
from flowengine.templates import Template, render_tree, templates_in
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
    def __init__(self, faults: Diagnostics) -> None:
        self.faults = faults

    def check(self, template: Template, names: Names) -> tuple[Shape, frozenset[str]]:
        if template.is_literal:
            return TEXT, frozenset()
        from flowengine.compiler.references import Checker

        return Checker(template, self.faults).check(names)

    def template(self, text: str, spot: Spot, names: Names) -> Template:
        template = Template(text, spot.place)
        self.check(template, names)
        return template

    def tree(self, value: Any, spot: Spot, names: Names) -> tuple[Any, Shape]:
        """The value with a Template for each string that holds markup, and its shape."""
        if isinstance(value, dict):
            parts = {key: self.tree(child, spot / key, names) for key, child in value.items()}
            shape = shapes.object_of({key: part[1] for key, part in parts.items()})
            return {key: part[0] for key, part in parts.items()}, shape
        if isinstance(value, list):
            items = [self.tree(child, spot / at, names) for at, child in enumerate(value)]
            shape = shapes.list_of(shapes.union(item[1] for item in items), len(items))
            return [item[0] for item in items], shape
        if isinstance(value, str) and not (template := Template(value, spot.place)).is_literal:
            return template, self.check(template, names)[0]
        return value, shapes.literal(value)

    def warn_of_markup(self, spot: Spot, key: str) -> None:
        """For a key that takes no template."""
        for name in spot.node.children if spot.exists else ():
            self.warn_of_markup(spot / name, key)
        if isinstance(spot.value, str) and re.search(_REFERENCE, spot.value):
            message = f"`{key}` takes no template, so these braces stay as they are"
            self.faults.warn(spot.place.find(_REFERENCE), message, "write the value itself")

    def condition(self, spot: Spot, names: Names) -> tuple[Condition, frozenset[str]]:
        """The condition, and the steps that it guards."""
        if isinstance(spot.value, bool):
            return spot.value, frozenset()
        template = Template(as_text(spot.value), spot.place)
        shape, guarded = self.check(template, names)
        if template.is_literal:
            example = template.source if isinstance(spot.value, str) else "steps.NAME.output.ok"
            mend = f'write it as "{{{{ {example} }}}}"'
            self.faults.error(spot.place, "a condition must be a template or a boolean", mend)
        elif not shape.may_be("boolean"):
            mend = "compare inside one `{{ }}`, as in `| length > 0` or `== 'yes'`"
            self.faults.error(
                spot.place, f"a condition must be a boolean, but this is {shape}", mend
            )
        return template, guarded

    def schema(self, schema: Any, spot: Spot) -> Json:
        if not isinstance(schema, dict):
            kind = schema if schema in _TYPES else "string"
            self.faults.error(spot.place, "this must be a JSON Schema", f"write `{{type: {kind}}}`")
            return {}
        errors = self.faults.errors
        for part in _subschemas(spot):
            self._check_keywords(part)
        if self.faults.errors == errors and (fault := schema_fault(schema)):
            message = f"this is no valid JSON Schema: {fault.message}"
            mend = "a `$ref` must point inside this schema" if "$ref" in as_text(schema) else None
            self.faults.error(spot.down(fault.path).place, message, mend)
        return schema if self.faults.errors == errors else {}

    def _check_keywords(self, spot: Spot) -> None:
        # JSON Schema ignores what it does not know, so `{name: string}` would allow anything.
        fields = [
            key
            for key, value in spot.value.items()
            if key not in _KEYWORDS and not key.startswith(("x-", "$")) and _is_a_type(value)
        ]
        if fields and "properties" not in spot.value:
            mend = f"write `type: object`, and `properties: {{{fields[0]}: {{type: …}}}}`"
            self.faults.error((spot / fields[0]).key, "fields belong under `properties`", mend)
            return
        for key, value in spot.value.items():
            here = spot / key
            if key == "type" and isinstance(value, str) and value not in _TYPES:
                mend = suggest(_TYPE_FOR.get(value, value), _TYPES, "types")
                self.faults.error(here.place, f"unknown type `{value}`", mend)
            elif key == "required" and isinstance(value, bool):
                mend = "an input is required unless it has a `default`; an object lists its own"
                self.faults.error(here.key, "`required` must be a list of names", mend)
            elif key not in _KEYWORDS and (close := nearest(key, _KEYWORDS, cutoff=0.8)):
                message = f"JSON Schema has no keyword `{key}`, so it would be ignored"
                self.faults.error(here.key, message, f"did you mean `{close}`?")

    def arguments(
        self, spot: Spot, names: Names, schema: Json | None, owner: str, complete: bool = True
    ) -> Json:
        """A `with` mapping, held against the schema of what takes it, if that is known."""
        tree, given = self.tree(spot.value if isinstance(spot.value, dict) else {}, spot, names)
        if not schema:
            return dict(tree)
        wanted = shapes.shape_of(schema)
        unknown = [key for key in tree if wanted.field(key) is None]
        for key in tree:
            place = (spot / key).place
            if key in unknown:
                mend = suggest(key, wanted.fields, "arguments")
                self.faults.error((spot / key).key, f"`{owner}` takes no `{key}`", mend)
            elif found := shapes.mismatch(given.fields[key], wanted.fields.get(key, shapes.ANY)):
                self.faults.error(place, f"`{key}` does not fit `{owner}`: {found}")
            elif not any(templates_in(tree[key])):
                for misfit in misfits({key: render_tree(tree[key], {})}, schema):
                    if misfit.path:
                        message = f"`{key}` does not fit `{owner}`: {misfit.message}"
                        self.faults.error(spot.down(misfit.path).place, message)
        missing = [key for key in sorted(wanted.required) if key not in tree]
        if complete and (missing := [key for key in missing if not nearest(key, unknown)]):
            mend = f"add `with: {{{missing[0]}: …}}`"
            self.faults.error(spot.key, f"`{owner}` needs {listed(missing)}", mend)
        return dict(tree)


def _is_a_type(value: Any) -> bool:
    named = value.get("type") if isinstance(value, dict) else value
    return isinstance(named, str) and named in (*_TYPES, *_TYPE_FOR, "str", "int", "bool")


def _subschemas(spot: Spot) -> Iterator[Spot]:
    if isinstance(spot.value, dict):
        yield spot
        for key in spot.value:
            if key in _ONE_SCHEMA:
                yield from _subschemas(spot / key)
            elif key in _MANY_SCHEMAS:
                for name in (spot / key).node.children:
                    yield from _subschemas(spot / key / name)
