"""The console's two documents: its own screens, and the trace page with the console around it."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from flowengine.trace.codec import Trace
from flowengine.values import Json
from flowengine.views.page import Addition, filled, render_page

_SHARED_STYLES = ("masthead", "controls")
_SCREEN_STYLES = ("screens", "run-list", "inbox", "chat")
_SHARED_SCRIPTS = ("api", "polling", "words", "parts", "sign-in", "masthead")
_SCREEN_SCRIPTS = (
    *("fields", "transcript", "quotas", "run-list", "decision", "wait", "inbox", "start"),
    *("stream", "chat", "main"),
)
_PAGE_SCRIPTS = ("place", "follow")


@cache
def _asset(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")


def _addition(styles: Iterable[str], scripts: Iterable[str], boot: Json) -> Addition:
    style = "".join(_asset(f"styles/{name}.css") for name in (*_SHARED_STYLES, *styles))
    script = "".join(_asset(f"scripts/{name}.js") for name in (*_SHARED_SCRIPTS, *scripts))
    # In a block, so that its names cannot clash with those of the trace page.
    return Addition(style, f"{{\n{script}}}\n", {"console": boot})


def screen(boot: Json) -> str:
    """Its script chooses the screen by the URL."""
    addition = _addition(_SCREEN_STYLES, _SCREEN_SCRIPTS, boot)
    addition = addition._replace(script=_asset("scripts/state.js") + addition.script)
    return filled(_asset("shell.html"), (), {}, addition, title="flowengine")


def run_page(boot: Json, trace: Trace, other: Trace | None) -> str:
    return render_page(trace, other, addition=_addition((), _PAGE_SCRIPTS, boot))
