"""`flow trace view`, as far as it can be checked with no browser."""

import json
import os
import random
import re
import sys
from html.parser import HTMLParser

import pytest
from support import page_runs
from support.driver import FLOW
from support.standin import call, say, turn, use

from flowengine.trace.codec import read_lines
from flowengine.views.page import render_page


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.data = [], None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.tags and self.tags[-1][1].get("id") == "data" and self.data is None:
            self.data = json.loads(data)


def page_of(flow, *runs):
    flow("trace", "view", *runs, "-o", "page.html")
    return (flow.folder / "page.html").read_text(encoding="utf-8")


def test_markup_adds_no_element_and_the_page_names_nothing_outside_itself(flow):
    plain = page_of(flow, page_runs.cut_short(flow))
    html = page_of(flow, page_runs.marked_up(flow))
    page = Parsed(html)
    assert page.tags == Parsed(plain).tags
    assert page.data["runs"][0]["nodes"][0]["output"] == page_runs.MARKUP
    assert not re.search(r"https?://|\x1b", html)
    assert "default-src 'none'" in html
    assert "unsafe" not in page.tags[3][1]["content"]
    assert "<title>w: failed</title>" in plain


def test_the_page_goes_beside_the_trace_and_only_its_owner_reads_it(flow):
    run = flow.run("prompt: Hello.")["run"]
    made = flow.json("trace", "view")
    assert made == {"page": os.path.join(".flow", "runs", run, f"{run}.html"), "runs": [run]}
    older = flow.write("older", "out/page.html")
    older.chmod(0o644)
    assert flow("trace", "view", run, "-o", older).stdout == f"{older}\n"
    assert older.read_bytes() == (flow.folder / made["page"]).read_bytes()
    if sys.platform != "win32":
        paths = older, flow.folder / made["page"]
        assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o600]


def test_what_cannot_be_shown_or_written_is_refused_with_nothing_lost(flow):
    trace = flow.run("prompt: Hello.")["trace"]
    before = flow.stored()
    assert "is the trace itself" in flow("trace", "view", "-o", trace, exit=2).stderr
    assert "Cannot write .flow" in flow("trace", "view", "-o", ".flow", exit=2).stderr
    assert "w.yaml:1" in flow("trace", "view", "last", "w.yaml", exit=2).stderr
    assert flow.stored() == before


def test_the_page_grows_no_faster_than_the_conversation(flow):
    def added_by(turns):
        flow.api.script = lambda request: (
            call(use("pad", size=500, tag=str(turn(request))))
            if turn(request) < turns
            else say("k")
        )
        ran = flow.run("prompt: Go.\ntools: {pad: {python: kit.py:pad}}\nstop: {max_turns: 99}")
        return len(page_of(flow, ran["trace"]))

    none, some, many = added_by(0), added_by(10), added_by(40)
    assert many - none < 4.2 * (some - none)


def test_any_lines_may_be_lost(flow):
    lines = (flow.folder / page_runs.approved(flow)).read_bytes().splitlines(keepends=True)
    whole, chance = read_lines(lines, "whole"), random.Random(6)
    for _ in range(12):
        kept = [line if chance.random() < 0.8 else b"?\n" for line in lines]
        data = Parsed(render_page(read_lines(kept, "/home/me/trace.jsonl"), whole)).data
        damaged, other = data["runs"]
        assert sum("is damaged" in notice for notice in damaged["notices"]) == kept.count(b"?\n")
        assert not other["notices"]
        assert "/home/me" not in json.dumps(data)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_browser_opens_only_at_a_terminal_with_no_output_named(flow):
    import pty
    import subprocess

    flow.run("prompt: Hello.")
    flow.write('#!/bin/sh\necho "$1" >> effects.log\n', "browser").chmod(0o700)
    flow.env["BROWSER"] = str(flow.folder / "browser")
    flow("trace", "view")
    ours, theirs = pty.openpty()
    for options in (["-o", "page.html"], ["--json"], []):
        assert not flow.effects()
        where = {"cwd": flow.folder, "env": flow.env, "stdin": theirs, "stdout": theirs}
        subprocess.run([*FLOW, "trace", "view", *options], check=True, timeout=60, **where)
    os.close(ours)
    os.close(theirs)
    assert flow.effects() == [next(flow.folder.glob(".flow/runs/*/*.html")).as_uri()]
