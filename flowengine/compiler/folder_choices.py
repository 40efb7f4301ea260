"""Whether whoever gives a workflow its inputs could point a workspace at any folder."""

from collections.abc import Collection

from flowengine.compiler.plan import Workflow
from flowengine.spec.diagnostics import Diagnostics

_CONSTRAINTS = ("enum", "const", "pattern")


def check_folder_choices(
    workflow: Workflow, chooser: str, pinned: Collection[str], problems: Diagnostics
) -> None:
    """`chooser` gives the inputs that are not `pinned`, and is not the operator."""
    for tool in workflow.tools.values():
        if tool.workspace is None:
            continue
        from flowengine.compiler.markup import inputs_read

        for text in (tool.workspace.path, *tool.workspace.mounts):
            read = inputs_read(text)
            for name in sorted(
                workflow.inputs.keys() & (workflow.inputs if read is None else read)
            ):
                if name not in pinned and not workflow.inputs[name].keys() & _CONSTRAINTS:
                    message = f"through `{name}`, {chooser} could give `{tool.name}` any folder"
                    hint = "write the path out, or give the input an `enum` or a `pattern`"
                    problems.error((tool.node / "workspace").key, message, hint)
