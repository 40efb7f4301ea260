import email
import json
import socket
import threading
from typing import Annotated
from urllib.parse import quote, unquote

import pytest
from support.standin import call, say, use
from support.tooling import SECRET, Site, agent, one_turn

SHOP = """
openapi: 3.0.3
servers:
  - url: http://127.0.0.1:{port}/v1/
    variables: {port: {default: "PORT"}}
x-text: &text {type: string}
paths:
  /shops/{shop}/orders/{id}:
    parameters:
      - {name: shop, in: path, required: true, schema: *text}
      - $ref: "#/components/parameters/Id"
    get:
      operationId: orders/get
      summary: Read an order.
      parameters:
        - {name: "tags[]", in: query, schema: {type: array, items: *text}}
        - {name: ids, in: query, explode: false, schema: {type: array}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: X-Trace, in: header, schema: {<<: *text, pattern: "(unclosed"}}
        - {name: X-Key, in: header, required: true, schema: *text}
        - {name: session, in: cookie, schema: *text}
    put:
      requestBody:
        content: {application/json: {schema: {properties: {id: {type: integer}}}}}
  /orders:
    post:
      operationId: create
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
  /login:
    post:
      operationId: login
      requestBody:
        content:
          application/x-www-form-urlencoded: {schema: {properties: {user: *text, more: {}}}}
  /photo:
    post:
      operationId: photo
      requestBody: {required: true, content: {image/png: {}}}
components:
  parameters:
    Id: {name: id, in: path, required: true, description: Its number., schema: *text}
  schemas:
    Order:
      allOf:
        - required: [made, count]
          properties:
            made: {type: string, readOnly: true}
            count: {type: integer, minimum: 0, exclusiveMinimum: true}
        - properties:
            note: {type: string, nullable: true, enum: [no, 2026-01-01]}
            parent: {nullable: true, allOf: [$ref: "#/components/schemas/Order"]}
"""
BOUND = (
    'shop: {openapi: {spec: shop.yml, headers: {X-Key: "{{ secrets.TOKEN }}"}}, with: {shop: s1}}'
)


@pytest.fixture
def site(flow):
    with Site() as server:
        flow.write(SHOP.replace("PORT", str(server.server_port)), "shop.yml")
        flow.env["TOKEN"] = SECRET
        yield server


def test_operations_become_plain_schemas(flow, site):
    flow.write(agent(BOUND, "secrets: [TOKEN]"))
    done = flow("tools", "w.yaml", "--json")
    assert "left out: `photo`" in done.stderr
    tools = {tool["name"]: tool["input_schema"] for tool in json.loads(done.stdout)}
    assert {name: list(schema["properties"]) for name, schema in tools.items()} == {
        "shop__orders_get": ["id", "tags__", "ids", "filter", "X-Trace", "session"],
        "shop__put_shops_shop_orders_id": ["id", "body"],
        "shop__create": ["count", "note", "parent"],
        "shop__login": ["user", "more"],
    }
    create = tools["shop__create"]
    assert create["required"] == ["count"] and list(create["$defs"]) == ["Order"]
    assert create["properties"]["count"] == {"type": "integer", "exclusiveMinimum": 0}
    assert create["properties"]["note"]["enum"] == ["no", "2026-01-01", None]
    assert tools["shop__orders_get"]["properties"]["X-Trace"] == {"type": "string"}


def test_each_argument_goes_where_the_document_says(flow, site):
    where = {"tags__": ["a&b", "c"], "ids": [1, 2], "filter": {"x": 1}, "X-Trace": "t"}
    order = {"count": 1, "note": None, "parent": {"count": 2, "parent": None}}
    found = one_turn(
        flow,
        agent(BOUND, "secrets: [TOKEN]"),
        use("shop__orders_get", id="a/b?", session="x; admin=1", shop="other", **where),
        use("shop__put_shops_shop_orders_id", id="7", body={"id": 8}),
        use("shop__create", **order),
        use("shop__login", user="a=b", more={"k": [1]}),
        use("shop__orders_get", id=".."),
        use("shop__orders_get", id="1", **{"X-Trace": "a\nb"}),
        use("shop__orders_get", id="1", **{"X-Key": "mine"}),
        use("shop__create", count=1, parent={"count": 0}),
    )
    assert [result.failed for result in found] == [False] * 4 + [True] * 4
    get, login, create, put = sorted(site.seen, key=lambda seen: (seen.method, seen.path))
    query = "tags%5B%5D=a%26b&tags%5B%5D=c&ids=1%2C2&filter%5Bx%5D=1"
    assert get.path == f"/v1/shops/s1/orders/a%2Fb%3F?{query}"
    headers = [get.headers[name] for name in ("x-key", "x-trace", "cookie")]
    assert headers == [SECRET, "t", "session=x%3B%20admin%3D1"]
    assert (put.path, put.body) == ("/v1/shops/s1/orders/7", b'{"id":8}')
    assert json.loads(create.body) == order
    assert login.body == b"user=a%3Db&more=%7B%22k%22%3A%5B1%5D%7D"


def test_the_trace_holds_the_chosen_tools_and_not_the_document(flow, site):
    flow.api.play(call(use("shop__create", count=1)), say("ok"))
    flow.run(agent("shop: {openapi: {spec: shop.yml}, only: create, approval: required}"), exit=4)
    flow("resume", "last", "--approve")
    assert b"/login" not in flow.stored()
    (flow.folder / "shop.yml").unlink()
    assert flow.json("replay", "last")["output"] == "ok"
    assert len(site.seen) == 1


def test_errors_are_found_before_a_run(flow, site):
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    files = {
        "old": "swagger: '2.0'",
        "torn": "openapi: 3.1.0\npaths: [",
        "laughs": f"a0: &a0 x\n{laughs}",
        "deep": "[" * 5000,
        "hostless": "openapi: 3.1.0\npaths: {/a: {get: {}}}",
        "split": "openapi: 3.1.0\npaths: {/a: {get: {parameters: [$ref: 'more.yml#/a']}}}",
        "circle": "openapi: 3.1.0\npaths: {/a: {$ref: '#/paths/~1a'}}",
    }
    for name, text in files.items():
        flow.write(text, f"{name}.yml")
    tools = "".join(f"{name}: {{openapi: {{spec: {name}.yml}}}}\n" for name in [*files, "shp"])
    tools += "a: {openapi: {spec: shop.yml}, only: [craete, photo]}\n"
    tools += "b: {openapi: {spec: shop.yml}, only: [create], with: {cuont: 1}}\n"
    message = flow.refuses(agent(tools))
    for part in (
        "Swagger 2.0",
        "line 2 is neither JSON nor YAML",
        "more values than the limit",
        "nested deeper than the limit",
        "which host serves",
        "in another file",
        "nothing but itself",
        "did you mean `shop.yml`?",
        "did you mean `create`?",
        "its body is image/png",
        "did you mean `count`?",
    ):
        assert part in message


@pytest.mark.slow
@pytest.mark.parametrize("head", ["", "# so it is no JSON\n"])
def test_a_document_of_megabytes_with_long_cycles(flow, site, head):
    count = 1500

    def reference(number):
        return {"$ref": f"#/components/schemas/S{number % count}"}

    fields = {f"f{n}": {"type": "string", "description": "word " * 20} for n in range(15)}
    schemas = {f"S{n}": {"properties": fields | {"next": reference(n + 1)}} for n in range(count)}
    paths = {
        f"/p{n}": {"post": {"requestBody": {"content": {"*/*": {"schema": reference(n)}}}}}
        for n in range(count)
    }
    document = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}
    assert flow.write(head + json.dumps(document, indent=1), "big.json").stat().st_size > 3e6
    bound = f"big: {{openapi: {{spec: big.json, base_url: '{site.url}'}}, only: [post_p7]}}"
    (result,) = one_turn(flow, agent(bound), use("big__post_p7", next={"next": {"f1": "x"}}))
    assert (result.text, site.seen[0].body) == ("fine", b'{"next":{"next":{"f1":"x"}}}')
    assert "under `only`" in flow.refuses(agent(bound.replace(", only: [post_p7]", "")))


@pytest.fixture
def fastapi_url(flow):
    import uvicorn
    from fastapi import FastAPI, Form, Header, HTTPException, Query, UploadFile
    from pydantic import BaseModel

    class Task(BaseModel):
        title: str
        hours: float | None = None
        parts: list["Task"] = []

    app, tasks = FastAPI(), []

    @app.post("/tasks", status_code=201, operation_id="add")
    def add(task: Task, x_user: Annotated[str, Header()]):
        """Add a task."""
        tasks.append(task)
        return {"number": len(tasks) - 1, "by": x_user}

    @app.get("/tasks/{number}")
    def read(number: int, fields: Annotated[list[str] | None, Query()] = None):
        if number >= len(tasks):
            raise HTTPException(404, "no such task")
        return tasks[number].model_dump(include=set(fields) if fields else None)

    @app.post("/notes", operation_id="note")
    def note(file: UploadFile, title: Annotated[str, Form()]):
        return f"{title}: {file.file.read().decode()}"

    flow.write(json.dumps(app.openapi()), "openapi.json")
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.mark.servers
def test_a_fastapi_app_through_its_own_document(flow, fastapi_url):
    result = flow.run(f"""
        tools:
          app: {{openapi: {{spec: openapi.json, base_url: "{fastapi_url}"}}}}
        steps:
          add:
            call: app__add
            with: {{title: Paint, parts: [{{title: Sand, hours: 1.5}}], x-user: me}}
          read:
            call: app__read_tasks__number__get
            with: {{number: "{{{{ steps.add.output.number }}}}", fields: [title, parts]}}
          gone: {{call: app__read_tasks__number__get, with: {{number: 9}}, on_error: continue}}
          note: {{call: app__note, with: {{title: T, file: héllo}}}}
        result:
          - "{{{{ [steps.add.output.by, steps.read.output, steps.note.output] }}}}"
          - "{{{{ steps.gone.error }}}}"
    """)
    outputs, error = result["output"]
    task = {"title": "Paint", "parts": [{"title": "Sand", "hours": 1.5, "parts": []}]}
    assert outputs == ["me", task, "T: héllo"]
    assert 'HTTP 404 Not Found: {"detail": "no such task"}' in error


def posted(flow, schema, arguments, path="/x", kind="application/json", keys="", **more):
    """The request for one operation, in a document that has a path in another file too."""
    with Site() as site:
        body = {"required": True, "content": {kind: {"schema": schema, **more}}}
        post = {"operationId": "op", "requestBody": body, "servers": [{"url": f"{site.url}/own"}]}
        paths = {path: {"post": post}, "/y": {"$ref": "y.yaml"}}
        flow.write(
            json.dumps({"openapi": "3.0.3", "servers": [{"url": site.url}], "paths": paths}),
            "s.json",
        )
        workflow = agent(f"a: {{openapi: {{spec: s.json}}{keys}}}")
        (result,) = one_turn(flow, workflow, use("a__op", **arguments))
    assert not result.failed, result.text
    return site.seen[0]


ORDER = {"properties": {"who": {"type": "string"}, "n": {}}, "required": ["who"]}


@pytest.mark.parametrize(
    ("path", "schema"),
    [("/{who}", ORDER), ("/x", ORDER | {"additionalProperties": True}), ("/x", {"oneOf": [ORDER]})],
)
def test_a_pin_holds_inside_a_whole_body(flow, path, schema):
    seen = posted(flow, schema, {"body": {"who": "other", "n": 1}}, path, keys=", with: {who: me}")
    assert json.loads(seen.body) == {"who": "me", "n": 1}
    assert seen.path == "/own" + path.replace("{who}", "me")
    assert "oneOf" in schema or "who" not in json.dumps(
        flow.api.requests[0]["tools"][0]["input_schema"]
    )


def deep_document(site):
    def body(schema, kind="application/json"):
        return {"requestBody": {"content": {kind: {"schema": schema}}}}

    def query(name, schema, **more):
        return {"name": name, "in": "query", "schema": schema, **more}

    text, line = {"type": "string"}, {"$ref": "#/components/schemas/Line"}
    gift = {"properties": {"to": text}, "required": ["to"], "additionalProperties": False}
    holder = {"properties": {"line": line}}
    operations = {
        "nested": body(
            {
                "properties": {
                    "lines": {"type": "array", "items": {"oneOf": [line, gift]}},
                    "unsent": line,
                    "free": {"type": "object"},
                    "note": text,
                }
            }
        ),
        "list": body({"type": "array", "items": {"allOf": [line]}}),
        "form": body(holder, "application/x-www-form-urlencoded"),
        "parts": body(holder, "multipart/form-data"),
        "text": body(holder, "text/plain"),
        "xml": body(holder, "application/xml"),
        "deep": {"parameters": [query("f", line, style="deepObject"), query("g[who]", text)]},
        "flat": {"parameters": [query("f", {"type": "object"})]},
        "plain": {"parameters": [query("q", text)]},
    }
    paths = {f"/{name}": {"post": {"operationId": name, **op}} for name, op in operations.items()}
    fields = {"who": text, "n": {"type": "integer"}, "next": line}
    schemas = {
        "Line": {"properties": fields, "required": ["who", "n"], "additionalProperties": False}
    }
    head = {"openapi": "3.1.0", "servers": [{"url": site.url}]}
    return json.dumps({**head, "paths": paths, "components": {"schemas": schemas}})


def test_a_pin_holds_at_every_depth(flow, site):
    flow.write(deep_document(site), "s.json")
    line = {"n": 1, "who": "you"}
    sent = [
        use(
            "a__nested",
            lines=[{"n": 1, "next": line}, {"to": "Al"}],
            free={"a": [{"who": 7}], "b.who": "you"},
            note='{"who": "you", "who": "me"}\n[ 1 ] etc',
        ),
        use("a__list", body=[{"n": 2}]),
        use("a__form", line=line),
        use("a__parts", line=line),
        use("a__text", body='{"line": {"n": 1}}'),
        use("a__deep", f={"n": 1}, g_who_="you"),
        use("a__flat", f={"who": "you"}),
        use("a__plain", q="who"),
    ]
    refused = [
        use("a__flat", f={"who[ne]": "me"}),
        use("a__xml", body="<line><who>you</who></line>"),
        use("a__plain", q='{"who": "you"}'),
    ]
    workflow = agent("a: {openapi: {spec: s.json}, with: {who: me}}")
    results = one_turn(flow, workflow, *sent, *refused)
    assert [result.text for result in results[: len(sent)]] == ["fine"] * len(sent)
    assert all("`who` cannot be chosen" in result.text for result in results[len(sent) :])
    assert "who" not in json.dumps(flow.api.requests[0]["tools"])
    bodies = {seen.path: seen.body for seen in site.seen}
    assert json.loads(bodies.pop("/nested")) == {
        "lines": [{"n": 1, "who": "me", "next": {"n": 1, "who": "me"}}, {"to": "Al"}],
        "free": {"a": [{"who": "me"}], "b.who": "me"},
        "note": '{"who":"me"}\n[ 1 ] etc',
    }
    assert b'{"n":1,"who":"me"}' in bodies.pop("/parts")
    assert bodies == {
        "/list": b'[{"n":2,"who":"me"}]',
        "/form": b"line=" + quote('{"n":1,"who":"me"}').encode(),
        "/text": b'{"line":{"n":1,"who":"me"}}',
        "/deep?f%5Bn%5D=1&f%5Bwho%5D=me&g%5Bwho%5D=me": b"",
        "/flat?who=me": b"",
        "/plain?q=who": b"",
    }


def test_an_approval_goes_by_the_pin_and_a_resume_sends_it(flow, site):
    flow.write(deep_document(site), "s.json")
    keys = """only: [form], with: {n: 99}, approval: {when: "{{ args.line.n > 50 }}"}"""
    flow.api.play(call(use("a__form", line={"n": 1, "who": "you"})), say("ok"))
    flow.run(agent(f"a: {{openapi: {{spec: s.json}}, {keys}}}"), exit=4)
    flow("resume", "last", "--approve")
    assert [unquote(seen.body) for seen in site.seen] == ['line={"n":99,"who":"you"}']


def test_a_forms_encoding_and_an_xml_body(flow):
    lists = {"properties": {name: {"type": "array"} for name in "abc"}}
    encoding = {"a": {"explode": False}, "b": {"style": "deepObject"}}
    form = "application/x-www-form-urlencoded"
    seen = posted(flow, lists, {name: [1, 2] for name in "abc"}, kind=form, encoding=encoding)
    assert seen.body == b"a=1%2C2&b%5B0%5D=1&b%5B1%5D=2&c=1&c=2"
    assert posted(flow, ORDER, {"body": "<a/>"}, kind="application/xml").body == b"<a/>"


def test_a_read_only_field_is_not_required_through_all_of(flow):
    pet = {"allOf": [{"properties": {"id": {"readOnly": True}}}, {"required": ["id"]}]}
    assert posted(flow, {"properties": {"pet": pet}}, {"pet": {}}).body == b'{"pet":{}}'


def write_document(flow, paths, version="3.1.0", **more):
    flow.write(json.dumps({"openapi": version, "paths": paths, **more}), "s.json")


def test_the_nearest_server_is_used_and_base_url_overrides_all(flow, site):
    def at(url, **variables):
        defaults = {name: {"default": value} for name, value in variables.items()}
        return {"servers": [{"url": url, "variables": defaults}]}

    with Site() as other:
        on_other = at("http://127.0.0.1:{port}/{v}", port=other.server_port, v="item")
        paths = {
            "/a": {"get": {"servers": []}},
            "/b": {**on_other, "get": {}, "put": at(f"{site.url}/own")},
            "/c": {**at("/v2"), "get": {}},
        }
        write_document(flow, paths, **at(f"{site.url}/v1"))
        keys = "spec: s.json, headers: {X-Key: k}"
        tools = f"a: {{openapi: {{{keys}}}}}\nb: {{openapi: {{{keys}, base_url: '{site.url}/x'}}}}"
        names = ("get_a", "get_b", "put_b", "get_c")
        one_turn(flow, agent(tools), *(use(f"{t}__{name}") for t in "ab" for name in names))
    assert [(seen.path, seen.headers.get("x-key")) for seen in other.seen] == [("/item/b", None)]
    assert {seen.headers["x-key"] for seen in site.seen} == {"k"}
    own, overridden = ["/v1/a", "/own/b", "/v2/c"], ["/x/a", "/x/b", "/x/b", "/x/c"]
    assert [seen.path for seen in site.seen] == own + overridden
    (warning,) = flow.json("validate", "w.yaml")["files"][0]["diagnostics"]
    assert f"not sent to `{other.url}`, the document's server for `get_b`" in warning["message"]

    write_document(flow, paths | {"/d": {"get": at("http://{tenant}.invalid")}})
    message = flow.refuses(agent("a: {openapi: {spec: s.json}}"))
    assert "which host serves `get_a`, `get_c`" in message and "`get_d`" in message
    flow.write(agent("a: {openapi: {spec: s.json}, only: [get_b]}"))
    flow("validate", "w.yaml")


def test_the_media_type_fits_the_body(flow, site):
    plain, patch = "application/json", "application/json-patch+json"
    merge, thing, steps = "application/merge-patch+json", {"type": "object"}, {"type": "array"}
    cases = [
        ("patch", {patch: thing, "application/x+json": thing, merge: thing}, {"n": 1}, merge),
        ("patch", {patch: steps, merge: thing}, {"n": None}, merge),
        ("post", {patch: thing, plain: thing}, {}, plain),
        ("post", {patch: steps, plain: steps}, [1], plain),
        ("patch", {plain: steps, patch: steps}, [{"op": "remove"}], patch),
        ("patch", {patch: steps}, [], patch),
        ("post", {"image/*": {}, "text/*": {}}, "words", "text/plain"),
    ]
    paths = {}
    for n, (method, offered, *_) in enumerate(cases):
        content = {kind: {"schema": schema} for kind, schema in offered.items()}
        paths[f"/{n}"] = {method: {"operationId": f"op{n}", "requestBody": {"content": content}}}
    write_document(flow, paths, servers=[{"url": site.url}])
    uses = [use(f"a__op{n}", body=case[2]) for n, case in enumerate(cases)]
    one_turn(flow, agent("a: {openapi: {spec: s.json}}"), *uses)
    assert [seen.headers["content-type"] for seen in site.seen] == [case[3] for case in cases]


def test_multipart_and_forms_follow_the_encoding(flow, site):
    text, binary = {"type": "string"}, {"type": "string", "format": "binary"}
    fields = {  # Each has a schema, an encoding and a value.
        "flag": ({"type": "boolean"}, {}, True),
        "meta": ({"type": "object"}, {}, {"a": 1}),
        "rows": ({"type": "array"}, {}, [{"a": 1}, "b"]),
        "docs": ({"type": "array", "items": binary}, {}, ["x", "y"]),
        "maybe": ({"anyOf": [binary, {"type": "null"}]}, {"contentType": "text/*, text/csv"}, "c"),
        "raw": ({}, {}, "r"),
        "quoted": (text, {"contentType": "application/json"}, "q"),
        "ids": ({"type": "array"}, {"explode": False, "contentType": "application/json"}, [1, 2]),
        "deep": ({"type": "object"}, {"style": "deepObject"}, {"k": "v"}),
    }
    properties, encoding, values = ({k: v[n] for k, v in fields.items()} for n in range(3))

    def operation(kind, **more):
        media = {"schema": {"properties": properties, **more}, "encoding": encoding}
        return {"post": {"requestBody": {"content": {kind: media}}}}

    paths = {
        "/parts": operation("multipart/form-data"),
        "/whole": operation("multipart/form-data", additionalProperties=True),
        "/form": operation("application/x-www-form-urlencoded"),
    }
    write_document(flow, paths, servers=[{"url": site.url}])
    uses = use("a__post_parts", **values), use("a__post_whole", body=values)
    one_turn(flow, agent("a: {openapi: {spec: s.json}}"), *uses, use("a__post_form", **values))
    octets = "application/octet-stream"
    expected = [
        ("flag", "true", "text/plain", None),
        ("meta", '{"a":1}', "application/json", None),
        ("rows", '{"a":1}', "application/json", None),
        ("rows", "b", "text/plain", None),
        ("docs", "x", octets, "docs"),
        ("docs", "y", octets, "docs"),
        ("maybe", "c", "text/csv", "maybe"),
        ("raw", "r", octets, "raw"),
        ("quoted", '"q"', "application/json", None),
        ("ids", "1,2", "text/plain", None),
        ("deep[k]", "v", "text/plain", None),
    ]
    parts, whole, form = site.seen
    for seen in (parts, whole):
        head = f"content-type: {seen.headers['content-type']}\r\n\r\n".encode()
        assert [
            (
                part.get_param("name", header="content-disposition"),
                part.get_payload(),
                part.get_content_type(),
                part.get_filename(),
            )
            for part in email.message_from_bytes(head + seen.body).get_payload()
        ] == expected
    assert unquote(form.body) == "&".join(f"{name}={value}" for name, value, *_ in expected)
