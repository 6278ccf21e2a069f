import os
import shutil

import pytest

import raydent
from tests import processes


@pytest.fixture(scope="session")
def many_arches(arches, tmp_path_factory):
    """Enough work for a run to be disturbed in the middle of it."""
    archive = tmp_path_factory.mktemp("many") / "archive"
    for copy in range(10):
        shutil.copytree(
            arches, archive / f"clinic{copy}", copy_function=os.link, ignore=shutil.ignore_patterns("*.csv")
        )
    return archive


@pytest.fixture(scope="session")
def undisturbed(many_arches, tmp_path_factory):
    results = tmp_path_factory.mktemp("undisturbed")
    processes.run("annotate", many_arches, results, "--cpus", 1)
    tables = processes.tables(results)
    assert [row["status"] for row in tables["scans"]] == ["done"] * 80
    return tables


@pytest.fixture(scope="session")
def dataset(arches, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    raydent.prepare(arches, arches, folder, test_share=0)
    return folder
