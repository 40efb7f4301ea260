from typing import Any

import click

from flowengine.cli import options


@click.command("test")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.FILE)
@click.option("-k", "only", metavar="TEXT", default="", help="Only cases with this in their names.")
@click.option("--live", is_flag=True, help="Ask the model, in every case that has no script.")
@click.option("--repeat", type=click.IntRange(1, 1000), help="Run each live case this many times.")
@click.option(
    "--pass-rate",
    type=click.FloatRange(0, 1, min_open=True),
    help="The share of the repeats that must pass; by default all.",
)
@click.option("--record", is_flag=True, help="Ask the model, and write the recordings again.")
@options.model
@options.env_file
@click.option("--junit", metavar="FILE", type=options.FILE, help="Also write JUnit XML here.")
@options.as_json
def command(
    paths: tuple[str, ...],
    env_files: tuple[str, ...],
    junit: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Run the cases in *.test.yaml files.

    A PATH is a test file, a workflow, or a folder to search; by default the current one. Without
    --live or --record no model is asked, and a tool runs only where the test file says `real`.
    """
    from flowengine.cli.testing import run_tests
    from flowengine.testing.cases import Options

    if given["live"] and given["record"]:
        raise click.UsageError("Give --live or --record, not both.")
    if (given["repeat"] or given["pass_rate"]) and not given["live"]:
        raise click.UsageError("--repeat and --pass-rate go with --live.")
    if given["model"] and not (given["live"] or given["record"]):
        raise click.UsageError("--model goes with --live or --record; else no model is asked.")
    if junit and junit.lower().endswith((".yaml", ".yml")):
        hint = "Give it a name such as junit.xml."
        raise click.UsageError(f"--junit would overwrite {junit}. {hint}")
    options.load_env_files(env_files)
    run_tests(paths, Options(**{k: v for k, v in given.items() if v}), junit, as_json)
