"""The settings of a TP-Net job, and its two presets."""

from typing import Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from raydent.teeth.tpnet.loss import LossWeights
from raydent.teeth.tpnet.network import Sizes
from raydent.training.job import Job, Section

# The paper trains with Lookahead over Adam.
_LOOKAHEAD = {"lookahead_steps": 5, "lookahead_alpha": 0.5}


class Augmentation(Section):
    """The changes to a crown beyond its random rotation. A share is the part of a batch's crowns that gets one."""

    upright_share: float = Field(0, ge=0, le=1)
    """Turn the crown about its long axis and tilt it a little, as an open crown is posed at inference."""
    mirror: bool = False
    """Treat a mirrored crown as the contralateral tooth."""
    stretch: NonNegativeFloat = 0
    """The spread of the random scale along each axis."""
    bumps_mm: NonNegativeFloat = 0
    """The usual height of smooth swellings and hollows."""
    normal_noise: NonNegativeFloat = 0
    margin_share: float = Field(0, ge=0, le=1)
    """Trim or extend the gum margin, as other segmenters do."""
    closed_share: float = Field(0, ge=0, le=1)
    bracket_share: float = Field(0, ge=0, le=1)


class TPNetJob(Job):
    """The settings of a TP-Net job. The defaults of its own sections are the paper's."""

    model: Sizes = Sizes()
    refiner_width: NonNegativeInt = 0
    """The width of the network that corrects TP-Net's answer. 0 leaves it out, as the paper does."""
    loss: LossWeights = LossWeights()
    augment: Augmentation = Augmentation()


def paper() -> dict[str, Any]:
    """Return the training settings as published."""
    return {
        "epochs": 50,
        "batch_size": 32,
        "optimiser": {"method": "adam", "learning_rate": 1e-5, **_LOOKAHEAD},
    }


def compact() -> dict[str, Any]:
    """Return the settings of a small TP-Net with a refiner, which trains on a CPU."""
    return {
        "epochs": 100,
        "batch_size": 64,
        "validate_every": 10,
        "model": {
            "points": 96,
            "neighbours": 8,
            "transform_widths": [16],
            "widths": [16, 16, 32, 32],
            "code_width": 96,
            "head_widths": [128],
            "dropout": 0,
        },
        "refiner_width": 96,
        "loss": {"rotation": 1, "translation": 2, "geodesic": 10},
        "optimiser": {
            "method": "soap",
            "learning_rate": 0.015,
            "weight_decay": 0.03,
            "schedule": "cosine",
            **_LOOKAHEAD,
        },
        "augment": {
            "upright_share": 0.95,
            "mirror": True,
            "stretch": 0.04,
            "bumps_mm": 0.12,
            "normal_noise": 0.05,
            "margin_share": 0.25,
            "closed_share": 0.15,
            "bracket_share": 0.1,
        },
    }


PRESETS = {"paper": paper, "compact": compact}
