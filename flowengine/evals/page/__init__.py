"""An outcome as one HTML file that needs no server and no network."""

from importlib.resources import files

from flowengine.evals.outcome import Outcome
from flowengine.evals.page.confusion import confusion_data
from flowengine.evals.page.rows import rows_data
from flowengine.text import printable
from flowengine.views.page import Addition, filled

_SCRIPTS = ("scores", "plot", "confusion", "rows", "main")


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def render_report(outcome: Outcome) -> str:
    evaluation, report = outcome.evaluation, outcome.as_json()
    # In lists, since JavaScript reorders keys that are numbers.
    variants = [
        about | {"name": name, "scores": list(about["scores"].values())}
        for name, about in report["variants"].items()
    ]
    data = report | {
        "file": evaluation.file,
        "size": evaluation.size,
        "description": evaluation.spec.description,
        "variants": variants,
        "scores": list(evaluation.scores),
        "confusion": confusion_data(outcome),
        **rows_data(outcome),
    }
    script = "".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # In a block, so that its names cannot clash with those of the trace page's helpers.
    addition = Addition(_asset("report.css"), f"{{\n{script}}}\n", {})
    title = printable(f"{evaluation.file}: {outcome.status}")
    summary = printable("\n".join([title, *outcome.reasons]))
    return filled(_asset("report.html"), (), data, addition, title=title, summary=summary)
