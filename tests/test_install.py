"""The built package, installed outside the checkout. Its dependencies are this environment's."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="not a git checkout"),
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_annotate_runs_with_the_starter_models(route, tmp_path):
    venv.create(tmp_path / "venv")
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, source = tmp_path / "venv/bin/python", f"git+{CHECKOUT.as_uri()}"
    if route == "wheel":
        run("git", "clone", "--quiet", CHECKOUT, tmp_path / "clone")
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "clone")
        [source] = tmp_path.glob("*.whl")
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        source,
    )

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    assert str(packages) in run(python, "-c", "import raydent; print(raydent.__file__)", **options)
    run(python.with_name("raydent"), "phantoms", "archive", "--arches", "1", "--volumes", "1", **options)
    assert "Done: 2 (1 arch, 1 cbct)" in run(
        python.with_name("raydent"), "annotate", "archive", "results", **options
    )
    sizes = {
        name: sum(path.stat().st_size for path in (packages / "raydent/starters" / name).rglob("*"))
        for name in ("poses", "implants")
    }
    assert sizes["poses"] < 5e6 and sizes["implants"] < 10e6
