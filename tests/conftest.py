import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import raydent

# No test may find real credentials, or ask a metadata service for some.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret-5a1c",
    "AWS_DEFAULT_REGION": "us-east-1",
}
for name in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def real_data():
    if "RAYDENT_TEST_DATA" not in os.environ:
        pytest.skip("RAYDENT_TEST_DATA is not set")
    return Path(os.environ["RAYDENT_TEST_DATA"])


@pytest.fixture(scope="session")
def arches(tmp_path_factory):
    """Eight labelled arches of four patients. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("phantoms") / "arches"
    raydent.phantoms(folder, arches=8, volumes=0, seed=7)
    return folder


@pytest.fixture(scope="module")
def shared_ray(tmp_path_factory):
    """One private Ray for a module's calls, to save starting one for each."""
    from raydent.pipelines.cluster import connection

    with connection.connect(None, log=str(tmp_path_factory.mktemp("ray") / "ray.log"), cpus=1):
        yield


@pytest.fixture
def format_1(tmp_path):
    """A copy of what the first release stored. `tests/released/README.md` says what is in it."""
    folder = shutil.copytree(Path(__file__).parent / "released/format-1", tmp_path / "format-1")
    for path in [*folder.rglob("*.json"), *folder.rglob("*.yaml")]:
        if "/FIXTURE" in (text := path.read_text()):
            path.write_text(text.replace("/FIXTURE", str(folder)))
    return folder


@pytest.fixture(scope="session")
def _reader():
    from raydent.scans.isolation import Reader

    reader = Reader()
    end, reader.close = reader.close, lambda: None
    yield reader
    end()


@pytest.fixture
def in_process(_reader, monkeypatch):
    """Run the workers of `annotate` and `prepare` here, with one reader process and no pictures, to save seconds."""
    from raydent.pipelines.cluster import batches, capacity, connection

    def run_here(tasks, steps, attach=list):
        [step] = steps
        yield step.build()(attach(list(tasks)))

    for module in ("annotate.workers", "prepare.sharding"):
        monkeypatch.setattr(f"raydent.pipelines.{module}.Reader", lambda **_: _reader)
    monkeypatch.setattr("raydent.review.report.run.pictures_for", lambda *_, **__: {})
    monkeypatch.setattr(connection, "connect", lambda *_, **__: nullcontext("private"))
    monkeypatch.setattr(capacity, "uses_gpus", lambda device: False)
    monkeypatch.setattr(capacity, "require", lambda *_: None)
    monkeypatch.setattr(batches, "run", run_here)
