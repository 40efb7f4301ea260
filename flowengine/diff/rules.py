"""The ways in which an edit of one key can widen. A key that is left out has the value None."""

import math
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from jinja2 import nodes

from flowengine.bindings.fetch_hosts import BadHost, parse_host
from flowengine.diff.expressions import meaning, operands
from flowengine.diff.parts import Edit, Rule
from flowengine.diff.schemas import is_looser
from flowengine.values import as_text

_READS_ENVIRONMENT = re.compile(r"\{[{%].*\b(secrets|env)\b", re.DOTALL)
_INTERNAL_HOST = re.compile(r"[^.]*|[\d.]+|.*\.(internal|local|localhost|lan|corp)")


def never(edit: Edit) -> bool:
    return False


def always(edit: Edit) -> bool:
    return True


def turned_on(edit: Edit) -> bool:
    return bool(edit.new)


def becomes(value: str) -> Rule:
    return lambda edit: bool(edit.new == value)


def higher(edit: Edit) -> bool:
    """Of a limit, so that none is the highest."""
    old, new = (math.inf if value is None else value for value in (edit.old, edit.new))
    return not (isinstance(old, int | float) and isinstance(new, int | float)) or new > old


def lower(edit: Edit) -> bool:
    return None not in (edit.old, edit.new) and bool(edit.new < edit.old)


def _added(old: Any, new: Any) -> list[Any]:
    known = [meaning(item) for item in old or ()]
    return [item for item in new or () if meaning(item) not in known]


def grows(edit: Edit) -> bool:
    return bool(_added(edit.old, edit.new))


def shrinks(edit: Edit) -> bool:
    return bool(_added(edit.new, edit.old))


def allows_more(edit: Edit) -> bool:
    """Of a list that allows everything when it is left out."""
    return edit.old is not None and (edit.new is None or grows(edit))


def if_it_signs_in(edit: Edit) -> bool:
    return bool(edit.after.value("mcp.oauth"))


def more_scopes(edit: Edit) -> bool:
    """With none listed, the server chooses them."""
    return if_it_signs_in(edit) and (not edit.new or grows(edit))


def looser(edit: Edit) -> bool:
    return is_looser(edit.old, edit.new)


def if_it_acts(edit: Edit) -> bool:
    return edit.after.acts


def if_a_call_depends_on_it(edit: Edit) -> bool:
    return edit.after.acts or edit.after.decides or edit.before.is_gate


def if_it_decides(edit: Edit) -> bool:
    return edit.after.decides


def looser_if_it_decides(edit: Edit) -> bool:
    return edit.after.decides and looser(edit)


def default(edit: Edit) -> bool:
    """An input's, in a list that is empty if it has none."""
    return bool(edit.new) and (not edit.old or edit.after.decides)


def approval(edit: Edit) -> bool:
    return edit.old is not None and edit.new != "required"


def pin(edit: Edit) -> bool:
    """Of an entry of `with`, which narrows when it is new, unless it hands over a secret."""
    return edit.old is not None or bool(_READS_ENVIRONMENT.search(as_text(edit.new)))


def entry(edit: Edit) -> bool:
    """Of `headers` or `env`. One that is gone may have held the tool back, as DRY_RUN would."""
    return edit.new is not None or not _READS_ENVIRONMENT.search(as_text(edit.old))


def more_tools(edit: Edit) -> bool:
    whole = tuple(f"{name}__" for name in edit.old or ())
    return any(not name.startswith(whole) for name in _added(edit.old, edit.new))


def more_hosts(edit: Edit) -> bool:
    def covers(old: str, new: str) -> bool:
        with suppress(BadHost):
            wide, host = parse_host(old), parse_host(new)
            if wide[1:] == host[1:]:
                return True
            # No wildcard admits a private address, and a host that is named may have one.
            is_public = host.is_wildcard or not _INTERNAL_HOST.fullmatch(host.name)
            fits = wide.port == host.port and host.name.endswith(wide.name)
            return wide.is_wildcard and is_public and fits and "{" not in new
        return False

    added = _added(edit.old, edit.new)
    return any(not any(covers(old, new) for old in edit.old or ()) for new in added)


def weaker_sandbox(edit: Edit) -> bool:
    return bool(edit.old != "none" and edit.new != "bubblewrap")


def mounts(edit: Edit) -> bool:
    """A mount inside the folder is read-only, and can be written once it is no mount."""
    folder = edit.after.value("workspace.path")

    def is_inside(path: str) -> bool:
        is_apart = posixpath.isabs(path) != posixpath.isabs(folder) or path.startswith("~")
        if "{" in folder + path:
            return path.startswith(folder)
        return not is_apart and not posixpath.relpath(path, folder).startswith("..")

    can_write = edit.after.value("workspace.write")
    return grows(edit) or bool(can_write and any(map(is_inside, _added(edit.new, edit.old))))


def when(edit: Edit) -> bool:
    """A step that acts must not run more often, and one that holds it back not less often."""
    old, new = (True if value is None else value for value in (edit.old, edit.new))
    runs_less = old is True or new is False or operands(old, nodes.And) <= operands(new, nodes.And)
    runs_more = new is True or old is False or operands(old, nodes.Or) <= operands(new, nodes.Or)
    if edit.after.decides and not edit.after.acts:  # What reads it gets another value either way.
        return True
    return (edit.after.acts and not runs_less) or (edit.before.is_gate and not runs_more)


def needs(edit: Edit) -> bool:
    is_lost = any(name in edit.after.bypassed for name in _added(edit.new, edit.old))
    return edit.after.acts and is_lost


def gates(edit: Edit) -> bool:
    return edit.after.acts and shrinks(edit)


def for_each(edit: Edit) -> bool:
    if edit.before.is_gate:  # An empty list would skip it.
        return True
    if isinstance(edit.old, list) and isinstance(edit.new, list):
        is_more = len(edit.new) > len(edit.old)
        return is_more or (grows(edit) and (edit.after.acts or edit.after.decides))
    return edit.new is not None or edit.after.acts


def rounds(edit: Edit) -> bool:
    return bool((edit.new or 1) > (edit.old or 1))


def choices(edit: Edit) -> bool:
    if isinstance(edit.old, str) or isinstance(edit.new, str):
        return edit.after.decides or edit.before.is_gate
    return (edit.after.decides or edit.before.is_gate) and allows_more(edit)


@dataclass(frozen=True)
class Budget:
    amount: float | None
    is_default: bool = field(default=False, compare=False)
    #: The least that the budgets in force allow, of either unit.
    ceiling: float = field(default=math.inf, compare=False)


def budget(edit: Edit) -> bool:
    """Any budget around an agent takes the place of its default one."""
    if edit.old.is_default:
        return bool(edit.new.ceiling > edit.old.amount)
    return higher(edit._replace(old=edit.old.amount, new=edit.new.amount))
