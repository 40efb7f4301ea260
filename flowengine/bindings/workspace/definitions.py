"""What a model is told of a workspace's tools."""

from dataclasses import replace

from flowengine.bindings.adapt import join_paragraphs, real_name, tool_names, written_only
from flowengine.bindings.base import BindContext, Definition
from flowengine.spec.local_tools import Workspace, WorkspaceTool
from flowengine.text import suggest
from flowengine.values import Json

_NEEDS = {"write": "write", "edit": "write", "shell": "shell"}


def _text(description: str, **more: object) -> Json:
    return {"type": "string", "description": description, **more}


def _object(**properties: Json) -> Json:
    required = [name for name, about in properties.items() if "default" not in about]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | {"required": required} if required else schema


def _about_shell(spec: Workspace) -> str:
    sentences = [
        "Run a shell command in the workspace, and get its exit code and output.",
        "Each call is a new shell with no input, and what it starts ends with it.",
    ]
    if spec.sandbox == "bubblewrap":
        sentences.append("`.git` is read-only." if spec.write else "The workspace is read-only.")
        sentences.append("/tmp is empty at each call.")
        if not spec.network:
            sentences.append("There is no network.")
    return " ".join(sentences)


def _all(spec: Workspace) -> list[Definition]:
    path, text = _text("The file, relative to the workspace."), {"type": "string"}
    number = {"type": "integer", "minimum": 0}
    glob = "A folder, or a glob such as `src/**/*.py`. One with no `/` matches at any depth."
    return [
        Definition(
            "list",
            "List the workspace's files, without those that git ignores.",
            _object(pattern=_text(glob, default="*")),
            text,
            only_reads=True,
        ),
        Definition(
            "read",
            "Read a text file of the workspace. A long one comes in parts.",
            _object(
                path=path,
                offset=number | {"description": "The first line, from 1.", "default": 1},
                limit=number | {"description": "How many lines.", "minimum": 1, "default": 2000},
            ),
            text,
            only_reads=True,
        ),
        Definition(
            "search",
            "Find lines in the workspace's text files, without those that git ignores. "
            "Each match is given as PATH:LINE:TEXT.",
            _object(
                pattern=_text("A Python regular expression. `(?i)` in front ignores case."),
                path=_text("A file, a folder or a glob to search in.", default="."),
            ),
            text,
            only_reads=True,
        ),
        Definition(
            "write",
            "Create a file in the workspace, with its folders, or replace all of its text.",
            _object(path=path, text=_text("The file's whole text.")),
            text,
            changes_files=True,
        ),
        Definition(
            "edit",
            "Replace one piece of text in a file of the workspace.",
            _object(
                path=path,
                old=_text("The exact text, which must occur once in the file.", minLength=1),
                new=_text("What takes its place."),
            ),
            text,
            changes_files=True,
        ),
        Definition(
            "shell",
            _about_shell(spec),
            _object(command=_text("The command line.", minLength=1)),
            _object(exit_code={"type": "integer"}, output=text),
            changes_files=spec.write,
            as_text="Exit code {exit_code}\n{output}",
        ),
    ]


def offered(spec: WorkspaceTool, context: BindContext) -> list[Definition]:
    tools = _all(spec.workspace)
    names = tool_names(context.name, [tool.name for tool in tools])
    allowed = [n for n in names if n not in _NEEDS or getattr(spec.workspace, _NEEDS[n])]
    only, node = written_only(spec.only, spec.workspace.only, "workspace", context)
    for at, wanted in enumerate(only or ()):
        if (action := real_name(wanted, names)) not in allowed:
            hint = f"add `{_NEEDS[action]}: true`" if action else suggest(wanted, allowed, "tools")
            message = f"`{context.name}` has no tool `{wanted}`"
            context.problems.error((node / at).place, message, hint)
    chosen = {real_name(wanted, names) for wanted in only or allowed}
    tools = [tool for tool in tools if tool.name in allowed and tool.name in chosen]
    arguments = {name: None for tool in tools for name in tool.input_schema["properties"]}
    for pinned in spec.with_:
        if pinned not in arguments:
            message = f"no tool of `{context.name}` takes `{pinned}`"
            hint = suggest(pinned, arguments, "arguments")
            context.problems.error((context.node / "with" / pinned).key, message, hint)
    is_confined = spec.workspace.sandbox == "bubblewrap" and not spec.workspace.network
    return [
        replace(
            tool,
            name=names[tool.name],
            description=join_paragraphs(spec.description, tool.description),
            details={"action": tool.name, "is_confined": is_confined},
        )
        for tool in tools
    ]
