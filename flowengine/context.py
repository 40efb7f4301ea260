"""What a Python tool may ask to be given."""

from typing import Any, Generic

from typing_extensions import TypeVar

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)


class Context(Generic[Deps_co]):
    """A parameter of this type is hidden from the model.

    `deps` is what the program passed to `run` or `resume`, `run` is the run's id, and `at` is the
    call's address. `idempotency_key` is the same for every try of one call.
    """

    __slots__ = ("_deps", "at", "idempotency_key", "run")

    def __init__(self, deps: Deps_co, run: str = "", at: str = "", idempotency_key: str = ""):
        self._deps, self.run, self.at, self.idempotency_key = deps, run, at, idempotency_key

    @property
    def deps(self) -> Deps_co:
        return self._deps

    def __repr__(self) -> str:
        return f"<context of {self.run} at {self.at}>"  # This may end up in a trace.
