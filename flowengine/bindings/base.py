"""The interface that every binding implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from flowengine.records import record
from flowengine.schemas import TimeSpelling, schema_errors
from flowengine.spec.diagnostics import Diagnostics
from flowengine.spec.nodes import YamlNode
from flowengine.spec.source import Files
from flowengine.templates import Template, Variables
from flowengine.values import Json

#: A Python parameter, and a name in a binding's templates: the same for every try of one call.
IDEMPOTENCY_KEY = "idempotency_key"
MAY_HAVE_HAPPENED = "Its effect may have happened, so check before you call it again."


@record(frozen=True)
class Definition:
    """One tool. The trace records it, so it holds JSON only, and no secret."""

    name: str  # as the model calls it
    description: str
    input_schema: Json  # with any pinned arguments; they are hidden from the model later
    output_schema: Json = field(default_factory=dict)
    details: Json = field(default_factory=dict)  # for the binding itself, such as the real name
    server: Json | None = None  # the whole definition of a tool that the provider runs

    only_reads: bool = False  # so it is idempotent, whatever the file says
    changes_files: bool = False  # so its calls keep their order, and a fork cannot bring it back
    #: A format string over the fields of its output, if a model gets that and no JSON.
    as_text: str | None = None

    @property
    def checked_schema(self) -> Json:
        """What arguments must fit. It may say more than an API takes in `input_schema`."""
        schema: Json = self.details.get("schema", self.input_schema)
        return schema


@record(frozen=True)
class ToolResult:
    output: Any  # a JSON value
    blocks: list[Json] | None = None  # image and document blocks


class ToolError(Exception):
    """The call failed. The message goes to the model, so it says what to fix."""


class ResultLost(ToolError):
    """The call was sent and its outcome is unknown, so a retry must not treat it as failed."""


@record(frozen=True)
class ToolContext:
    """What a binding may know of the run that uses it."""

    #: `inputs`, `env` and `secrets`; in a call also `args` and `idempotency_key`.
    variables: Variables
    directory: Path  # the caller's
    timeout: float  # the runtime enforces it by cancelling
    resources: "Resources"
    scrub: Callable[[str], str]  # the gate scrubs too, but cannot find half a secret
    run: str = ""
    at: str = ""  # of a call
    deps: object = None  # of the program


class Resources(dict[Any, Any]):
    """Servers and clients that outlive a call, by a key of the binding's choice.

    Each value's `aclose` is called when the run ends. The runs of a batch share them.
    """

    async def aclose(self) -> None:
        while self:
            await self.popitem()[1].aclose()


class BindContext(Protocol):
    """A binding's place in its file, and the compiler's services for checking it."""

    name: str
    node: YamlNode
    file: str
    files: Files
    problems: Diagnostics

    @property
    def workflow_file(self) -> str:
        """The workflow that has the binding, wherever that is written."""

    def template(self, text: str, node: YamlNode, args: Json | None = None) -> Template:
        """Check a template. With the schema of `args`, it may read them and `idempotency_key`."""

    def tree(self, value: Any, node: YamlNode, args: Json | None = None) -> Any:
        """The same for every string inside a value; render it with `render_tree`."""

    def schema(self, schema: Json, node: YamlNode) -> Json:
        """Check a JSON Schema that the author wrote. It comes back in draft 2020-12, or as `{}`."""


class Binding(ABC):
    #: None if only a server can tell.
    definitions: list[Definition] | None = None
    #: The working directory of its program, relative to the workflow file.
    cwd: Template | None = None
    #: Whether it is given the program's `deps`.
    takes_context = False
    #: What `format` admits for a time among its arguments.
    times: ClassVar[TimeSpelling] = "iso8601"

    async def prepare(self, context: ToolContext) -> None:  # noqa: B027
        """Raise ToolError now, before anything is paid for, if no call could work.

        In a sub-workflow, `inputs` is not known yet, and a template that reads it raises.
        """

    async def connect(self, context: ToolContext) -> list[Definition]:
        """The tools, in a stable order. Raises ToolError. It may be called more than once."""
        return self.definitions or []

    def accept(self, tool: Definition, arguments: Json) -> Json:
        """The arguments as templates see them in `args`, with defaults. Raises ToolError."""
        if found := schema_errors(arguments, tool.checked_schema, self.times):
            raise bad_arguments(tool, [str(mismatch) for mismatch in found])
        properties = tool.input_schema.get("properties", {}).items()
        defaults = {name: s["default"] for name, s in properties if has_default(s)}
        return defaults | arguments

    @abstractmethod
    async def call(self, tool: Definition, arguments: Json, context: ToolContext) -> ToolResult:
        """Run with arguments that `accept` took, as they were given. Raises ToolError.

        When it is cancelled, it ends whatever it started.
        """


def has_default(schema: Any) -> bool:
    return isinstance(schema, dict) and "default" in schema


def bad_arguments(tool: Definition, problems: list[str]) -> ToolError:
    listed = "; ".join(problems)
    return ToolError(f"The arguments do not fit `{tool.name}`: {listed}. Call it again.")
