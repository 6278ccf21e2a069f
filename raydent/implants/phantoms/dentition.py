"""A random jaw: its arch, where its teeth stand, which are missing, and so where implants belong.

The head's frame is LPS in millimetres, with the bite near z = 0. `along` is the signed arc length
from the midline, `across` points to the cheek, and `depth` runs from the biting surface to the root.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

STEP_MM = 0.5
ALONG_MM = np.arange(-110, 110 + STEP_MM, STEP_MM)
UPPER = 1
LOWER = -1
CONTACT_DEPTH_MM = 4.0
"""The depth at which neighbouring teeth touch, and at which a site is labelled."""
# Neighbours leave this much room for each lost tooth. A space between teeth that is no site stays narrower.
_NARROWEST_SITE_MM = 4.8
_WIDEST_SPACE_MM = 3.0


class Losses(NamedTuple):
    """The odds of none to three gaps in a jaw, and of one to three teeth in a gap."""

    gaps_a_jaw: tuple[float, ...]
    teeth_a_gap: tuple[float, ...]


USUAL_LOSSES = Losses((0.3, 0.4, 0.22, 0.08), (0.84, 0.135, 0.025))
# For training: how to share out a long gap is the hardest thing to learn, and is usually seldom seen.
HEAVY_LOSSES = Losses((0.15, 0.33, 0.35, 0.17), (0.6, 0.3, 0.1))


class Build(NamedTuple):
    """A tooth's size, and the lean of its root to the cheek (torque) and to the back (tip)."""

    mesiodistal_mm: float
    buccolingual_mm: float
    crown_mm: float
    root_mm: float
    torque_deg: float
    tip_deg: float


# From the central incisor to the third molar.
_USUAL = {
    UPPER: [
        Build(8.6, 7.1, 10.5, 13.0, -20, 2),
        Build(6.7, 6.3, 9.2, 13.0, -19, 4),
        Build(7.7, 8.1, 9.8, 16.0, -12, 6),
        Build(7.1, 9.3, 8.2, 13.5, -4, 3),
        Build(6.8, 9.2, 7.6, 14.0, -4, 3),
        Build(10.3, 11.3, 7.2, 12.5, -6, 2),
        Build(9.6, 11.2, 7.0, 12.0, -8, -2),
        Build(8.8, 10.5, 6.5, 11.0, -10, -6),
    ],
    LOWER: [
        Build(5.3, 5.8, 8.8, 12.5, -14, 0),
        Build(5.9, 6.2, 9.3, 14.0, -13, 1),
        Build(6.8, 7.5, 10.2, 15.5, -6, 3),
        Build(7.0, 7.7, 8.4, 14.0, 2, 3),
        Build(7.1, 8.3, 7.9, 14.5, 7, 5),
        Build(11.2, 10.4, 7.4, 13.5, 12, 7),
        Build(10.7, 10.1, 7.0, 13.0, 16, 10),
        Build(10.3, 9.7, 6.8, 11.0, 20, 14),
    ],
}
# The relative odds that a gap starts at each of those teeth.
_LOSS_ODDS = np.array([1.2, 1.3, 0.8, 1.6, 2.2, 3.2, 0.5, 0.0])


@dataclass(frozen=True)
class Place:
    """Where a tooth stands, or stood. `kind` counts from 0, the central incisor."""

    kind: int
    build: Build
    along_mm: float
    across_mm: float = 0.0
    sunk_mm: float = 0.0
    turn_deg: float = 0.0
    present: bool = True

    @property
    def side(self) -> float:
        return float(np.copysign(1, self.along_mm))

    def edge_mm(self, towards: int) -> float:
        return self.along_mm + towards * self.build.mesiodistal_mm / 2


@dataclass(frozen=True)
class Jaw:
    """`curve` holds the middle of the biting surface at each of `ALONG_MM`, and `outward` its normal."""

    sign: int
    curve: np.ndarray
    outward: np.ndarray
    places: list[Place]
    sites: list[Place]

    def place_to_head(self, place: Place) -> np.ndarray:
        """Return the 4x4 matrix from a tooth's (mesiodistal, buccal, depth), with 0 on the biting surface."""
        surface, outward = (
            np.array([np.interp(place.along_mm, ALONG_MM, column) for column in table.T])
            for table in (self.curve, self.outward)
        )
        onward = np.array([-outward[1], outward[0], 0.0])
        torque, tip = np.tan(np.radians([place.build.torque_deg, place.build.tip_deg]))
        rootward = _unit(np.array([0, 0, self.sign]) + torque * outward + tip * place.side * onward)
        turn = np.radians(place.turn_deg)
        buccal = np.cos(turn) * outward + np.sin(turn) * onward
        buccal = _unit(buccal - (buccal @ rootward) * rootward)
        contact = surface + place.across_mm * outward + [0, 0, self.sign * (CONTACT_DEPTH_MM + place.sunk_mm)]
        matrix = np.eye(4)
        origin = contact - CONTACT_DEPTH_MM * rootward
        matrix[:3] = np.column_stack([np.cross(buccal, rootward), buccal, rootward, origin])
        return matrix


def random_jaws(rng: np.random.Generator, *, gaps: tuple[int, int], losses: Losses) -> tuple[Jaw, Jaw]:
    """Draw the upper and lower jaws of one mouth, each with at most its number of `gaps` between teeth."""
    size = rng.uniform(0.9, 1.1)
    taper = rng.uniform()
    flare = rng.uniform()
    opening_mm = rng.choice([0.0, rng.uniform(0, 4), rng.uniform(3, 10)])
    backness = np.minimum(np.abs(ALONG_MM) / 60, 1.2)
    spee_mm = rng.uniform(0, 2.5) * ((2 * backness - 1) ** 2 - 0.5)
    overbite_mm = rng.uniform(0, 2) * np.exp(-((ALONG_MM / 20) ** 2))
    parting_mm = opening_mm / 2 * (1 - 0.4 * backness) - overbite_mm - 0.5

    def jaw(sign: int, count: int) -> Jaw:
        bend_mm = size * (14.5 + 6.5 * taper if sign == UPPER else 11.5 + 5.5 * taper)
        heading_deg = (88 if sign == UPPER else 83) - 13 * flare
        front_mm = -24.0 if sign == UPPER else -24 + rng.uniform(0.5, 4)
        flat, outward = _arch(rng, bend_mm, heading_deg)
        curve = np.column_stack([flat[:, 0], flat[:, 1] + front_mm, spee_mm + sign * parting_mm])
        places = _lose_teeth(rng, _line_up(rng, sign, size), count, losses)
        return Jaw(sign, curve, outward, places, _sites(places))

    return jaw(UPPER, gaps[0]), jaw(LOWER, gaps[1])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _arch(rng: np.random.Generator, bend_mm: float, heading_deg: float) -> tuple[np.ndarray, np.ndarray]:
    """Draw a curve that turns from the midline to a steady heading. Returns its points and outward normals."""
    right = (ALONG_MM <= 0).astype(int)
    bend = bend_mm * rng.uniform(0.93, 1.07, 2)[right]
    final = np.radians(heading_deg + rng.normal(0, 2, 2)[right])
    heading = np.sign(ALONG_MM) * final * -np.expm1(-((np.abs(ALONG_MM) / bend) ** rng.uniform(1.1, 1.6)))
    points = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0) * STEP_MM
    outward = np.column_stack([np.sin(heading), -np.cos(heading), np.zeros_like(heading)])
    return points - points[len(points) // 2], outward


def _line_up(rng: np.random.Generator, sign: int, size: float) -> list[Place]:
    """Draw a whole arch, from the patient's right to left: crowded, even, or sparse with nothing missing."""
    spacing_mm = rng.choice([-0.5, 0.0, 0.3, 1.3], p=[0.15, 0.5, 0.17, 0.18])
    disorder = rng.uniform(1, 2.2) if spacing_mm < 0 else rng.uniform(0.3, 1.1)
    front_torque, back_torque, tip = rng.normal(0, [7, 4, 4])
    closed_premolar, peg_lateral = rng.random(2) < [0.1, 0.08]
    places = []
    for side in (-1, 1):
        reach_mm = 0.0
        for kind, usual in enumerate(_USUAL[sign][: 8 if rng.random() < 0.35 else 7]):
            if kind == 3 and closed_premolar:
                continue
            scale = size * rng.normal(1, 0.035, 4) * (0.75 if kind == 1 and peg_lateral else 1)
            lean = np.array([np.interp(kind, [1, 4], [front_torque, back_torque]), tip * min(kind / 3, 1)])
            build = Build(*usual[:4] * scale, *usual[4:] + lean + rng.normal(0, 2 * disorder, 2))
            space_mm = spacing_mm * rng.uniform(0, 2) * (1 if kind < 5 else 0.3)
            space_mm += rng.uniform(1, _WIDEST_SPACE_MM) * (rng.random() < 0.04)
            reach_mm += min(space_mm, _WIDEST_SPACE_MM) / (2 if kind == 0 else 1) + build.mesiodistal_mm
            across, sunk, turn = rng.normal(0, disorder * np.array([0.45 if kind < 5 else 0.3, 0.4, 7]))
            place = Place(kind, build, side * (reach_mm - build.mesiodistal_mm / 2), across, sunk, turn)
            places.append(_impact(rng, place) if kind == 7 and rng.random() < 0.5 else place)
    return sorted(places, key=lambda place: place.along_mm)


def _impact(rng: np.random.Generator, place: Place) -> Place:
    """Make a third molar impacted: sunk and tipped."""
    build = place.build._replace(tip_deg=rng.uniform(-20, 70))
    return replace(place, build=build, sunk_mm=rng.uniform(2, 9), across_mm=rng.uniform(0, 2))


def _lose_teeth(rng: np.random.Generator, places: list[Place], gaps: int, losses: Losses) -> list[Place]:
    """Shorten the arch's ends, which makes no site, then open `gaps` between the teeth that remain."""
    ends = rng.choice([0, 1, 2, 3], size=2, p=[0.72, 0.15, 0.09, 0.04])
    first = ends[0]
    last = len(places) - 1 - ends[1]
    first = first + (places[first].sunk_mm > 2)
    last = last - (places[last].sunk_mm > 2)
    places = [
        replace(place, present=first <= index <= last or (place.sunk_mm > 2 and not ends.any()))
        for index, place in enumerate(places)
    ]
    odds = _LOSS_ODDS[[place.kind for place in places]]
    for _ in range(gaps):
        length = rng.choice([1, 2, 3], p=losses.teeth_a_gap)
        starts = [
            start
            for start in range(first + 1, last - length + 1)
            if all(place.present for place in places[start - 1 : start + length + 1])
        ]
        if starts:
            start = rng.choice(starts, p=odds[starts] / odds[starts].sum())
            _open_gap(rng, places, start - 1, start + length)
    return places


def _open_gap(rng: np.random.Generator, places: list[Place], before: int, after: int) -> None:
    """Remove the teeth between two others, which drift and tip into the space."""
    for index in range(before + 1, after):
        places[index] = replace(places[index], present=False)
    width_mm = places[after].edge_mm(-1) - places[before].edge_mm(1)
    spare_mm = np.clip(width_mm - _NARROWEST_SITE_MM * (after - before - 1), -2, 5)
    for index, towards in ((before, 1), (after, -1)):
        place = places[index]
        forwards = towards != place.side
        if spare_mm > 0:
            share = rng.uniform(0, 0.5 if forwards else 0.25)
            if rng.random() >= 0.6:
                share = 0.0
        else:
            # The gap is too narrow, so each neighbour gives way by half.
            share = 0.5
        drift_mm = share * spare_mm
        tip_deg = place.build.tip_deg + max(drift_mm, 0) * rng.uniform(0, 8) * (1 if forwards else -1)
        build = place.build._replace(tip_deg=tip_deg)
        places[index] = replace(place, along_mm=place.along_mm + towards * drift_mm, build=build)


def _sites(places: list[Place]) -> list[Place]:
    """Place one implant for each tooth lost between two others, sharing the space and leaning as they do."""
    standing = [index for index, place in enumerate(places) if place.present]
    sites = []
    for before, after in pairwise(standing):
        neighbours = (places[before], places[after])
        lost = places[before + 1 : after]
        widths = np.array([place.build.mesiodistal_mm for place in lost])
        for place, share in zip(lost, (np.cumsum(widths) - widths / 2) / widths.sum(), strict=True):
            weights = np.array([1 - share, share])
            along_mm = weights @ [neighbours[0].edge_mm(1), neighbours[1].edge_mm(-1)]
            torque_deg = weights @ [one.build.torque_deg for one in neighbours]
            onward_deg = weights @ [one.build.tip_deg * one.side for one in neighbours]
            build = place.build._replace(torque_deg=torque_deg, tip_deg=onward_deg * np.sign(along_mm))
            across_mm = weights @ [one.across_mm for one in neighbours]
            sites.append(Place(place.kind, build, along_mm, across_mm, present=False))
    return sites
