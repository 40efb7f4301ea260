"""`flow trace`. A subcommand's file is imported only when it is named."""

from importlib import import_module

import click

#: Each is a module here with a `command`, in the order of `--help`.
_MODULES = {
    "list": "listing",
    "show": "show",
    "view": "view",
    "diff": "diff",
    "stats": "stats",
    "export": "export",
    "prune": "prune",
}


class _Trace(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return import_module(f"{__name__}.{module}").command if module else None


@click.group("trace", cls=_Trace)
def command() -> None:
    """See what runs did.

    RUN is an id, the beginning of one, `last`, or the path of a trace file.
    """
