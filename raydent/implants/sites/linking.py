"""Points in crown slices to sites, each with its axis."""

from dataclasses import dataclass

import numpy as np

from raydent.implants.sites.centre_line import CentreLine, fit_centre_line
from raydent.implants.slices.bite import GAP_SHOWS_MM, ROOTWARD
from raydent.implants.slices.crown_slices import CROWN_BAND_MM, CrownSlices

_CROWN_LEVEL_MM = 4.0
_REACH_MM, _REACH_PER_MM = 1.5, 0.35
_LEAST_SPACING_MM = 3.5
# A mean over the band includes slices in which even a true gap hardly shows.
_BAND_ALLOWANCE = 0.85
_SURE_WITHIN_DEG = 5.0
_STEEPEST_DEG = 35.0


@dataclass(frozen=True)
class Point:
    image: int
    position: np.ndarray
    score: float


@dataclass(frozen=True)
class Site:
    position: np.ndarray
    """On the axis, at crown level."""
    jaw: str | None
    line: CentreLine
    points: list[Point]
    """Those that the line fits."""
    score: float
    flags: tuple[str, ...]

    @property
    def rootward(self) -> np.ndarray | None:
        return None if self.jaw is None else ROOTWARD[self.jaw] * self.line.direction


def link(points: list[Point], slices: CrownSlices, *, threshold: float) -> list[Site]:
    """The sites, best first. `threshold` is the score at which a point in one slice is believed."""
    if slices.bite is not None:
        threshold *= _BAND_ALLOWANCE
    candidates = [
        _site(track, jaw, slices)
        for jaw, own in _by_jaw(points, slices).items()
        for track in _tracks(own, slices.normal)
    ]
    sites: list[Site] = []
    for site in sorted(candidates, key=lambda site: -site.score):
        apart_mm = [
            np.linalg.norm(site.position - other.position) for other in sites if other.jaw == site.jaw
        ]
        if site.score >= threshold and min(apart_mm, default=np.inf) >= _LEAST_SPACING_MM:
            sites.append(site)
    return sites


def _by_jaw(points: list[Point], slices: CrownSlices) -> dict[str | None, list[Point]]:
    """By each point's own depth, since one slice of a tilted head can meet both jaws."""
    bite, (least, most) = slices.bite, GAP_SHOWS_MM
    if bite is None:
        return {None: points}
    return {
        jaw: [point for point in points if least <= bite.depth_mm(point.position, jaw) <= most]
        for jaw in bite.surfaces_mm
    }


def _tracks(points: list[Point], normal: np.ndarray) -> list[list[Point]]:
    """From the best point left, the best in each other slice within a cone round it."""
    left, tracks = sorted(points, key=lambda point: -point.score), []
    while left:
        track: dict[int, Point] = {}
        for point in left:
            offset = point.position - left[0].position
            rise_mm = offset @ normal
            if np.linalg.norm(offset - rise_mm * normal) <= _REACH_MM + _REACH_PER_MM * abs(rise_mm):
                track.setdefault(point.image, point)
        tracks.append(list(track.values()))
        left = [point for point in left if track.get(point.image) is not point]
    return tracks


def _site(track: list[Point], jaw: str | None, slices: CrownSlices) -> Site:
    """A site's score is its mean over the slices that should show it, a slice that does not counting 0."""
    positions, scores = (
        np.array([point.position for point in track]),
        np.array([point.score for point in track]),
    )
    line = fit_centre_line(positions, scores**2, slices.normal)
    fitted = [point for point, inlier in zip(track, line.inliers, strict=True) if inlier]
    by_image = np.zeros(len(slices.images))
    by_image[[point.image for point in fitted]] = scores[line.inliers]
    bite = slices.bite
    if jaw is None or bite is None:
        return Site(line.point, None, line, fitted, float(by_image.mean()), ("no_axis",))

    depths_mm = bite.depth_mm(line.meet(slices.origins, slices.normal), jaw)
    expected = (depths_mm >= CROWN_BAND_MM[0]) & (depths_mm <= CROWN_BAND_MM[1]) | (by_image > 0)
    crown_level = bite.origin + (bite.surfaces_mm[jaw] + ROOTWARD[jaw] * _CROWN_LEVEL_MM) * bite.up
    lean_deg = np.degrees(np.arccos(min(line.direction @ bite.up, 1)))
    unsure = line.uncertainty_deg > _SURE_WITHIN_DEG or lean_deg > _STEEPEST_DEG
    flags = ("uncertain_axis",) if unsure else ()
    return Site(line.meet(crown_level, bite.up), jaw, line, fitted, float(by_image[expected].mean()), flags)
