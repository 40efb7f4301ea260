"""llama.cpp's server inside this process: one per model, on loopback, with a random key."""

import os
import secrets
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from flowengine.errors import Invalid
from flowengine.providers.base import Endpoint
from flowengine.providers.local_files import Source, fetch

_SILENT = -1
_PROMPT_CACHE_MB = 2048
_BATCH_TOKENS = 128  # An interrupted call is cancelled only between two batches.
_CONTEXT_TOKENS = 16_384  # What a model was trained for may take more memory than there is.

_starting = threading.Lock()
_endpoints: dict[Source, Endpoint] = {}
_servers: list[Any] = []  # A server stops when nothing refers to it.


def serving(source: Source) -> Endpoint:
    """Blocks while the model is fetched and loaded, the first time. Raises Invalid."""
    with _starting:
        if source not in _endpoints:
            _endpoints[source] = _start(fetch(source), is_default=source is None)
        return _endpoints[source]


def _import_xllamacpp() -> Any:
    # OpenMP reads this as it loads. By default a thread spins for milliseconds while it waits for
    # another, which on a busy machine takes the core that the other needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    try:
        return import_module("xllamacpp")
    except ImportError as error:
        hint = " On Debian or Ubuntu, install `libgomp1`." if "libgomp" in str(error) else ""
        raise Invalid(f"llama.cpp does not load on this machine: {error}.{hint}") from None


def _start(file: Path, is_default: bool) -> Endpoint:
    xllamacpp = _import_xllamacpp()
    key = secrets.token_urlsafe(32)
    params = xllamacpp.CommonParams()
    params.model.path, params.verbosity = str(file), _SILENT
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.ui = params.endpoint_slots = params.warmup = False
    params.n_parallel, params.cache_ram_mib = 1, _PROMPT_CACHE_MB
    params.n_batch = _BATCH_TOKENS
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _cores()
    if is_default:  # SmolLM2's own template knows no tools.
        params.chat_template = Path(__file__).with_name("smollm2.jinja").read_text("utf-8")
        params.sampling.temp = 0
    else:
        params.n_ctx = _CONTEXT_TOKENS
    try:
        _read_ahead(file)
        _servers.append(server := xllamacpp.Server(params))
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from None
    except RuntimeError:
        raise Invalid(
            f"llama.cpp cannot load {file}. It may be truncated, not a GGUF file, of a newer kind "
            "than this llama.cpp knows, or too large for the memory."
        ) from None
    return Endpoint("openai-chat", f"{server.listening_address}/v1", key, server="embedded")


def _read_ahead(file: Path) -> None:
    """xllamacpp holds the GIL while it loads, so the wait for the disk is done before that."""
    buffer = bytearray(1 << 24)
    with file.open("rb", buffering=0) as opened:
        while opened.readinto(buffer):
            pass


def _cores() -> int:
    """llama.cpp's threads wait for each other, so more than there are cores is slow."""
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    allowed = getattr(os, "sched_getaffinity", None)
    return min(physical, len(allowed(0))) if allowed else physical
