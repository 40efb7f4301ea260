"""The one front door to the runtime: only this package starts, resumes or decides a run.

These are the runtime's names that its callers need.
"""

from flowengine.runtime.attachments import Attachments
from flowengine.runtime.budget.ledger import Budget, flag_of
from flowengine.runtime.gate.environment import Connections
from flowengine.runtime.gate.modes import Stubs
from flowengine.runtime.gate.people import Human
from flowengine.runtime.halts import QUOTA
from flowengine.runtime.tool_call import Offered

__all__ = [
    "QUOTA",
    "Attachments",
    "Budget",
    "Connections",
    "Human",
    "Offered",
    "Stubs",
    "flag_of",
]
