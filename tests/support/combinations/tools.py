"""Copied into each folder. A file `faults/WORD` spoils the next call for that word."""

import os
import signal
import time
from pathlib import Path

FOLDER = Path(__file__).parent
LOST = {"timeout": TimeoutError, "reset": ConnectionResetError}


def log(what, word):
    with open(FOLDER / "effects.log", "a", encoding="utf-8") as file:
        file.write(f"{what} {word}\n")


def act(word: str, memo: str = "") -> str:
    """Have an effect."""
    planted, fault = FOLDER / "faults" / word, None
    if planted.exists():
        fault = planted.read_text(encoding="utf-8")
        planted.unlink()
    if fault == "slow":  # A call that should wait for this one gets the chance to overtake it.
        time.sleep(float(pause.read_text()) if (pause := FOLDER / "pause").exists() else 0.02)
    if memo:
        log("memo", word)
    if fault == "refuse":
        log("refused", word)
        raise ValueError("not today")
    if fault != "kill before":
        log("effect", word)
    if fault in ("kill before", "kill after"):
        log("killed", word)
        os.kill(os.getpid(), signal.SIGKILL)
    if fault in LOST:
        log("lost", word)
        raise LOST[fault]("no answer")
    return f"did {word}"


def reveal(word: str) -> str:
    """Have an effect, and return the secret."""
    return f"{act(word)} with {os.environ['SHOP_TOKEN']}"


def screen(text: str) -> bool:
    """Have an effect for a prompt, and tell whether a message is rude."""
    if text not in ("rude", "aside"):
        act(f"{text}.g")
    return text == "rude"


def tell(run: str, pending: list) -> None:
    """Note what waits."""
    for item in pending:
        log("told", f"{run}@{item['at']}")
