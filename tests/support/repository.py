"""A test's folder as a git repository."""

import subprocess


def git(flow, *words):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *author, *map(str, words)]
    return subprocess.run(command, cwd=flow.folder, env=flow.env, capture_output=True, check=True)


def commit(flow, workflow=None):
    if workflow:
        flow.write(workflow)
    if not (flow.folder / ".git").exists():
        git(flow, "init")
        flow.write(".flow\n__pycache__\n*.log\n", ".gitignore")
    git(flow, "add", ".")
    git(flow, "commit", "-m", "base")


def changes(flow, *arguments, file="w.yaml"):
    return flow.json("diff", file, *arguments)["changes"]
