import click

from flowengine.cli import options


@click.command("login")
@options.workflow_file
@click.argument("binding")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Take the redirect on this loopback port.",
)
@click.option("--logout", is_flag=True, help="Sign out: revoke and delete the tokens.")
@options.input_pairs
@options.overrides
@options.env_file
def command(
    file: str,
    binding: str,
    no_browser: bool,
    port: int | None,
    logout: bool,
    pairs: tuple[str, ...],
    overrides: tuple[str, ...],
    env_files: tuple[str, ...],
) -> None:
    """Sign in to an MCP server that has `oauth`.

    BINDING is its name under `tools`, or SUB.yaml:NAME for that of one sub-workflow.
    """
    from flowengine.cli.connecting import with_connections
    from flowengine.cli.running import exit_with, reserve_stdout, say, write_result
    from flowengine.compiler.workflows import compile_file
    from flowengine.runs.login import Login
    from flowengine.runs.toolbox import Unreachable

    out = reserve_stdout()
    options.load_env_files(env_files)
    login = Login(compile_file(file, None, overrides), binding, pairs)

    async def log_in() -> str:
        can_refresh = await login.log_in(say, port or 0, not no_browser)
        note = (
            "" if can_refresh else " The server gave no refresh token, so this ends with its token."
        )
        return f"Signed in to `{binding}`.{note}"

    async def log_out() -> str:
        if (is_revoked := await login.log_out()) is None:
            return f"You are not signed in to `{binding}`."
        note = "" if is_revoked else " The tokens are deleted, but the server did not revoke them."
        return f"Signed out of `{binding}`.{note}"

    try:
        write_result(out, with_connections(lambda _: log_out() if logout else log_in()))
    except Unreachable as error:
        say(str(error))
        exit_with(1)
    exit_with(0)
