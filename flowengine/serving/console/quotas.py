"""What has been spent against each quota, with the values of its `by` together."""

from collections.abc import Sequence

from flowengine.compiler.plan import Plan
from flowengine.runs.budgets import quota_usage
from flowengine.trace.store import TraceStore
from flowengine.values import Json

_MAX_ROWS = 50  # of one quota
_ROWS_READ = 1000


def quotas_data(store: TraceStore, plans: Sequence[Plan], is_whole_store: bool) -> list[Json]:
    """It blocks, and raises Invalid. Workflows that give a quota one name share it."""
    groups: dict[tuple[str, str, str], Json] = {
        (quota.name, quota.per, key): {"limit": limit.value, "rows": {}}
        for plan in plans
        for quota in plan.root.quotas
        for key, limit in quota.limits.items()
    }
    rows = quota_usage(store, plans, _ROWS_READ) if groups else []
    if is_whole_store:
        rows += quota_usage(store, [], _ROWS_READ)
    for row in rows:
        unseen = {"limit": row["limit"], "rows": {}}
        group = groups.setdefault((row["quota"], row["per"], row["key"]), unseen)
        group["resets"] = row["resets_at"]
        group["rows"].setdefault(row["by"], {name: row[name] for name in ("by", "spent", "limit")})
    return [
        group
        | {"name": name, "per": per, "key": key}
        | {"rows": list(group["rows"].values())[:_MAX_ROWS]}
        for (name, per, key), group in sorted(groups.items())
    ]
