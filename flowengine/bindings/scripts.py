"""Finds the places of a command line where an argument would be run instead of read."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple


class Word(NamedTuple):
    text: str
    from_args: bool = False


class Misuse(NamedTuple):
    at: int | None  # None: on standard input
    message: str
    hint: str


class _Interpreter(NamedTuple):
    names: str
    inline: str  # the options that a script follows
    valued: str = "$^"  # other options that take the next word
    data: str = "$^"  # those whose word may be an argument
    repeats: bool = True  # it goes on reading options after an inline script


class _Options(NamedTuple):
    text: str  # those that always take the next word as text, whatever it begins with
    valued: str  # the others that may take the next word


_SHELL = _Interpreter(
    r"(r?ba|da|a|z|[mo]?k|pdk|t?c|ya|fi|hu|po|xon)?sh|nu",
    r"-[a-zA-Z]*c[a-zA-Z]*|--commands?",
    r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file",
    repeats=False,
)
_PYTHON = _Interpreter(r"(python|pypy|ipython|py)w?", r"-[a-zA-Z]*[cm]", "-[WX]", repeats=False)
_INTERPRETERS = (
    _SHELL,
    _PYTHON,
    _Interpreter("node|nodejs|bun|deno|tsx", "-p?e|-p|--eval|--print", "-r|--require|--import"),
    _Interpreter("perl|ruby|lua|luajit|rscript|osascript|julia", r"-\w*[eE]", "-[Irl]"),
    _Interpreter("php", "-[rBRE]", "-[dc]"),
    _Interpreter("[gmn]?awk", "-e|--source", "-[vF]", data="-[vF]"),
    _Interpreter("g?sed", "-[a-zA-Z]*e|--expression"),
)
#: These join their words into one line, which a shell then reads.
_JOINERS = re.compile(r"cmd|ssh|su|watch|eval|script|parallel|wsl|powershell|pwsh|.*\.(bat|cmd)")
#: These run the command that follows: their options that take a word, and their own operands.
_WRAPPERS = {
    "env": ("-[uCP]|--unset|--chdir", 0),
    "sudo": ("-[ugpCDhRrTtU]|--user|--group|--chdir", 0),
    "doas": ("-[uC]", 0),
    "xargs": ("-[adEILnPs]|--max-args|--max-procs|--delimiter|--arg-file", 0),
    "timeout": ("-[sk]|--signal|--kill-after", 1),
    "nice": ("-n|--adjustment", 0),
    "ionice": ("-[cn]", 0),
    "stdbuf": ("-[ioe]", 0),
    "time": ("-[fo]", 0),
    "flock": ("-[wE]|--timeout", 1),
    "uv": ("--with|--python|-p|--project|--directory|--extra|--group", 1),
    "uvx": ("--with|--python|-p|--from", 0),
    "npx": ("-p|--package", 0),
    **dict.fromkeys(("chroot", "taskset"), ("", 1)),
    **dict.fromkeys(("nohup", "setsid", "busybox", "command", "exec", "caffeinate"), ("", 0)),
}
#: The options with which a wrapper starts a shell.
_SHELL_OPTIONS = {
    "env": r"-[iv]*S.*|--split-string.*",
    "sudo": r"-[nEH]*[si]|--shell|--login",
    "flock": "-c|--command",
    "npx": "-c|--call.*",
}
_RUNNERS = re.compile("uv|poetry|pipenv|pdm|hatch|pipx")  # wrappers only before `run`
#: `git log` is left out: it picks its own options from the line before it reads `--grep` or `-S`.
_OPTIONS = {
    **dict.fromkeys(
        ("grep", "egrep", "fgrep", "ggrep"),
        _Options(
            "-[EFGHILPRZabchilnoqrsvwxz]*e|--regexp",
            "-[a-zA-Z]*[ABCDXdfm]|--(file|label|include|exclude(-dir|-from)?|max-count|devices"
            "|directories|binary-files|group-separator|(after-|before-)?context)",
        ),
    ),
    "rg": _Options(
        "-[FHILNPSUabcilnopqsuvwxz]*e|--regexp",
        "-[a-zA-Z]*[ABCEMTdfgjmrt]|--(file|i?glob|pre(-glob)?|type(-not|-add|-clear)?|replace"
        "|max-(count|depth|columns|filesize)|sortr?|colors?|encoding|engine|threads|ignore-file"
        "|[a-z-]+-(separator|limit)|(after-|before-)?context)",
    ),
    "git grep": _Options(
        "-[EFGHILPWachilnopqrvwz]*e",
        "-[a-zA-Z]*[ABCfm]|--(max-count|max-depth|threads|(after-|before-)?context)",
    ),
    "git commit": _Options(
        "-[anqsv]*m|--message",
        "-[a-zA-Z]*[CFct]|--(file|author|date|template|fixup|squash|cleanup|trailer"
        "|(reuse|reedit)-message|pathspec-from-file)",
    ),
}
_GIT_VALUED = "-[Cc]|--(git-dir|work-tree|namespace|config-env|attr-source)"
#: Variables that say which code a program runs.
_CODE_VARIABLES = re.compile(
    r"PATH|PATHEXT|COMSPEC|SHELL|ENV|BASH_ENV|BASH_FUNC_.*|PS4|PROMPT_COMMAND|ZDOTDIR|(DY)?LD_.*"
    r"|PYTHON(PATH|HOME|STARTUP)|NODE_(OPTIONS|PATH)|PERL5(OPT|LIB)|RUBY(OPT|LIB)|(GIT_)?PAGER"
    r"|(GIT_)?EDITOR|VISUAL|GIT_(SSH|SSH_COMMAND|EXTERNAL_DIFF|ASKPASS|EXEC_PATH|CONFIG.*)",
    re.IGNORECASE,
)
#: A list's bullet, `-5 degrees`, the head of a diff. Perl reads a second option after a space.
_PROSE = re.compile(r"-+[\d.,]*\s+[^\s-]")
_PASS_AS_DATA = 'pass it as data: `env: {TEXT: "{{ args.text }}"}`, which the script reads'


def chooses_code(variable: str) -> bool:
    return bool(_CODE_VARIABLES.fullmatch(variable))


def program_name(word: Word) -> str:
    """`python` for `C:\\bin\\Python3.12.exe`."""
    name = re.split(r"[/\\]", word.text)[-1].lower().rstrip(". ")
    return re.sub(r"[-\d.]*(\.exe|\.com)?$", "", name[-100:])


def _interpreter(word: Word) -> _Interpreter | None:
    name = program_name(word)
    return next((found for found in _INTERPRETERS if re.fullmatch(found.names, name)), None)


def _in_script(at: int | None, program: Word, hint: str = _PASS_AS_DATA) -> Misuse:
    return Misuse(at, f"`{program_name(program)}` would run `args` as code", hint)


def _chooses_program(at: int) -> Misuse:
    hint = "write the program's name, and bind each program as a tool of its own"
    return Misuse(at, "`args` cannot choose the program", hint)


def _interpreted(
    words: Sequence[Word], start: int, language: _Interpreter, stdin: bool
) -> Misuse | None:
    has_script = False
    for at in range(start + 1, len(words)):
        word, before = words[at], words[at - 1].text
        if re.fullmatch(language.data, before):
            continue
        is_inline = bool(re.fullmatch(language.inline, before))
        is_option = word.text.startswith(("-", "+")) and word.text != "-"
        if word.from_args and (is_inline or is_option or not has_script):
            return _in_script(at, words[start])
        if word.text in ("-", "/dev/stdin") or (language is _SHELL and word.text == "-s"):
            break
        is_verb = word.text in ("run", "eval") and at == start + 1  # as in `deno run FILE`
        if is_inline and language.repeats:
            has_script = True
        elif not (is_option or is_verb or re.fullmatch(language.valued, before)):
            return None
    return _in_script(None, words[start]) if stdin and not has_script else None


def _joined(words: Sequence[Word], start: int, stdin: bool) -> Misuse | None:
    name = program_name(words[start])
    for at in range(start + 1, len(words)):
        if words[at].from_args:
            return _in_script(at, words[start])
        before = words[at - 1].text.lower()
        is_first = not any(word.text.lower().startswith("-c") for word in words[start:at])
        if name in ("powershell", "pwsh") and before in ("-file", "-f") and is_first:
            return None
    reads_script = words[-1].text == "-" or len(words) - start <= (2 if name == "ssh" else 1)
    is_batch = name.endswith((".bat", ".cmd"))
    return _in_script(None, words[start]) if stdin and reads_script and not is_batch else None


def _wrapped(words: Sequence[Word], start: int, stdin: bool) -> Misuse | None:
    name = program_name(words[start])
    valued, operands = _WRAPPERS.get(name, ("", 1))
    for at in range(start + 1, len(words)):
        text, from_args = words[at]
        if re.fullmatch(f"{valued}|$^", words[at - 1].text):
            continue
        if re.match(r"\w+=", text):
            if from_args and chooses_code(text.partition("=")[0]):
                return _chooses_program(at)
        elif re.fullmatch(_SHELL_OPTIONS.get(name, "$^"), text, re.DOTALL):
            given = next((n for n in range(at, len(words)) if words[n].from_args), None)
            reads_stdin = stdin and at == len(words) - 1
            return _in_script(given, words[start]) if given or reads_stdin else None
        elif not text.startswith("-"):
            if operands == 0:
                if name == "xargs" and stdin and _runs_its_words(words[at]):
                    return _in_script(None, words[at])
                return _program(words, at, stdin)
            operands -= 1
    return None


def _runs_its_words(word: Word) -> bool:
    name = program_name(word)
    return bool(_interpreter(word) or _JOINERS.fullmatch(name) or name in _WRAPPERS)


def _is_own_script(word: Word) -> bool:
    """`./script` is the author's own, and not the system's program of that name."""
    folder = os.path.dirname(word.text)
    is_own = bool(folder) and not folder.endswith("bin")
    return is_own and program_name(word) in ("script", "watch", "eval")


def _program(words: Sequence[Word], at: int, stdin: bool) -> Misuse | None:
    if words[at].from_args:
        return _chooses_program(at)
    name = program_name(words[at])
    if language := _interpreter(words[at]):
        return _interpreted(words, at, language, stdin)
    if _JOINERS.fullmatch(name) and not _is_own_script(words[at]):
        return _joined(words, at, stdin)
    runs = at + 1 < len(words) and words[at + 1].text == "run"
    if runs if _RUNNERS.fullmatch(name) else name in _WRAPPERS:
        return _wrapped(words, at, stdin)
    return None


def misuse(words: Sequence[Word], stdin: bool) -> Misuse | None:
    """`stdin`: standard input holds an argument."""
    if found := _program(words, 0, stdin):
        return found
    # Any program may start another, as `docker run IMAGE sh -c …` and `find -exec …` do.
    for at, word in enumerate(words[1:-1], 1):
        if word.from_args:
            continue
        language, following = _interpreter(word), [w.text for w in words[at + 1 : at + 5]]
        if word.text in ("-exec", "-execdir"):
            found = _program(words, at + 1, False)
        elif language and any(re.fullmatch(language.inline, text) for text in following):
            found = _interpreted(words, at, language, False)
        elif program_name(word) in ("cmd", "powershell", "pwsh") and following[0][:1] in "-/":
            found = _joined(words, at, False)
        if found:
            return found
    return None


class Script(NamedTuple):
    at: int
    is_inline: bool  # code or a module's name, and no file


def script_of(words: Sequence[Word]) -> Script | None:
    """The position of the script, if the program is an interpreter."""
    if language := _interpreter(words[0]):
        for at in range(1, len(words)):
            text, before = words[at].text, words[at - 1].text
            if not (text.startswith(("-", "+")) or re.fullmatch(language.valued, before)):
                return Script(at, bool(re.fullmatch(language.inline, before)))
    return None


def _command(words: Sequence[Word]) -> tuple[str, Sequence[Word]]:
    """The program's name, with git's subcommand, and the words that follow it."""
    if (name := program_name(words[0])) == "git":
        for at in range(1, len(words)):
            if not (
                words[at].text.startswith("-") or re.fullmatch(_GIT_VALUED, words[at - 1].text)
            ):
                return f"git {words[at].text}", words[at + 1 :]
    return name, words[1:]


def _expects_data(words: Sequence[Word], options: _Options) -> bool:
    """Reads from the left, since in `grep -f -e` and `grep -e --` the last word is a value."""
    waiting = ""
    for word in words:
        if waiting:
            waiting = ""
        elif word.text in ("--", "--end-of-options") and not word.from_args:
            return True
        elif re.fullmatch(f"{options.text}|{options.valued}", word.text):
            waiting = word.text
    return bool(re.fullmatch(options.text, waiting))


def _ends_options(words: Sequence[Word]) -> bool:
    written = [word.text for word in words if not word.from_args]
    if "--" in written or "--end-of-options" in written:
        return True
    if (name := program_name(words[0])) == "printf":
        return len(written) > 1
    if not ((script := script_of(words)) and script.is_inline):
        return False
    if _interpreter(words[0]) is _PYTHON:
        return not any(re.match("-[a-zA-Z]*m", word.text) for word in words[1 : script.at])
    return bool(re.fullmatch("(ba|da|a|z|k)?sh", name))  # fish and others read on


def may_be_option(text: str, before: Sequence[Word]) -> bool:
    """Whether the program may take the text for an option, after these words."""
    if not text.startswith("-") or _PROSE.match(text):
        return False
    if not before:
        return True
    name, rest = _command(before)
    if name == "echo":
        return bool(re.fullmatch("-[neE]+|--help|--version", text))
    if name in _OPTIONS:
        return not _expects_data(rest, _OPTIONS[name])
    return not _ends_options(before)
