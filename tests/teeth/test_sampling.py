import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist

from raydent.teeth.crowns.crown import in_millimetres, make_crown
from raydent.teeth.crowns.sampling import farthest_points
from tests import meshes


def test_points_lie_on_the_surface_by_area_with_its_normals():
    box = trimesh.creation.box((4, 6, 10))
    box = box.subdivide(np.flatnonzero(box.face_normals[:, 0] > 0.5))  # finer faces must get no more points
    points = make_crown(in_millimetres(box.vertices), box.faces, 2000).points
    assert (points[:, :3] * points[:, 3:]).sum(1) == pytest.approx(
        np.abs(points[:, 3:]) @ [2, 3, 5], abs=1e-5
    )
    assert np.abs(points[:, 3:]).mean(0) == pytest.approx(np.array([60, 40, 24]) / 124, abs=0.01)


def test_a_smaller_sample_is_a_prefix_of_a_larger():
    vertices, faces = meshes.crown()
    assert np.array_equal(
        make_crown(in_millimetres(vertices), faces, 512).points,
        make_crown(in_millimetres(vertices), faces, 4096).points[:512],
    )


def test_each_point_is_the_farthest_from_those_before_it():
    points = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    chosen = [5]
    while len(chosen) < 40:
        chosen.append(cdist(points[:, :3], points[chosen, :3]).min(1).argmax())
    assert np.array_equal(farthest_points(points, 40, 5), points[chosen])
