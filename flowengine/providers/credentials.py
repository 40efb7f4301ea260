"""A cloud's credentials: fetched in a thread, once for all the calls of a process."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import lru_cache
from typing import TypeVar, cast

from flowengine.providers.base import ProviderError
from flowengine.text import one_line

MAX_FETCH_SECONDS = 60
_MAX_REMEMBERED = 12

#: Each part of a credential, by the name that its placeholder shows.
Credential = dict[str, str]


class CredentialSource(ABC):
    """Its constructor finds where the credentials are, or raises Invalid."""

    cloud: str
    variables: tuple[str, ...]  # the prefixes of the variables that choose the credentials

    def __init__(self) -> None:
        #: The latest secrets, each with its name. Replaced whole, since threads read it.
        self.secrets: dict[str, str] = {}
        self._lock = threading.Lock()
        self._held: Credential | None = None
        self._pending: Future[Credential] | None = None
        self._must_reload = False
        self._unproven: Credential | None = None  # fetched after a refusal, and not accepted yet

    @abstractmethod
    def _is_fresh(self) -> bool:
        """Must not block."""

    @abstractmethod
    def _fetch(self, reload: bool) -> Credential:
        """Blocks. `reload` looks for them again, since a sign-in may have renewed them."""

    @abstractmethod
    def _failure(self, error: Exception) -> ProviderError:
        """For whatever `_fetch` has raised."""

    async def get(self) -> Credential:
        """Raises ProviderError."""
        with self._lock:
            if self._pending is None:
                if self._held is not None and self._is_fresh():
                    return self._held
                self._pending = Future()
                self._pending.set_running_or_notify_cancel()  # No one caller may cancel it.
                threading.Thread(target=self._refresh, args=(self._pending,), daemon=True).start()
            pending = self._pending
        try:
            async with asyncio.timeout(MAX_FETCH_SECONDS):
                return await asyncio.wrap_future(pending)
        except TimeoutError:
            with self._lock:
                if self._pending is pending:
                    self._pending, self._held, self._must_reload = None, None, True
            message = f"no {self.cloud} credentials came within {MAX_FETCH_SECONDS} s"
            raise ProviderError(message, retryable=True) from None

    def _refresh(self, pending: "Future[Credential]") -> None:
        try:
            fetched = self._fetch(self._must_reload)
        except Exception as error:  # The libraries let errors of every kind through.
            self._settle(pending, None)
            pending.set_exception(self._failure(error))
        else:
            self._settle(pending, fetched)
            pending.set_result(fetched)

    def _settle(self, pending: "Future[Credential]", fetched: Credential | None) -> None:
        with self._lock:
            self._remember(fetched or {})
            if self._pending is pending:
                self._pending, self._held, self._must_reload = None, fetched, fetched is None

    def _remember(self, credential: Credential) -> None:
        new = {text: name for name, text in credential.items()}
        older = [item for item in self.secrets.items() if item[0] not in new]
        self.secrets = dict(older[-_MAX_REMEMBERED:]) | new

    def accepted(self) -> None:
        self._unproven = None

    async def renew(self, refused: Credential) -> bool:
        """Returns whether another try may succeed. Raises ProviderError."""
        with self._lock:
            was_unproven = refused == self._unproven
            if self._held == refused:
                self._held, self._must_reload = None, True
        self._unproven = await self.get()
        return self._unproven != refused and not was_unproven


Source = TypeVar("Source", bound=CredentialSource)


def shared(kind: type[Source]) -> Source:
    """The process's one source for the variables as they are now. Raises Invalid."""
    names = sorted(name for name in os.environ if name.startswith((*kind.variables, "HOME")))
    return cast(Source, _shared(kind, tuple((name, os.environ[name]) for name in names)))


@lru_cache(16)
def _shared(kind: type[CredentialSource], variables: object) -> CredentialSource:
    return kind()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.cache_clear)


def cause_of(error: Exception) -> str:
    """Without the further arguments, in which google-auth keeps a server's whole answer."""
    is_text = error.args and isinstance(error.args[0], str)
    return one_line(error.args[0] if is_text else str(error), 400).rstrip(".") or repr(error)


def has_cause(error: BaseException | None, kinds: tuple[type[Exception], ...]) -> bool:
    while error and not isinstance(error, kinds):
        error = error.__cause__ or error.__context__
    return error is not None
