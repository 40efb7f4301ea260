import click

from flowengine.cli import options


@click.command("graph")
@options.workflow_file
@click.option(
    "--format",
    "language",
    type=click.Choice(["mermaid", "dot"], case_sensitive=False),
    default="mermaid",
    show_default=True,
)
@options.overrides
def command(file: str, language: str, overrides: tuple[str, ...]) -> None:
    """Print a workflow's graph as Mermaid or DOT."""
    from flowengine.cli.running import reserve_stdout, write_result
    from flowengine.compiler.outline import outline
    from flowengine.compiler.workflows import compile_file
    from flowengine.views.diagram import dot, mermaid

    out = reserve_stdout()
    plan = compile_file(file, None, overrides)
    steps = [step for step in outline(plan) if step.file == plan.root.file]
    write_result(out, dot(steps) if language == "dot" else mermaid(steps))
