"""Naming and fetching the embedded model's file, with no model and a stand-in for the hub."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

import flowengine
from flowengine.errors import Invalid
from flowengine.providers import local_files
from flowengine.providers.local_files import HubFile, fetch, source_of

needs_extra = pytest.mark.model  # The default run has no extras.
CONTENT = b"GGUF" + bytes(2_000_000)


def test_a_missing_extra_is_named_before_anything_runs(here, monkeypatch):
    monkeypatch.setattr(
        "flowengine.extras.find_spec", lambda name: None if name == "xllamacpp" else find_spec(name)
    )
    result = flowengine.run(here.write("prompt: Hi."), model="local")
    assert result.status == "invalid" and "--extra local" in result.error


def test_a_name_is_a_file_here_or_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/m.gguf").touch()
    assert source_of("a/b/m.gguf") == (tmp_path / "a/b/m.gguf").resolve()
    assert source_of("owner/repo/q8/m.gguf") == HubFile("owner/repo", "q8/m.gguf")
    for missing in ("m.gguf", "a/b/n.gguf", "../x/y/m.gguf", str(tmp_path / "x/m.gguf")):
        with pytest.raises(Invalid, match="no model file"):
            source_of(missing)
    with pytest.raises(Invalid, match="is not a GGUF file"):
        source_of("owner/repo")


class _Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.server.asked.append(self.command)
        self.send_response(200 if self.path == "/owner/repo/resolve/main/m.gguf" else 404)
        self.send_header("etag", hashlib.sha256(CONTENT).hexdigest())
        self.send_header("x-repo-commit", "1" * 40)
        self.send_header("content-length", str(len(CONTENT) * (".gguf" in self.path)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT * (".gguf" in self.path))


@pytest.fixture
def hub(flow):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        flow.env["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@needs_extra
def test_a_file_on_the_hub_is_announced_and_downloaded_once(flow, hub):
    flow.write("prompt: Hi.", head="model: local/owner/repo/m.gguf\n")
    first = flow("run", "w.yaml", exit=1).stderr
    assert "from owner/repo: 2 MB" in first and "cannot load" in first
    hub.asked.clear()
    assert "Downloading" not in flow("run", "w.yaml", exit=1).stderr
    assert not hub.asked


@needs_extra
def test_a_failed_download_names_the_cause_and_a_way_out(flow, hub):
    flow.write("prompt: Hi.", head="model: local/owner/repo/other.gguf\n")
    message = flow("run", "w.yaml", exit=1).stderr
    assert "404" in message and "local/PATH.gguf" in message


@needs_extra
def test_the_default_model_is_built_once_and_never_left_in_part(tmp_path, monkeypatch):
    conversions = []

    def convert(source, target, on_progress):
        conversions.append(target)
        target.write_text("half")
        if len(conversions) == 1:
            raise KeyboardInterrupt
        target.write_text("whole")

    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda *_, local_dir, **__: local_dir.mkdir(exist_ok=True),
    )
    monkeypatch.setattr("flowengine.providers.local_convert.convert", convert)
    with monkeypatch.context() as patch, pytest.raises(Invalid, match="HF_HOME"):
        patch.setattr(local_files, "_DOWNLOAD_BYTES", 10**18)
        fetch(None)
    monkeypatch.setattr(local_files, "_DOWNLOAD_BYTES", 1)
    with pytest.raises(KeyboardInterrupt):
        fetch(None)
    assert not list(tmp_path.glob("*.gguf"))
    with ThreadPoolExecutor(4) as threads:
        assert {path.read_text() for path in threads.map(fetch, [None] * 4)} == {"whole"}
    assert len(conversions) == 2 and not (tmp_path / "download").exists()
