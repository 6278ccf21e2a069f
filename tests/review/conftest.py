import shutil

import pytest

import raydent
from raydent.pipelines.cluster import connection
from tests import meshes


@pytest.fixture(scope="session")
def annotated(tmp_path_factory):
    """An archive and its results: two arches, a volume with several sites, and lone teeth that are hard to name."""
    folder = tmp_path_factory.mktemp("review")
    archive = folder / "archive"
    raydent.phantoms(archive, arches=2, volumes=2, seed=3)
    vertices, faces = meshes.crown()
    meshes.write(archive / "=1+1/in-cm.stl", vertices / 10, faces)
    meshes.write(tagged := archive / "loose/ras.stl", vertices, faces)
    tagged.write_bytes(b"3D Slicer output. SPACE=RAS".ljust(80) + tagged.read_bytes()[80:])
    # Flat enough to be flagged, which puts it in the report.
    meshes.write(archive / "loose/<img src=x onerror=alert(1)>.stl", vertices * [1, 1, 0.2], faces)
    (archive / "loose/<b>cut.stl").write_bytes(tagged.read_bytes()[:999])
    paths = [*archive.glob("*/*.ply"), *archive.glob("head-*/*"), *archive.glob("*/*.stl")]
    rows = [f"{path.relative_to(archive)},{'cm' * ('in-cm' in path.name)}\n" for path in paths]
    (archive / "manifest.csv").write_text("".join(["scan,unit\n", *rows]))
    with connection.connect(None, log=str(folder / "ray.log")):
        raydent.annotate(archive / "manifest.csv", folder / "results")
    return archive / "manifest.csv", folder / "results"


@pytest.fixture
def own(annotated, tmp_path):
    """A copy that is free to change."""
    manifest, results = annotated
    shutil.copytree(manifest.parent, tmp_path / "archive")
    shutil.copytree(results, tmp_path / "results")
    assert raydent.annotate(tmp_path / "archive/manifest.csv", tmp_path / "results", redo=True).tried == 0
    return tmp_path / "archive/manifest.csv", tmp_path / "results"
