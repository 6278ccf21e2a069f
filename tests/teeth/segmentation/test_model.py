"""The starter segmenter, on generated arches that it was not trained on."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from raydent.errors import Reason, ScanError
from raydent.stages.stage import STARTERS
from raydent.teeth.phantoms import make_arch
from raydent.teeth.segmentation.inference.confidence import Calibration, CheckedArch, CheckedTooth
from raydent.teeth.segmentation.inference.segmenter import Answer, FoundTooth
from raydent.teeth.segmentation.model import SegmentationModel
from raydent.teeth.segmentation.preprocess import preprocess
from raydent.teeth.segmentation.slots import WIDTH_MM_OF_SLOT, slot_of


@pytest.fixture(scope="module")
def model():
    return SegmentationModel(str(STARTERS / "segmentation"))


def phantom(jaw="upper", seed=101, **options):
    arch = make_arch(jaw, np.random.default_rng(seed), **options)
    return arch.mesh.vertices, arch.mesh.faces, arch.labels[arch.mesh.faces[:, 0]]


def upright(jaw):
    """A phantom with its bite at z = 0, and its front teeth towards y."""
    arch = make_arch(jaw, np.random.default_rng(102), missing_share=0)
    tips = np.array([pose[:3, 3] for pose in arch.tooth_to_scan.values()])
    x = tips[13] - tips[6]
    y = tips[0] + tips[7] - tips[13] - tips[6]
    axes = np.stack([x, y, np.cross(x, y)], 1)
    vertices = (arch.mesh.vertices - tips.mean(0)) @ (axes / np.linalg.norm(axes, axis=0))
    return vertices, arch.mesh.faces, arch.labels[arch.mesh.faces[:, 0]]


def check(model, vertices, faces, labels, *, share=0.98):
    found = model.segment(pickle.loads(pickle.dumps(preprocess(vertices, faces))))
    assert found.face_fdis.dtype == np.uint8
    assert {tooth.fdi for tooth in found.teeth} == set(labels) - {0} == set(found.face_fdis) - {0}
    assert (found.face_fdis == labels).mean() > share
    return found


@pytest.mark.parametrize(("jaw", "rings"), [("upper", 8), ("lower", 12), ("upper", 30)])
def test_an_arch_with_gaps_is_numbered_at_any_density(model, jaw, rings):
    check(model, *phantom(jaw, rings, rings=rings, missing_share=0.15))


def test_position_and_the_order_of_faces_make_no_difference(model):
    vertices, faces, labels = phantom(missing_share=0)
    expected = check(model, vertices, faces, labels)
    assert not expected.flags
    order = np.random.default_rng(0).permutation(len(faces))
    soup = Rotation.from_rotvec([1, 2, 0]).apply(vertices[faces[order]].reshape(-1, 3)) + 5000
    found = model.segment(preprocess(soup, np.arange(len(soup)).reshape(-1, 3)))
    assert (found.face_fdis == expected.face_fdis[order]).mean() > 0.999


def test_an_inside_out_arch_is_the_same_and_is_flagged(model):
    vertices, faces, labels = phantom()
    assert "inside_out" in check(model, vertices, faces[:, ::-1], labels).flags


def test_empty_and_repeated_faces_take_their_neighbours_labels(model):
    vertices, faces, labels = phantom()
    damaged = np.concatenate([faces[::3, [0, 0, 1]], faces, faces[::2]])
    check(model, vertices, damaged, np.concatenate([labels[::3], labels, labels[::2]]))


@pytest.mark.parametrize("side", [-1, 1])
def test_half_an_arch_knows_its_side(model, side):
    vertices, faces, labels = upright("lower")
    kept = np.where(labels > 0, (labels > 40) == (side > 0), side * vertices[faces[:, 0], 0] > 0)
    check(model, vertices, faces[kept], labels[kept])


def test_a_base_and_far_debris_are_gum(model):
    vertices, faces, labels = upright("upper")
    base = trimesh.creation.box([75, 65, 10]).apply_translation([0, 0, -19])
    debris = trimesh.creation.icosphere(1, radius=1).apply_translation([150, 0, 90])
    whole = trimesh.util.concatenate([trimesh.Trimesh(vertices, faces, process=False), base, debris])
    check(model, whole.vertices, whole.faces, np.pad(labels, (0, len(whole.faces) - len(labels))))


@pytest.mark.parametrize("shift", [(0, 0, -1), (90, 0, 0)], ids=["in occlusion", "side by side"])
def test_both_jaws_in_one_file(model, shift):
    lower, upper = upright("lower"), upright("upper")
    vertices = np.concatenate([lower[0], upper[0] * [-1, 1, -1] + shift])
    faces = np.concatenate([lower[1], upper[1] + len(lower[0])])
    check(model, vertices, faces, np.concatenate([lower[2], upper[2]]))


def test_a_jaw_with_no_teeth_and_a_box_are_skipped(model):
    box = trimesh.creation.box([60, 50, 20])
    for vertices, faces in (phantom(missing_share=1)[:2], (box.vertices, box.faces)):
        with pytest.raises(ScanError) as refusal:
            model.segment(preprocess(vertices, faces))
        assert refusal.value.reason == Reason.NO_TEETH


def usual(fdi, **changes):
    return replace(FoundTooth(slot_of(fdi), 100.0, WIDTH_MM_OF_SLOT[slot_of(fdi)], 9.0, 0.02, 0.0), **changes)


def test_flags_follow_what_validation_showed():
    arches = [
        CheckedArch([CheckedTooth(usual(fdi, number_lead=lead), 0.96) for fdi in (14, 15)], True, True)
        for lead in np.linspace(2, 12, 101)
    ]
    calibration = Calibration.fit(arches)
    assert calibration.expected_iou(usual(11)) == pytest.approx(0.96)
    expected = {
        usual(11, number_lead=3.2): (),
        usual(12, number_lead=3.0): ("uncertain_number",),
        usual(13, margin_doubt=0.1): ("uncertain_margin",),
        usual(14, area_mm2=70.0): ("milk_tooth",),
        usual(15, width_mm=9.3): ("milk_tooth",),
        usual(16, prepared_probability=0.9): ("prepared_tooth",),
        usual(24, area_mm2=70.0): (),
        usual(25): (),
    }
    answer = Answer(np.empty(0), list(expected), jaw_lead=50.0, unnumbered_mm2=0.0)
    assert {tooth: calibration.tooth_flags(tooth, answer) for tooth in expected} == expected
    assert calibration.scan_flags(answer) == ("uncertain_numbering",)
    doubtful = replace(answer, teeth=[usual(11)], jaw_lead=1.0, unnumbered_mm2=90.0)
    assert calibration.scan_flags(doubtful) == ("uncertain_jaw", "unnumbered_teeth")


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [("preprocess training.dataset_rows", "torch"), ("network", "ray trimesh vtkmodules pydicom")],
)
def test_each_half_imports_only_what_its_process_has(modules, unwanted):
    imports = "".join(f"import raydent.teeth.segmentation.{name}; " for name in modules.split())
    code = f"import sys; {imports}sys.exit(any(name in sys.modules for name in {unwanted.split()}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
