"""A workspace's search against `git grep`, in a repository of 50,000 files.

`python tests/benchmarks/search.py` prints the median of five searches with a warm cache. The
tool's time is that of its call in the trace, which includes starting its process.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES, LINES, TRIES = 50_000, 40, 5
PATTERNS = ("needle_here", r"def \w+_needle\(")
WORKFLOW = """
inputs: {pattern: {type: string}}
tools: {repo: {workspace: {path: repo}}}
steps: {find: {call: repo__search, with: {pattern: "{{ inputs.pattern }}"}}}
"""


def make_repository(repo: Path) -> None:
    draw = random.Random(0)
    lines = [f"def step_{n}(value): return value * {draw.random()}\n" for n in range(5000)]
    for number in range(FILES):
        folder = repo / f"package{number // 2500}" / f"module{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        rare = "def find_needle(): needle_here\n" * (number % 5000 == 0)
        (folder / f"file{number}.py").write_text("".join(draw.choices(lines, k=LINES)) + rare)
    (repo / ".gitignore").write_text("*.pyc\nbuild/\n")
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    # The index alone is read, so no objects are written.
    subprocess.run(["git", "add", "--intent-to-add", "."], cwd=repo, check=True)


def git_grep(folder: Path, pattern: str) -> tuple[float, str]:
    began = time.perf_counter()
    found = subprocess.check_output(["git", "grep", "-nE", pattern], cwd=folder / "repo", text=True)
    return time.perf_counter() - began, found.strip()


def search(folder: Path, pattern: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "flowengine", "run", "w.yaml", "--json", "-i"]
    printed = subprocess.run([*command, f"pattern={pattern}"], cwd=folder, capture_output=True)
    result = json.loads(printed.stdout)
    events = map(json.loads, (folder / result["trace"]).read_text().splitlines())
    return next(e["seconds"] for e in events if e["type"] == "tool_finished"), result["output"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_repository(folder / "repo")
        (folder / "w.yaml").write_text(WORKFLOW)
        for pattern in PATTERNS:
            pairs = [(git_grep(folder, pattern), search(folder, pattern)) for _ in range(TRIES)]
            assert all(git[1] == ours[1] for git, ours in pairs)
            git, ours = (statistics.median(pair[at][0] for pair in pairs) for at in (0, 1))
            print(f"{pattern}: git grep {git:.2f} s, search {ours:.2f} s, {ours / git:.1f} times")


if __name__ == "__main__":
    main()
