"""The `workspace` binding. Cases that need bubblewrap are marked `sandbox`."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from support.standin import call, results, say, use, words

import flowengine
from flowengine import settings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="They use links, FIFOs and sh.")
SHELL = "write: true, shell: true"


@pytest.fixture
def repo(flow):
    (flow.folder / "repo").mkdir()
    return flow.folder / "repo"


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def workflow(options="write: true", beside="", path="repo"):
    return f"prompt: go\ntools: {{w: {{workspace: {{path: {path}, {options}}}, {beside}}}}}\n"


def answers(api):
    """Each result of the last turn, with `!` in front of an error."""
    found = results(api.requests[-1])
    return ["!" * bool(r.get("is_error")) + words(r.get("content", "")) for r in found]


def ask(flow, calls, text=None):
    flow.api.play(call(*calls), say("ok"))
    flow.run(text or workflow())
    return answers(flow.api)


def read(path, **more):
    return use("w__read", path=path, **more)


def write(path, text="x"):
    return use("w__write", path=path, text=text)


def edit(path, old, new):
    return use("w__edit", path=path, old=old, new=new)


def search(pattern, **more):
    return use("w__search", pattern=pattern, **more)


def ls(pattern="*"):
    return use("w__list", pattern=pattern)


def sh(command):
    return use("w__shell", command=command)


def sleepers(seconds):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]


def test_no_path_leaves_the_folder_or_changes_git(flow, repo):
    put(flow.folder, {"out/key": "PRIVATE", "repo-two/key": "PRIVATE"})
    put(repo, {"a": "mine", ".env": "PRIVATE", "sub/.git": "gitdir: x", "store/config": ""})
    put(repo, {".git": "gitdir: store", "state/note": "PRIVATE", "app/.env": "PRIVATE"})
    links = {
        "inner": "app/.env",
        "file": "../out/key",
        "folder": "../out",
        "new": "../out/new",
        "env": ".env",
    }
    for name, target in (links | {"loop": "loop", "alias": "a", "../home": "repo/state"}).items():
        (repo / name).symlink_to(target)
    os.mkfifo(repo / "pipe")
    flow.env["FLOW_HOME"] = "home"
    paths = ["../out/key", "../repo-two/key", str(flow.folder / "out/key"), "file", "folder/key"]
    paths += ["new", "env", ".env", "state/note", "pipe", "loop", "sub", "a\0", "a/b", "n" * 999]
    paths += ["app/.env", "app/.ENV", "inner", "x/.env"]
    kept = [".git", "sub/.git", "x/.GIT/hooks/pre-commit", "store/config", "folder/deep/x"]
    refused = [*map(read, paths), *map(write, paths + kept), edit("file", "PRIV", "x")]
    refused += [ls("../*"), ls("folder"), search("P", path="folder"), search("P", path="state")]
    refused.append(search("P", path="app/.env"))
    *errors, listed, found, absolute = ask(
        flow, [*refused, ls(), search("PRIVATE"), read(str(repo / "alias"))]
    )
    assert [e for e in errors if not e.startswith("!") or "PRIVATE" in e or "Error" in e] == []
    assert (listed.split()[:2], found, absolute) == (["a", "alias"], "No matches.", "mine")
    unlisted = {"file", "folder", "env", ".env", "pipe", "state/note", "app/.env", "inner"}
    assert not unlisted & set(listed.split())
    assert os.listdir(flow.folder / "out") == ["key"] and not (repo / "x").exists()


def test_the_env_file_is_out_of_sight(here, repo, monkeypatch):
    put(repo, {"conf/prod": "KEY=PRIVATE"})
    monkeypatch.setattr(settings, "env_files", {repo / "conf/prod"})
    here.api.play(call(read("conf/prod"), search("KEY"), ls()), say("ok"))
    flowengine.run(here.write(workflow()))
    refused, *others = answers(here.api)
    assert "is private" in refused and others == ["No matches.", "No files match."]


def test_an_edit_keeps_every_other_byte(flow, repo):
    cases = {
        "crlf": (b"a\r\nb\r\nc", "a\nb\n", "x\ny\nz\n", b"x\r\ny\r\nz\r\nc"),
        "grown": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        "mixed": (b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\n"),
        "bom": (b"\xef\xbb\xbfa\n", "a", "\\1", b"\xef\xbb\xbf\\1\n"),
        "latin": (b"caf\xe9 a=1", "a=1", "", b"caf\xe9 "),
        "wide": ("a\r\nb".encode("utf-16"), "a\nb", "é\nb", "é\r\nb".encode("utf-16")),
        "twice": (b"aaa", "aa", "b", None),
        "absent": (b"a", "b", "c", None),
        "empty": (b"a", "", "c", None),
        "binary": (b"a\0", "a", "c", None),
        "huge": (b"a" + b" " * 10_000_000, "a", "c", None),
    }
    put(repo, {name: case[0] for name, case in cases.items()} | {"run": ""})
    for name in ("crlf", "run"):
        (repo / name).chmod(0o751)
    calls = [edit(name, *case[1:3]) for name, case in cases.items()]
    found = ask(flow, [*calls, write("run", "new"), write("x/y/z", "é\n")])
    for (name, (before, _, _, after)), answer in zip(cases.items(), found, strict=False):
        assert ((repo / name).read_bytes(), answer[0] == "!") == (after or before, not after), name
    assert {(repo / name).stat().st_mode & 0o777 for name in ("crlf", "run")} == {0o751}
    assert (repo / "x/y/z").read_bytes() == "é\n".encode()
    assert set(os.listdir(repo)) == {*cases, "run", "x"}


@pytest.mark.slow
def test_what_is_read_or_found_is_bounded(flow, repo):
    many = "".join(f"line {n}\n" for n in range(1, 200_001))
    put(repo, {"many": many, "long": "x" * 3_000_000 + "END\nnext\n", "bin": b"\0END"})
    put(repo, {"slow": "a" * 60 + "!", "none": ""})
    calls = [read("many", offset=3, limit=2), read("long"), read("long", offset=2), read("bin")]
    calls += [read("slow", offset=5), search("END"), search("line"), search("^line 199999$")]
    part, long, after, binary, past, end, flood, late, bad, slow, _ = ask(
        flow, [*calls, search("("), search("(a+)+$", path="slow"), read("none")]
    )
    assert part == "line 3\nline 4\n[Lines 3 to 4. Read on with offset 5.]"
    assert "Line 1 is cut" in long and len(long) < 61_000 and after == "next\n"
    assert "binary" in binary and "ends at line 1" in past
    assert end.startswith("long:1:…x") and end.endswith("END") and len(end) < 400
    assert "first 200 matches" in flood and late == "many:199999:line 199999"
    assert "not a valid" in bad and "takes too long" in slow


@pytest.mark.parametrize("is_repository", [True, False])
def test_listing_and_searching_skip_what_git_ignores(flow, repo, is_repository):
    names = ["a.py", "x.log", "build/b.py", "src/c.py", "src/y.log", "src/keep.log", "lib/d.py"]
    put(repo, dict.fromkeys(names, "p->q -e\r\n"))
    put(repo, {".gitignore": "*.log\nbuild/\n", "src/.gitignore": "!keep.log\n"})
    if is_repository:
        put(flow.folder, {"out/e.py": "p->q"})
        put(repo, {"moved/e.py": ""})
        git(repo, "init")
        git(repo, "add", "a.py", "moved")
        git(repo / "lib", "init")
        (repo / "moved/e.py").unlink()
        (repo / "moved").rmdir()
        (repo / "moved").symlink_to("../out")
        for folder in (repo, repo / "lib"):
            git(folder, "config", "core.fsmonitor", f"touch {flow.folder}/ran")
    calls = [
        ls("*.py"),
        ls("src"),
        ls("./src/**/*.{py,log}"),
        search("->"),
        search("-e$", path="build"),
    ]
    python, src, both, arrows, named = (text.split("\n") for text in ask(flow, calls))
    assert python == ["a.py", "lib/d.py", "src/c.py"]
    assert src == ["src/.gitignore", *both] and both == ["src/c.py", "src/keep.log"]
    assert arrows == [f"{name}:1:p->q -e" for name in (*python, "src/keep.log")]
    assert named == ["build/b.py:1:p->q -e"] and not (flow.folder / "ran").exists()


def test_only_pins_and_a_path_from_an_input(flow, repo):
    put(repo, {"a": "the caller's"})
    put(flow.folder, {"flows/repo/a": "the workflow's"})
    for path, expected in [("repo", "the workflow's"), ("'{{ inputs.at }}'", "the caller's")]:
        text = workflow("only: [read, w__list]", "with: {path: a}", path)
        flow.write(f"inputs: {{at: {{type: string}}}}\n{text}", "flows/w.yaml")
        flow.api.play(call(use("w__read"), ls()), say("ok"))
        flow("run", "flows/w.yaml", "-i", "at=repo")
        assert answers(flow.api) == [expected, "a"]
    assert [tool["name"] for tool in flow.api.requests[-1]["tools"]] == ["w__list", "w__read"]


def test_mistakes_are_found_before_any_model_call(flow, repo):
    assert "add `write: true`" in flow.refuses(workflow("only: [edit]"))
    assert "did you mean `repo`" in flow.refuses(workflow(path="rep"))
    assert "no `venv` to mount" in flow.refuses(workflow("shell: true, mounts: [venv]"))
    tools = "tools: {w: {workspace: {path: repo, shell: true}}}\n"
    steps = (
        "steps: {a: {call: w__shell, with: {command: ls}}}\nresult: '{{ steps.a.output.exitcode }}'"
    )
    assert "exit_code" in flow.refuses(tools + steps)


def test_a_resume_stops_if_the_folder_is_gone(flow, repo):
    flow.api.play(call(ls()), say("ok"))
    flow.run(workflow(beside="approval: required"), exit=4)
    repo.rmdir()
    assert "no directory" in flow.json("resume", "last", "--approve", exit=1)["error"]
    assert flow.api.calls == 1


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_sandbox_that_does_not_start_stops_the_run(flow, repo):
    put(repo, {"bin/bwrap": f"#!/bin/sh\n: > {flow.folder}/ran"})
    put(flow.folder, {"bad/bwrap": "#!/bin/sh\necho 'bwrap: no uid map' >&2; exit 1"})
    for program in (repo / "bin/bwrap", flow.folder / "bad/bwrap"):
        program.chmod(0o755)
    for path, options, expected in [
        (repo / "bin", SHELL, "apt install bubblewrap"),
        (flow.folder / "bad", SHELL, "no uid map"),
        (flow.folder / "bad", "shell: true, sandbox: [bad/bwrap]", "no uid map"),
    ]:
        flow.env["PATH"] = str(path)
        assert expected in flow.run(workflow(options), exit=1)["error"]
    assert flow.api.calls == 0 and not (flow.folder / "ran").exists()


@pytest.mark.parametrize(
    "sandbox", ["none", "[env, A=1]", pytest.param("bubblewrap", marks=pytest.mark.sandbox)]
)
@pytest.mark.slow
def test_a_command_is_bounded_and_leaves_no_process(flow, repo, sandbox):
    flow.env["PASS"] = "a-secret-of-some-length"
    options = f"shell: true, sandbox: {sandbox}, env: {{GIVEN: '{{{{ secrets.PASS }}}}'}}"
    mark = f"77.{os.getpid()}"
    commands = [
        "echo a; echo b >&2; cat; echo c; exit 3",
        "env",
        f"setsid sleep {mark} & echo left",
    ]
    commands += ["yes", f"echo so far; sleep {mark}"]
    text = "secrets: [PASS]\n" + workflow(options, "timeout: 2.5s")
    failed, env, left, flood, endless = ask(flow, map(sh, commands), text)
    assert (failed, left) == ("Exit code 3\na\nb\nc\n", "Exit code 0\nleft\n")
    assert "GIVEN=[secret PASS]" in env and "ANTHROPIC" not in env
    assert "passed the limit" in flood and len(flood) < 10_000
    assert "timed out" in endless and "so far" in endless and not sleepers(mark)


@pytest.mark.sandbox
@pytest.mark.parametrize("write", ["true", "false"])
def test_no_command_sees_an_env_file_in_a_subfolder(here, repo, write):
    put(repo, dict.fromkeys(["app/api/.env", "conf/shared"], "PRIVATE"))
    put(repo, {"tool/.env/pyvenv.cfg": "a folder", "node_modules/p/.env": "published"})
    (repo / "app/.env").symlink_to("../conf/shared")
    commands = ["mkdir -p x/.git; mv app/api x/.git", "grep -Rs PRIVATE .; cat tool/.env/*"]
    here.api.play(call(*map(sh, [*commands, "rm -r node_modules"])), say("ok"))
    flowengine.run(here.write(workflow(f"shell: true, write: {write}")))
    _, seen, removed = answers(here.api)
    assert seen == "Exit code 0\na folder" and (repo / "app/api/.env").read_text() == "PRIVATE"
    assert ("code 0" in removed) == (write == "true")


@pytest.mark.sandbox
def test_the_sandbox_confines_a_command(here, repo, monkeypatch):
    put(here.folder, {"key": "PRIVATE", "data/a": "shared", "data/prod": "PRIVATE"})
    put(repo, dict.fromkeys([".env", "conf/prod", "deep/state/note"], "PRIVATE"))
    put(repo, {".git/config": "", "sub/.git": "gitdir: x"})
    (repo / "home").symlink_to("deep/state")
    monkeypatch.setenv("FLOW_HOME", "repo/home")
    monkeypatch.setattr(settings, "env_files", {repo / "conf/prod", here.folder / "data/prod"})
    refused = ["echo x > .git/config", "mv .git g", "echo x > sub/.git", "mv sub s", "mv conf c"]
    refused += ["mv deep d", "rm .env", "touch home/x", "touch ../data/x", "cat ../key"]
    refused += ["echo x > .env", "cat home/note", "umount .env"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        refused.append(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
        allowed = ["cat ../data/a > made; ln -s ../key link; rm home; mkdir home"]
        allowed.append("grep -rs PRIVATE ..; cat .env /proc/*/environ; true")
        here.api.play(call(*map(sh, refused + allowed), read("link")), say("ok"))
        flowengine.run(here.write(workflow(f"{SHELL}, mounts: [data]")))
        *failed, made, seen, link = found = answers(here.api)
        assert [f for f in failed if not f.startswith("Exit code") or "code 0" in f] == []
        assert made == "Exit code 0\n" and "outside" in link and "ANTHROPIC" not in seen
        assert "PRIVATE" not in json.dumps(found) and (repo / "made").read_text() == "shared"
        assert os.readlink(repo / "home") == "deep/state"

        here.api.play(call(sh("touch new"), sh(refused[-1])), say("ok"))
        flowengine.run(here.write(workflow("shell: true, network: true")))
        touched, reached = answers(here.api)
        assert "Read-only" in touched and reached == "Exit code 0\n"


@pytest.mark.sandbox
def test_a_virtualenv_in_the_folder_is_usable_and_read_only(flow, repo):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    calls = [sh("python -c 'import ssl, sys; print(sys.prefix)'"), sh("touch .venv/x")]
    text = workflow(f"{SHELL}, mounts: [repo/.venv]")
    prefix, touched, written = ask(flow, [*calls, write(".venv/pyvenv.cfg")], text)
    assert prefix == f"Exit code 0\n{repo}/.venv\n"
    assert "Read-only" in touched and "read-only" in written


def test_globs_start_from_the_folder_that_they_name(flow, repo):
    put(repo, {".gitignore": "logs/\n", "logs/.keep": "", "app/[id]/a.tsx": "", "app/i/b.tsx": ""})
    git(repo, "init", "-q")
    git(repo, "add", "-f", ".")
    put(repo, {"logs/x.log": "ERROR", "app/c.js": ""})
    globs = "app/[id]/*.tsx", "logs/*.log", "{app,lib}/c.{js,py}"
    calls = [use("w__list", pattern=glob) for glob in globs]
    flow.api.play(call(*calls, use("w__search", pattern="ERROR", path="logs")), say("ok"))
    flow.run(workflow())
    assert answers(flow.api) == ["app/[id]/a.tsx", "logs/x.log", "app/c.js", "logs/x.log:1:ERROR"]


@pytest.mark.slow
def test_a_search_that_stalls_in_one_file_keeps_what_it_found(flow, repo):
    put(repo, {"app/c.js": "# TODO", "app/z.js": "a=1;" * 100_000})
    git(repo, "init", "-q")
    flow.api.play(call(use("w__search", pattern=".*TODO")), say("ok"))
    flow.run(workflow())
    (stalled,) = answers(flow.api)
    assert stalled.startswith("app/c.js:1:") and "too long in app/z.js" in stalled


@pytest.mark.sandbox
def test_a_command_runs_again_after_a_timeout_and_git_gets_past_a_hidden_file(flow, repo):
    put(repo, {".env": "A=1\n", "t.sh": "sleep 30\n"})
    git(repo, "init", "-q")
    git(repo, "add", ".")
    put(repo, {".env": "A=unseen\n"})
    test, fix = use("w__shell", command="sh t.sh"), use("w__write", path="t.sh", text="git diff")
    flow.api.play(call(test), call(fix), call(use("w__shell", command="sh t.sh")), say("ok"))
    flow.run(workflow(SHELL, "timeout: 2s"))
    (diff,) = answers(flow.api)
    assert "Exit code 0" in diff and "+git diff" in diff and "unseen" not in diff
