import base64
import itertools
import json
import random
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from support.mcp_plain_server import PNG
from support.standin import call, say, use
from support.tooling import SECRET, TEXT, Site, agent, last_results, one_turn


@pytest.fixture
def site():
    with Site() as server:
        yield server


def tool(name, request, schema=TEXT, more=""):
    about = f"description: A request for this test., input_schema: {schema}"
    return f"{name}: {{{about}, http: {json.dumps(request)}{more}}}\n"


def test_any_text_stays_one_value_or_is_refused(flow, site):
    chance = random.Random(5)
    bits = ["a", "/", "..", ".", "%2e", "%", "?", "#", "&", "=", "@", ":", "\\", " ", "é", ";", "+"]
    texts = list({"".join(chance.choices(bits, k=chance.randint(1, 5))) for _ in range(60)})
    request = {
        "method": "put",
        "url": site.url + "/v1/{{ args.text }}/x?a={{ args.text }}",
        "query": {"b": "{{ args.text }}"},
        "json": {"text": "{{ args.text }}"},
    }
    found = one_turn(flow, agent(tool("t", request)), *(use("t", text=text) for text in texts))
    sent = {text for text, result in zip(texts, found, strict=True) if not result.failed}
    assert len(sent) > 40 and all("Nothing was done" in r.text for r in found if r.failed)
    assert {json.loads(seen.body)["text"] for seen in site.seen} == sent
    for seen in site.seen:
        url, text = urlsplit(seen.path), json.loads(seen.body)["text"]
        assert [unquote(part) for part in url.path.split("/")] == ["", "v1", text, "x"]
        assert parse_qs(url.query) == {"a": [text], "b": [text]}


def test_no_argument_climbs_a_path_or_adds_a_header(flow, site):
    tools = (
        tool("one", {"url": site.url + "/orders/{{ args.text }}"})
        + tool("deep", {"url": site.url + "/files/{{ args.text | urlencode }}"})
        + tool("set", {"url": site.url + "/o/{% set id = args.text %}{{ id }}"})
        + tool("header", {"url": site.url, "headers": {"X-Note": "{{ args.text }}"}})
    )
    climbs = ["..", ".", "", "%2e%2E", "%252e%252e", "../admin", "..\\admin", "a/../..", "..;x"]
    uses = [use(name, text=text) for name in ("one", "deep", "set") for text in climbs]
    uses.append(use("header", text="a\r\nX-Admin: 1"))
    *refused, _, _ = one_turn(
        flow, agent(tools), *uses, use("deep", text="a b/c?.md"), use("set", text="a/b")
    )
    assert all(result.failed and "Nothing was" in result.text for result in refused)
    assert sorted(seen.path for seen in site.seen) == ["/files/a%20b/c%3F.md", "/o/a%2Fb"]


def test_arguments_cannot_choose_the_host(flow):
    urls = [
        "{{ args.text }}",
        "http://{{ args.text }}/x",
        "http://127.0.0.1{{ args.text }}",
        "http://127.0.0.1:{{ args.text }}/",
        "{{ env.BASE }}{{ args.text }}",
        "{{ env.SCHEME }}://{{ args.text }}/",
        "{% set h = args.text %}http://{{ h }}/",
    ]
    tools = "".join(tool(f"t{at}", {"url": url}) for at, url in enumerate(urls))
    tools += tool("host", {"url": "http://127.0.0.1/", "headers": {"Host": "{{ args.text }}"}})
    tools += tool("file", {"url": "file:///x"})
    message = flow.refuses(agent(tools))
    assert message.count("error: `args` cannot choose the host") == len(urls)
    assert "cannot fill `Host`" in message and "not an HTTP URL" in message


def test_types_are_kept_and_absent_arguments_are_left_out(flow, site):
    flow.env |= {"BASE": f"{site.url}/api/", "TOKEN": SECRET}
    schema = "{properties: {n: {type: [integer, 'null']}, tags: {type: array}, on: {}}}"
    fields = {name: f"{{{{ args.{name} }}}}" for name in ("n", "tags", "on")}
    request = {
        "method": "POST",
        "url": "{{ env.BASE }}/{{ inputs.shop }}?key={{ secrets.TOKEN }}",
        "query": fields,
        "headers": {"X-N": "n={{ args.n }}", "Idempotency-Key": "{{ idempotency_key }}"},
        "json": {"inner": fields, "fixed": 1},
    }
    flow.api.play(call(use("t", n=2, tags=["a", "b"], on=True)), call(use("t", n=None)), say("ok"))
    head = "secrets: [TOKEN]\ninputs: {shop: {default: a/b}}"
    flow.run(agent(tool("t", request, schema), head))
    full, bare = site.seen
    start = "/api/a%2Fb?key=tok-9f8e%2F7d6c%2B5b4a"
    assert (full.path, bare.path) == (f"{start}&n=2&tags=a&tags=b&on=true", start)
    assert json.loads(full.body) == {"inner": {"n": 2, "tags": ["a", "b"], "on": True}, "fixed": 1}
    assert json.loads(bare.body) == {"inner": {"n": None}, "fixed": 1}
    assert (full.headers["x-n"], bare.headers["x-n"]) == ("n=2", None)
    assert full.headers["idempotency-key"] != bare.headers["idempotency-key"]


def test_a_redirect_is_followed_on_its_host_only(flow, site):
    flow.env["TOKEN"] = SECRET
    with Site() as other:
        targets = {"/near": "/end", "/far": f"{other.url}/x", "/loop": "/loop"}
        site.answer = lambda seen: (
            (307, {"location": targets[seen.path], "set-cookie": "a=b"}, b"")
            if seen.path in targets
            else (200, {}, f"{seen.headers['x-key']} {seen.headers['cookie']}".encode())
        )
        request = {
            "url": site.url + "/{{ args.text }}",
            "headers": {"X-Key": "{{ secrets.TOKEN }}"},
        }
        uses = [use("t", text=text) for text in ("near", "far", "loop")]
        near, far, loop = one_turn(flow, agent(tool("t", request), "secrets: [TOKEN]"), *uses)
    assert near.text == "[secret TOKEN] None"
    assert far.failed and "not followed" in far.text and other.seen == []
    assert loop.failed and "more than 5 times" in loop.text


def test_every_kind_of_answer_becomes_a_result(flow, site):
    with Site() as closed:
        pass
    answers = {
        "/latin": (200, {"content-type": "text/plain; charset=latin-1"}, b"caf\xe9"),
        "/image": (200, {"content-type": "binary/octet-stream"}, base64.b64decode(PNG)),
        "/zip": (200, {"content-type": "application/zip"}, b"PK\0"),
        "/busy": (429, {"retry-after": "7"}, b"slow down"),
        "/hangup": None,
        "/short": (200, {"content-length": "100"}, b"only this"),
        "/endless": (200, {}, itertools.repeat(b"x" * 1_000_000)),
    }
    site.answer = lambda seen: answers[seen.path]
    tools = tool("t", {"method": "POST", "url": site.url + "/{{ args.text }}"})
    tools += tool("closed", {"url": closed.url})
    uses = [*(use("t", text=path[1:]) for path in answers), use("closed", text="")]
    latin, image, archive, busy, hangup, short, endless, shut = one_turn(flow, agent(tools), *uses)
    assert latin.text == "café"
    assert image.raw[1]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": PNG,
    }
    assert archive.text == "[application/zip, 3 bytes, which cannot be shown]"
    assert busy.failed and busy.text == "HTTP 429 Too Many Requests (Retry-After: 7): slow down"
    assert all(r.failed and "effect may have happened" in r.text for r in (hangup, short, endless))
    assert "limit of 32 MB" in endless.text
    assert shut.failed and "Nothing was sent" in shut.text
    assert len(site.seen) == len(answers)


def test_json_is_data_for_later_steps_and_is_fetched_once(flow, site):
    site.answer = lambda seen: (200, {"content-type": "application/json"}, b'{"total": 12}')
    workflow = f"""
        tools:
          {tool("order", {"url": site.url + "/{{ args.text }}"})}
        steps:
          get: {{call: order, with: {{text: a}}}}
          ok: {{ask: Go on?, needs: [get]}}
        result: "{{{{ steps.get.output.total + 1 }}}}"
    """.replace("Go on?", "'Go on?'")
    flow.run(workflow, exit=4)
    assert flow.json("resume", "last", "--answer", "yes")["output"] == 13
    assert flow.json("replay", "last")["output"] == 13
    assert len(site.seen) == 1


def test_a_slow_server_times_out(flow, site):
    release = threading.Event()
    site.answer = lambda seen: release.wait(30) and None
    tools = tool("t", {"method": "POST", "url": site.url}, more=", timeout: 0.3")
    one_turn(flow, agent(tools), use("t", text=""))
    release.set()
    assert "timed out after 0.3 s. Its effect may have happened" in last_results(flow.api)[0].text


@pytest.mark.parametrize(("retry", "first"), [(0, None), (2, None), (2, (504, {}, b""))])
def test_a_request_that_got_no_answer_is_in_doubt(flow, site, retry, first):
    site.answer = lambda request: first if len(site.seen) == 1 else (200, {}, b"paid")
    pay = tool("pay", {"method": "POST", "url": site.url}, "{type: object}")
    flow.run(f"tools:\n  {pay}steps: {{a: {{call: pay, retry: {retry}}}}}", exit=4 if retry else 1)
    assert flow.json("resume", "last", exit=4)["reason"] == "in_doubt" and len(site.seen) == 1
    assert flow.json("resume", "last", "--rerun")["output"] == "paid"


def test_a_secret_is_scrubbed_however_its_encoder_chose_to_escape_it(flow, site):
    chance, flow.env["TOKEN"] = random.Random(3), 'p@ss!w0rd&x/é %\\😀"-12345'

    def spelling(character):
        units = character.encode("utf-16-be").hex(" ", 2).split()
        percent = "".join(f"%{byte:02x}" for byte in character.encode())
        escapes = [percent, percent.upper(), "".join(f"\\u{unit}" for unit in units)]
        escapes += [character, json.dumps(character)[1:-1]]
        return character if character.isascii() and character.isalnum() else chance.choice(escapes)

    lines = ["".join(map(spelling, flow.env["TOKEN"])) for _ in range(50)]
    site.answer = lambda request: (200, {}, "\n".join(lines).encode())
    workflow = agent(tool("t", {"url": site.url}), "secrets: [TOKEN]")
    (result,) = one_turn(flow, workflow, use("t", text=""))
    assert result.text.split("\n") == ["[secret TOKEN]"] * 50 and b"w0rd" not in flow.stored()


def test_a_moved_url_does_not_turn_a_post_into_a_get(flow, site):
    site.answer = lambda request: (301, {"location": "/orders/"}, b"")
    request = {"method": "POST", "url": f"{site.url}/orders", "json": {"a": 1}}
    (result,) = one_turn(flow, agent(tool("t", request)), use("t", text=""))
    assert result.failed and "moved to /orders/" in result.text and len(site.seen) == 1


def test_a_page_is_decoded_by_its_declared_charset(flow, site):
    pages = {
        "header": ("text/html; charset=koi8-r", "<meta charset=utf-8>щи", "koi8-r"),
        "meta": ("text/html", '<meta charset="shift_jis">寿司', "shift_jis"),
        "bom": ("text/html; charset=latin-1", "<p>thé", "utf-16"),
        "superset": ("text/html; charset=iso-8859-1", "<p>“5 €”", "cp1252"),
        "xml": ("application/xhtml+xml", '<?xml version="1.0" encoding="gbk"?>茶', "gbk"),
    }

    def answer(seen):
        kind, text, charset = pages[seen.path[1:]]
        return 200, {"content-type": kind}, text.encode(charset)

    site.answer = answer
    tools = tool("t", {"url": site.url + "/{{ args.text }}"})
    found = one_turn(flow, agent(tools), *(use("t", text=name) for name in pages))
    assert [result.text for result in found] == [text for _, text, _ in pages.values()]


def test_toolsets_are_sent_with_no_name(flow):
    toolsets = [{"type": "mcp_toolset", "mcp_server_name": name} for name in ("a", "b")]
    flow.write(agent("\n".join(f"t{n}: {{server: {sent}}}" for n, sent in enumerate(toolsets))))
    assert flow.json("tools", "w.yaml") == toolsets
    assert "t1  [server]" in flow("tools", "w.yaml").stdout
