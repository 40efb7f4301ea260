"""A run, or two, as one HTML file that needs no server and no network."""

import base64
import hashlib
import html
from importlib.resources import files
from string import Template

from flowengine.text import one_line, printable
from flowengine.trace.codec import Trace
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
_SCRIPTS = (
    *("dom", "icons", "format", "state", "budgets", "marks", "values", "images", "list", "layout"),
    *("summary", "graph", "waterfall", "chart", "diff", "compare"),
    *("conversation", "source", "details", "inspector", "search", "main"),
)


def _asset(path: str) -> str:
    return files(__name__).joinpath(path).read_text(encoding="utf-8")


def _csp_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render_page(trace: Trace, other: Trace | None = None) -> str:
    traces = [trace] if other is None else [trace, other]
    timelines = [Timeline(each) for each in traces]
    runs = [run_data(timeline) for timeline in timelines]
    comparison = None if other is None else comparison_data(*(each.tree for each in timelines))
    data = compact_json({"runs": runs, "comparison": comparison})
    style = "".join(_asset(f"styles/{name}.css") for name in _STYLES)
    script = "".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
    roots = [run["nodes"][0] for run in runs]
    outcomes = [f"{r['name']}: {with_reason(r['status'], r.get('reason'))}" for r in roots]
    errors = [root["error"] for root in roots if "error" in root]
    page = Template(_asset("page.html")).substitute(
        policy=(
            f"default-src 'none'; script-src {_csp_hash(script)}; style-src {_csp_hash(style)}; "
            "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        ),
        title=html.escape(one_line(" and ".join(outcomes), 200)),
        summary=html.escape(printable("\n".join([*outcomes, *errors]))),
        style=style,
        script=script,
        data=data.replace("<", "\\u003c"),  # so that no text can end the element
    )
    return page.encode("utf-8", "replace").decode()  # A lone surrogate could not be saved.
