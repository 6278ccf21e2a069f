"""What the segmenter's networks are trained to lower. All of it is in float32."""

import torch
from torch import Tensor
from torch.nn import functional

from raydent.teeth.segmentation.network import VOTE_SPREAD_MM2, Findings, Identities, Votes
from raydent.teeth.segmentation.slots import KIND_OF_SLOT
from raydent.teeth.segmentation.training.job import LossWeights
from raydent.training.protocol import Batch

_LABEL_SMOOTHING = 0.02
_IMPOSSIBLE = -1e4


def segmenter_loss(
    outputs: tuple[Findings, Votes, Votes, Identities], batch: Batch, weights: LossWeights
) -> Tensor:
    findings, cell_votes, face_votes, identities = outputs
    with torch.autocast(findings.ups.device.type, enabled=False):
        cell_gum, cell_offsets = _vote_losses(
            cell_votes, batch["labeller.0.positions"], batch["cell_teeth"], batch["cell_weights"], batch
        )
        face_gum, face_offsets = _vote_losses(
            face_votes, batch["face_positions"], batch["face_teeth"], batch["face_weights"], batch
        )
        return (
            weights.finder * _finder_loss(findings, batch)
            + weights.cells * cell_gum
            + weights.faces * (face_gum + _wrong_tooth_loss(face_votes, batch))
            + weights.offsets * (cell_offsets + 0.3 * face_offsets)
            + weights.numbers * _identity_loss(identities, batch)
        )


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp_min(1)


def _finder_loss(findings: Findings, batch: Batch) -> Tensor:
    shares = batch["finder_shares"]
    is_placed = batch["finder_places"] > 0
    tooth = functional.binary_cross_entropy_with_logits(findings.tooth_logits, shares)
    places = functional.smooth_l1_loss(findings.places, batch["finder_places"], reduction="none")
    ups = functional.smooth_l1_loss(findings.ups, batch["finder_ups"], reduction="none", beta=0.2).sum(1)
    return tooth + 0.3 * _mean(places, shares * is_placed) + 0.5 * _mean(ups, shares + 0.1)


def _vote_losses(
    votes: Votes, positions: Tensor, teeth: Tensor, weights: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """Return the losses of tooth against gum, and of the offsets to the teeth's centroids."""
    is_tooth = (teeth < len(batch["centres"])).float()
    gum = functional.binary_cross_entropy_with_logits(votes.tooth_logits, is_tooth, reduction="none")
    centres = functional.pad(batch["centres"], (0, 0, 0, 1))[teeth]
    misses = functional.smooth_l1_loss(positions + votes.offsets, centres, reduction="none", beta=0.5).sum(1)
    return _mean(gum, weights), _mean(misses, weights * is_tooth)


def _wrong_tooth_loss(votes: Votes, batch: Batch) -> Tensor:
    """Return the cross-entropy of giving each face to the centroid nearest to its vote, as inference does."""
    centres = batch["centres"]
    targets = batch["face_positions"] + votes.offsets
    logits = (2 * targets @ centres.T - centres.square().sum(1)) / VOTE_SPREAD_MM2
    logits = logits - targets.square().sum(1, keepdim=True).detach() / VOTE_SPREAD_MM2
    logits = logits.masked_fill(batch["face_arches"][:, None] != batch["tooth_arches"], _IMPOSSIBLE)
    logits = functional.pad(logits, (0, 1), value=_IMPOSSIBLE)
    losses = functional.cross_entropy(
        logits, batch["face_teeth"], ignore_index=len(centres), reduction="none"
    )
    return losses.mean()


def _identity_loss(identities: Identities, batch: Batch) -> Tensor:
    slots = batch["slots"]
    kinds = torch.as_tensor(KIND_OF_SLOT, device=slots.device)[slots]
    by_arch, by_shape = (
        functional.cross_entropy(logits, targets, reduction="none", label_smoothing=_LABEL_SMOOTHING)
        for logits, targets in ((identities.slots, slots), (identities.kinds, kinds))
    )
    prepared = functional.binary_cross_entropy_with_logits(
        identities.prepared, batch["prepared"], reduction="none"
    )
    return _mean(by_arch + by_shape, batch["slot_weights"]) + _mean(prepared, torch.ones_like(prepared))
