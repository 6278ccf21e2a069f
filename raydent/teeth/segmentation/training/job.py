"""The settings of a segmenter job, and its presets."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat

from raydent.teeth.segmentation.network import Sizes
from raydent.training.job import Job
from raydent.training.optimisers import Optimiser
from raydent.training.section import Section

Share = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Section):
    """Beyond mirroring and a random position, which are always applied. Shares are of the arches."""

    stretch: NonNegativeFloat = 0.035
    """The spread of the arch's scale. It also sets how much the arch is bent."""
    crowded_share: Share = 0.3
    open_space_share: Share = 0.25
    closed_space_share: Share = 0.22
    child_share: Share = 0.15
    erupting_share: Share = 0.15
    prepared_share: Share = 0.08
    bracket_share: Share = 0.1
    smoothed_share: Share = 0.15
    trimmed_share: Share = 0.3
    half_share: Share = 0.2
    piece_share: Share = 0.15
    holed_share: Share = 0.15
    debris_share: Share = 0.15
    base_share: Share = 0.3
    occlusion_share: Share = 0.08


class LossWeights(Section):
    finder: NonNegativeFloat = 1
    cells: NonNegativeFloat = 2
    faces: NonNegativeFloat = 3
    offsets: NonNegativeFloat = 0.5
    numbers: NonNegativeFloat = 0.3


class SegmenterJob(Job):
    model: Sizes = Sizes()
    loss: LossWeights = LossWeights()
    optimiser: Optimiser = Optimiser()
    augment: Augmentation = Augmentation()


def compact() -> dict[str, Any]:
    return {
        "epochs": 260,
        "batch_size": 3,
        "validate_every": 20,
        "optimiser": {"method": "soap", "learning_rate": 0.003, "weight_decay": 0.05, "schedule": "cosine"},
    }


# The design follows no one paper, so the preset that searches start from is the one that ships.
PRESETS = {"paper": compact, "compact": compact}
