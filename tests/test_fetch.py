import gzip
import json

import pytest
from support.standin import use
from support.tooling import Site, agent, one_turn

HTML = {"content-type": "text/html"}


@pytest.fixture
def site():
    with Site() as server:
        yield server


def fetched(flow, hosts, urls):
    tools = f"web: {{fetch: {{hosts: {json.dumps(hosts)}}}}}"
    found = one_turn(flow, agent(tools), *(use("web", url=url) for url in urls))
    return dict(zip(urls, found, strict=True))


def test_each_kind_of_response_is_readable_or_a_short_error(flow, site):
    page = """<meta charset=latin-1><style>p {}</style><script>noise()</script><h1>Café</h1>
      <a href="../b?x=1">snake_case</a><img alt=dot src="data:image/png;base64,AAAA">"""
    zipped = HTML | {"content-encoding": "gzip"}
    answers = {
        "/docs/a/": (200, HTML, page.encode("latin-1")),
        "/moved": (301, {"location": "docs/a/", "set-cookie": "id=1"}, b""),
        "/text": (200, {"content-type": "text/plain"}, b"<b>as it is</b>"),
        "/json": (200, {"content-type": "application/json"}, b'{"a": [1]}'),
        "/pdf": (200, {"content-type": "application/pdf"}, b"%PDF-1.4"),
        "/zipped": (200, zipped, gzip.compress(b"<ul>" + b"<li>item" * 300)),
        "/swollen": (200, zipped, gzip.compress(b" " * 6_000_000, 1)),
        "/cut": (200, zipped, gzip.compress(b"<p>words")[:-9]),
        "/large": (200, HTML, b" " * 6_000_000),
        "/deep": (200, HTML, b"<div>" * 500),
        "/nested": (200, HTML, b"<div>" * 195 + b"inside"),
        "/loop": (302, {"location": "/loop"}, b""),
        "/gone": (404, HTML, b"<p>" + b"gone " * 9000),
        "/silent": None,
    }
    site.answer = lambda request: answers[request.path]
    urls = [site.url + path for path in answers]
    results = fetched(flow, [f"127.0.0.1:{site.server_port}"], urls).values()
    found = dict(zip(answers, results, strict=True))
    markdown = f"# Café\n\n[snake_case]({site.url}/docs/b?x=1)![dot]()"
    assert found["/docs/a/"].text == found["/moved"].text == markdown
    assert found["/text"].text == "<b>as it is</b>" and found["/nested"].text == "inside"
    assert json.loads(found["/json"].text) == {"a": [1]}
    assert "document" in [block["type"] for block in found["/pdf"].raw]
    assert found["/zipped"].text.splitlines() == ["* item"] * 300
    errors = {
        "/swollen": "5 MB", "/large": "5 MB", "/cut": "decompressed", "/deep": "limit of 200",
        "/loop": "10 times", "/gone": "HTTP 404", "/silent": "hung up",
    }  # fmt: skip
    for path, text in errors.items():
        assert found[path].failed and text in found[path].text and len(found[path].text) < 2100
    assert not any("cookie" in seen.headers for seen in site.seen)


def test_only_listed_hosts_are_asked(flow, site):
    """The site is the proxy, so it sees every request and no name is looked up."""
    flow.env |= {"http_proxy": site.url, "https_proxy": site.url}
    site.answer = lambda request: (
        (302, {"location": request.path.partition("?to=")[2]}, b"")
        if "?to=" in request.path
        else (200, {}, b"fine")
    )
    admitted = ["DOCS.test./a", "docs.test:80", "a.b.wiki.test", "xn--bcher-kva.test"]
    admitted = [f"http://{rest}" for rest in (*admitted, "BÜCHER.test", "port.test:81")]
    refused = ["wiki.test", "badwiki.test", ".wiki.test", "a.docs.test", "docs.test.other.test"]
    refused += ["docs.test:81", "docs.test:0", "docs.test:443", "port.test", "[", "xn--a.wiki.test"]
    refused += ["docs.test@other.test", "ann:pw@docs.test", "other.test#.wiki.test"]
    refused = [f"http://{rest}" for rest in refused] + ["ftp://docs.test/", "file:///w.yaml"]
    via = "http://docs.test/?to="
    urls = admitted + refused + [via + url for url in (admitted[2], *refused)] + ["docs.test", ""]
    found = fetched(flow, ["Docs.Test", "*.wiki.test", "bücher.test", "port.test:81"], urls)
    assert [url for url in urls if not found[url].failed] == [*admitted, via + admitted[2]]
    assert sum("?to=" not in seen.path for seen in site.seen) == len(admitted) + 1
    assert "`*.wiki.test`" in found["http://wiki.test"].text


def test_a_local_address_must_be_listed_by_name(flow, site):
    port = site.server_port
    flow.env["SITE"] = f"localhost:{port}"
    tools = f"""
        any: {{fetch: {{hosts: "*:{port}"}}}}
        named: {{fetch: {{hosts: ["*:{port}", "{{{{ env.SITE }}}}"]}}}}
    """
    local = f"http://localhost:{port}"
    uses = use("any", url=local), use("any", url=site.url), use("named", url=local)
    *refused, named = one_turn(flow, agent(tools), *uses)
    assert all("local or private address" in result.text for result in refused)
    assert named.text == "fine" and len(site.seen) == 1


def test_a_bad_host_is_refused_with_its_place(flow):
    hosts = ["https://docs.test/a", "*docs.test", "a.test, b.test", "a.test:99999", "", ".a.test"]
    tools = f"web: {{fetch: {{hosts: {json.dumps(hosts)}}}}}\nnone: {{fetch: {{hosts: []}}}}"
    message = flow.refuses(agent(tools))
    assert message.count("w.yaml:4:") == len(hosts)
    assert "write `docs.test`" in message and "names no host" in message
