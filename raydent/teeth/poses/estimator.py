"""Poses from the networks: TP-Net's answer, a guess from the arch, and the refiner's corrections.

Every starting frame comes from the crowns themselves, so the answer moves with the scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, log_expit, log_softmax, softmax

from raydent.teeth import numbering
from raydent.teeth.poses.forward_passes import Looker, Poses
from raydent.teeth.poses.frames import (
    along_arch,
    angle_deg,
    is_closed,
    mean_rotation,
    neighbour_votes,
    own_frames,
    principal_frames,
)
from raydent.teeth.poses.networks import PoseNetworks
from raydent.teeth.training.job import TPNetJob

_SPINS = Rotation.from_rotvec(np.outer(range(0, 360, 60), [0, 0, 1]), degrees=True).as_matrix()
# How strongly a guess speaks against its own opposite, in logits. A quarter turn costs a quarter of it.
_PULL_OF_ARCH, _PULL_OF_TPNET = 80.0, 6.0
_OVERCONFIDENCE = 5.0
_SETTLED_LOGIT = 3.0
_OVERRULED_LOGIT = -3.0
_CANDIDATES = 3


@dataclass(frozen=True)
class Estimates:
    rotations: np.ndarray
    """(crowns, 3, 3), tooth to scan."""
    origins: np.ndarray
    """(crowns, 3) millimetres from each crown's centre."""
    doubts: np.ndarray
    """(crowns, n) signs of error, each roughly in degrees, which calibration weighs."""
    off_arch_deg: np.ndarray
    """The angle to the pose that the neighbours suggest; 0 with no neighbours."""
    as_numbered: np.ndarray
    """The chance that a crown is the tooth that its number says; 1 where that is not judged."""


class Estimator:
    def __init__(self, networks: PoseNetworks, job: TPNetJob) -> None:
        self.networks, self.job = networks, job

    def __call__(
        self, points: np.ndarray, centres: np.ndarray | None, fdis: Sequence[int | None]
    ) -> Estimates:
        """`points` is (crowns, pool, 6). With their `centres` the crowns are one arch; without, unrelated."""
        looker, count = Looker(self.networks, points, self.job.model.points), len(points)
        rotations, origins = looker.first(own_frames(points))
        if self.networks.refiner is None:
            return Estimates(rotations, origins, np.ones((count, 1)), np.zeros(count), np.ones(count))

        told = np.array([numbering.identity(fdi) for fdi in fdis])
        search = _Search(looker, rotations, origins)
        if (closed := np.flatnonzero(is_closed(points))).size:
            search.among(closed, principal_frames(points[closed]), told[closed], pull=0)
        votes = np.zeros((count, count)) if centres is None else neighbour_votes(centres, search.rotations)
        alone = votes.sum(1) == 0
        if centres is not None and (in_arch := np.flatnonzero(~alone)).size:
            guess = mean_rotation(search.rotations[:, None], votes + np.eye(count))
            search.near(in_arch, along_arch(guess, centres, votes > 0)[in_arch], told[in_arch])
        if (lone := np.flatnonzero(alone)).size:
            search.among(lone, search.rotations[None, lone], told[lone], pull=_PULL_OF_TPNET)

        as_numbered = np.where(unnumbered := told == 0, 1, expit(search.as_told))
        told = np.where(search.as_told > _OVERRULED_LOGIT, told, 0)
        last, shares = _last_looks(looker, search.rotations, search.origins, told, votes)
        rotations = mean_rotation(last.rotations, shares.T)
        own_deg = (shares * np.degrees(np.exp(last.log_errors.clip(max=0)))).sum(0)
        # The factors were fitted on 18 patients that a model had not seen. Calibration starts from them.
        doubts = [
            own_deg * np.minimum(own_deg / 3, 1),
            4.3 * (shares * expit(-last.as_told)).sum(0) ** 0.5 * unnumbered,
            0.4 * (shares * angle_deg(last.rotations, rotations)).sum(0),
            62 * (shares * expit(-last.right_way)).sum(0) ** 0.5,
            3.3 * search.dissent_deg**0.5,
            4.7 * (1 - as_numbered) ** 0.5,
        ]
        off_arch_deg = np.where(alone, 0, angle_deg(mean_rotation(rotations[:, None], votes), rotations))
        origins = (shares[..., None] * last.origins).sum(0)
        return Estimates(rotations, origins, np.stack(doubts, 1), off_arch_deg, as_numbered)


class _Search:
    """Each crown's best pose so far. Its methods take the indices of the crowns to work on."""

    def __init__(self, looker: Looker, rotations: np.ndarray, origins: np.ndarray) -> None:
        self.looker, self.rotations, self.origins = looker, rotations, origins
        self.dissent_deg, self.as_told = np.zeros((2, len(origins)))

    def near(self, crowns: np.ndarray, guesses: np.ndarray, told: np.ndarray) -> None:
        """Trust an arch's guess, unless the crown does not settle from it."""
        found = self._refine(crowns, guesses[None], told)
        self._keep(crowns, found.pick(np.zeros(len(crowns), int)))
        if (open_ := found.right_way[0] < _SETTLED_LOGIT).any():
            self.among(crowns[open_], guesses[None, open_], told[open_], pull=_PULL_OF_ARCH)

    def among(self, crowns: np.ndarray, frames: np.ndarray, told: np.ndarray, *, pull: float) -> None:
        """Start from (tries, crowns, 3, 3) frames, each spun about its z, and keep the likeliest end.

        The best few ends are judged twice more, on other points: the last time as the tooth that each seems to be.
        """
        found = self._refine(crowns, (frames @ _SPINS[:, None, None]).reshape(-1, len(crowns), 3, 3), told)
        found = found.pick(
            np.argsort(-found.right_way - _pulled(found, frames[0], pull), 0)[: 3 + len(frames)]
        )
        again = self.looker.refine(crowns, found.rotations, found.origins, told, steps=1, clouds=1)
        seem = np.where(told > 0, told, again.identities.argmax(2))
        last = self.looker.refine(crowns, again.rotations, again.origins, seem, steps=2, clouds=2)
        scores = (
            found.right_way + again.right_way + last.right_way + last.as_told + _pulled(last, frames[0], pull)
        )
        self._keep(crowns, best := last.pick(scores.argmax(0)))
        chances = softmax(scores / _OVERCONFIDENCE, 0)
        dissent_deg = (chances * angle_deg(last.rotations, best.rotations)).sum(0)
        self.dissent_deg[crowns] = np.maximum(self.dissent_deg[crowns], dissent_deg)

    def _refine(self, crowns: np.ndarray, starts: np.ndarray, told: np.ndarray) -> Poses:
        # Each start turns the tooth's frame about the crown's centre.
        origins = starts @ self.rotations[crowns].mT @ self.origins[crowns, :, None]
        return self.looker.refine(crowns, starts, origins, told, steps=3 if len(starts) == 1 else 2)

    def _keep(self, crowns: np.ndarray, best: Poses) -> None:
        self.rotations[crowns], self.origins[crowns] = best.rotations, best.origins
        self.as_told[crowns] = best.as_told


def _pulled(poses: Poses, guesses: np.ndarray, pull: float) -> np.ndarray:
    return -pull * np.sin(np.radians(angle_deg(poses.rotations, guesses)) / 2) ** 4


def _last_looks(
    looker: Looker, rotations: np.ndarray, origins: np.ndarray, told: np.ndarray, votes: np.ndarray
) -> tuple[Poses, np.ndarray]:
    """A few poses for each crown, and their (looks, crowns) shares in its answer.

    The refiner is far more exact when it is told the tooth, so one with no number is tried as each of the likeliest.
    """
    candidates, log_odds = np.tile(told, (_CANDIDATES, 1)), np.zeros((_CANDIDATES, len(told)))
    rotations, origins = rotations[None].repeat(_CANDIDATES, 0), origins[None].repeat(_CANDIDATES, 0)
    clouds = 1 + np.arange(_CANDIDATES)
    if (unknown := np.flatnonzero(told == 0)).size:
        seen = looker.refine(
            unknown, rotations[:, unknown], origins[:, unknown], 0 * unknown, steps=1, clouds=clouds
        )
        chances = np.eye(numbering.IDENTITIES)[told]
        chances[unknown] = softmax(seen.identities.mean(0), 1)
        likely = np.log(chances + 1e-9)[unknown] + _neighbours_quadrant(chances, votes)[unknown]
        candidates[:, unknown] = np.argsort(-likely, 1)[:, :_CANDIDATES].T
        log_odds[:, unknown] = np.take_along_axis(likely, candidates[:, unknown].T, 1).T
        closer = looker.refine(unknown, seen.rotations, seen.origins, candidates[:, unknown], steps=1)
        rotations[:, unknown], origins[:, unknown] = closer.rotations, closer.origins
    last = looker.refine(np.arange(len(told)), rotations, origins, candidates, steps=1, clouds=clouds)
    return last, softmax(log_odds + (told == 0) * log_expit(last.as_told), 0)


def _neighbours_quadrant(chances: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """(crowns, identities) log-odds from the quadrant that each crown's neighbours seem to be in."""
    quadrants = chances[:, 1:].reshape(len(chances), 4, -1).sum(2)
    log_odds = log_softmax(np.log(votes @ quadrants + 0.01), 1)
    return np.hstack([log_odds.max(1, keepdims=True), log_odds.repeat(numbering.KINDS // 2, 1)])
