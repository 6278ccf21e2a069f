import numpy as np
import pytest

from raydent.implants.sites.linking import SlicePoint, link
from raydent.implants.slices.bite import Bite
from raydent.implants.slices.crown_slices import CrownSlices
from raydent.implants.slices.grid import Grid

HEIGHTS_MM = np.array([*range(-9, -1), *range(2, 10)], float)
LOWER, UPPER = range(8), range(8, 16)


def stack(up=(0, 0, 1)):
    matrices = np.array([[[0.3, 0, 0], [0, 0.3, 0], [0, 0, height]] for height in HEIGHTS_MM])
    bite = Bite(np.zeros(3), np.array(up) / np.linalg.norm(up), {"upper": 0.0, "lower": 0.0})
    jaws = ("lower",) * 8 + ("upper",) * 8
    return CrownSlices(
        np.zeros((16, 1, 1)), matrices, np.zeros(2), jaws, bite, Grid(np.eye(4), (1, 1, 1)), ()
    )


def column(x, images, *, y=0.0, slope=0.0, score=0.8):
    return [
        SlicePoint(image, np.array([x + slope * HEIGHTS_MM[image], y, HEIGHTS_MM[image]]), score)
        for image in images
    ]


def test_neighbouring_and_opposing_gaps_stay_apart():
    points = (
        column(0, LOWER, slope=0.2, score=0.9) + column(6, LOWER, slope=0.2) + column(0, UPPER, score=0.7)
    )
    sites = link(points, stack(), threshold=0.3)
    assert [site.jaw for site in sites] == ["lower", "lower", "upper"]
    assert np.allclose([site.position for site in sites], [[-0.8, 0, -4], [5.2, 0, -4], [0, 0, 4]])
    assert np.allclose(sites[0].rootward, np.array([-0.2, 0, -1]) / np.hypot(0.2, 1))
    assert np.allclose(sites[2].rootward, [0, 0, 1])
    assert not any(site.flags for site in sites)


def test_a_gap_seen_in_few_slices_is_no_site_or_is_flagged():
    points = column(0, [3, 4], score=0.9)
    assert link(points, stack(), threshold=0.3) == []
    (site,) = link(points, stack(), threshold=0.2)
    assert site.score == pytest.approx(0.9 * 2 / 8)
    assert site.flags == ("uncertain_axis",)


def test_two_peaks_in_one_gap_are_one_site():
    assert len(link(column(0, LOWER) + column(2.5, LOWER, score=0.6), stack(), threshold=0.3)) == 1


def test_in_a_tilted_head_a_points_own_depth_gives_its_jaw():
    (site,) = link(column(0, range(6, 13), y=-28), stack(up=(0, 0.3, 1)), threshold=0.3)
    assert site.jaw == "lower"
    assert len(site.points) == 7
