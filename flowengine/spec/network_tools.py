"""The keys of the bindings that reach a server."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from flowengine.spec.fields import Model, Names, key
from flowengine.spec.tools import Argv, ToolSpec
from flowengine.values import Json

Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]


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


class ServerTool(ToolSpec):
    server: Json = key("A tool that the provider runs, such as `{type: web_search_20260318}`.", ...)


class Fetch(Model):
    hosts: Names = key("The hosts that may be read, such as `*.python.org`.", ...)


class FetchTool(ToolSpec):
    fetch: Fetch = key("Reads web pages, with GET alone.", ...)
