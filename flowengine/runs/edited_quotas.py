"""The quotas that a workflow file has gained or changed since a run recorded it.

A quota is a cap on all runs, so an edit must also reach a conversation that began months ago.
"""

from flowengine.compiler.plan import BUDGETS, Limit, Plan, Quota
from flowengine.compiler.quotas import by_value, longest_first
from flowengine.runtime.halts import failure
from flowengine.spec.diagnostics import Diagnostics, InvalidFile
from flowengine.spec.document import read_document
from flowengine.spec.nodes import YamlNode
from flowengine.spec.parse import parse
from flowengine.spec.quotas import QuotaSpec
from flowengine.spec.source import Files, Unreadable
from flowengine.templates import RenderError, Template, Variables


def todays_quotas(plan: Plan, variables: Variables, run: str) -> list[Quota]:
    """A recorded quota stays if the file has lost it, or cannot be read. Raises Halt."""
    root, quotas = plan.root, {quota.name: quota for quota in plan.root.quotas}
    if root.file in plan.files.edited_since_recorded():
        recorded = _written(plan.files, root.file)
        for name, node in _written(Files(plan.files.directory), root.file).items():
            if name in recorded and recorded[name].value == node.value:
                continue
            if quota := _quota(name, node, quotas.get(name)):
                _check_prices(quota, plan)
                quotas[name] = _chargeable(quota, variables, run)
    return longest_first(quotas.values())


def _check_prices(quota: Quota, plan: Plan) -> None:
    """A run keeps its recorded prices, and a call with no price would count as free."""
    for model in plan.models:
        if "cost_budget" in quota.limits and model.price is None:
            prices = f'prices={{"{model.name}": {{input: …, output: …}}}}'
            message = (
                f"the quota `{quota.name}` now has a `cost_budget`, and this run has no price for "
                f"`{model.name}`. Resume it with `--set '{prices}'`, in dollars per million tokens"
            )
            raise failure(message, "", model.place, external=True)


def _written(files: Files, name: str) -> dict[str, YamlNode]:
    try:
        parsed = read_document(files.read(name), Diagnostics())
    except (InvalidFile, Unreadable):
        return {}
    return dict((YamlNode.root(parsed) / "quotas").entries()) if parsed else {}


def _quota(name: str, node: YamlNode, before: Quota | None) -> Quota | None:
    """Its limits have no place, since the trace holds other text. One from --set stays."""
    if (spec := parse(QuotaSpec, node, Diagnostics())) is None:
        return None
    earlier, limits = before.limits if before else {}, {}
    for key in BUDGETS:
        then = earlier.get(key)
        if then and then.place and then.place.source.name == "--set":
            limits[key] = then
        elif (value := getattr(spec, key)) is not None:
            limits[key] = Limit(value, None, then.setting if then else "")
    by = Template(spec.by, (node / "by").place) if spec.by else None
    return Quota(name, spec.per, by, limits, node) if limits else None


def _chargeable(quota: Quota, variables: Variables, run: str) -> Quota:
    """A run that lacks what `by` reads has the quota to itself."""
    try:
        by_value(quota, variables)
    except RenderError:
        return quota._replace(by=Template(f"run {run}", quota.node.place))
    return quota
