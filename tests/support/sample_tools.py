"""Copied into each test's folder as `kit.py`."""

from __future__ import annotations

import datetime
import enum
import os
import threading
import time
from pathlib import Path

FOLDER = Path(__file__).parent
_TWO = threading.Barrier(2)


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


def ship(town: str, speed: Speed = Speed.SLOW, on: datetime.date | None = None) -> str:
    """Describe a delivery to a town.

    Args:
        town: Where it goes.
        speed: How it travels.
        on: The day; any day if left out.
    """
    print("chatter from a tool")
    return f"{town}/{speed.name}/{on.month if on else 'any'}"


def mark(word: str) -> str:
    """Write a word to `effects.log`, so that a test can count the calls."""
    with open(FOLDER / "effects.log", "a", encoding="utf-8") as log:
        print(word, file=log)
    return f"marked {word}"


def block(word: str) -> str:
    """Mark a word, then wait for a file named `go`."""
    mark(word)
    while not (FOLDER / "go").exists():
        time.sleep(0.02)
    return f"marked {word}"


def flaky(word: str, failures: int = 1) -> str:
    """Mark a word, and fail until it has been marked more often than `failures`."""
    mark(word)
    if (FOLDER / "effects.log").read_text(encoding="utf-8").split().count(word) <= failures:
        raise ConnectionRefusedError("the line is busy")
    return f"marked {word}"


def pair(word: str) -> str:
    """Return once a second call is running too."""
    _TWO.wait(5)
    return word


def crash() -> str:
    """Raise an error, every time."""
    raise RuntimeError("the depot is shut")


def pad(size: int, tag: str = "") -> str:
    """Return the tag and that many more characters."""
    return tag + "x" * size


def getenv(name: str) -> str:
    """Tell the value of an environment variable."""
    return f"it is {os.environ[name]}"
