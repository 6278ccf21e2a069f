"""Link the points found in single crown slices into sites, each with its axis."""

from dataclasses import dataclass

import numpy as np

from raydent.implants.sites.centre_line import CentreLine, fit_centre_line
from raydent.implants.slices.bite import GAP_SHOWS_MM, ROOTWARD
from raydent.implants.slices.crown_slices import CROWN_BAND_MM, CrownSlices

# The depth below the biting surface at which a site is reported.
_CROWN_LEVEL_MM = 4.0
# Points are linked within a cone: its radius at the best point, and its growth with height (about 19 degrees).
_CONE_RADIUS_MM = 1.5
_CONE_SLOPE = 0.35
# Two implants cannot stand closer than this.
_MIN_SITE_DISTANCE_MM = 3.5
# A site's score is a mean that includes slices in which even a true gap hardly shows, so its threshold is lower.
_VOLUME_THRESHOLD_FACTOR = 0.85
# Beyond either of these, an axis is flagged.
_MAX_UNCERTAINTY_DEG = 5.0
_MAX_LEAN_DEG = 35.0


@dataclass(frozen=True)
class SlicePoint:
    """A point that the networks found in one crown slice."""

    image: int
    """The index in `CrownSlices.images`."""
    position: np.ndarray
    """LPS millimetres."""
    score: float


@dataclass(frozen=True)
class Site:
    """A proposed implant. In a scan too thin to have jaws, it has a position but no jaw or direction."""

    position: np.ndarray
    """On the axis, at crown level, in LPS millimetres."""
    jaw: str | None
    line: CentreLine
    points: list[SlicePoint]
    """Those that the line fits."""
    score: float
    flags: tuple[str, ...]

    @property
    def rootward(self) -> np.ndarray | None:
        """The unit vector along the axis, from the crown to the root."""
        return None if self.jaw is None else ROOTWARD[self.jaw] * self.line.direction


def link(points: list[SlicePoint], slices: CrownSlices, *, threshold: float) -> list[Site]:
    """Link points into sites, best first. `threshold` is the score that a point in a lone slice needs."""
    if slices.bite is not None:
        threshold *= _VOLUME_THRESHOLD_FACTOR
    candidates = [
        _fit_site(track, jaw, slices)
        for jaw, jaw_points in _by_jaw(points, slices).items()
        for track in _tracks(jaw_points, slices.normal)
    ]
    sites: list[Site] = []
    for site in sorted(candidates, key=lambda site: -site.score):
        distances_mm = [
            np.linalg.norm(site.position - other.position) for other in sites if other.jaw == site.jaw
        ]
        if site.score >= threshold and min(distances_mm, default=np.inf) >= _MIN_SITE_DISTANCE_MM:
            sites.append(site)
    return sites


def _by_jaw(points: list[SlicePoint], slices: CrownSlices) -> dict[str | None, list[SlicePoint]]:
    """Group points by jaw. Each goes by its own depth, since one slice of a tilted head can meet both jaws."""
    bite = slices.bite
    if bite is None:
        return {None: points}
    shallowest, deepest = GAP_SHOWS_MM
    return {
        jaw: [point for point in points if shallowest <= bite.depth_mm(point.position, jaw) <= deepest]
        for jaw in bite.surfaces_mm
    }


def _tracks(points: list[SlicePoint], normal: np.ndarray) -> list[list[SlicePoint]]:
    """Split points into tracks: the best point that remains, and each other slice's best within its cone."""
    remaining = sorted(points, key=lambda point: -point.score)
    tracks = []
    while remaining:
        track: dict[int, SlicePoint] = {}
        for point in remaining:
            offset = point.position - remaining[0].position
            rise_mm = offset @ normal
            if np.linalg.norm(offset - rise_mm * normal) <= _CONE_RADIUS_MM + _CONE_SLOPE * abs(rise_mm):
                track.setdefault(point.image, point)
        tracks.append(list(track.values()))
        remaining = [point for point in remaining if track.get(point.image) is not point]
    return tracks


def _fit_site(track: list[SlicePoint], jaw: str | None, slices: CrownSlices) -> Site:
    """Make a site of a track. Its score is the mean over the slices that should show it, with 0 for no point."""
    positions = np.array([point.position for point in track])
    scores = np.array([point.score for point in track])
    line = fit_centre_line(positions, scores**2, slices.normal)
    inliers = [point for point, is_inlier in zip(track, line.inliers, strict=True) if is_inlier]
    slice_scores = np.zeros(len(slices.images))
    slice_scores[[point.image for point in inliers]] = scores[line.inliers]
    bite = slices.bite
    if jaw is None or bite is None:
        return Site(line.point, None, line, inliers, float(slice_scores.mean()), ("no_axis",))

    depths_mm = bite.depth_mm(line.intersect(slices.origins, slices.normal), jaw)
    in_band = (depths_mm >= CROWN_BAND_MM[0]) & (depths_mm <= CROWN_BAND_MM[1])
    score = float(slice_scores[in_band | (slice_scores > 0)].mean())
    crown_level = bite.origin + (bite.surfaces_mm[jaw] + ROOTWARD[jaw] * _CROWN_LEVEL_MM) * bite.up
    lean_deg = np.degrees(np.arccos(min(line.direction @ bite.up, 1)))
    is_uncertain = line.uncertainty_deg > _MAX_UNCERTAINTY_DEG or lean_deg > _MAX_LEAN_DEG
    flags = ("uncertain_axis",) if is_uncertain else ()
    return Site(line.intersect(crown_level, bite.up), jaw, line, inliers, score, flags)
