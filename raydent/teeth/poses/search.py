"""Finding which way round a crown is, by running the refiner from several starting rotations."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from raydent.teeth.poses.forward_passes import ForwardPasses, Poses
from raydent.teeth.poses.frames import angle_deg

# Turns about z. One of them is within 30° of any spin, which the refiner can correct.
_SPINS = Rotation.from_rotvec(np.outer(range(0, 360, 60), [0, 0, 1]), degrees=True).as_matrix()
_ARCH_PRIOR = (
    80.0  # logits against the opposite of the arch's guess: strong, since teeth rarely face backwards
)
_SETTLED_LOGIT = 3.0  # a pose that is 95% likely not to be flipped needs no search
_EXTRA_FINALISTS = 3  # beyond one for each starting frame
_TEMPERATURE = 5.0  # a score adds up logits that are far from independent, and so is too confident


class PoseSearch:
    """Holds each crown's best pose so far. Its methods improve those of the crowns whose indices they are given."""

    def __init__(
        self, passes: ForwardPasses, rotations: np.ndarray, origins: np.ndarray, given_ids: np.ndarray
    ) -> None:
        self._passes = passes
        self._given_ids = given_ids
        self.rotations = rotations
        """(crowns, 3, 3), tooth to scan."""
        self.origins = origins
        """(crowns, 3) millimetres from each crown's centre."""
        self.id_match_logits = np.zeros(len(origins))
        """(crowns,) logit that the crown is the tooth that it was refined as."""
        self.spread_deg = np.zeros(len(origins))
        """(crowns,) mean angle from the best pose to its rivals, weighted by their probability."""

    def try_arch_guess(self, crowns: np.ndarray, guesses: np.ndarray) -> None:
        """Refine from (crowns, 3, 3) guesses, and search further for the crowns that may still be flipped."""
        found = self._refine_from(crowns, guesses[None])
        self._keep(crowns, found.pick(np.zeros(len(crowns), int)))
        unsettled = found.unflipped_logits[0] < _SETTLED_LOGIT
        if unsettled.any():
            self.try_spins(crowns[unsettled], guesses[None, unsettled], prior=_ARCH_PRIOR)

    def try_spins(self, crowns: np.ndarray, frames: np.ndarray, *, prior: float) -> None:
        """Refine from (tries, crowns, 3, 3) frames, each spun about its z, and keep the likeliest result.

        The best few results are scored twice more, on other points: the last time as the tooth that each seems
        to be. `prior` is how many logits count against a result that is opposite to the first frame.
        """
        given_ids = self._given_ids[crowns]
        starts = (frames @ _SPINS[:, None, None]).reshape(-1, len(crowns), 3, 3)
        first = self._refine_from(crowns, starts)
        ranking = np.argsort(-first.unflipped_logits - _log_prior(first, frames[0], prior), 0)
        first = first.pick(ranking[: len(frames) + _EXTRA_FINALISTS])

        second = self._passes.refine(crowns, first.rotations, first.origins, given_ids, steps=1, samples=1)
        likely_ids = np.where(given_ids > 0, given_ids, second.id_logits.argmax(2))
        third = self._passes.refine(crowns, second.rotations, second.origins, likely_ids, steps=2, samples=2)
        unflipped = first.unflipped_logits + second.unflipped_logits + third.unflipped_logits
        scores = unflipped + third.id_match_logits + _log_prior(third, frames[0], prior)
        best = third.pick(scores.argmax(0))
        self._keep(crowns, best)

        probabilities = softmax(scores / _TEMPERATURE, 0)
        spread_deg = (probabilities * angle_deg(third.rotations, best.rotations)).sum(0)
        self.spread_deg[crowns] = np.maximum(self.spread_deg[crowns], spread_deg)

    def _refine_from(self, crowns: np.ndarray, starts: np.ndarray) -> Poses:
        # Each start turns the tooth's frame about the crown's centre, and so moves its origin.
        origins = starts @ self.rotations[crowns].mT @ self.origins[crowns, :, None]
        steps = 3 if len(starts) == 1 else 2  # the best of many starts are refined again
        return self._passes.refine(crowns, starts, origins, self._given_ids[crowns], steps=steps)

    def _keep(self, crowns: np.ndarray, best: Poses) -> None:
        self.rotations[crowns] = best.rotations
        self.origins[crowns] = best.origins
        self.id_match_logits[crowns] = best.id_match_logits


def _log_prior(poses: Poses, guesses: np.ndarray, strength: float) -> np.ndarray:
    """Return 0 for a pose at its guess, `-strength / 4` at a quarter turn, and `-strength` at a half turn."""
    return -strength * np.sin(np.radians(angle_deg(poses.rotations, guesses)) / 2) ** 4
