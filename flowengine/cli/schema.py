import click


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of workflow files, for editors."""
    import json

    from flowengine.spec.editor_schema import editor_schema

    click.echo(json.dumps(editor_schema(), indent=2, ensure_ascii=False))
