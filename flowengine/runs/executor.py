"""Whatever advances runs that are known by their ids: this process, or workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field

from flowengine.compiler.plan import Plan
from flowengine.providers.dispatch import Dispatcher
from flowengine.records import record
from flowengine.runs.results import Result
from flowengine.runtime.budget.ledger import Budget
from flowengine.trace.events import MessageQueued
from flowengine.trace.journal import Observer
from flowengine.trace.state import RunState
from flowengine.values import Json

#: The `reason` of an `interrupted` run that somebody ended on purpose.
CANCELLED = "cancelled"
#: For calls in flight at a shutdown. Docker kills a process 10 seconds after SIGTERM.
GRACE_SECONDS = 8.0


@record(frozen=True, kw_only=True)
class Job:
    """Start this run, or go on with it. Handing the same job out twice repeats nothing."""

    plan: Plan
    run: str
    inputs: Json = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    again: bool = False  # go on even though the run has failed, stopped or been cancelled
    overrides: Sequence[str] = ()  # a --set for a run that goes on; a new run has the plan's
    supersedes: str | None = None  # the run that a new one goes on from, as a fork
    dispatcher: Dispatcher | None = None  # Only this process can use one.


class Executor(ABC):
    @abstractmethod
    async def advance(
        self, job: Job, observers: Sequence[Observer] = (), budgets: Sequence[Budget] = ()
    ) -> Result:
        """Take the run as far as it goes. Raises Invalid, and then nothing ran.

        `budgets` lie around the run; the caller has charged them with what it spent before.
        """

    @abstractmethod
    async def cancel(self, run: str) -> bool:
        """End a run that is being advanced, as `interrupted` for CANCELLED. False if none is."""

    async def queue_message(
        self, run: str, message: MessageQueued, is_new: Callable[[RunState], bool]
    ) -> bool:
        """Record it, if it `is_new`, in a run that this process is writing. Else gives False."""
        return False

    def let_go(self) -> None:  # noqa: B027
        """From now on, a cancelled `advance` leaves its run going, if it can go on without us."""

    def wind_down(self) -> bool:
        """Let each run end once its calls in flight are recorded. False if they run elsewhere."""
        return False

    async def aclose(self) -> None:  # noqa: B027
        pass
