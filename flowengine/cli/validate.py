import os
from functools import partial

import click

from flowengine.cli import options


def _files_at(path: str) -> list[str]:
    """A folder that holds nothing to check is given back as it is."""
    if not os.path.isdir(path):
        return [path]
    from flowengine.compiler.workflows import is_eval_file, is_test_file
    from flowengine.spec.folders import may_be_workflow, yaml_files

    kinds = (is_test_file, is_eval_file, may_be_workflow)
    found = [file for file in yaml_files(path) if any(is_kind(file) for is_kind in kinds)]
    return [os.path.normpath(file) for file in found] or [path]


@click.command("validate")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.FILE)
@click.option("--connect", is_flag=True, help="Also start or reach each MCP server.")
@click.option("--managed", is_flag=True, help="Also check what `flow run --managed` needs.")
@options.input_pairs
@options.env_file
@options.model
@options.overrides
@options.as_json
def command(
    paths: tuple[str, ...],
    connect: bool,
    managed: bool,
    pairs: tuple[str, ...],
    env_files: tuple[str, ...],
    model: str | None,
    overrides: tuple[str, ...],
    as_json: bool,
) -> None:
    """Check workflows, test files and eval files, with no key and no network.

    A folder stands for those in it, at any depth.
    It ends with each workflow's worst case: the most model calls, tokens and dollars of a run.
    Inputs and the environment matter only to --connect, and inputs to an eval file.
    """
    from flowengine.compiler.workflows import is_eval_file

    if pairs and not (connect or any(map(is_eval_file, paths))):
        raise click.UsageError("-i gives an input to an MCP server's settings. Add --connect.")
    from flowengine.cli.running import exit_with, reserve_stdout, say, write_result
    from flowengine.compiler.budgets import worst_case
    from flowengine.compiler.workflows import check_library, compile_file, is_test_file
    from flowengine.errors import Invalid
    from flowengine.spec.diagnostics import Diagnostics, InvalidFile
    from flowengine.text import counted
    from flowengine.values import Json, as_text

    out = reserve_stdout()
    options.load_env_files(env_files)
    reports: list[Json] = []
    # A sub-workflow may be valid only with what it inherits, such as its model.
    users: dict[str, str] = {}
    invalid_alone: list[tuple[Json, Invalid]] = []
    for file in dict.fromkeys(file for path in paths for file in _files_at(path)):
        report: Json = {"file": file, "valid": False, "diagnostics": [], "worst_case": None}
        reports.append(report)
        try:
            if os.path.isdir(file):
                raise Invalid(
                    f"There is no workflow or test file in {file}. A workflow is a .yaml or .yml "
                    "file with `prompt` or `steps`; `flow init` writes a starter."
                )
            if is_test_file(file):
                from flowengine.testing.cases import read_cases

                cases, report["valid"] = counted(len(read_cases(file)), "case"), True
                if not as_json:
                    write_result(out, f"{file} is valid: {cases}.")
                continue
            if is_eval_file(file):
                from flowengine.evals.reading import Flags, read_evaluation

                found = read_evaluation(file, Flags(model, overrides, pairs))
                report |= {"valid": True, "diagnostics": [w.as_json() for w in found.warnings]}
                if not as_json:
                    for note in (*found.warnings, *found.notes):
                        say(f"{note}\n")
                    write_result(out, f"{file} is valid: {found.size}.")
                continue
            if model is None and not overrides and check_library(file):
                report["valid"] = True
                if not as_json:
                    write_result(out, f"{file} is valid as a library, for a workflow to import.")
                continue
            if managed:
                from flowengine.runs.managed.checks import compile_managed
            plan = (compile_managed if managed else compile_file)(file, model, overrides)
            problems, reached = Diagnostics(), []
            if connect:
                from flowengine.cli.connecting import with_connections
                from flowengine.runs.toolbox import check_servers

                servers = with_connections(partial(check_servers, plan, pairs, problems))
                reached = [f"`{name}` gives {counted(n, 'tool')}." for name, n in servers]
            warnings = [*plan.warnings, *problems.sorted()]
            if problems.errors:
                raise InvalidFile(warnings)
        except Invalid as error:
            from flowengine.testing.reports import diagnostics_json

            report["diagnostics"] = diagnostics_json(file, error)
            if file not in paths:
                invalid_alone.append((report, error))
            elif not as_json:
                say(str(error))
            continue
        parts = [name for workflow in plan.workflows for name in (workflow.file, *workflow.imports)]
        users |= {os.path.abspath(name): file for name in parts}
        worst = worst_case(plan.root)
        report |= {"valid": True, "worst_case": worst.as_json()}
        report["diagnostics"] = [warning.as_json() for warning in warnings]
        if not as_json:
            for warning in warnings:
                say(f"{warning}\n")
            write_result(out, " ".join([f"{file} is valid.", *reached, f"Worst case: {worst}."]))
    for report, problem in invalid_alone:
        if user := users.get(os.path.abspath(report["file"])):
            report |= {"valid": True, "diagnostics": []}
            if not as_json:
                write_result(out, f"{report['file']} is valid as a part of {user}.")
        elif not as_json:
            say(str(problem))
    valid = all(report["valid"] for report in reports)
    if as_json:
        write_result(out, as_text({"valid": valid, "files": reports}))
    exit_with(0 if valid else 2)
