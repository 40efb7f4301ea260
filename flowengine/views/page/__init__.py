"""A run, or two, as one HTML file that needs no server and no network."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from flowengine.text import one_line, printable
from flowengine.trace.codec import Trace
from flowengine.values import Json
from flowengine.views.page.content import compact_json
from flowengine.views.page.differences import comparison_data
from flowengine.views.page.runs import run_data
from flowengine.views.page.timeline import Timeline
from flowengine.views.wording import with_reason

#: Joined in this order into one style sheet, and into one module.
_STYLES = (
    *("theme", "base", "frame", "summary", "graph", "waterfall", "chart"),
    *("inspector", "conversation", "compare"),
)
_HELPERS = ("dom", "icons", "format", "theme", "marks", "values", "images")
_SCRIPTS = (
    *("state", "budgets", "list", "layout"),
    *("summary", "graph", "waterfall", "chart", "diff", "compare"),
    *("conversation", "source", "details", "inspector", "search", "main"),
)


class Addition(NamedTuple):
    """What a server adds to the page. Its script runs last, and may call that server."""

    style: str
    script: str
    data: Json


def _asset(path: str) -> str:
    return files(__name__).joinpath(path).read_text(encoding="utf-8")


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def page_data(trace: Trace, other: Trace | None = None) -> Json:
    traces = [trace] if other is None else [trace, other]
    timelines = [Timeline(each) for each in traces]
    runs = [run_data(timeline) for timeline in timelines]
    comparison = None if other is None else comparison_data(*(each.tree for each in timelines))
    return {"runs": runs, "comparison": comparison}


def filled(
    body: str, scripts: Sequence[str], data: Json, addition: Addition | None, **texts: str
) -> str:
    """A document with the page's look, its helpers and its policy."""
    style = "".join(_asset(f"styles/{name}.css") for name in _STYLES)
    script = "".join(_asset(f"scripts/{name}.js") for name in (*_HELPERS, *scripts))
    if addition:
        style, script, data = style + addition.style, script + addition.script, data | addition.data
    page = Template(_asset("head.html") + body).substitute(
        {name: html.escape(text) for name, text in texts.items()},
        policy=(
            f"default-src 'none'; script-src {_csp_hash(script)}; style-src {_csp_hash(style)}; "
            + ("connect-src 'self'; " if addition else "")
            + "img-src data:; base-uri 'none'; form-action 'none'; "
            + "require-trusted-types-for 'script'"
        ),
        style=style,
        script=script,
        data=compact_json(data).replace("<", "\\u003c"),  # so that no text can end the element
    )
    return page.encode("utf-8", "replace").decode()  # A lone surrogate could not be saved.


def render_page(
    trace: Trace, other: Trace | None = None, *, addition: Addition | None = None
) -> str:
    data = page_data(trace, other)
    roots = [run["nodes"][0] for run in data["runs"]]
    outcomes = [f"{r['name']}: {with_reason(r['status'], r.get('reason'))}" for r in roots]
    errors = [root["error"] for root in roots if "error" in root]
    title, summary = one_line(" and ".join(outcomes), 200), "\n".join([*outcomes, *errors])
    return filled(
        _asset("page.html"), _SCRIPTS, data, addition, title=title, summary=printable(summary)
    )
