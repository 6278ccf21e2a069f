"""Which changes each training arch gets, by the shares in its job."""

import numpy as np

from raydent.teeth.segmentation.slots import MIRRORED_SLOT, PLACE_OF_SLOT
from raydent.teeth.segmentation.training import dentition, scanning
from raydent.teeth.segmentation.training.dataset_rows import LabelledArch
from raydent.teeth.segmentation.training.job import Augmentation

# How often each place, from the central incisor back, is chosen. Premolars are the teeth most often
# taken out for space, and canines and the last molars are the last to come through.
_CLOSED_ODDS = np.array([1.5, 2.5, 1.2, 4, 2.5, 0.6, 0, 0])
_ERUPTING_ODDS = np.array([0.3, 0.7, 2, 1.5, 1.5, 0.5, 4, 4])
_TOOTHLESS_SHARE = 0.05
_FEW_TEETH_SHARE = 0.2


def augmented(arch: LabelledArch, settings: Augmentation, rng: np.random.Generator) -> LabelledArch:
    """Return another mouth, scanned another way, still in the arch's own frame."""
    if rng.random() < 0.5:
        arch = dentition.mirrored(arch)
    arch = _with_other_teeth(arch, settings, rng)
    arch = dentition.warped(arch, rng, stretch=settings.stretch)
    changes = [
        (settings.smoothed_share, dentition.smoothed),
        (settings.trimmed_share, scanning.trimmed),
        (settings.half_share, scanning.halved),
        (settings.piece_share, scanning.shortened),
        (settings.base_share, scanning.on_base),
        (settings.bracket_share, dentition.bracketed),
        (settings.holed_share, scanning.holed),
        (settings.debris_share, scanning.littered),
    ]
    for share, change in changes:
        if rng.random() < share:
            arch = change(arch, rng)
    return arch.keeping(arch.triangles().areas > 0)


def _with_other_teeth(arch: LabelledArch, settings: Augmentation, rng: np.random.Generator) -> LabelledArch:
    if rng.random() < settings.child_share:
        arch = _as_child(arch, rng)
    if rng.random() < settings.crowded_share:
        for tooth in _some(arch.teeth, rng.integers(1, 5), rng):
            arch = dentition.displaced(arch, tooth, rng)
    if rng.random() < settings.erupting_share:
        for tooth in _some(arch.teeth, rng.integers(1, 4), rng, odds=_ERUPTING_ODDS):
            arch = dentition.erupting(arch, tooth, rng, buried_share=rng.uniform(0.3, 0.75))
    if rng.random() < settings.prepared_share:
        for tooth in _some(arch.teeth, rng.integers(1, 4), rng):
            arch = dentition.ground_down(arch, tooth, rng)
    if rng.random() < settings.open_space_share:
        arch = dentition.extracted(arch, _lost_teeth(arch.teeth, rng), rng)
    # Seams with no tooth gone are as common as those with one gone.
    for change in (dentition.space_closed, dentition.seamed):
        if rng.random() < settings.closed_space_share:
            chosen = _some(_between_neighbours(arch.teeth), 1, rng, odds=_CLOSED_ODDS)
            if rng.random() < 0.4:
                chosen += MIRRORED_SLOT[chosen].tolist()
            for tooth in chosen:
                if tooth in _between_neighbours(arch.teeth):
                    arch = change(arch, tooth, rng)
    return arch


def _as_child(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Give the arch milk teeth on one side or both, and most often no teeth behind its first molars."""
    candidates = _between_neighbours(arch.teeth)
    for premolar in candidates[PLACE_OF_SLOT[candidates] == 5].tolist():
        if rng.random() < 0.85:
            arch = dentition.with_milk_teeth(arch, premolar, rng)
    last_place = 6 if rng.random() < 0.8 else 7
    arch = dentition.extracted(arch, arch.teeth[PLACE_OF_SLOT[arch.teeth] > last_place], rng)
    if rng.random() < 0.5:
        for tooth in arch.teeth[PLACE_OF_SLOT[arch.teeth] == last_place].tolist():
            arch = dentition.erupting(arch, tooth, rng, buried_share=rng.uniform(0.1, 0.35))
    return scanning.ended_behind_teeth(arch, rng) if rng.random() < 0.7 else arch


def _some(
    teeth: np.ndarray, count: int | np.integer, rng: np.random.Generator, *, odds: np.ndarray | None = None
) -> list[int]:
    weights = np.ones(len(teeth)) if odds is None else odds[PLACE_OF_SLOT[teeth] - 1]
    count = min(int(count), int(np.count_nonzero(weights)))
    if not count:
        return []
    return list(rng.choice(teeth, count, replace=False, p=weights / weights.sum()).tolist())


def _between_neighbours(teeth: np.ndarray) -> np.ndarray:
    return teeth[np.isin(teeth - 1, teeth) & np.isin(teeth + 1, teeth)]


def _lost_teeth(teeth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    draw = rng.random()
    if draw < _TOOTHLESS_SHARE:
        return teeth
    if draw < _TOOTHLESS_SHARE + _FEW_TEETH_SHARE:
        first = rng.integers(len(teeth) + 1)
        in_run = np.abs(np.arange(len(teeth)) - first) <= rng.integers(1, 4)
        return teeth[in_run | (rng.random(len(teeth)) < rng.uniform(0, 0.6))]
    return np.array(_some(teeth, rng.integers(1, 4), rng), int)
