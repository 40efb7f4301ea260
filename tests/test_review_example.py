import json

from support.driver import ROOT
from support.standin import prompt, say
from support.tooling import repository

REVIEW = ROOT / "workflows/review.yaml"


def test_only_a_blocking_finding_fails_the_review(flow, api):
    repository(flow, {"-pay é.py": "total = 1 / 0\n", "docs/note.txt": "hello\n"})

    def reviewer(severity):
        finding = {"line": 1, "severity": severity, "message": "It divides by zero."}
        return lambda request: say(
            json.dumps({"findings": [finding] * ("+total = 1 / 0" in prompt(request))})
        )

    api.script = reviewer("advice")
    report = flow("run", REVIEW, "-i", "base=main").stdout
    assert report == "-pay é.py:1: advice: It divides by zero.\nFiles reviewed: 2\n"
    api.script = reviewer("blocking")
    assert "-pay é.py:1: blocking" in flow.json("run", REVIEW, "-i", "base=main", exit=1)["error"]
    assert flow("run", REVIEW, "-i", "base=HEAD").stdout == "Files reviewed: 0\n"
    assert api.calls == 4
