"""The cases that a `flow test` runs, all checked before the first one does."""

from collections.abc import Sequence

from flowengine.errors import Invalid
from flowengine.testing.cases import Case, Options, find_test_files, read_cases
from flowengine.testing.reports import FileError
from flowengine.testing.trials import check_environment


def checked_cases(paths: Sequence[str], options: Options) -> tuple[list[Case], list[FileError]]:
    cases: list[Case] = []
    errors: list[FileError] = []
    try:
        for file in find_test_files(paths):
            try:
                for case in read_cases(file, options):
                    check_environment(case)
                    cases.append(case)
            except Invalid as error:
                errors.append((file, error))
        if not errors and (why := _nothing_to_do(cases, options)):
            raise Invalid(why)
    except Invalid as error:
        errors.append((" ".join(paths) or ".", error))
    return cases, errors


def _nothing_to_do(cases: list[Case], options: Options) -> str | None:
    modes = {case.mode for case in cases}
    if not cases:
        return f"No case has `{options.only}` in its name."
    if options.record and "record" not in modes:
        return "There is nothing to record. Give a case `recording: recordings/NAME.jsonl`."
    if options.live and "live" not in modes:
        return "Every case has a `script`, so --live would ask no model."
    if modes == {"skipped"}:
        return "No case has a `script` or a `recording`, so none can run. Add one, or pass --live."
    return None
