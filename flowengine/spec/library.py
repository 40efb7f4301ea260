"""The keys of `import`, and of a file that is imported."""

from flowengine.spec.fields import (
    Imports,
    Model,
    Names,
    key,
)
from flowengine.spec.workflow import VERSION
from flowengine.values import Json


class ImportSpec(Model):
    file: str = key("The path of a library file.", ...)
    only: Names | None = key("The names to take, with what those need; by default all.")


class LibrarySpec(Model):
    version: int = key("The version of the file format.", VERSION)
    import_: Imports = key("Further library files.", alias="import")
    tools: Json = key("Name to binding.", {})
    agents: Json = key("Name to agent keys.", {})
    models: Json = key("Name to a model, or to a list of them.", {})
    providers: Json = key("Name to API endpoint.", {})
    prices: Json = key("Model to its prices.", {})
    secrets: Names = key("Environment variables that these read as `secrets.NAME`.", [])
