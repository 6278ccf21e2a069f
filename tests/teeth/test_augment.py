"""Augmentation must move a crown's points and its pose together."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from raydent.teeth.crowns.crown import in_millimetres, make_crown
from raydent.teeth.numbering import identity
from raydent.teeth.training.augment import training_batch
from raydent.teeth.training.dataset_rows import Samples
from raydent.teeth.training.job import TPNetJob, compact
from tests import meshes

FDIS = [11, 13, 16, 22, 24, 27] * 8
MIRROR = np.array([-1, 1, 1, -1, 1, 1])


@pytest.fixture(scope="module")
def samples():
    """Crowns of an arch that is turned and far from the origin."""
    arch = meshes.arch()
    motion = np.eye(4)
    motion[:3, :3] = Rotation.random(rng=1).as_matrix()
    motion[:3, 3] = (70, -40, 25)
    vertices = in_millimetres(arch.mesh.vertices @ motion[:3, :3].T + motion[:3, 3])
    labels = arch.labels[arch.mesh.faces[:, 0]]
    crowns = [make_crown(vertices, arch.mesh.faces[labels == fdi], 2048) for fdi in FDIS]
    poses = motion @ np.array([arch.tooth_to_scan[fdi] for fdi in FDIS])
    points = np.array([crown.points for crown in crowns])
    centres = np.array([crown.centre for crown in crowns])
    return Samples(FDIS, points, centres, poses[:, :3, :3], poses[:, :3, 3])


def augmented(samples, **augment):
    job = TPNetJob(network="tpnet", model={"points": 256}, augment=augment)
    batch = training_batch(samples, job, np.random.default_rng(0))
    return {name: tensor.numpy() for name, tensor in batch.items()}


def in_tooth_frame(points, rotation, origin):
    return np.hstack([(points[:, :3] - origin) @ rotation, points[:, 3:] @ rotation])


def pairs(samples, batch):
    """Each crown before and after augmentation, both in the frame of their own pose."""
    for index in range(len(FDIS)):
        origin = samples.origins[index] - samples.centres[index]
        before = in_tooth_frame(samples.points[index], samples.rotations[index], origin)
        after = in_tooth_frame(*(batch[name][index] for name in ("points", "rotation", "origin")))
        yield before, after * MIRROR if batch["mirrored"][index] else after


@pytest.mark.parametrize("augment", [{}, {"upright_share": 1}, {"mirror": True}])
def test_turning_and_mirroring_leave_each_point_and_normal_where_it_was_on_the_tooth(samples, augment):
    batch = augmented(samples, **augment)
    for before, after in pairs(samples, batch):
        assert KDTree(before).query(after)[0].max() < 1e-4
    assert np.linalg.det(batch["rotation"]) == pytest.approx(1, abs=1e-5)
    assert np.degrees(Rotation.from_matrix(batch["rotation"]).magnitude()).mean() > 60


def test_a_mirrored_crown_is_the_contralateral_tooth(samples):
    batch = augmented(samples, mirror=True)
    assert 0 < batch["mirrored"].mean() < 1
    contralateral = [fdi + 10 if fdi < 20 else fdi - 10 for fdi in FDIS]
    assert batch["true_ids"].tolist() == [
        identity(fdi) for fdi in np.where(batch["mirrored"], contralateral, FDIS)
    ]


@pytest.mark.parametrize("change", [{"margin_share": 1}, {"closed_share": 1}, {"bracket_share": 1}])
def test_margins_bases_and_brackets_leave_the_rest_of_the_crown_in_place(samples, change):
    kept = [
        (KDTree(before).query(after)[0] < 1e-4).mean()
        for before, after in pairs(samples, augmented(samples, **change))
    ]
    assert min(kept) > 0.5
    assert np.mean(kept) < 0.99


def test_the_starters_augmentation_keeps_the_surface_near_its_place(samples):
    for before, after in pairs(samples, augmented(samples, **compact()["augment"])):
        assert np.median(KDTree(before[:, :3]).query(after[:, :3])[0]) < 0.7


def test_a_rough_pose_is_turned_about_the_crown_and_often_near_the_truth(samples):
    batch = augmented(samples)
    rough_centres = -np.einsum("cij,ci->cj", batch["rough_rotation"], batch["rough_origin"])
    true_centres = -np.einsum("cij,ci->cj", batch["rotation"], batch["origin"])
    assert np.linalg.norm(rough_centres - true_centres, axis=1).mean() < 1.5
    errors = Rotation.from_matrix(batch["rotation"].mT @ batch["rough_rotation"]).magnitude()
    assert 0.4 < (np.degrees(errors) < 30).mean() < 0.9
