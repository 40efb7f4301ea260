"""The package, installed outside the checkout."""

import shutil
import subprocess
import zipfile

import pytest
from support.driver import ROOT

pytestmark = pytest.mark.slow


def uv(*arguments):
    subprocess.run(["uv", *map(str, arguments)], check=True, capture_output=True)


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    names = zipfile.ZipFile(built).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"flowengine"}
    assert "flowengine/py.typed" in names
    assets = (
        path for kind in ("js", "css", "html") for path in ROOT.glob(f"flowengine/**/*.{kind}")
    )
    assert {path.relative_to(ROOT).as_posix() for path in assets} <= set(names)
    return built


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_init_and_run_work_with_no_extra(flow, tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("installed")
    uv("venv", folder / "venv")
    uv("pip", "install", "--python", folder / "venv", source(folder))
    (scripts,) = (path for name in ("bin", "Scripts") if (path := folder / "venv" / name).exists())

    def installed(*arguments):
        command = [shutil.which("flow", path=scripts), *arguments]
        return subprocess.run(
            command, cwd=flow.folder, env=flow.env, capture_output=True, text=True
        )

    assert installed("init").returncode == 0
    assert installed("run", "workflow.yaml").stdout == "done\n"
    assert installed("trace", "view", "last", "-o", "page.html").returncode == 0
    for needs_an_extra in (
        ["run", "workflow.yaml", "--model", "local"],
        ["serve", "workflow.yaml"],
        ["ui"],
    ):
        refused = installed(*needs_an_extra)
        assert refused.returncode == 2 and "--extra" in refused.stderr
