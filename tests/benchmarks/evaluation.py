"""Measures `flow eval` against the stand-in API: two variants, two scores and every output.

python tests/benchmarks/evaluation.py [ROWS]   by default 10,000
"""

import os
import platform
import sys
import tempfile
import zlib
from pathlib import Path

from batch import flow, prepare
from support.standin import StandIn, prompt, say

MAX_MEGABYTES = 300
EVALUATION = """\
data: rows.csv
scores:
  right: "{{ output[:3] == ('Yes' if row.stars > 1 else 'No,') }}"
  short: "{{ 1 - (output | length) / 1000 }}"
variants:
  today: {}
  small: {model: claude-haiku-4-5}
"""
OUTPUTS = ("--save", "base.json", "--report", "report.html", "--junit", "junit.xml")


def answer(request):
    noise = zlib.crc32(f"{request['model']} {prompt(request)}".encode())
    return say(("Yes, it fits. " if noise % 10 else "No, it does not. ") * (10 + noise % 17))


def measure(rows):
    with StandIn(answer, keep_requests=False) as api, tempfile.TemporaryDirectory() as folder:
        prepare(folder, rows)
        Path(folder, "w.eval.yaml").write_text(EVALUATION)
        command = ("eval", "w.eval.yaml", "--quiet", "--concurrency", "32", *OUTPUTS)
        print("| Start | Wall, s | CPU, s | Peak MB |\n|---|---|---|---|")
        for start, more in (("First", ()), ("Again", ("--baseline", "base.json"))):
            wall, cpu, peak = flow(folder, api, *command, *more)
            print(f"| {start} | {wall:.0f} | {cpu:.0f} | {peak:.0f} |", flush=True)
            assert api.calls == 2 * rows
            assert peak < MAX_MEGABYTES


if __name__ == "__main__":
    print(f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores\n")
    measure(int(sys.argv[1]) if sys.argv[1:] else 10_000)
