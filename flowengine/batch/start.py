"""One start of a batch: what it checks and reads, and what it writes when the rows have run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from flowengine.batch.identity import todays_version
from flowengine.batch.opening import open_record
from flowengine.batch.out import Out
from flowengine.batch.rows import Row, read_rows
from flowengine.batch.survey import IfChanged, Survey
from flowengine.batch.work import Batch
from flowengine.compiler.budgets import check_budgets
from flowengine.compiler.given_inputs import read_inputs
from flowengine.compiler.plan import Plan
from flowengine.errors import Invalid
from flowengine.spec.diagnostics import Diagnostics
from flowengine.trace.locate import default_store
from flowengine.values import texts_in

_MAX_PATH_LENGTH = 4096


@dataclass
class Options:
    rows: str
    out: str
    token_budget: int | None
    cost_budget: float | None
    retry_failed: bool
    if_changed: IfChanged
    pairs: tuple[str, ...]
    inputs_file: str | None
    env_files: tuple[str, ...]
    temporal: str | None
    provider_batch: bool


@contextmanager
def open_batch(plan: Plan, options: Options, warn: Callable[[str], None]) -> Iterator[Batch]:
    """Run its due rows inside the block; OUT is written on leaving. Raises Invalid or OSError."""
    limits = checked_limits(plan, options.token_budget, options.cost_budget, warn)
    if options.provider_batch:
        from flowengine.batch.provider_batches import check_plans

        check_plans([plan], options.temporal)
    declared = plan.root.inputs
    out = Out(options.out, _files_read(plan, options))
    shared = read_inputs(declared, options.pairs, options.inputs_file)
    rows, notes = read_rows(options.rows, declared, shared)
    if attached := [template for agent in plan.agents for template in agent.attach]:
        out.spare(_attached(plan, [] if all(t.is_literal for t in attached) else rows))
    for note in notes:
        warn(note)
    store = default_store()
    with out.claimed():
        in_out, today = out.results(), todays_version(plan, out.path, shared)
        record = open_record(store, out, plan.root.name, [r.run for r in in_out if r.run])
        batch = Batch(plan, record, rows, out)
        survey = Survey(plan, record, today, in_out, options.retry_failed, options.if_changed)
        batch.begin(survey, shared, limits, is_local=options.temporal is None)
        yield batch
        if batch.error and not batch.has_run:
            raise batch.error
        out.write(rows, batch.results)
        batch.end()


def checked_limits(
    plan: Plan, token_budget: int | None, cost_budget: float | None, warn: Callable[[str], None]
) -> dict[str, float]:
    given = {"token_budget": token_budget, "cost_budget": cost_budget}
    limits = {key: value for key, value in given.items() if value is not None}
    if not math.isfinite(cost_budget or 0):
        raise Invalid("--cost-budget must be a number of dollars, such as 2.50.")
    problems = Diagnostics()
    check_budgets(plan.root, problems, priced=True, around=frozenset(limits))
    problems.raise_errors()
    for warning in problems.sorted():
        if warning not in plan.warnings:
            warn(f"{warning}\n")
    return limits


def _files_read(plan: Plan, options: Options) -> list[str]:
    values = (pair.partition("=")[2] for pair in options.pairs)
    named = [value[1:] for value in values if value.startswith("@")]
    given = [options.rows, options.inputs_file or "", *options.env_files]
    return [*given, *plan.files.sources, *named]


def _attached(plan: Plan, rows: Sequence[Row]) -> Iterator[str]:
    """Whatever could be the path of an attachment, before any step has run."""
    defaults = [schema.get("default") for schema in plan.root.inputs.values()]
    given = set(texts_in([defaults, *(row.inputs for row in rows)]))
    paths = {text for text in given if len(text) <= _MAX_PATH_LENGTH}
    for agent in plan.agents:
        for template in agent.attach:
            names = [template.source] if template.is_literal else paths
            yield from (plan.files.beside(agent.file, name) for name in names)
    yield from paths
