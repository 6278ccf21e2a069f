"""Tooth poses and implant positions for whole archives of dental scans."""

from raydent.api import annotate, estimate_poses, evaluate, locate_implants, phantoms, prepare, train
from raydent.errors import RaydentError, Reason, ScanError, UsageError

__all__ = [
    "RaydentError",
    "Reason",
    "ScanError",
    "UsageError",
    "annotate",
    "estimate_poses",
    "evaluate",
    "locate_implants",
    "phantoms",
    "prepare",
    "train",
]
