"""The `quotas` of a file, and the value of `by` that a run has in each."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from flowengine.compiler.names import Names
from flowengine.compiler.plan import BUDGETS, Limit, Quota, Workflow
from flowengine.compiler.unit import CompilationUnit
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.quotas import PERIODS, QuotaSpec
from flowengine.templates import RenderError, Template, Variables
from flowengine.values import as_text, int_if_whole, type_name


def compile_quotas(root: YamlNode, unit: CompilationUnit, names: Names) -> list[Quota]:
    names = replace(names, variables={"inputs": names.variables["inputs"]})
    found = [_quota(name, node, unit, names) for name, node in (root / "quotas").entries()]
    quotas = longest_first(filter(None, found))
    _check_overrides(root, unit.problems)
    if any("cost_budget" in quota.limits for quota in quotas):
        for node in _overridden(root / "prices"):
            message = "--set changes the prices at which this run counts against `quotas`"
            unit.problems.warn(node.key, message, "give only prices that you pay")
    return quotas


def longest_first(quotas: Iterable[Quota]) -> list[Quota]:
    """Of several that are full, the one with the longest period tells when there will be room."""
    return sorted(quotas, key=lambda quota: -PERIODS.index(quota.per))


def _quota(name: str, node: YamlNode, unit: CompilationUnit, names: Names) -> Quota | None:
    problems = unit.problems
    if not unit.is_root:
        message = f"the quota `{name}` is in a sub-workflow, and a quota covers whole runs"
        problems.error(node.key, message, "move it to the workflow that is run")
        return None
    errors = problems.errors
    if (spec := parse(QuotaSpec, node, problems)) is None:
        return None
    limits = {
        key: Limit(value, (node / key).key, unit.setting(node / key))
        for key in BUDGETS
        if (value := getattr(spec, key)) is not None
    }
    if not limits and problems.errors == errors:
        hint = "add `cost_budget` or `token_budget`"
        problems.error(node.key, f"the quota `{name}` limits nothing", hint)
    by = None
    if "by" in spec.model_fields_set:
        by = Template(spec.by or "", (node / "by").place if spec.by else (node / "by").key)
        shape, _ = unit.values.check(by, names)
        if by.is_literal:
            hint = 'write it as "{{ inputs.NAME }}", or leave `by` out for one quota over all runs'
            problems.error(by.place, "`by` must be a template, or all runs have one value", hint)
        elif not any(map(shape.may_be, ("string", "integer", "number"))):
            message = f"`by` must give text or a number, but this is {shape}"
            problems.error(by.place, message, "read an id, such as a customer's")
    return Quota(name, spec.per, by, limits, node)


def _overridden(node: YamlNode) -> Iterator[YamlNode]:
    if node.exists and node.key.source.name == "--set":
        yield node
    else:
        for child in node.children():
            yield from _overridden(child)


def _check_overrides(root: YamlNode, problems: Diagnostics) -> None:
    """A --set may add a quota or change an amount. Anything else would leave the count behind."""
    changed = list(_overridden(root / "quotas"))
    if not (changed and (parsed := read_document(root.place.source, Diagnostics()))):
        return
    for name, written in (YamlNode.root(parsed) / "quotas").entries():
        now = root / "quotas" / name
        place = next(_overridden(now), changed[0]).key
        amounts = [key for key in BUDGETS if (written / key).value is not None]
        lost = [key for key in amounts if (now / key).value is None]
        lost += [key for key in ("per", "by") if (written / key).value != (now / key).value]
        if lost:
            message = f"--set cannot remove the quota `{name}`, or change what it counts"
            problems.error(place, message, "set only its amount, or edit the file")
            continue
        for key in amounts:
            before, after = (written / key).value, (now / key).value
            if before != after:
                message = f"this run has `{key}: {after}` in the quota `{name}`, and not {before}"
                problems.warn(place, message, "what it spends counts for the other runs too")


def by_value(quota: Quota, variables: Variables) -> str | None:
    """Raises RenderError."""
    if quota.by is None:
        return None
    value = quota.by.value(variables)
    is_id = isinstance(value, str | int | float) and not isinstance(value, bool)
    if is_id and (text := as_text(int_if_whole(value)).strip()):
        return text
    found = "empty" if is_id or value is None else f"as {type_name(value)}"
    message = f"`by` of the quota `{quota.name}` came out {found}, so nobody can be charged"
    raise RenderError(quota.by.place, message)


def by_errors(root: Workflow, variables: Variables) -> Iterator[RenderError]:
    """Without `env`, as before a worker has the run, a `by` that reads it is left for later."""
    for quota in root.quotas:
        if "env" not in variables and quota.by and re.search(r"(?<!\.)\benv\b", quota.by.source):
            continue
        try:
            by_value(quota, variables)
        except RenderError as error:
            yield error


def check_by_values(root: Workflow, variables: Variables, problems: Diagnostics) -> None:
    for error in by_errors(root, variables):
        problems.error(error.place, error.message, "give what `by` reads a value")
