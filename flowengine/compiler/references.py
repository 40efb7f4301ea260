"""Follows every reference of a template through the schemas, and gives the template's shape."""

from collections.abc import Iterable

from jinja2 import nodes

from flowengine.compiler import shapes
from flowengine.compiler.conditions import constant_key, dotted, format_path, guarded_by
from flowengine.compiler.markup import locate, syntax_tree, word
from flowengine.compiler.names import Names
from flowengine.compiler.shapes import ANY, BOOLEAN, INTEGER, NUMBER, TEXT, Shape
from flowengine.compiler.signatures import argument_error
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.source import Place
from flowengine.templates import Template
from flowengine.templates.sandbox import ENVIRONMENT, TEXT_FILTERS, sole_expression
from flowengine.text import nearest, suggest

_RESULT_SHAPES = {
    **dict.fromkeys(["length", "count", "int", "wordcount"], INTEGER),
    **dict.fromkeys(["float", "round", "abs"], NUMBER),
    **dict.fromkeys(["string", "join", "tojson", "urlencode", *TEXT_FILTERS], TEXT),
    "lines": shapes.list_of(TEXT),
}
_FILTERS = [name for name in ENVIRONMENT.filters if not name.startswith("_")]
_SELECTS = ("select", "reject", "selectattr", "rejectattr")
_KEEPS_ITEMS = (*_SELECTS, "sort", "unique", "list", "reverse")
_PICKS_ITEM = ("first", "last", "min", "max")
_SCOPE_HINTS = {
    "item": "`item` exists in a step with `for_each`, but not in its `when`, which gates it whole",
    "index": "`index` exists in a step with `for_each`, but not in its `when`",
    "round": "`round` exists inside a group with `repeat`",
    "previous": "`previous` exists inside a group with `repeat`",
    "args": "`args` exists in a tool's request and in its `approval`",
    "steps": "steps cannot be read here; pass the value as an argument",
}
_MAY = {"skipped": "may be skipped", "failed": "may fail"}
_NAMESPACES = ("steps", "previous", "env", "secrets")


class Checker:
    def __init__(self, template: Template, problems: Diagnostics) -> None:
        self.template, self.problems = template, problems

    def check(self, names: Names) -> tuple[Shape, frozenset[str]]:
        """The template's shape, and the cases that it rules out as a condition that is true."""
        tree = syntax_tree(self.template, self.problems)
        if tree is None:
            return ANY, frozenset()
        if expression := sole_expression(tree):
            return self.shape(expression, names), guarded_by(expression, True)
        self.block(tree.body, names)
        return TEXT, frozenset()

    def locate(self, node: nodes.Node, pattern: str) -> Place:
        return locate(self.template, node.lineno or 1, pattern)

    def error(self, node: nodes.Node, name: object, message: str, hint: str | None) -> Shape:
        self.problems.error(self.locate(node, word(name)), message, hint)
        return ANY

    def check_arguments(self, node: nodes.Filter | nodes.Test | nodes.Call) -> None:
        if error := argument_error(node):
            self.error(node, error.word, error.message, error.hint)

    def block(self, body: list[nodes.Node], names: Names) -> Names:
        for node in body:
            names = self.statement(node, names)
        return names

    def statement(self, node: nodes.Node, names: Names) -> Names:
        match node:
            case nodes.Output():
                self.each(node.nodes, names)
            case nodes.If():
                outcomes, rest = [], names
                for branch in (node, *node.elif_):
                    self.shape(branch.test, rest)
                    inside = rest.guarding(guarded_by(branch.test, True))
                    outcomes.append(self.block(branch.body, inside).variables)
                    rest = rest.guarding(guarded_by(branch.test, False))
                outcomes.append(self.block(node.else_, rest).variables)
                assigned = {name for outcome in outcomes for name in outcome}
                merged = {n: shapes.union(o[n] for o in outcomes if n in o) for n in assigned}
                return names.with_variables(merged)
            case nodes.For():
                over = self.shape(node.iter, names)
                if not over.may_be("array", "object", "string"):
                    self.error(node, "for", f"this loops over {over}", "count with `range(…)`")
                inside = self.assign(node.target, over.item, names).with_variables({"loop": ANY})
                if node.test:
                    self.shape(node.test, inside)
                    inside = inside.guarding(guarded_by(node.test, True))
                self.block(node.body, inside)
                self.block(node.else_, names)
            case nodes.Assign():
                return self.assign(node.target, self.shape(node.node, names), names)
            case nodes.With():
                inside = names
                for target, value in zip(node.targets, node.values, strict=True):
                    inside = self.assign(target, self.shape(value, names), inside)
                self.block(node.body, inside)
            case nodes.AssignBlock():
                self.block(node.body, names)
                if node.filter:
                    self.shape(node.filter, names)
                return self.assign(node.target, ANY, names)
            case _:
                place = self.locate(node, r"\{%")
                self.problems.error(place, "this tag is not available", "use `if`, `for` and `set`")
        return names

    def assign(self, target: nodes.Node, shape: Shape, names: Names) -> Names:
        if isinstance(target, nodes.Name):
            return names.with_variables({target.name: shape})
        return names.with_variables({found.name: ANY for found in target.find_all(nodes.Name)})

    def shape(self, node: nodes.Node, names: Names, optional: bool = False) -> Shape:
        """`optional`: the value may be missing, as before `| default(…)`."""
        match node:
            case nodes.Const():
                return shapes.literal(node.value)
            case nodes.Name():
                return self.variable(node, names)
            case nodes.Getattr() | nodes.Getitem():
                return self.lookup(node, names, optional)
            case nodes.Filter():
                return self.filtered(node, names)
            case nodes.Test():
                if node.name not in ENVIRONMENT.tests:
                    hint = suggest(node.name, filter(str.isalpha, ENVIRONMENT.tests), "tests")
                    self.error(node, node.name, f"unknown test `{node.name}`", hint)
                self.shape(node.node, names, node.name in ("defined", "undefined"))
                self.each([*node.args, *node.kwargs], names)
                self.check_arguments(node)
                return BOOLEAN
            case nodes.CondExpr():
                self.shape(node.test, names)
                branches = [(node.expr1, True), (node.expr2, False)]
                return shapes.union(
                    self.shape(branch, names.guarding(guarded_by(node.test, outcome)), optional)
                    for branch, outcome in branches
                    if branch
                )
            case nodes.And() | nodes.Or():
                inside = names.guarding(guarded_by(node.left, isinstance(node, nodes.And)))
                return shapes.union([self.shape(node.left, names), self.shape(node.right, inside)])
            case nodes.Compare():
                return self.comparison(node, names)
            case nodes.BinExpr():
                return self.arithmetic(node, names)
            case nodes.List() | nodes.Tuple():
                return shapes.list_of(shapes.union(self.each(node.items, names)), len(node.items))
            case nodes.Call():
                return self.called(node, names)
        self.each(node.iter_child_nodes(), names)
        if isinstance(node, nodes.Dict):
            return shapes.object_of({}, ANY)
        known: dict[type, Shape] = {nodes.Not: BOOLEAN, nodes.Concat: TEXT}
        return known.get(type(node), ANY)

    def each(self, children: Iterable[nodes.Node], names: Names) -> list[Shape]:
        return [self.shape(child, names) for child in children]

    def variable(self, node: nodes.Name, names: Names, whole: bool = True) -> Shape:
        name = node.name
        if name in names.variables:
            if name == "inputs" and whole:
                names.reads.inputs.update(names.variables[name].fields)
            return names.variables[name]
        if name in _NAMESPACES and getattr(names, name, True) is not None:
            return self.error(node, name, f"`{name}` cannot be read whole", f"write `{name}.NAME`")
        if name == "secrets":
            hint = "read it inside `tools` or `providers`; a sub-workflow lists its own `secrets`"
            return self.error(node, name, "a secret here could reach a model or the trace", hint)
        hint = _SCOPE_HINTS.get(name, "")
        inputs = names.variables.get("inputs", ANY).fields
        for prefix, members in (("inputs", inputs), ("steps", names.steps or {})):
            if name in members:
                hint = f"write `{prefix}.{name}`"
        known = [*names.variables, *(["steps"] if names.steps else []), "env"]
        place = self.locate(node, r"(?<!\.)" + word(name))
        self.problems.error(place, f"unknown name `{name}`", hint or suggest(name, known, "names"))
        return ANY

    def lookup(self, node: nodes.Getattr | nodes.Getitem, names: Names, optional: bool) -> Shape:
        key, path = constant_key(node), dotted(node)
        is_own = bool(path) and path[0] in names.variables
        may_be_namespace = len(path) == 2 and isinstance(key, str) and not is_own
        if may_be_namespace and (found := self.in_namespace(node, path[0], key, names, optional)):
            return found
        if path[:1] == ["inputs"] and len(path) == 2 and isinstance(key, str):
            names.reads.inputs.add(key)
            base = self.variable(nodes.Name("inputs", "load", lineno=node.lineno), names, False)
        else:
            base = self.shape(node.node, names, optional)
        if len(path) == 3 and key == "output" and not optional:
            self.check_presence(node, path[0], path[1], names)
        if isinstance(node, nodes.Getitem) and not isinstance(key, str):
            self.shape(node.arg, names)
            if isinstance(node.arg, nodes.Slice):
                stop = node.arg.stop.value if isinstance(node.arg.stop, nodes.Const) else None
                return base._replace(max_items=stop) if isinstance(stop, int) and stop > 0 else base
            is_indexable = base.may_be("array", "string") or base.field(str(key))
            if isinstance(key, int) and not is_indexable:
                return self.error(node, key, f"this is {base}, not a list", None)
            return base.item if base.kinds == {"array"} else ANY
        owner = format_path(path[:-1]) or "this"
        if not optional and names.guarded.isdisjoint(
            [f"{owner}:null", f"{format_path(path)}:missing"]
        ):
            self.check_not_null(node, base, key, names, "add `| default(…)`, or test it first")
        return self.field(node, base, key, owner)

    def check_not_null(
        self, node: nodes.Node, base: Shape, key: str, names: Names, hint: str
    ) -> None:
        if base.null_if and base.null_if.guard not in names.guarded:
            message = f"if {base.null_if.how}, this reads `{key}` of null, and the step fails"
            self.problems.warn(self.locate(node, word(key)), message, hint)

    def field(self, node: nodes.Node, base: Shape, key: str, owner: str) -> Shape:
        if (found := base.field(key)) is not None:
            return found
        if owner == "inputs":
            hint = suggest(key, base.fields, "inputs")
            return self.error(node, key, f"unknown input `{key}`", hint)
        if base.may_be("object"):
            hint = suggest(key, base.fields, "fields")
            return self.error(node, key, f"`{owner}` has no field `{key}`", hint)
        if base.may_be("array"):
            hint = f"take one item with `[0]`, or all with `| map(attribute='{key}')`"
        else:
            hint = "give the step an `output` schema, or parse the text with `| from_json`"
        if key in ("length", "size", "count"):
            hint = "use `| length`"
        return self.error(node, key, f"`{owner}` is {base}, so it has no field `{key}`", hint)

    def in_namespace(
        self, node: nodes.Node, space: str, key: str, names: Names, optional: bool
    ) -> Shape | None:
        if space == "env":
            has_default = optional or f"env.{key}:missing" in names.guarded
            names.reads.env.append((key, self.locate(node, word(key)), has_default))
            return TEXT
        if space == "secrets" and names.secrets is not None:
            if key not in names.secrets:
                close = nearest(key, names.secrets)
                hint = f"did you mean `{close}`?" if close else f"add `secrets: [{key}]`"
                self.error(node, key, f"`{key}` is not listed under `secrets`", hint)
            return TEXT
        if (steps := names.steps_of(space)) is None:
            return None
        if key not in steps:
            return self.error(node, key, f"unknown step `{key}`", suggest(key, steps, "steps here"))
        if space == "previous" and not optional and "previous" not in names.guarded:
            hint = "add `| default(…)`, or test `round > 1` first"
            self.error(node, "previous", "`previous` is undefined in the first round", hint)
        return steps[key].shape

    def check_presence(self, node: nodes.Node, space: str, step: str, names: Names) -> None:
        facts = (names.steps_of(space) or {}).get(step)
        statuses = facts.empty_statuses if facts else ()
        if unguarded := [s for s in statuses if f"{space}.{step}:{s}" not in names.guarded]:
            test = f"{space}.{step}.status == 'completed'"
            if space == "previous":
                test = f"round > 1 and {test}"
            # `until` may end the loop in every round in which the step has no output.
            report = self.problems.warn if space == "previous" else self.problems.error
            guard = f"""when: "{{{{ {test} }}}}\""""
            message = f"`{step}` {_MAY[unguarded[0]]}, and then has no output"
            place = self.locate(node, word(step) + r"(?=\W+output)")
            report(place, message, f"add `| default(…)`, or `{guard}`")

    def filtered(self, node: nodes.Filter, names: Names) -> Shape:
        name = node.name
        given = self.shape(node.node, names, name in ("default", "d")) if node.node else ANY
        arguments = self.each([*node.args, *node.kwargs], names)
        if name not in _FILTERS:
            close = nearest(name, _FILTERS)
            hint = f"did you mean `{close}`?" if close else "use Jinja's, `lines` or `from_json`"
            return self.error(node, name, f"unknown filter `{name}`", hint)
        self.check_arguments(node)
        if name in ("default", "d"):
            return shapes.union([given, arguments[0] if node.args else TEXT])
        if name in ("length", "count") and not given.may_be("array", "string", "object"):
            return self.error(node, name, f"{given} has no length", None)
        attribute = self.attribute(node, given.item, names)
        if name == "map":
            return shapes.list_of(attribute, given.max_items)
        if name in _KEEPS_ITEMS and given.may_be("array") and given.kinds:
            item = given.item._replace(null_if=None) if name in _SELECTS else given.item
            return shapes.list_of(item, given.max_items)
        return given.item if name in _PICKS_ITEM else _RESULT_SHAPES.get(name, ANY)

    def attribute(self, node: nodes.Filter, item: Shape, names: Names) -> Shape:
        """Check the names that a filter takes as text, and give the field that it picks."""
        texts = [arg.value if isinstance(arg, nodes.Const) else None for arg in node.args]
        options = {str(option.key): getattr(option.value, "value", None) for option in node.kwargs}
        if node.name in ("selectattr", "rejectattr", "groupby") and texts:
            options["attribute"] = texts.pop(0)
        if node.name == "map" or node.name in _SELECTS:
            known = _FILTERS if node.name == "map" else ENVIRONMENT.tests
            if texts and isinstance(texts[0], str) and texts[0] not in known:
                hint = suggest(texts[0], filter(str.isalpha, known), "names")
                self.error(node, texts[0], f"`{node.name}` knows no `{texts[0]}`", hint)
        picked, paths = ANY, options.get("attribute")
        is_optional = "default" in options or texts[:1] in (["defined"], ["undefined"])
        if is_optional or not isinstance(paths, str):
            return ANY
        for path in paths.split(","):
            picked, first = item, path.split(".")[0]
            self.check_not_null(node, item, first, names, "drop the nulls with `| select`")
            for key in path.split("."):
                picked = ANY if key.isdigit() else self.field(node, picked, key, "an item")
        return picked

    def comparison(self, node: nodes.Compare, names: Names) -> Shape:
        left = self.shape(node.expr, names)
        for operand in node.ops:
            right, other = self.shape(operand.expr, names), operand.expr
            is_comparable = right.kinds in ({"null"}, set()) or left.may_be(*right.kinds)
            if operand.op not in ("in", "notin") and not is_comparable:
                hint = "convert one side with `| int`, `| float` or `| string`"
                place = self.locate(node, r"[<>=!]=|[<>]")
                self.problems.error(place, f"this compares {left} with {right}", hint)
            elif left.choices and (operand.op in ("eq", "ne") or isinstance(other, nodes.List)):
                for found in other.items if isinstance(other, nodes.List) else [other]:
                    text = found.value if isinstance(found, nodes.Const) else None
                    if isinstance(text, str) and text not in left.choices:
                        hint = suggest(text, map(str, left.choices), "values")
                        self.error(found, text, f"this is never `{text}`", hint)
            left = right
        return BOOLEAN

    def arithmetic(self, node: nodes.BinExpr, names: Names) -> Shape:
        left, right = self.shape(node.left, names), self.shape(node.right, names)
        if not (left.kinds and right.kinds):
            return ANY
        if node.operator in "+-/" and not left.may_be(*right.kinds):
            place = self.locate(node, "\\" + node.operator)
            hint = "join text with `~`, or convert one side with `| int`"
            self.problems.error(place, f"`{node.operator}` cannot take {left} and {right}", hint)
            return ANY
        if left.kinds == right.kinds == {"array"}:
            first, second = left.max_items, right.max_items
            max_items = None if first is None or second is None else first + second
            return shapes.union([left, right])._replace(max_items=max_items)
        if left.kinds | right.kinds <= {"integer", "number"}:
            return NUMBER
        return TEXT if left.kinds == {"string"} else ANY

    def called(self, node: nodes.Call, names: Names) -> Shape:
        self.each([*node.args, *node.kwargs], names)
        self.check_arguments(node)
        path = dotted(node.node)
        if path == ["range"]:
            ends = [end.value for end in node.args if isinstance(end, nodes.Const)]
            known = 0 < len(ends) == len(node.args) < 3 and all(type(end) is int for end in ends)
            return shapes.list_of(INTEGER, len(range(*ends)) if known else None)
        if path in (["namespace"], ["dict"]) or path[:1] == ["loop"]:
            return ANY
        if isinstance(node.node, nodes.Getattr):
            self.shape(node.node.node, names)
        name = getattr(node.node, "attr", None) or getattr(node.node, "name", "this")
        better = {"len": "length", "strip": "trim", "split": "lines", "get": "default"}
        close = better.get(name) or nearest(name, _FILTERS)
        hint = f"use the filter `| {close}`" if close else "use a filter, or a `call` step"
        return self.error(node, name, f"`{name}(…)`: templates call no functions or methods", hint)
