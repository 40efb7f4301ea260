"""Optional dependencies."""

from importlib.util import find_spec

from flowengine.errors import Invalid


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raises Invalid unless `module`, which the extra installs, can be imported."""
    try:
        is_installed = find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package
        is_installed = False
    if not is_installed:
        raise Invalid(
            f"{purpose} needs flowengine's extra `{extra}`. In its checkout, use "
            f"`uv run --extra {extra} flow …` or `pip install '.[{extra}]'`."
        )
