"""The GGUF file behind a `local` model: on disk already, or fetched once from Hugging Face."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from flowengine.errors import Invalid
from flowengine.text import one_line

_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REVISION = "31b70e2e869a7173562077fd711b654946d38674"
_WEIGHTS, _SMALL_FILES = "model.safetensors", ("config.json", "tokenizer.json")
_CONVERTED = "smollm2-1.7b-instruct-q8_0.gguf"
_DOWNLOAD_BYTES, _CONVERTED_BYTES = 3_430_000_000, 1_830_000_000
_ON_TERMINAL = os.isatty(2)  # asked now, since live progress puts a pipe there during a run


class HubFile(NamedTuple):
    repository: str
    name: str


#: None is the default model.
Source = Path | HubFile | None


def source_of(name: str) -> Source:
    """Parses the text after `local/`. Raises Invalid if it names no model file."""
    if not name:
        return None
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path.resolve()
    parts = name.split("/")
    is_path = path.is_absolute() or parts[0].startswith(".") or os.path.isdir(path.parent)
    if not name.lower().endswith(".gguf"):
        raise Invalid(
            f"`local/{name}` is not a GGUF file. Write `local`, `local/PATH.gguf`, or "
            "`local/OWNER/REPO/FILE.gguf` for a file on Hugging Face."
        )
    if is_path or len(parts) < 3:
        raise Invalid(
            f"There is no model file `{name}`. A path is relative to the workflow file, or with "
            "`--model` to the current directory; an absolute one is written `local//PATH.gguf`."
        )
    return HubFile("/".join(parts[:2]), "/".join(parts[2:]))


def fetch(source: Source) -> Path:
    """Blocks while it downloads. Raises Invalid."""
    if isinstance(source, Path):
        return source
    return _default_model() if source is None else _hub_file(source)


def _hub_file(file: HubFile) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _explained(f"download {file.name} from {file.repository}"):
        if isinstance(cached := try_to_load_from_cache(*file), str):
            return Path(cached)
        found = hf_hub_download(*file, dry_run=True)
        size = _size(found.file_size) if found.file_size else "size unknown"
        _log(f"Downloading {file.name} once, from {file.repository}: {size}.")
        return Path(hf_hub_download(*file, tqdm_class=_bar_class()))


def _default_model() -> Path:
    from filelock import FileLock, Timeout
    from huggingface_hub import cached_assets_path

    with _explained(f"set up the embedded model, {_REPOSITORY}"):
        target = cached_assets_path("flowengine", "models", "smollm2") / _CONVERTED
        if target.exists():
            return target
        lock = FileLock(target.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            _log("Waiting for another process, which is setting up the embedded model.")
            lock.acquire()
        try:
            if not target.exists():
                _build(target)
        finally:
            lock.release()
        return target


def _build(target: Path) -> None:
    """The target is renamed into place last, so an interruption leaves no broken model."""
    from huggingface_hub import hf_hub_download

    from flowengine.providers.local_convert import convert

    work = target.with_name("download")
    partial = work / "converted.part"
    for stale in (partial, *work.rglob("*.incomplete")):
        stale.unlink(missing_ok=True)
    to_fetch = 0 if (work / _WEIGHTS).exists() else _DOWNLOAD_BYTES
    if (free := shutil.disk_usage(target.parent).free) < to_fetch + _CONVERTED_BYTES:
        raise Invalid(
            f"Setting up the embedded model needs {_size(to_fetch + _CONVERTED_BYTES)} in "
            f"{target.parent}, and {_size(free)} are free. Make room, or set HF_HOME to a folder "
            "on another disk."
        )
    _log(
        f"Setting up the embedded model, {_REPOSITORY}, once: a download of "
        f"{_size(_DOWNLOAD_BYTES)}, kept as {_size(_CONVERTED_BYTES)} in {target.parent}"
    )
    for name in (*_SMALL_FILES, _WEIGHTS):
        bar = _bar_class(shown=name == _WEIGHTS)
        hf_hub_download(_REPOSITORY, name, revision=_REVISION, local_dir=work, tqdm_class=bar)
    with _bar_class("converting")(total=100) as progress:
        convert(work, partial, lambda share: progress.update(int(share * 100) - progress.n))
    with partial.open("r+b") as written:
        os.fsync(written.fileno())
    partial.replace(target)
    shutil.rmtree(work, ignore_errors=True)


def _bar_class(label: str = "downloading", shown: bool = True) -> Any:
    """A bar that moves on a terminal, and is a line for each tenth in a log."""
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(
            self, total: int | None, initial: int = 0, position: int = 0, **_: Any
        ) -> None:
            self._tenths = 0
            super().__init__(
                desc=label,
                total=total,
                initial=initial,
                disable=not shown or position > 0,  # The hub's client may ask for a second bar.
                leave=False,
                bar_format="{desc} |{bar:30}| {percentage:3.0f}%, {remaining} left",
            )

        def display(self, *arguments: Any, **options: Any) -> None:
            if _ON_TERMINAL:
                super().display(*arguments, **options)  # type: ignore[no-untyped-call]
            elif self.total and (tenths := int(10 * self.n / self.total)) > self._tenths:
                self._tenths = tenths
                _log(str(self))

    return Bar


@contextmanager
def _explained(purpose: str) -> Iterator[None]:
    try:
        yield
    except Invalid:
        raise
    except Exception as error:  # The hub's client raises the errors of the libraries it uses.
        first = error.__cause__ or error
        cause = one_line(str(first) or type(first).__name__, 300).rstrip(".")
        raise Invalid(
            f"Cannot {purpose}: {cause}. Check the network, the disk and the name (a gated model "
            "needs HF_TOKEN), or name a file that you have: `--model local/PATH.gguf`."
        ) from None


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _log(text: str) -> None:
    with suppress(OSError):  # A full standard error must not end the set-up.
        print(text, file=sys.stderr, flush=True)
