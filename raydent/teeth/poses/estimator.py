"""Poses from the networks: TP-Net's answer, a guess from the arch, and the refiner's corrections.

Every starting frame comes from the crowns themselves, so the answer moves with the scan.
A tooth ID is `numbering.identity` of an FDI number, and 0 if the tooth is unknown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from raydent.teeth import numbering
from raydent.teeth.poses.forward_passes import ForwardPasses, Poses
from raydent.teeth.poses.frames import (
    along_arch,
    angle_deg,
    is_closed,
    mean_rotation,
    neighbour_weights,
    own_frames,
    principal_frames,
)
from raydent.teeth.poses.networks import PoseNetworks
from raydent.teeth.poses.search import PoseSearch
from raydent.teeth.training.job import TPNetJob

_TPNET_PRIOR = 6.0  # logits against the opposite of TP-Net's answer: weak, since it often flips a lone crown
_WRONG_NUMBER_LOGIT = -3.0  # a number that is under 5% likely is ignored
_CANDIDATES = 3  # poses that are averaged into each answer
_QUADRANT_SMOOTHING = 0.01  # so that neighbours rule no quadrant out, and a crown with none is unaffected
_SMALL_ERROR_DEG = 3.0  # the refiner's own estimates are scaled down under this


class ErrorFeatures(NamedTuple):
    """Signs that a pose is wrong, each (crowns,). The expected error is their sum, by a `Calibration`'s weights."""

    predicted_error: np.ndarray
    """The refiner's own estimate in degrees, scaled down where it is small."""
    unknown_identity: np.ndarray
    """For a crown with no number, the square root of the probability that it was taken for the wrong tooth."""
    candidate_spread: np.ndarray
    """The mean angle in degrees from the last candidates to their average."""
    flip: np.ndarray
    """The square root of the probability that the pose is flipped."""
    search_spread: np.ndarray
    """The square root of `PoseSearch.spread_deg`."""
    wrong_number: np.ndarray
    """The square root of the probability that the crown is not the tooth that its number says."""


@dataclass(frozen=True)
class Estimates:
    """The poses of some crowns, with what `Calibration` needs to judge them."""

    rotations: np.ndarray
    """(crowns, 3, 3), tooth to scan."""
    origins: np.ndarray
    """(crowns, 3) millimetres from each crown's centre."""
    error_features: np.ndarray
    """(crowns, n), a column for each of the `ErrorFeatures`. With no refiner it is one column of ones."""
    off_arch_deg: np.ndarray
    """(crowns,) angle to the pose that the neighbours suggest; 0 with no neighbours."""
    number_probabilities: np.ndarray
    """(crowns,) probability that a crown is the tooth that its number says; 1 where that is not judged."""


class Estimator:
    """Finds crowns' poses with a model's networks. `docs/poses.md` describes the steps."""

    def __init__(self, networks: PoseNetworks, job: TPNetJob) -> None:
        self.networks = networks
        self.job = job

    def __call__(
        self, points: np.ndarray, centres: np.ndarray | None, fdis: Sequence[int | None]
    ) -> Estimates:
        """Estimate the pose of each crown.

        Args:
            points: (crowns, n, 6), each a `Crown.points`.
            centres: (crowns, 3) millimetres in the scan if the crowns are one arch; None if they are unrelated.
            fdis: Each crown's FDI number, where it is known.
        """
        count = len(points)
        passes = ForwardPasses(self.networks, points, self.job.model.points)
        rotations, origins = passes.tpnet(own_frames(points))
        if self.networks.refiner is None:
            return Estimates(rotations, origins, np.ones((count, 1)), np.zeros(count), np.ones(count))

        given_ids = np.array([numbering.identity(fdi) for fdi in fdis])
        search = PoseSearch(passes, rotations, origins, given_ids)
        neighbours = _search_all(search, points, centres)
        is_unnumbered = given_ids == 0
        number_probabilities = np.where(is_unnumbered, 1, expit(search.id_match_logits))
        trusted_ids = np.where(search.id_match_logits > _WRONG_NUMBER_LOGIT, given_ids, 0)

        candidates, shares = _final_candidates(
            passes, search.rotations, search.origins, trusted_ids, neighbours
        )
        rotations = mean_rotation(candidates.rotations, shares.T)
        origins = (shares[..., None] * candidates.origins).sum(0)
        predicted_deg = (shares * np.degrees(np.exp(candidates.log_errors.clip(max=0)))).sum(0)
        features = ErrorFeatures(
            predicted_error=predicted_deg * np.minimum(predicted_deg / _SMALL_ERROR_DEG, 1),
            unknown_identity=np.sqrt((shares * expit(-candidates.id_match_logits)).sum(0)) * is_unnumbered,
            candidate_spread=(shares * angle_deg(candidates.rotations, rotations)).sum(0),
            flip=np.sqrt((shares * expit(-candidates.unflipped_logits)).sum(0)),
            search_spread=np.sqrt(search.spread_deg),
            wrong_number=np.sqrt(1 - number_probabilities),
        )
        suggested = mean_rotation(rotations[:, None], neighbours)
        off_arch_deg = np.where(neighbours.any(1), angle_deg(suggested, rotations), 0)
        return Estimates(rotations, origins, np.stack(features, 1), off_arch_deg, number_probabilities)


def _search_all(search: PoseSearch, points: np.ndarray, centres: np.ndarray | None) -> np.ndarray:
    """Find every crown's rough pose, and return the (crowns, crowns) `neighbour_weights` that were used."""
    count = len(points)
    closed = np.flatnonzero(is_closed(points))
    if closed.size:
        search.try_spins(closed, principal_frames(points[closed]), prior=0)

    neighbours = np.zeros((count, count)) if centres is None else neighbour_weights(centres, search.rotations)
    in_arch = np.flatnonzero(neighbours.any(1))
    if centres is not None and in_arch.size:
        smoothed = mean_rotation(search.rotations[:, None], neighbours + np.eye(count))
        search.try_arch_guess(in_arch, along_arch(smoothed, centres, neighbours > 0)[in_arch])

    alone = np.flatnonzero(~neighbours.any(1))
    if alone.size:
        search.try_spins(alone, search.rotations[None, alone], prior=_TPNET_PRIOR)
    return neighbours


def _final_candidates(
    passes: ForwardPasses, rotations: np.ndarray, origins: np.ndarray, ids: np.ndarray, neighbours: np.ndarray
) -> tuple[Poses, np.ndarray]:
    """Refine each crown on a few samples of its points. Return the poses, and their (candidates, crowns) shares.

    The refiner is far more exact when it is given the tooth's ID, so an unknown tooth is tried as the likeliest few.
    """
    rotations = rotations[None].repeat(_CANDIDATES, 0)
    origins = origins[None].repeat(_CANDIDATES, 0)
    candidate_ids = np.tile(ids, (_CANDIDATES, 1))
    log_priors = np.zeros((_CANDIDATES, len(ids)))
    samples = 1 + np.arange(_CANDIDATES)

    unknown = np.flatnonzero(ids == 0)
    if unknown.size:
        rough = passes.refine(
            unknown, rotations[:, unknown], origins[:, unknown], ids[unknown], steps=1, samples=samples
        )
        probabilities = np.eye(numbering.IDENTITIES)[ids]
        probabilities[unknown] = softmax(rough.id_logits.mean(0), 1)
        scores = (np.log(probabilities + 1e-9) + _quadrant_log_priors(probabilities, neighbours))[unknown]
        likeliest = np.argsort(-scores, 1)[:, :_CANDIDATES]
        candidate_ids[:, unknown] = likeliest.T
        log_priors[:, unknown] = np.take_along_axis(scores, likeliest, 1).T
        closer = passes.refine(unknown, rough.rotations, rough.origins, likeliest.T, steps=1)
        rotations[:, unknown] = closer.rotations
        origins[:, unknown] = closer.origins

    final = passes.refine(np.arange(len(ids)), rotations, origins, candidate_ids, steps=1, samples=samples)
    return final, softmax(log_priors + (ids == 0) * log_expit(final.id_match_logits), 0)


def _quadrant_log_priors(probabilities: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return (crowns, IDs) log priors, from the quadrant that each crown's neighbours seem to be in."""
    by_quadrant = probabilities[:, 1:].reshape(len(probabilities), 4, -1).sum(2)
    log_priors = log_softmax(np.log(neighbours @ by_quadrant + _QUADRANT_SMOOTHING), 1)
    of_unknown = log_priors.max(1, keepdims=True)
    return np.hstack([of_unknown, log_priors.repeat(numbering.KINDS // 2, 1)])
