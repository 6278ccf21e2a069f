import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydent import UsageError
from raydent.archive.options import ReadOptions
from raydent.scans.discovery import discover


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("x")
    return root


def described(archive):
    return {
        source.name: (source.format, [file.path for file in source.all_files]) for source in archive.sources
    }


def test_every_file_is_in_a_source_or_counted(tmp_path):
    junk = [".DS_Store", "p/._a.ply", "__MACOSX/p/a.ply", "p/Thumbs.db", "p/notes.txt", "ct/viewer.exe"]
    make(
        tmp_path,
        *junk,
        "p/a.PLY",
        "p/a.json",
        "ct/IM1",
        "ct/1.2.3",
        "v/a.nii.gz",
        "v/a_mask.nii.gz",
        "v/b.mhd",
        "v/b.raw",
    )
    make(tmp_path, "photo.jpg", *(f"stack/s{index}.png" for index in range(9)))
    make(
        tmp_path,
        "results/raydent-results.json",
        "results/journal/1",
        "model/model.safetensors",
        "model/model.json",
        "model/learning-curve.png",
    )
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.stl").symlink_to("nowhere")
    (tmp_path / "self.stl").symlink_to("self.stl")
    (tmp_path / "p/up").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "p")
    os.mkfifo(tmp_path / "pipe.stl")

    archive = discover(str(tmp_path))
    assert described(archive) == {
        "p/a.PLY": ("mesh", ["p/a.PLY", "p/a.json"]),
        "ct": ("dicom", ["ct/1.2.3", "ct/IM1"]),
        "v/a.nii.gz": ("volume", ["v/a.nii.gz", "v/a_mask.nii.gz"]),
        "v/b.mhd": ("volume", ["v/b.mhd", "v/b.raw"]),
        "photo.jpg": ("pictures", ["photo.jpg"]),
        "stack": ("pictures", [f"stack/s{index}.png" for index in range(9)]),
    }
    assert archive.not_scans == len(junk) + 3 + 3  # the links and the pipe; the results' marker and the model


def test_a_link_to_a_folder_outside_is_followed(tmp_path):
    make(tmp_path, "elsewhere/a.stl", "archive/b.stl")
    (tmp_path / "archive/more").symlink_to(tmp_path / "elsewhere")
    assert set(described(discover(str(tmp_path / "archive")))) == {"b.stl", "more/a.stl"}


def test_nothing_to_annotate_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        discover(str(tmp_path / "absent"))
    with pytest.raises(UsageError, match=r"Nothing in .* its 1 file"):
        discover(str(make(tmp_path, "notes.txt")))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_manifest(tmp_path, suffix):
    make(tmp_path, "a/p/a.obj", "a/gt/7.json", "a/ct/1.dcm", "a/ct/2.dcm", "a/unlisted.stl", "outside/b.stl")
    rows = [
        ["Path", "Case", "Labels", "Numbering", "Unit", "Spacing"],
        ["p\\a.obj", "007", f"{tmp_path}/a/gt/7.json", "Universal", "cm", ""],
        ["ct/", "", "", "", "", "0,3"],
        [f"{tmp_path}/outside/b.stl", "", "", "", "", ""],
        ["absent.stl", "", "", "", "", ""],
    ]
    manifest = tmp_path / f"a/scans.{suffix}"
    if suffix == "csv":
        manifest.write_text("\n".join(";".join(row) for row in rows))
    else:
        pq.write_table(pa.table({name: list(cells) for name, *cells in zip(*rows, strict=True)}), manifest)

    archive = discover(str(manifest))
    assert described(archive) == {
        "p/a.obj": ("mesh", ["p/a.obj", "gt/7.json"]),
        "ct": ("dicom", ["ct/1.dcm", "ct/2.dcm"]),
        f"{tmp_path}/outside/b.stl": ("mesh", [f"{tmp_path}/outside/b.stl"]),
        "absent.stl": ("", []),
    }
    mesh, series = archive.sources[:2]
    assert (archive.stated[mesh.name].case, mesh.options, series.options) == (
        "007",
        ReadOptions("universal", "cm"),
        ReadOptions(spacing_mm=(0.3,)),
    )
    assert not archive.is_whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scan,unit\na.stl,feet", "line 2: unit must be one of"),
        ("scan,case\na.stl,1\na.stl,2", "line 3: a.stl is listed before"),
    ],
)
def test_a_manifests_faults_name_their_line(tmp_path, text, message):
    (make(tmp_path, "a.stl") / "m.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        discover(str(tmp_path / "m.csv"))


def test_a_mask_goes_only_with_the_volume_that_it_names(tmp_path):
    make(
        tmp_path, "a/p001.nii.gz", "a/p001_mask.nii.gz", "a/p002_mask.nii.gz", "b/p003.nii", "b/p004_mask.nii"
    )
    make(tmp_path, "c/ct.nii", "c/mask.nii")
    labels = {source.name: source.labels and source.labels.path for source in discover(str(tmp_path)).sources}
    assert (labels["a/p001.nii.gz"], labels["b/p003.nii"], labels["c/ct.nii"]) == (
        "a/p001_mask.nii.gz",
        None,
        "c/mask.nii",
    )


def test_scans_beside_a_model_or_results_are_not_hidden(tmp_path):
    make(
        tmp_path, "a/model.safetensors", "a/x.stl", "b/raydent-results.json", "b/p1/y.stl", "b/pictures/1.jpg"
    )
    archive = discover(str(tmp_path))
    assert (set(described(archive)), archive.not_scans) == ({"a/x.stl", "b/p1/y.stl"}, 2)
