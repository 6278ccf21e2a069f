"""Numbering along the arch, against trying every numbering and against arches whose numbers are known."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import log_softmax

from raydent.teeth.phantoms import make_arch
from raydent.teeth.segmentation.inference import sequence
from raydent.teeth.segmentation.inference.views import Evidence
from raydent.teeth.segmentation.slots import FDI_OF_SLOT, JAW_SLOTS, SLOTS, slot_of


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_those_of_trying_every_numbering(seed):
    rng = np.random.default_rng(seed)
    fits, drops = rng.normal(0, 3, (4, JAW_SLOTS)), rng.normal(-3, 2, 4)
    moves = sequence._move_scores(rng.uniform(4, 25, 3), rng.uniform(5, 11, JAW_SLOTS), np.ones(JAW_SLOTS))
    expected = np.full((4, JAW_SLOTS + 1), -np.inf)
    for kept in (list(teeth) for count in range(5) for teeth in combinations(range(4), count)):
        for slots in combinations(range(JAW_SLOTS), len(kept)):
            score = fits[kept, list(slots)].sum() + np.delete(drops, kept).sum()
            score += sum(moves[kept[at] - 1, slots[at - 1], slots[at]] for at in range(1, len(kept)))
            chosen = np.full(4, JAW_SLOTS)
            chosen[kept] = slots
            expected[range(4), chosen] = np.maximum(expected[range(4), chosen], score)
    assert sequence._max_marginals(fits, drops, moves) == pytest.approx(expected)


def numbered(centres, logits, areas):
    evidence = Evidence(log_softmax(logits, 1), np.zeros((len(centres), 16)), np.zeros(len(centres)))
    scores = sequence.slot_scores(centres, areas, evidence)
    numbers = sequence.read_numbers(scores, sequence.best_jaw(scores))
    return np.append(FDI_OF_SLOT, 0)[numbers.slots], numbers


def shuffled_arch(jaw, rng, missing_share):
    poses = make_arch(jaw, rng, rings=2, missing_share=missing_share).tooth_to_scan
    fdis = rng.permutation(list(poses))
    return fdis, np.array([poses[fdi][:3, 3] for fdi in fdis]), 6.0 * np.eye(SLOTS)[list(map(slot_of, fdis))]


@pytest.mark.parametrize("seed", range(8))
def test_an_arch_with_gaps_is_numbered_though_the_network_mistakes_one_tooth(seed):
    rng = np.random.default_rng(seed)
    fdis, centres, logits = shuffled_arch(("upper", "lower")[seed % 2], rng, 0.2)
    logits[0] = logits[1]
    found, numbers = numbered(centres, logits, np.full(len(fdis), 100.0))
    assert found.tolist() == fdis.tolist()
    assert numbers.jaw_lead > 20


def test_a_scrap_between_two_teeth_is_left_out():
    fdis, centres, logits = shuffled_arch("upper", np.random.default_rng(0), 0)
    scrap = centres[np.isin(fdis, [14, 15])].mean(0)
    found, _ = numbered(
        np.vstack([centres, scrap]), np.vstack([logits, np.zeros(SLOTS)]), np.r_[[100] * 14, 9]
    )
    assert found.tolist() == [*fdis, 0]


def test_only_a_tooth_that_could_have_two_numbers_has_a_small_lead():
    fdis, centres, logits = shuffled_arch("upper", np.random.default_rng(0), 0)
    logits[fdis == 17, slot_of(18)] = 11  # about what the skipped number costs
    _, numbers = numbered(centres, logits, np.full(14, 100.0))
    assert numbers.leads[fdis == 17] < 1
    assert numbers.leads[fdis != 17].min() > 4
