"""Keeps the SDK's OAuth records in FLOW_HOME, which git and workspace tools do not see.

The SDK's own file store would leave its threads in a program that embeds the engine.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from mcp.client.oauth import StoredTokens, StoreKey

from flowengine.spec.credentials import obtained_secrets
from flowengine.threads import in_thread

_LOCK_SECONDS = 8


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _keep_secret(name: str, record: str | None) -> None:
    with suppress(ValueError):  # The SDK treats a damaged record as none.
        if record and (tokens := StoredTokens.model_validate_json(record).tokens):
            found = {
                "access_token": tokens.access_token,
                "refresh_token": tokens.refresh_token,
                "id_token": tokens.extra.get("id_token"),
                "client_secret": tokens.client and tokens.client.client_secret,
            }
            obtained_secrets.add(name, found)


class TokenStore:
    """An `OAuthStore` with a file for each sign-in. Every token that passes becomes a secret."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "oauth"
        #: Records of a sign-in in progress, which no other process needs.
        self._pending: dict[StoreKey, str | None] = {}

    async def get(self, key: StoreKey) -> str | None:
        if key.kind != "tokens":
            return self._pending.get(key)
        return await in_thread(self._get, self._path(key))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        if key.kind == "tokens":
            return await in_thread(self._swap, self._path(key), expected, value)
        if is_expected := self._pending.get(key) == expected:
            self._pending[key] = value
        return is_expected

    def create(self) -> None:
        """Raises OSError."""
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._folder.chmod(0o700)
        (self._folder / ".gitignore").write_text("*\n", encoding="utf-8")

    def _path(self, key: StoreKey) -> Path:
        return self._folder / f"{hashlib.sha256(str(key).encode()).hexdigest()[:32]}.json"

    @contextmanager
    def _locked(self, path: Path) -> Iterator[str | None]:
        """Gives the record. Readers lock too, since Windows cannot replace a file that is open."""
        with FileLock(self._folder / "lock", timeout=_LOCK_SECONDS, mode=0o600):
            record = path.read_bytes().decode(errors="replace") if path.exists() else None
            _keep_secret(str(path), record)
            yield record

    def _get(self, path: Path) -> str | None:
        if not path.exists():
            return None
        with self._locked(path) as record:
            return record

    def _swap(self, path: Path, expected: str | None, value: str | None) -> bool:
        _keep_secret(str(path), value)
        with self._locked(path) as record:
            if record != expected:
                return False
            if value is None:
                path.unlink()
                return True
            with open(draft := path.with_suffix(".new"), "wb", opener=_private) as file:
                file.write(value.encode())
                file.flush()
                os.fsync(file.fileno())  # The refresh token that this replaces is spent.
            draft.replace(path)
            return True
