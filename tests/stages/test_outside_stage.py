import ast
import os
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import raydent
from tests import meshes, processes
from tests.review.exports import read_csv

GENERIC_LAYERS = ["archive", "pipelines", "results", "review", "scans", "search", "stages", "training"]
OF_A_DOMAIN = {
    "arch",
    "tooth",
    "cbct",
    "mesh",
    "volume",
    "dicom",
    "teeth",
    "implants",
    "slices",
    "poses",
    "tpnet",
}


@pytest.fixture
def installed(tmp_path):
    """The environment of a process in which the toy stages' package is installed."""
    metadata = tmp_path / "site/toy_stages-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-stages\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[raydent.stages]\nsizes = toy_stages:SizeStage\nwords = toy_stages:WordStage\n"
    )
    shutil.copy(Path(__file__).with_name("toy_stages.py"), metadata.parent)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(metadata.parent), os.environ.get("PYTHONPATH")]))}


def test_a_stage_from_outside_is_annotated_published_queued_and_exported(installed, tmp_path):
    archive, results = tmp_path / "archive", tmp_path / "results"
    vertices, faces = meshes.crown()
    meshes.write(archive / "small.stl", vertices, faces)
    raydent.annotate(archive, results)
    meshes.write(archive / "large.stl", 1.2 * vertices, faces)
    (archive / "a.note").write_text("three short words")

    # The scan that was answered before the stage came goes through it too.
    assert "Worked on 3 scan(s)" in processes.run("annotate", archive, results, "--cpus", 1, env=installed)
    sizes = {row["scan"]: row["longest_mm"] for row in pq.read_table(results / "sizes.parquet").to_pylist()}
    longest = (vertices.max(0) - vertices.min(0)).max()
    assert sizes == pytest.approx({"small.stl": longest, "large.stl": 1.2 * longest})
    assert processes.scans(results)["a.note"]["words"] == 3
    assert "Sizes to review" in (results / "report.html").read_text()

    processes.run("export", results, tmp_path / "queue", "--queue", env=installed)
    assert [row["scan"] for row in read_csv(tmp_path / "queue/sizes.csv")] == ["large.stl"]


def test_the_generic_layers_name_no_kind_of_scan():
    """The vocabulary of kinds, and the description of format 1, are the only exceptions."""
    found = []
    for layer in GENERIC_LAYERS:
        for path in Path(raydent.__file__).parent.joinpath(layer).rglob("*.py"):
            if path.name in ("modality.py", "format_1.py", "formats.py", "phantoms.py"):
                continue
            source = path.read_text()
            texts = {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
            found += [f"{path.name}: {word}" for word in texts & OF_A_DOMAIN]
            found += [f"{path.name}: {use}" for use in re.findall(r"Kind\.(?!UNKNOWN)\w+", source)]
            found += [
                f"{path.name}: {use}" for use in re.findall(r"from raydent\.(?:teeth|implants)", source)
            ]
    assert not found
