"""The settings of a TP-Net job, and its two presets."""

from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raydent.teeth.tpnet.loss import LossWeights
from raydent.teeth.tpnet.network import Sizes
from raydent.training.job import Job, Section


class Optimiser(Section):
    """Lookahead over Adam. The defaults are the paper's."""

    base: Literal["adam", "soap"] = "adam"
    """SOAP is Adam in the eigenbasis of the gradients. It needs several times fewer steps."""
    learning_rate: PositiveFloat = 1e-5
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "cosine"] = "constant"
    lookahead_steps: PositiveInt = 5
    lookahead_alpha: float = Field(0.5, gt=0, lt=1)


class Augmentation(Section):
    """Beyond a random rotation, which is always applied. Shares are of the crowns in a batch."""

    mirror: bool = False
    """Treat a mirrored crown as its fellow from the other side, in inference too."""
    numbered_share: float = Field(0, ge=0, le=1)
    """Tell a network that refines the tooth's kind, now and then wrongly. Needs `mirror`."""
    stretch: NonNegativeFloat = 0
    """The spread of each axis's scale."""
    normal_noise: NonNegativeFloat = 0
    margin_share: float = Field(0, ge=0, le=1)
    """Cut the margin short or draw it out, as other segmenters do."""
    closed_share: float = Field(0, ge=0, le=1)
    bracket_share: float = Field(0, ge=0, le=1)


class TPNetJob(Job):
    model: Sizes = Sizes()
    loss: LossWeights = LossWeights()
    optimiser: Optimiser = Optimiser()
    augment: Augmentation = Augmentation()

    @property
    def uses_numbers(self) -> bool:
        """A numbered tooth is mirrored until its x points mesially, so that both sides are learned as one."""
        return self.model.refines and self.augment.mirror and self.augment.numbered_share > 0


def paper() -> dict[str, Any]:
    return {"epochs": 50, "batch_size": 32}


def compact() -> dict[str, Any]:
    return {
        "epochs": 100,
        "batch_size": 64,
        "validate_every": 10,
        "model": {
            "points": 128,
            "neighbours": 10,
            "transform_widths": [16, 32],
            "widths": [32, 32, 64, 96],
            "code_width": 256,
            "head_widths": [256, 128],
            "dropout": 0,
            "refines": True,
        },
        "loss": {"rotation": 1, "translation": 1, "geodesic": 10},
        "optimiser": {"base": "soap", "learning_rate": 0.015, "weight_decay": 0.02, "schedule": "cosine"},
        "augment": {
            "mirror": True,
            "numbered_share": 0.65,
            "stretch": 0.06,
            "normal_noise": 0.05,
            "margin_share": 0.25,
            "closed_share": 0.2,
            "bracket_share": 0.08,
        },
    }


PRESETS = {"paper": paper, "compact": compact}
