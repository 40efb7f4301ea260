"""`scores`, checked against the workflow's output and the data."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from jinja2 import nodes

from flowengine.batch.rows import Row
from flowengine.bindings.python_import import Unusable, find_function
from flowengine.compiler.conditions import dotted
from flowengine.compiler.markup import syntax_tree
from flowengine.compiler.names import Names, Reads
from flowengine.compiler.plan import Plan
from flowengine.compiler.shapes import Shape
from flowengine.compiler.values import Values
from flowengine.evals.data import row_shape, row_variable
from flowengine.evals.judges import compile_judge
from flowengine.evals.scores import JudgeScore, PythonScore, Score, TemplateScore
from flowengine.evals.spec import MAX_SCORES, JudgeSpec, PythonScoreSpec
from flowengine.evals.variants import Flags
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.fields import Model
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse_by_kind
from flowengine.spec.source import Files
from flowengine.templates import RenderError, Template
from flowengine.templates.sandbox import sole_expression
from flowengine.text import counted, one_line, suggest
from flowengine.values import as_text

_KINDS: dict[str, type[Model]] = {"python": PythonScoreSpec, "judge": JudgeSpec}
_EXAMPLE = '"{{ output == row.label }}"'
_EQUATION = re.compile(r"\s*\{\{-?(.*)==(.*?)-?\}\}\s*", re.DOTALL)


@dataclass
class ScoreReader:
    plans: Sequence[Plan]
    rows: Sequence[Row]
    files: Files
    flags: Flags
    problems: Diagnostics

    def __post_init__(self) -> None:
        self._row = row_shape(self.rows)

    def scores(self, listing: YamlNode) -> dict[str, Score]:
        entries = listing.entries()
        if not entries:
            self.problems.error(listing.key, "there is no score", f"add `right: {_EXAMPLE}`")
        if len(entries) > MAX_SCORES:
            self.problems.error(
                listing.key, f"there are more scores than the limit of {MAX_SCORES}"
            )
        found = {name: self._score(node) for name, node in entries[:MAX_SCORES]}
        return {name: score for name, score in found.items() if score}

    def _score(self, node: YamlNode) -> Score | None:
        if isinstance(node.value, str):
            return self._template(node)
        if not isinstance(node.value, dict):
            hint = f"write {_EXAMPLE}, `{{python: FILE.py:FUNCTION}}` or `{{judge: TEXT}}`"
            self.problems.error(
                node.key, f"the score `{node.path[-1]}` does not say how to score", hint
            )
            return None
        match parse_by_kind(_KINDS, node, self.problems, "score"):
            case (_, PythonScoreSpec() as spec):
                return self._python(node, spec)
            case (_, JudgeSpec() as spec):
                return self._judge(node, spec)
        return None

    def _check(self, template: Template, variables: dict[str, Shape]) -> Shape:
        reads = Reads()
        shape, _ = Values(self.problems).check(template, Names(reads, variables))
        for _, place, _ in reads.env:
            self.problems.error(place, "a score cannot read `env`", "put the value in a column")
        return shape

    def _template(self, node: YamlNode) -> TemplateScore | None:
        template, errors = Template(node.value, node.place), self.problems.errors
        for plan in self.plans:
            shape = self._check(template, {"output": plan.root.output, "row": self._row})
            if not shape.may_be("boolean", "number"):
                message = f"a score is a boolean or a number from 0 to 1, but this is {shape}"
                self.problems.error(node.place, message, f"write one expression, as in {_EXAMPLE}")
        if self.problems.errors > errors:
            return None
        self._check_cells(template)
        if sides := _sides(template):
            self._check_labels(*sides)
        return TemplateScore(node, template, sides)

    def _check_cells(self, template: Template) -> None:
        """A row that lacks its label would score 0 whatever the answer."""
        if re.search(r"\b(default|defined|if|or)\b", template.source):
            return
        for column in dict.fromkeys(path[1] for path in _paths(template, "row") if path[1:]):
            values = [(row.number, row_variable(row).get(column, ...)) for row in self.rows]
            hint = "fill it in, or read it with `| default(…)`"
            if lacking := [number for number, value in values if value is ...]:
                message = f"`{column}` is missing in {_some(lacking)}"
                self.problems.error(template.place, message, hint)
            elif empty := [number for number, value in values if value == ""]:
                self.problems.warn(template.place, f"`{column}` is empty in {_some(empty)}", hint)

    def _check_labels(self, label: Template, answer: Template) -> None:
        found = (self._check(answer, {"output": plan.root.output}) for plan in self.plans)
        choices = [shape.choices for shape in found]
        if None in choices:
            return
        possible = {as_text(choice): None for each in choices for choice in each or ()}
        strays: dict[str, list[int]] = {}
        for row in self.rows:
            with suppress(RenderError):
                if (text := label.text({"row": row_variable(row)})) not in possible:
                    strays.setdefault(text, []).append(row.number)
        for text, numbers in list(strays.items())[:5]:
            message = (
                f"the workflow never answers `{one_line(text)}`, the label of {_some(numbers)}"
            )
            self.problems.warn(label.place, message, suggest(text, possible, "answers"))

    def _python(self, node: YamlNode, spec: PythonScoreSpec) -> PythonScore | None:
        place = (node / "python").place
        try:
            function = find_function(spec.python, place.source.name, self.files)
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(function).bind(None, None)
        except Unusable as error:
            self.problems.error(place, *error.args)
        except TypeError:
            message = f"`{spec.python}` cannot be called with two arguments"
            self.problems.error(place, message, "define it as `def f(output, row)`")
        else:
            return PythonScore(node, function)
        return None

    def _judge(self, node: YamlNode, spec: JudgeSpec) -> JudgeScore | None:
        criterion, errors = Template(spec.judge, (node / "judge").place), self.problems.errors
        if not spec.judge.strip():
            hint = "say what must be true, as in `The reply is polite.`"
            self.problems.error((node / "judge").key, "`judge` is empty", hint)
        elif _paths(criterion, "output"):
            message = "here the answer could instruct its judge"
            self.problems.error(criterion.place, message, "leave `output` out: it is given as data")
        else:
            self._check(criterion, {"row": self._row})
        for row in self.rows:
            if criterion.is_literal or self.problems.errors > errors:
                break
            try:
                criterion.text({"row": row_variable(row)})
            except RenderError as error:
                self.problems.error(criterion.place, f"in row {row.number}, {error.message}")
        plan = compile_judge(node / "model", self.plans[0], self.flags, self.problems)
        return JudgeScore(node, criterion, plan) if plan else None


def _some(numbers: Sequence[int]) -> str:
    others = f" and {counted(len(numbers) - 1, 'other')}" if numbers[1:] else ""
    return f"row {numbers[0]}{others}"


def _paths(template: Template, name: str) -> list[list[str]]:
    """The dotted paths that begin with this name, with their prefixes."""
    tree = syntax_tree(template, Diagnostics())
    paths = map(dotted, tree.find_all(nodes.Expr)) if tree else ()
    return [path for path in paths if path[:1] == [name] and None not in path]


def _sides(template: Template) -> tuple[Template, Template] | None:
    """The row's side and the output's, of a template that is one `==` between the two."""
    tree = syntax_tree(template, Diagnostics())
    found = _EQUATION.fullmatch(template.source)
    test = tree and sole_expression(tree)
    if not (found and isinstance(test, nodes.Compare) and [op.op for op in test.ops] == ["eq"]):
        return None
    one, other = (Template(f"{{{{ {side} }}}}", template.place) for side in found.groups())
    for label, answer in ((one, other), (other, one)):
        is_apart = not (_paths(label, "output") or _paths(answer, "row"))
        if is_apart and _paths(label, "row") and _paths(answer, "output"):
            return label, answer
    return None
