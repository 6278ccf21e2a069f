"""The folder in which the examples of `raydent/api.py` run."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

_API = "raydent.api."


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.name.startswith(_API):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def _examples_folder(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    import raydent
    from raydent.pipelines.cluster import connection

    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(Path(__file__).parent / "jobs", folder / "jobs")
    raydent.phantoms(folder / "archive", arches=4, volumes=1)
    with connection.connect(None, log=str(folder / "ray.log")):
        raydent.annotate(folder / "archive", folder / "results")
        raydent.prepare(folder / "archive", folder / "archive/teeth.csv", folder / "dataset")
        yield folder


@pytest.fixture(autouse=True)
def _in_examples_folder(request: pytest.FixtureRequest) -> None:
    if request.node.name.startswith(_API):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("_examples_folder"))
