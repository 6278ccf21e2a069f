"""Numbering one jaw's teeth, by dynamic programming along the arch.

Numbers rise along the arch and may skip some. A skip is cheap where there is room for the missing teeth,
and dear where the space has closed. Scores are log probabilities, in nats.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from raydent.compiled import kernel
from raydent.teeth.segmentation.inference.views import Evidence
from raydent.teeth.segmentation.slots import JAW_SLOTS, KIND_OF_SLOT, PLACE_OF_SLOT, SLOTS, WIDTH_MM_OF_SLOT

NO_SLOT = SLOTS
"""For something that is better left out than given a number."""

_SHAPE_WEIGHT = 0.3
# For a missing tooth whose space has closed, from the central incisor back. Premolars are most often taken out.
_CLOSED_SPACE_COSTS = np.array([5.0, 4.5, 5.0, 4.5, 4.5, 5.5, 5.5, 5.5])
_SPACING_SPREAD_MM = 1.8
_MOST_SPACING_COST = 4.0
# To leave a candidate out costs this much for each mm² of it: a whole crown is hardly ever left out.
_DROP_COST_PER_MM2 = 0.2
# Two crowded teeth may be taken in the other order, if the path along the arch grows by less than this.
_SWAP_MM = 5.0
_SWAP_COST_PER_MM = 1.0
_NEVER = -1e9


class Numbers(NamedTuple):
    slots: np.ndarray
    """(t,): each tooth's slot, or `NO_SLOT`."""
    leads: np.ndarray
    """(t,): by how much the best numbering beats the best in which this tooth has another number."""
    jaw_lead: float
    """By how much it beats the best numbering as the other jaw."""


def slot_scores(centres: np.ndarray, areas: np.ndarray, evidence: Evidence) -> np.ndarray:
    """Return (2, t, JAW_SLOTS + 1): as the upper jaw and as the lower, the best score with each tooth in each slot.

    The last column is for leaving the tooth out.
    """
    fits = (evidence.slots + _SHAPE_WEIGHT * evidence.kinds[:, KIND_OF_SLOT]).astype(float)
    distances = cdist(centres, centres)
    best = np.full((2, len(centres), JAW_SLOTS + 1), _NEVER)
    for order, cost in _orders(distances):
        steps = distances[order[:-1], order[1:]]
        for jaw in range(2):
            own = slice(jaw * JAW_SLOTS, (jaw + 1) * JAW_SLOTS)
            moves = _move_scores(steps, WIDTH_MM_OF_SLOT[own], _CLOSED_SPACE_COSTS[PLACE_OF_SLOT[own] - 1])
            scores = _max_marginals(fits[order, own], -_DROP_COST_PER_MM2 * areas[order], moves)
            best[jaw, order] = np.maximum(best[jaw, order], scores - cost)
    return best


def best_jaw(scores: np.ndarray) -> int:
    return int(scores.max((1, 2)).argmax())


def read_numbers(scores: np.ndarray, jaw: int) -> Numbers:
    """Read the best numbering as this jaw (0 for the upper) from `slot_scores`."""
    chosen = scores[jaw].argmax(1)
    ranked = np.sort(scores[jaw], 1)
    slots = np.where(chosen == JAW_SLOTS, NO_SLOT, chosen + jaw * JAW_SLOTS)
    return Numbers(slots, ranked[:, -1] - ranked[:, -2], float(scores[jaw].max() - scores[1 - jaw].max()))


def _orders(distances: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the likely orders of the teeth along the arch, each both ways round, with their costs."""
    path = shortest_path(distances)
    orders = [path]
    for index in range(len(path) - 1):
        swapped = path.copy()
        swapped[index : index + 2] = path[[index + 1, index]]
        orders.append(swapped)
    # Where many teeth are missing, the shortest path may cross the mouth and break the arch elsewhere.
    orders += [np.roll(path, shift) for shift in range(1, len(path))]
    for order in orders:
        longer_mm = _length(distances, order) - _length(distances, path)
        if longer_mm < _SWAP_MM:
            yield order, _SWAP_COST_PER_MM * longer_mm
            yield order[::-1], _SWAP_COST_PER_MM * longer_mm


@kernel()
def _length(distances: np.ndarray, path: np.ndarray) -> float:
    total = 0.0
    for index in range(len(path) - 1):
        total += distances[path[index], path[index + 1]]
    return total


@kernel()
def shortest_path(distances: np.ndarray) -> np.ndarray:
    """Return a short path through all the points: the best of the nearest-neighbour paths, improved by 2-opt.

    >>> places = np.array([2.0, 0.0, 3.0, 1.0])
    >>> shortest_path(np.abs(places[:, None] - places)).tolist()
    [1, 3, 0, 2]
    """
    count = len(distances)
    best = np.arange(count)
    for start in range(count):
        path = np.roll(np.arange(count), -start)
        for index in range(1, count):
            nearest = index + distances[path[index - 1]][path[index:]].argmin()
            path[index], path[nearest] = path[nearest], path[index]
        if _length(distances, path) < _length(distances, best):
            best = path
    improved = True
    while improved:
        improved = False
        for first in range(count):
            for last in range(first + 2, count + 1):
                path = best.copy()
                for index in range(first, last):
                    path[index] = best[first + last - 1 - index]
                if _length(distances, path) < _length(distances, best) - 1e-9:
                    best = path
                    improved = True
    return best


@kernel()
def _move_scores(steps_mm: np.ndarray, widths_mm: np.ndarray, closed_costs: np.ndarray) -> np.ndarray:
    """Return (t - 1, slots, slots): how well each step between centroids suits a move from one slot to another."""
    scores = np.full((len(steps_mm), JAW_SLOTS, JAW_SLOTS), _NEVER)
    for index, step_mm in enumerate(steps_mm):
        for start in range(JAW_SLOTS):
            skipped_mm = 0.0
            closed_cost = 0.0
            for end in range(start + 1, JAW_SLOTS):
                space_mm = step_mm - (widths_mm[start] + widths_mm[end]) / 2
                misfit_mm = max(-space_mm, space_mm - skipped_mm, 0.0)
                cost = min((misfit_mm / _SPACING_SPREAD_MM) ** 2 / 2, _MOST_SPACING_COST)
                if skipped_mm:
                    closed_share = 1 - min(max(space_mm / skipped_mm, 0.0), 1.0)
                    cost += closed_share * closed_cost
                scores[index, start, end] = -cost
                skipped_mm += widths_mm[end]
                closed_cost += closed_costs[end]
    return scores


@kernel()
def _max_marginals(fits: np.ndarray, drops: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Run Viterbi's algorithm both ways. The state is the last slot given out, or `JAW_SLOTS` before the first."""
    count = len(fits)
    # gains[tooth, state, slot]: for giving the tooth that slot.
    gains = np.empty((count, JAW_SLOTS + 1, JAW_SLOTS))
    for tooth in range(count):
        for state in range(JAW_SLOTS + 1):
            for slot in range(JAW_SLOTS):
                move = moves[tooth - 1, state, slot] if tooth and state < JAW_SLOTS else 0.0
                gains[tooth, state, slot] = fits[tooth, slot] + move

    after = np.zeros((count + 1, JAW_SLOTS + 1))
    for tooth in range(count - 1, -1, -1):
        for state in range(JAW_SLOTS + 1):
            best = drops[tooth] + after[tooth + 1, state]
            for slot in range(JAW_SLOTS):
                best = max(best, gains[tooth, state, slot] + after[tooth + 1, slot])
            after[tooth, state] = best

    before = np.full((count + 1, JAW_SLOTS + 1), _NEVER)
    before[0, JAW_SLOTS] = 0
    marginals = np.full((count, JAW_SLOTS + 1), _NEVER)
    for tooth in range(count):
        for state in range(JAW_SLOTS + 1):
            dropped = before[tooth, state] + drops[tooth]
            before[tooth + 1, state] = max(before[tooth + 1, state], dropped)
            marginals[tooth, JAW_SLOTS] = max(marginals[tooth, JAW_SLOTS], dropped + after[tooth + 1, state])
            for slot in range(JAW_SLOTS):
                given = before[tooth, state] + gains[tooth, state, slot]
                before[tooth + 1, slot] = max(before[tooth + 1, slot], given)
                marginals[tooth, slot] = max(marginals[tooth, slot], given + after[tooth + 1, slot])
    return marginals
