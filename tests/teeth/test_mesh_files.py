"""Meshes as users really have them. "The same" is within `SAME` of the answer from a clean file."""

import json
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from raydent import ScanError, estimate_poses
from tests import meshes
from tests.meshes import UNIVERSAL, apart, poses, write

# Rounding can change which points are sampled; where it does not, answers agree within 0.01°.
SAME = (2.0, 0.15)
RIGHT = (15.0, 1.0)  # the paper takes 15° as the limit of clinical use
ARCH = meshes.arch()
VERTICES, FACES, LABELS = ARCH.mesh.vertices, ARCH.mesh.faces, ARCH.labels
FACE_LABELS = LABELS[FACES[:, 0]]
FDIS = sorted(ARCH.tooth_to_scan)
MOLAR = meshes.crown()


@pytest.fixture(scope="module")
def clean_arch(tmp_path_factory):
    return estimate_poses(write(tmp_path_factory.mktemp("clean") / "arch.ply", VERTICES, FACES, LABELS))


@pytest.fixture(scope="module")
def clean_tooth(tmp_path_factory):
    return estimate_poses(write(tmp_path_factory.mktemp("clean") / "molar.ply", *MOLAR))


def assert_within(first, second, limits=SAME):
    degrees, millimetres = apart(
        *(each if isinstance(each, tuple) else poses(each) for each in (first, second))
    )
    assert degrees.max() < limits[0]
    assert millimetres.max() < limits[1]


def refusal(path, **options):
    with pytest.raises(ScanError) as raised:
        estimate_poses(path, **options)
    assert path.name in str(raised.value)
    return raised.value


def flags(table):
    return dict(zip(table["fdi"].to_pylist(), table["flags"].to_pylist(), strict=True))


def test_a_clean_arch_is_right_and_unflagged(clean_arch):
    assert flags(clean_arch) == {fdi: [] for fdi in FDIS}
    assert_within(clean_arch, meshes.true_poses(ARCH, FDIS), RIGHT)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.stl", {}),
        ("a.STL", {"kind": "stl_ascii"}),
        ("a.Ply", {"encoding": "ascii"}),
        ("with space/é 牙齿 [1].OBJ", {}),
        ("a.off", {}),
        ("a.VTP", {}),
        ("a.vtk", {}),
        ("a.vtk", {"binary": False}),
    ],
)
def test_every_format(tmp_path, clean_tooth, name, options):
    assert_within(estimate_poses(write(tmp_path / name, *MOLAR, **options)), clean_tooth)


def test_binary_stl_whose_header_starts_with_solid(tmp_path, clean_tooth):
    path = write(tmp_path / "a.stl", *MOLAR)
    path.write_bytes(b"solid molar".ljust(80) + path.read_bytes()[80:])
    assert_within(estimate_poses(path), clean_tooth)


def test_obj_labels_follow_the_v_lines(tmp_path, clean_arch):
    lines = ["mtllib absent.mtl", "v 900 900 900", *(f"v {x} {y} {z} 0.5 0.5 0.5" for x, y, z in VERTICES)]
    lines += ["vt 0 0", "vt 1 0", "vn 0 0 1", "vn 0 1 0"]
    for index, face in enumerate(FACES + 2):
        lines += [f"g part{index}", f"usemtl m{index}"] * (index % 900 == 0)
        corners = face - len(VERTICES) - 2 if index % 5 == 0 else face  # some counted from the end
        lines.append("f " + " ".join(f"{corner}/{index % 2 + 1}/{index % 2 + 1}" for corner in corners))
    (tmp_path / "a.obj").write_text("\r\n".join(lines), newline="")
    (tmp_path / "a.json").write_text(json.dumps({"labels": [0, *LABELS.tolist()]}))
    assert_within(estimate_poses(tmp_path / "a.obj"), clean_arch)


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_quadrilaterals(tmp_path, suffix):
    from raydent.teeth.reading.formats import read_mesh

    points = ["0 0 0", "2 0 0", "2 3 0", "0 3 0", "0 3 1", "2 3 1"]
    ply = "ply\nformat ascii 1.0\nelement vertex 6\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    lines = {
        "obj": [*(f"v {point}" for point in points), "f 1 2 3 4", "f 4 3 6 5"],
        "off": ["OFF", "6 2 0", *points, "4 0 1 2 3", "4 3 2 5 4"],
        "ply": [
            ply + "element face 2\nproperty list uchar int vertex_indices\nend_header",
            *points,
            "4 0 1 2 3",
            "4 3 2 5 4",
        ],
    }
    (path := tmp_path / f"a.{suffix}").write_text("\n".join(lines[suffix]) + "\n")
    mesh = read_mesh(path)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).area == pytest.approx(8)


def test_an_stl_takes_labels_for_its_merged_corners_unless_they_are_in_another_order(tmp_path, clean_arch):
    path = write(tmp_path / "a.stl", VERTICES, FACES)
    merged = trimesh.load(path).vertices
    labels = LABELS[KDTree(VERTICES).query(merged)[1]]
    path.with_suffix(".json").write_text(json.dumps({"labels": labels.tolist()}))
    assert_within(estimate_poses(path), clean_arch)
    path.with_suffix(".json").write_text(json.dumps({"labels": labels[np.lexsort(merged.T)].tolist()}))
    assert refusal(path).reason == "label_count"


def test_a_wrong_label_count_gives_both(tmp_path):
    error = refusal(write(tmp_path / "a.ply", VERTICES, FACES, LABELS[:-5]))
    assert error.reason == "label_count"
    assert f"{len(LABELS) - 5} labels" in error.message and f"{len(LABELS)} vertices" in error.message


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["ply", "obj", "off", "vtp"]))
def test_motion_order_and_format_change_nothing(tmp_path_factory, clean_arch, seed, suffix):
    rng = np.random.default_rng(seed)
    turn, shift, order = Rotation.random(rng=rng), rng.uniform(-200, 200, 3), rng.permutation(len(VERTICES))
    faces = np.roll(np.argsort(order)[FACES], rng.integers(3), axis=1)[rng.permutation(len(FACES))]
    path = write(
        tmp_path_factory.mktemp("moved") / f"a.{suffix}",
        turn.apply(VERTICES[order]) + shift,
        faces,
        LABELS[order],
    )
    rotations, origins = poses(clean_arch)
    moved = estimate_poses(path)
    assert_within(moved, (turn * rotations, turn.apply(origins) + shift))
    assert np.median(apart(poses(moved), (turn * rotations, origins))[0]) < 0.3


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 10**6))
def test_a_lone_crown_moves_with_its_scan(tmp_path_factory, clean_tooth, seed):
    turn = Rotation.random(rng=seed)
    path = write(tmp_path_factory.mktemp("moved") / "a.stl", turn.apply(MOLAR[0]) + 40, MOLAR[1])
    rotations, origins = poses(clean_tooth)
    assert_within(estimate_poses(path), (turn * rotations, turn.apply(origins) + 40))


def test_15000_faces_a_crown(tmp_path, clean_arch):
    fine = meshes.arch(rings=55)
    assert len(fine.mesh.faces) > 14 * 15_000
    assert_within(
        estimate_poses(write(tmp_path / "a.ply", fine.mesh.vertices, fine.mesh.faces, fine.labels)),
        clean_arch,
        (6, 0.5),
    )


def test_closed_crowns(tmp_path, clean_arch):
    parts = [meshes.closed(VERTICES, FACES[fdi == FACE_LABELS]) for fdi in FDIS]
    labels = np.repeat(FDIS, len(VERTICES) + 1)
    teeth = estimate_poses(write(tmp_path / "a.ply", *meshes.joined(*parts), labels))
    assert_within(teeth, clean_arch, RIGHT)
    assert apart(poses(teeth), poses(clean_arch))[0].mean() < 4


def test_inside_out(tmp_path, clean_arch):
    teeth = estimate_poses(write(tmp_path / "a.ply", VERTICES, FACES[:, ::-1], LABELS))
    assert_within(teeth, clean_arch)
    assert flags(teeth) == {fdi: ["inside_out"] for fdi in FDIS}


def test_degenerate_and_duplicate_faces_and_stray_islands(tmp_path, clean_arch):
    labels = LABELS.copy()
    labels[FACES[FACE_LABELS == 0][300]] = 21
    faces = np.vstack([FACES, FACES[:2000], FACES[3000:3300, ::-1], FACES[::9][:, [0, 0, 1]]])
    teeth = estimate_poses(write(tmp_path / "a.ply", VERTICES, faces, labels))
    assert_within(teeth, clean_arch)
    assert flags(teeth) == flags(clean_arch)


@pytest.mark.parametrize("other", [25, 14])
def test_one_label_on_two_teeth(tmp_path, other):
    raised = flags(
        estimate_poses(write(tmp_path / "a.ply", VERTICES, FACES, np.where(other == LABELS, 15, LABELS)))
    )
    assert raised.pop(15) and not any(raised.values())


def test_one_label_on_two_teeth_that_are_joined(tmp_path):
    ends = [np.flatnonzero(fdi == LABELS)[-1] for fdi in (14, 15)]
    faces = np.vstack([FACES, [ends[0], ends[0] - 1, ends[1]]])
    assert flags(
        estimate_poses(write(tmp_path / "a.ply", VERTICES, faces, np.where(LABELS == 14, 15, LABELS)))
    )[15]


@pytest.mark.parametrize(("unit", "millimetres"), [("m", 1000), ("cm", 10), ("in", 25.4), ("um", 0.001)])
def test_other_units(tmp_path, clean_arch, unit, millimetres):
    arch = write(tmp_path / "a.ply", VERTICES / millimetres, FACES, LABELS)
    for path in (arch, write(tmp_path / "molar.stl", MOLAR[0] / millimetres, MOLAR[1])):
        error = refusal(path)
        assert error.reason == "wrong_unit" and "--unit" in error.message and "mm across" in error.message
    assert_within(estimate_poses(arch, unit=unit), clean_arch)


def universal(labels):
    return np.array([UNIVERSAL.get(label, 33) for label in labels])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.vtp", {"cell_arrays": {"Label": FACE_LABELS.astype(np.float32)}}),
        ("a.vtp", {"point_arrays": {"Universal_ID": universal(LABELS).astype(float)}}),
        ("a.vtk", {"point_arrays": {"RegionId": LABELS * 0, "UniversalID": universal(LABELS)}}),
        ("a.vtk", {"point_arrays": {"PredictedID": universal(LABELS)}, "binary": False}),
        ("a.ply", {"arrays": {"vertex_attributes": {"label": LABELS.astype(np.int32)}}}),
        ("a.ply", {"arrays": {"face_attributes": {"Label": FACE_LABELS.astype(np.float32)}}}),
    ],
)
def test_label_arrays(tmp_path, clean_arch, name, options):
    teeth = estimate_poses(write(tmp_path / name, VERTICES, FACES, **options)).sort_by("fdi")
    assert teeth["fdi"].to_pylist() == FDIS
    assert_within(teeth, clean_arch)


def test_labels_per_face_in_json(tmp_path, clean_arch):
    assert_within(estimate_poses(write(tmp_path / "a.stl", VERTICES, FACES, FACE_LABELS)), clean_arch)


def test_ambiguous_numbers_give_poses_with_no_fdi_until_the_scheme_is_named(tmp_path, clean_arch):
    counted = np.array([UNIVERSAL.get(label, 1) - 1 for label in FACE_LABELS])
    path = write(tmp_path / "a.vtp", VERTICES, FACES, cell_arrays={"Label": counted})
    assert estimate_poses(path)["fdi"].to_pylist() == [None] * 14
    teeth = estimate_poses(path, numbering="meshsegnet").sort_by("fdi")
    assert teeth["fdi"].to_pylist() == FDIS
    assert_within(teeth, clean_arch)


@pytest.mark.parametrize(
    ("names", "fdi"),
    [
        (["16", "21", "46"], 16),
        (["Tooth_16", "Tooth_3", "Tooth_30"], 28),
        (["x_FDI=16"], 16),
        (["16"], None),
        (["molar"], None),
    ],
)
def test_a_folder_settles_the_numbers_in_its_names(tmp_path, names, fdi):
    paths = [write(tmp_path / f"{name}.stl", *MOLAR) for name in names]
    assert estimate_poses(paths[0])["fdi"].to_pylist() == [fdi]


@pytest.mark.parametrize("kept", [[11, 12, 14, 17, 21, 23, 26], list(range(21, 28)), [16, 17], [16]])
def test_part_of_an_arch(tmp_path, kept):
    teeth = estimate_poses(
        write(tmp_path / "a.ply", VERTICES, FACES, np.where(np.isin(LABELS, kept), LABELS, 0))
    )
    assert teeth["fdi"].to_pylist() == kept
    assert_within(teeth, meshes.true_poses(ARCH, kept), RIGHT)


def test_third_molars_and_misnumbered_teeth_get_the_right_pose_or_a_flag(tmp_path, clean_arch):
    renamed = {17: 18, 11: 26, 26: 11, 23: 24, 24: 23}
    teeth = estimate_poses(
        write(tmp_path / "a.ply", VERTICES, FACES, [renamed.get(label, label) for label in LABELS.tolist()])
    )
    by_fdi = {row["fdi"]: row for row in teeth.to_pylist()}
    rows = [by_fdi[renamed.get(fdi, fdi)] for fdi in FDIS]
    degrees, millimetres = apart(poses(rows), poses(clean_arch))
    for row, turned, moved in zip(rows, degrees, millimetres, strict=True):
        assert (turned < RIGHT[0] and moved < RIGHT[1]) or (
            row["flags"] and row["fdi"] in renamed.values()
        ), row


def test_milk_teeth_are_flagged(tmp_path):
    labels = np.where(LABELS % 10 <= 5, LABELS + 40 * (LABELS > 0), LABELS)
    for fdi, raised in flags(estimate_poses(write(tmp_path / "a.ply", VERTICES, FACES, labels))).items():
        assert ("milk_tooth" in raised) == (fdi > 50)


def with_root():
    vertices, faces = meshes.closed(*MOLAR)
    vertices[-1, 2] = -21
    return vertices, faces


def shape(mesh):
    return np.array(mesh.vertices), np.array(mesh.faces)


@pytest.mark.parametrize(
    "mesh",
    [
        with_root(),
        (MOLAR[0], MOLAR[1][(np.abs(MOLAR[0][MOLAR[1]][..., 0]) < 0.9).all(1)]),
        shape(trimesh.creation.icosphere(3, 4.5)),
        shape(trimesh.creation.box((7, 8, 7))),
        shape(trimesh.creation.cylinder(4, 8)),
    ],
    ids=["root", "sliver", "sphere", "box", "cylinder"],
)
def test_what_is_unlike_a_crown_is_flagged(tmp_path, mesh):
    assert "unusual_shape" in estimate_poses(write(tmp_path / "a.stl", *mesh))["flags"][0].as_py()


@pytest.mark.parametrize(
    "labels", [None, LABELS * 0, (LABELS > 0) * 1], ids=["none", "all gum", "teeth against gum"]
)
def test_an_arch_whose_teeth_are_not_told_apart_is_segmented(tmp_path, clean_arch, labels):
    vertices, faces = VERTICES, FACES
    if labels is not None and labels.any():  # joined, as a real arch's teeth are
        ends = [np.flatnonzero(fdi == LABELS)[-1] for fdi in FDIS]
        faces = np.vstack([FACES, [[end, end - 1, ends[0]] for end in ends[1:]]])
    teeth = estimate_poses(write(tmp_path / "a.ply", vertices, faces, labels))
    assert teeth["fdi"].to_pylist() == FDIS
    degrees, millimetres = apart(poses(teeth), poses(clean_arch))
    assert max(degrees) < RIGHT[0] and max(millimetres) < RIGHT[1]


def test_a_3shape_file_is_skipped(tmp_path):
    (path := tmp_path / "Scan.dcm").write_text('<HPS version="1.1"><Packed_geometry/></HPS>' + " " * 200)
    error = refusal(path)
    assert (error.reason, error.reason.status) == ("3shape", "skipped") and "STL" in error.message


BILLION = 1_000_000_000


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.stl", b"", "empty_file"),
        ("a.ply", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "lfs_pointer"),
        ("a.stl", bytes(80) + struct.pack("<I", BILLION) + bytes(50), "too_large"),
        (
            "a.ply",
            b"ply\nformat ascii 1.0\nelement vertex 3\nelement face %d\nend_header\n" % BILLION,
            "too_large",
        ),
        ("a.off", b"OFF\n3 %d 0\n" % BILLION, "too_large"),
        (
            "a.vtk",
            b"# vtk DataFile Version 4.2\nx\nASCII\nDATASET POLYDATA\nPOINTS %d float\n" % BILLION,
            "too_large",
        ),
        ("a.vtp", b'<VTKFile><PolyData><Piece NumberOfPolys="%d">' % BILLION, "too_large"),
        ("a.obj", b"v 0 0 0\nv 9 0 0\nv nan 9 0\nf 1 2 3\n", "bad_coordinates"),
        ("a.obj", b"v 0 0 0\nv 9 0 0\nv 0 9 0\nf 1 2 4\n", "unreadable"),
    ],
)
def test_bad_files_fail_with_their_cause(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    assert refusal(tmp_path / name).reason == reason


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with (path := tmp_path / "a.stl").open("wb") as file:
        file.truncate(2_000_000_001)
    assert refusal(path).reason == "too_large"
