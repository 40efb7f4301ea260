import click

from flowengine.cli import options


@click.command("validate")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.FILE)
@options.model
@options.overrides
@options.as_json
def command(
    files: tuple[str, ...], model: str | None, overrides: tuple[str, ...], as_json: bool
) -> None:
    """Check workflows, with no key and no network.

    It ends with each one's worst case: the most model calls, tokens and dollars of a run.
    """
    from flowengine.cli.running import leave, reserve_stdout, say, write_result
    from flowengine.compiler.budgets import worst_case
    from flowengine.compiler.workflows import compile_file
    from flowengine.errors import Invalid
    from flowengine.spec.diagnostics import Faulty
    from flowengine.values import Json, as_text

    out = reserve_stdout()
    reports: list[Json] = []
    for file in files:
        report: Json = {"file": file, "valid": False, "diagnostics": [], "worst_case": None}
        reports.append(report)
        try:
            plan = compile_file(file, model, overrides)
        except Invalid as error:
            whole_file = {"severity": "error", "file": file, "line": 1, "column": 1}
            report["diagnostics"] = (
                [found.as_json() for found in error.diagnostics]
                if isinstance(error, Faulty)
                else [{**whole_file, "message": str(error), "mend": None}]
            )
            if not as_json:
                say(str(error))
            continue
        worst = worst_case(plan.root)
        report |= {"valid": True, "worst_case": worst.as_json()}
        report["diagnostics"] = [warning.as_json() for warning in plan.warnings]
        if not as_json:
            for warning in plan.warnings:
                say(f"{warning}\n")
            write_result(out, f"{file} is valid. Worst case: {worst}.")
    valid = all(report["valid"] for report in reports)
    if as_json:
        write_result(out, as_text({"valid": valid, "files": reports}))
    leave(0 if valid else 2)
