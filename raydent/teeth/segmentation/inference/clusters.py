"""Separating the teeth. Every piece of a crown votes for that crown's centroid, and each heap of votes is a tooth."""

import numpy as np
from scipy.spatial.distance import cdist

from raydent.teeth.segmentation.geometry.cells import cube_numbers, group_means
from raydent.teeth.segmentation.inference.views import Ballots

_BIN_MM = 0.6
_MOST_BINS = 2000
_SPREAD_MM = 0.9
# The centroids of crowded lower incisors are about 4 mm apart.
_LEAST_APART_MM = 2.9
_LEAST_HEAP_MM2 = 3.0
_LEAST_TOOTH_MM2 = 11.0
_FARTHEST_VOTE_MM = 5.0
_MOST_TEETH = 24


def find_centres(ballots: Ballots, areas: np.ndarray) -> np.ndarray:
    """Return (t, 3): the teeth's centroids, as the peaks of the votes' density."""
    is_tooth = ballots.tooth_logits > 0
    if not is_tooth.any():
        return np.empty((0, 3), np.float32)
    bins, count = cube_numbers(ballots.targets[is_tooth], _BIN_MM)
    masses = np.bincount(bins, areas[is_tooth])
    heaviest = np.argsort(-masses)[:_MOST_BINS]
    points = group_means(ballots.targets[is_tooth], areas[is_tooth], bins, count)[heaviest]
    squares = cdist(points, points, "sqeuclidean").astype(np.float32)
    pull = np.exp(np.maximum(squares / np.float32(-2 * _SPREAD_MM**2), -30)) * masses[heaviest].astype("f4")
    density = pull.sum(1)

    # A peak is a bin with no denser one near it. A slope that runs from one heap to the next has none.
    denser = np.where(squares < _LEAST_APART_MM**2, density, 0).argmax(1)
    peaks = np.flatnonzero((denser == np.arange(len(points))) & (density > _LEAST_HEAP_MM2))
    peaks = peaks[np.argsort(-density[peaks])[:_MOST_TEETH]]
    centres = pull[peaks] @ points / density[peaks, None]
    tooth_areas = np.bincount(assign(ballots, centres), areas, len(centres) + 1)[:-1]
    return centres[tooth_areas >= _LEAST_TOOTH_MM2]


def assign(ballots: Ballots, centres: np.ndarray) -> np.ndarray:
    """Return each voter's tooth: the centre nearest to its vote. Gum gets the number of centres."""
    teeth = np.full(len(ballots.targets), len(centres))
    voters = np.flatnonzero(ballots.tooth_logits > 0)
    if len(centres):
        distances = cdist(ballots.targets[voters], centres, "sqeuclidean")
        nearest = distances.argmin(1)
        is_near = distances[np.arange(len(voters)), nearest] < _FARTHEST_VOTE_MM**2
        teeth[voters[is_near]] = nearest[is_near]
    return teeth
