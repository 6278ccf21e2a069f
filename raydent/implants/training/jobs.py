"""The settings of MSPENet and IRD jobs, and their presets. The defaults are the paper's."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from raydent.implants.networks.ird import network as ird
from raydent.implants.networks.mspenet import network as mspenet
from raydent.implants.networks.windows import View
from raydent.implants.review.scoring import REGION_BOX_MM
from raydent.implants.slices.crown_slices import FIELD_MM
from raydent.implants.training.augment import Augmentation
from raydent.training.job import Job


class SliceJob(Job):
    """The keys that both networks' jobs have."""

    view: View
    augment: Augmentation


class MSPENetJob(SliceJob):
    """The settings of an MSPENet job."""

    model: mspenet.Sizes = mspenet.Sizes()
    sigma_mm: PositiveFloat = 1.2
    """The standard deviation of the Gaussian that marks a site in the heatmap."""
    offset_weight: NonNegativeFloat = 1
    """The weight of the offsets' loss. The heatmap's loss has weight 1."""
    looks_twice: bool = False
    """Average its answer for each slice with that for the slice's mirror image."""


class IRDJob(SliceJob):
    """The settings of an IRD job."""

    model: ird.Sizes = ird.Sizes()
    box_mm: PositiveFloat = REGION_BOX_MM
    max_boxes: PositiveInt | None = None
    """How many of a slice's boxes make its mask. The paper keeps one, and so finds one site at most."""


def mspenet_paper() -> dict[str, Any]:
    """Return MSPENet's settings as published."""
    return {
        "epochs": 140,
        "batch_size": 8,
        "view": {"pixel_mm": FIELD_MM / 512, "size_px": 512, "crop_px": 512},
        "optimiser": {"method": "adam", "learning_rate": 5e-4, "schedule": "steps"},
        "augment": {},
    }


def ird_paper() -> dict[str, Any]:
    """Return IRD's settings as published."""
    return {
        "epochs": 30,
        "batch_size": 16,
        "view": {"pixel_mm": FIELD_MM / 640, "size_px": 640, "crop_px": 640},
        "optimiser": {"method": "sgd", "learning_rate": 0.01, "weight_decay": 5e-4, "schedule": "cosine"},
        "augment": {"turn_deg": 10, "photometric": True, "mosaic_share": 1, "mixup_share": 0.15},
    }


def _compact(**augment: float) -> dict[str, Any]:
    """Return what both compact presets share, with these changes to the augmentation."""
    crops = {"shift_mm": 22, "scale": 0.1, "turn_deg": 20, "on_site_share": 0.6, "upside_down_share": 0.1}
    return {
        "batch_size": 16,
        "validate_every": 4,
        "optimiser": {"method": "adam", "learning_rate": 4e-3, "weight_decay": 0.05, "schedule": "cosine"},
        "augment": crops | {"small_field_share": 0.12, "photometric": True} | augment,
    }


def mspenet_compact() -> dict[str, Any]:
    """Return the settings of a small MSPENet that trains on a CPU."""
    # It trains on whole arches: a long gap can be divided into sites only with both its ends in view.
    return _compact(shift_mm=6, on_site_share=0, upside_down_share=0.03) | {
        "epochs": 16,
        "batch_size": 32,
        "validate_every": 2,
        "view": {"pixel_mm": 0.65, "size_px": 128, "crop_px": 128},
        "optimiser": {"method": "soap", "learning_rate": 4e-3, "weight_decay": 0.05, "schedule": "cosine"},
        "model": {
            "branches": "CCT",
            "width": 16,
            "attention_heads": 2,
            "expansion": 1,
            "decoder_widths": [64, 48, 24],
            "skips": True,
        },
        "sigma_mm": 1.6,
        "offset_weight": 3,
        "looks_twice": True,
    }


def ird_compact() -> dict[str, Any]:
    """Return the settings of a small IRD that trains on a CPU."""
    return _compact(mosaic_share=0.05, mixup_share=0.02) | {
        "epochs": 4,
        "view": {"pixel_mm": 0.7, "size_px": 128, "crop_px": 96},
        "model": {"width": 4, "depth": 1},
    }
