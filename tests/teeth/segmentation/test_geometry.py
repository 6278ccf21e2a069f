"""Cells, neighbours and topology, against SciPy, trimesh and shapes whose answers are known."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from raydent.errors import Reason, ScanError
from raydent.teeth.phantoms import make_arch
from raydent.teeth.segmentation.geometry import cells, frames, neighbours, topology
from raydent.teeth.segmentation.inference.margins import without_islands
from raydent.teeth.segmentation.preprocess import preprocess


def cells_of(mesh):
    vertices, faces = np.array(mesh.vertices, np.float32), np.array(mesh.faces, np.int32)
    return cells.sample_cells(vertices, faces, cells.measure(vertices, faces))


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_are_those_of_a_kd_tree_even_where_the_grid_wraps_round(seed):
    rng = np.random.default_rng(seed)
    radius, k = rng.uniform(0.5, 2), int(rng.integers(1, 13))
    points = (rng.normal(0, 2, (1500, 3)) + 32 * radius * rng.integers(-1, 2, (1500, 1))).astype(np.float32)
    queries = rng.normal(0, 3, (300, 3)).astype(np.float32)
    _, expected = KDTree(points).query(queries, range(1, k + 1), distance_upper_bound=radius)
    for ours, theirs in zip(neighbours.within(points, queries, radius, k), expected, strict=True):
        assert set(ours) == (set(theirs) - {len(points)} or {neighbours.NOBODY})


def test_cubes_group_the_positions_that_round_down_alike():
    positions = np.random.default_rng(0).uniform(-200, 200, (4000, 3)).astype(np.float32).repeat(2, 0)
    numbers, count = cells.cube_numbers(positions, 2.0)
    cubes, expected = np.unique(np.floor(positions / 2), axis=0, return_inverse=True)
    assert count == len(cubes) == len(set(zip(numbers, expected, strict=True)))


@pytest.mark.parametrize("subdivisions", [3, 6])
def test_cells_of_a_ball_are_the_same_at_any_density(subdivisions):
    ball = trimesh.creation.icosphere(subdivisions, radius=5)
    found, cell_of_face, _ = cells_of(ball)
    assert found.areas.sum() == pytest.approx(ball.area, rel=1e-4)
    assert np.linalg.norm(found.positions, axis=1) == pytest.approx(5, abs=0.04)
    assert found.normals == pytest.approx(found.positions / 5, abs=0.1)
    assert np.abs(found.positions[cell_of_face] - ball.triangles_center).max() <= cells.CELL_MM
    # On a ball the normal is the position over the radius, so all of it together has a bulge of the radius.
    whole, _ = cells.coarsen(found.in_frame(np.full(3, -6), np.eye(3)), 100.0)
    assert whole.bulges == pytest.approx([5], rel=0.01)


def test_adjacent_faces_are_those_of_trimesh():
    ball = trimesh.creation.icosphere(2)
    mesh = trimesh.Trimesh(ball.vertices, ball.faces[np.random.default_rng(0).random(320) < 0.6])
    adjacent = topology.adjacent_faces(np.array(mesh.faces, np.int32))
    ours = {(face, other) for face, row in enumerate(adjacent) for other in row if other > face}
    assert ours == {tuple(sorted(pair)) for pair in mesh.face_adjacency}
    pieces, _ = topology.pieces_and_winding(np.array(mesh.faces, np.int32), adjacent)
    assert pieces.max() + 1 == len(mesh.split(only_watertight=False, repair=False))


@pytest.mark.parametrize("share", [0, 0.3, 0.7, 1])
def test_faces_end_up_wound_outwards_whichever_were_reversed(share):
    ball = trimesh.creation.icosphere(3, radius=6)
    is_reversed = np.random.default_rng(0).random((len(ball.faces), 1)) < share
    scan = preprocess(ball.vertices, np.where(is_reversed, ball.faces[:, ::-1], ball.faces))
    mended = trimesh.Trimesh(scan.vertices, scan.faces)
    assert mended.is_winding_consistent
    assert mended.volume == pytest.approx(ball.volume)
    assert scan.is_inside_out == (share > 0.5)
    assert ((scan.cells.positions * scan.cells.normals).sum(1) > 5).all()
    assert np.array_equal(scan.adjacent, topology.adjacent_faces(scan.faces))


def test_the_principal_frame_turns_with_the_surface():
    rng = np.random.default_rng(0)
    positions, areas = rng.exponential([9, 5, 2], (500, 3)), rng.random(500)
    expected = frames.principal_frame(positions, areas)
    for turn in Rotation.random(8, rng=rng):
        origin, axes = frames.principal_frame(turn.apply(positions) + 70, areas)
        assert origin == pytest.approx(turn.apply(expected.origin) + 70)
        assert axes == pytest.approx(turn.as_matrix() @ expected.axes)
        assert np.linalg.det(axes) == pytest.approx(1)


def test_the_arch_frame_has_the_front_teeth_at_y_and_the_first_quadrant_at_negative_x():
    poses = make_arch("upper", np.random.default_rng(0), missing_share=0).tooth_to_scan
    fdis = np.array(list(poses))
    centres = np.array([pose[:3, 3] for pose in poses.values()])
    up = sum(pose[:3, 2] for pose in poses.values())
    origin, axes = frames.arch_frame(centres, np.ones(len(fdis)), fdis % 10, up)
    x, y, _ = ((centres - origin) @ axes).T
    assert ((x < 0) == (fdis < 20)).all()
    assert fdis[y.argmax()] % 10 == 1


def test_islands_take_the_label_round_them_and_real_regions_stay():
    ball = trimesh.creation.icosphere(4, radius=8)
    x, _, z = ball.triangles_center.T
    gum = 2
    clean = np.select([z > 4, z < -4], [0, 1], gum)
    speckled = np.select([z > 7.95, z < -7.95, x > 7.9], [gum, 0, 1], clean).astype(np.uint8)
    assert (speckled != clean).sum() > 20
    adjacent = topology.adjacent_faces(np.array(ball.faces, np.int32))
    assert np.array_equal(without_islands(speckled, adjacent, ball.area_faces, gum), clean)


@pytest.mark.parametrize(("radius", "reason"), [(0, Reason.UNREADABLE), (1000, Reason.TOO_LARGE)])
def test_a_surface_with_no_area_or_far_too_much_is_refused(radius, reason):
    ball = trimesh.creation.icosphere(1)
    with pytest.raises(ScanError) as refusal:
        preprocess(ball.vertices * radius, ball.faces)
    assert refusal.value.reason == reason
