"""Tooth poses and implant positions for whole archives of dental scans."""

from raydent.api import (
    annotate,
    draw,
    estimate_poses,
    evaluate,
    export,
    locate_implants,
    phantoms,
    prepare,
    segment_teeth,
    train,
    tune,
)
from raydent.errors import RaydentError, Reason, ScanError, UsageError

__all__ = [
    "RaydentError",
    "Reason",
    "ScanError",
    "UsageError",
    "annotate",
    "draw",
    "estimate_poses",
    "evaluate",
    "export",
    "locate_implants",
    "phantoms",
    "prepare",
    "segment_teeth",
    "train",
    "tune",
]
