"""The keys of a tool binding."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from flowengine.spec.fields import Condition, Count, Duration, Model, Names, key
from flowengine.values import Json

_WHEN = "A condition on `args`. The call needs approval if it is true."


class Approval(Model):
    when: Condition = key(_WHEN, ...)


def _approval(value: Any) -> Any:
    if value == "required":
        return {"when": True}
    if isinstance(value, dict | None):
        return value
    raise ValueError('be `required`, or `{when: "{{ CONDITION }}"}`')


_CONDITIONAL = {
    "type": "object",
    "properties": {"when": {"type": "string", "description": _WHEN}},
    "required": ["when"],
    "additionalProperties": False,
}
_APPROVAL_SCHEMA = WithJsonSchema({"anyOf": [{"const": "required"}, _CONDITIONAL]})
OptionalApproval = Annotated[Approval | None, BeforeValidator(_approval), _APPROVAL_SCHEMA]
Argv = Annotated[list[str], Field(min_length=1)]
ExitCode = Annotated[int, Field(ge=0, le=255)]
Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]


class ToolSpec(Model):
    description: str | None = key("What the tool does and when to use it, for the model.")
    timeout: Duration = key("How long one call may take.", 120.0)
    max_result: Count = key("Maximum result characters for the model. The trace has all.", 100_000)
    idempotent: bool = key("A call is safe to run again, as after a crash.", False)
    concurrent: bool = key("Its calls may run in parallel with such calls of the same turn.", False)
    approval: OptionalApproval = key(
        "`required`, or `{when: CONDITION}`: a person approves each such call."
    )
    with_: Json = key("Arguments that are pinned, and hidden from the model.", {}, alias="with")


class PythonTool(ToolSpec):
    python: str = key("`FILE.py:FUNCTION` or `MODULE:FUNCTION`.", ...)


class FunctionTool(ToolSpec):
    function: Literal[True] = key("`true`: a Python program gives the function.", ...)


class CommandTool(ToolSpec):
    command: Argv = key("The program and its arguments. There is no shell.", ...)
    input_schema: Json | None = key("A JSON Schema for `args`, or `{file: PATH}`.")
    stdin: str | None = key("Text for the program's standard input.")
    env: dict[str, str] = key("Variables on top of a minimal environment.", {})
    cwd: str | None = key("Where it runs; by default in the caller's directory.")
    ok_exit_codes: list[ExitCode] = key(
        "Statuses besides 0 with which it may end, such as [1].", []
    )


class HttpRequest(Model):
    method: Method = key("The HTTP method.", "GET")
    url: str = key("The URL. `args` may fill its path, never its host.", ...)
    query: Json = key("Query parameters.", {})
    headers: dict[str, str] = key("Request headers.", {})
    json_: Any = key("The body, sent as JSON.", alias="json")


class HttpTool(ToolSpec):
    http: HttpRequest = key("An HTTP request.", ...)
    input_schema: Json | None = key("A JSON Schema for `args`, or `{file: PATH}`.")


class OAuth(Model):
    client_id: str | None = key("A client that you have registered; by default one is made.")
    client_secret: str | None = key("That client's secret, if it has one.")
    scopes: Names = key("The scopes to ask for; by default those that the server suggests.", [])


def _oauth(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if isinstance(value, dict):
        return value
    raise ValueError("be `true`, or hold `client_id`, `client_secret` and `scopes`")


OptionalOAuth = Annotated[
    OAuth | None, BeforeValidator(_oauth, json_schema_input_type=bool | OAuth)
]


class McpServer(Model):
    command: Argv | None = key("The server's program and arguments, for stdio.")
    env: dict[str, str] = key("Variables on top of a minimal environment.", {})
    cwd: str | None = key("Where the server runs; by default in the caller's directory.")
    url: str | None = key("The server's URL, for streamable HTTP.")
    headers: dict[str, str] = key("Request headers.", {})
    oauth: OptionalOAuth = key("`true`, or a client and scopes: sign in with `flow login`.")
    only: Names | None = key("The same as `only` beside `mcp`.")


class McpTool(ToolSpec):
    mcp: McpServer = key("An MCP server. Its tools are named `BINDING__TOOL`.", ...)
    only: Names | None = key("The server's tools to offer; by default all.")


class OpenApi(Model):
    spec: str = key("The path of an OpenAPI 3.0 or 3.1 document, in JSON or YAML.", ...)
    base_url: str | None = key("Where the API is; by default the document's first server.")
    headers: dict[str, str] = key("Request headers.", {})
    only: Names | None = key("The same as `only` beside `openapi`.")


class OpenApiTool(ToolSpec):
    openapi: OpenApi = key("An HTTP API. Its operations are named `BINDING__OPERATION`.", ...)
    only: Names | None = key("The operations to offer; by default all.")


class WorkflowTool(ToolSpec):
    workflow: str = key("The path of a workflow. Its inputs are the tool's arguments.", ...)


class ServerTool(ToolSpec):
    server: Json = key("A tool that the provider runs, such as `{type: web_search_20260318}`.", ...)


class Workspace(Model):
    path: str = key("The folder. No tool reaches outside it. Only --managed does without one.", "")
    write: bool = key("Offer `write` and `edit`, and let the shell change the folder.", False)
    shell: bool = key("Offer `shell`, which runs a command in the sandbox.", False)
    sandbox: Literal["bubblewrap", "none"] | Argv = key(
        "What confines the shell: `bubblewrap`, arguments to put in front, or `none`.", "bubblewrap"
    )
    network: bool = key("Let the shell reach the network.", False)
    mounts: Names = key("Further paths that the shell may read, such as a virtualenv.", [])
    env: dict[str, str] = key("The shell's variables, on top of a minimal environment.", {})
    only: Names | None = key("The same as `only` beside `workspace`.")

    @property
    def is_hosted(self) -> bool:
        return "path" not in self.model_fields_set


class WorkspaceTool(ToolSpec):
    workspace: Workspace = key("A folder. Its tools are named `BINDING__read` and so on.", ...)
    only: Names | None = key("The tools to offer, such as `[read, search]`; by default all.")


class Fetch(Model):
    hosts: Names = key("The hosts that may be read, such as `*.python.org`.", ...)


class FetchTool(ToolSpec):
    fetch: Fetch = key("Reads web pages, with GET alone.", ...)


class SkillsTool(ToolSpec):
    skills: str = key("The path of a folder of Agent Skills, which the model loads on demand.", ...)


class AgentTool(ToolSpec):
    agent: str = key("An entry of `agents`. It takes a `task`, in a conversation of its own.", ...)


#: The key that gives a binding its kind. `flowengine.bindings` has a module of each name.
TOOL_KINDS: dict[str, type[ToolSpec]] = {
    "python": PythonTool,
    "function": FunctionTool,
    "command": CommandTool,
    "http": HttpTool,
    "mcp": McpTool,
    "openapi": OpenApiTool,
    "workflow": WorkflowTool,
    "server": ServerTool,
    "workspace": WorkspaceTool,
    "fetch": FetchTool,
    "skills": SkillsTool,
    "agent": AgentTool,
}
