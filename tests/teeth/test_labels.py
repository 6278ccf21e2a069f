import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from raydent import UsageError
from raydent.review.labels import read_labels
from raydent.stages.labelling import Convention

FDIS = [11, 24, 36, 43]
POSES = np.tile(np.eye(4), (4, 1, 1))
POSES[:, :3, :3], POSES[:, :3, 3] = Rotation.random(4, rng=0).as_matrix(), np.arange(12).reshape(4, 3) + 0.5


def lines(poses, form="quaternion"):
    if form == "matrix":
        names, values = [f"m{row}{column}" for row in range(4) for column in range(4)], poses.reshape(-1, 16)
    else:
        names = ["qx", "qy", "qz", "qw", "x", "y", "z"]
        values = np.hstack([Rotation.from_matrix(poses[:, :3, :3]).as_quat(), poses[:, :3, 3]])
    return [",".join(["scan", "fdi", *names])] + [
        ",".join(map(str, ["p/a.ply", fdi, *row])) for fdi, row in zip(FDIS, values, strict=True)
    ]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "labels.csv").write_text(
            text if isinstance(text, str) else "\n".join(text), encoding="utf-8", newline=""
        )
        return read_labels(str(tmp_path / "labels.csv"), Convention(**options))

    return read


def assert_ours(labels):
    assert [label.fdi for label in labels.by_stage["poses"]["p/a.ply"]] == FDIS
    assert np.array([label.tooth_to_scan for label in labels.by_stage["poses"]["p/a.ply"]]) == pytest.approx(
        POSES
    )


def with_axes(left, right):
    """`left` holds for quadrants 2 and 4, where our x points distally."""
    changes = np.tile(np.eye(4), (4, 1, 1))
    changes[:, :3, :3] = [right, left, right, left]
    return POSES @ changes


@pytest.mark.parametrize("form", ["quaternion", "matrix"])
def test_either_direction(read, form):
    assert_ours(read(lines(POSES, form)))
    assert_ours(read(lines(np.linalg.inv(POSES), form), direction="scan-to-tooth"))


def test_signed_axes(read):
    theirs = np.array(
        [[0, -1, 0], [0, 0, 1], [-1, 0, 0]]
    ).T  # their x is our -y, their y our z, their z our -x
    assert_ours(
        read(lines(np.linalg.inv(with_axes(theirs, theirs))), axes="-y, z, -x", direction="scan-to-tooth")
    )


def test_x_mesial_on_both_sides(read):
    assert_ours(read(lines(with_axes(np.diag([-1, -1, 1]), np.eye(3))), axes="13:x,y,z 24:-x,-y,z"))
    assert_ours(
        read(lines(with_axes(np.diag([-1, 1, 1]), np.eye(3)), "matrix"), axes="mesial,buccal,occlusal")
    )


def test_mesial_is_towards_the_midline():
    from raydent.teeth.review.labels import parse_axes
    from tests import meshes

    for jaw in ("upper", "lower"):
        poses = meshes.arch(jaw).tooth_to_scan
        for fdi in (fdi for fdi in poses if fdi % 10 == 5):
            mesial = poses[fdi][:3, :3] @ parse_axes("mesial,y,z")[fdi // 10][:, 0]
            assert mesial @ (poses[fdi - 1] - poses[fdi])[:3, 3] > 4


def test_a_spreadsheets_file(read):
    header, *rows = (line.replace(",", ";") for line in lines(POSES))
    rows = [row.replace(".", ",").replace("p/a,ply", ".\\p\\a.ply") for row in rows]
    assert_ours(read("\ufeff" + "\r\n".join(["Poses;;", header.upper(), rows[0], ";;;", "", *rows[1:]])))


def test_bad_rows_are_counted_and_named(read):
    header, first, second, third, fourth = lines(POSES)
    labels = read(
        [header, first, first, second, third.replace(",36,", ",24,"), "p/a.ply,36,2,0,0,0,1,1,1", fourth]
    )
    assert [label.fdi for label in labels.by_stage["poses"]["p/a.ply"]] == [11, 43]
    assert sorted(labels.left_out.values()) == [
        ["p/a.ply, line 6"],
        ["p/a.ply, tooth 11, line 3"],
        ["p/a.ply, tooth 24"],
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lines(POSES.mT, "matrix"), {}, "line 2: the last row"),
        (lines(POSES), {"axes": "-x,y,z"}, "line 2: .* reflection"),
        (lines(POSES), {"axes": "x,x,z"}, "three different"),
        (lines(POSES), {"axes": "1:x,y,z"}, "each quadrant"),
        ([*lines(POSES), "b.ply,9,0,0,0,1,0,0,0"], {}, "line 6: 9 is not an FDI number"),
        ([*lines(POSES), "b.ply,11,0,0,0,1,0,abc,0"], {}, "line 6: y must be a number, got 'abc'"),
        (["scan,fdi,qw,x,y,z", "a,11,1,0,0,0"], {}, "lacks the column.s. qx, qy, qz"),
        (["file,tooth", "a,11"], {}, "no column named scan"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, text, options, message):
    with pytest.raises(UsageError, match=message):
        read(text, **options)
