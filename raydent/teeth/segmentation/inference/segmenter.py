"""The second half of segmenting: a preprocessed mesh to numbered teeth, with the raw measures of doubt."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from raydent.teeth.segmentation.geometry.cells import Cells
from raydent.teeth.segmentation.geometry.frames import unit
from raydent.teeth.segmentation.inference import clusters, sequence
from raydent.teeth.segmentation.inference.jaws import Jaw, find_jaws
from raydent.teeth.segmentation.inference.margins import label_faces
from raydent.teeth.segmentation.inference.sequence import NO_SLOT, Numbers
from raydent.teeth.segmentation.inference.views import Evidence, View, mean_ballots, mean_evidence
from raydent.teeth.segmentation.network import Labeller, SegmenterNetworks
from raydent.teeth.segmentation.preprocess import RawArch
from raydent.teeth.segmentation.slots import FDI_OF_SLOT, PLACE_OF_SLOT

_SAME_FRAME_COSINE = np.cos(np.radians(25))
_SURE_LEAD = 8.0  # nats: no calibration flags a number with such a lead
_MOST_JAWS = 2


@dataclass(frozen=True)
class FoundTooth:
    slot: int
    area_mm2: float
    width_mm: float
    """Along the arch."""
    number_lead: float
    """In nats: by how much its number beats the next best."""
    margin_doubt: float
    prepared_probability: float


@dataclass(frozen=True)
class Answer:
    face_fdis: np.ndarray
    """(m,) uint8, for the faces of the `RawArch`."""
    teeth: list[FoundTooth]
    jaw_lead: float
    """In nats: by how much the jaw, or the less sure of two, beats the other."""
    unnumbered_mm2: float
    """The area that looks like tooth and is in none."""


@dataclass(frozen=True)
class _Reading:
    """What some views of a jaw say: its candidate teeth, and their scores in each slot."""

    jaw: Jaw
    views: list[View]
    centres: np.ndarray
    cell_teeth: np.ndarray
    evidence: Evidence
    scores: np.ndarray


@torch.inference_mode()
def segment(networks: SegmenterNetworks, scan: RawArch) -> Answer:
    """Find and number the teeth. The answer has none if the scan has none."""
    jaws = find_jaws(networks.finder, scan)
    attempts = [_read_jaw(networks.labeller, scan.cells, jaw) for jaw in jaws[:_MOST_JAWS]]
    readings = [reading for reading in attempts if reading]
    face_fdis = np.zeros(len(scan.faces), np.uint8)
    teeth: list[FoundTooth] = []
    jaw_lead = np.inf
    unnumbered_mm2 = sum(float(jaw.tooth_areas.sum()) for jaw in jaws[_MOST_JAWS:])
    for reading, numbers in zip(readings, _number_together(readings), strict=True):
        kept = np.flatnonzero(numbers.slots != NO_SLOT)
        face_teeth, doubts = label_faces(scan, reading.jaw.rows, reading.views, reading.centres[kept])
        # Where two jaws are one surface, both may claim a face. The first keeps it.
        face_teeth[face_fdis > 0] = len(kept)
        face_fdis += np.append(FDI_OF_SLOT[numbers.slots[kept]], np.uint8(0))[face_teeth]
        areas = np.bincount(face_teeth, scan.areas, len(kept) + 1)
        cells = scan.cells.take(reading.jaw.rows)
        teeth += [
            FoundTooth(
                slot=int(numbers.slots[candidate]),
                area_mm2=float(areas[tooth]),
                width_mm=_width_mm(reading, cells, numbers.slots, candidate),
                number_lead=float(numbers.leads[candidate]),
                margin_doubt=float(doubts[tooth]),
                prepared_probability=float(reading.evidence.prepared[candidate]),
            )
            for tooth, candidate in enumerate(kept.tolist())
            if areas[tooth]
        ]
        jaw_lead = min(jaw_lead, numbers.jaw_lead)
        ballots = mean_ballots([view.cell_ballots for view in reading.views])
        is_left = (ballots.tooth_logits > 0) & (clusters.assign(ballots, reading.centres[kept]) == len(kept))
        unnumbered_mm2 += float(cells.areas @ is_left)
    return Answer(face_fdis, teeth, jaw_lead, unnumbered_mm2)


def _read_jaw(labeller: Labeller, scan_cells: Cells, jaw: Jaw) -> _Reading | None:
    """Look in the finder's frame. If that leaves a doubt, look again, mirrored, in the found teeth's frame."""
    cells = scan_cells.take(jaw.rows)
    rough = jaw.frame(scan_cells)
    first = _read_views(jaw, cells, [View(labeller, cells, rough)])
    if first is None:
        return None
    slots, leads, jaw_lead = sequence.read_numbers(first.scores, sequence.best_jaw(first.scores))
    places = np.append(PLACE_OF_SLOT, 0)[np.append(slots, NO_SLOT)][first.cell_teeth]
    if not places.any():
        return None
    better = replace(jaw, tooth_areas=cells.areas * (places > 0), places=places).frame(scan_cells)
    views = first.views
    if (rough.axes * better.axes).sum(0).min() < _SAME_FRAME_COSINE:
        views = [View(labeller, cells, better)]
    elif min(leads.min(), jaw_lead) > _SURE_LEAD:
        return first
    return _read_views(jaw, cells, [*views, View(labeller, cells, better, mirrored=True)])


def _read_views(jaw: Jaw, cells: Cells, views: list[View]) -> _Reading | None:
    ballots = mean_ballots([view.cell_ballots for view in views])
    centres = clusters.find_centres(ballots, cells.areas)
    if not len(centres):
        return None
    cell_teeth = clusters.assign(ballots, centres)
    evidence = mean_evidence([view.evidence(cell_teeth, len(centres)) for view in views])
    areas = np.bincount(cell_teeth, cells.areas, len(centres) + 1)[:-1]
    return _Reading(jaw, views, centres, cell_teeth, evidence, sequence.slot_scores(centres, areas, evidence))


def _number_together(readings: list[_Reading]) -> list[Numbers]:
    """Number each jaw. Of two, one is the upper and the other the lower."""
    if len(readings) < 2:
        return [sequence.read_numbers(one.scores, sequence.best_jaw(one.scores)) for one in readings]
    first, second = (one.scores for one in readings)
    jaw = int((first.max((1, 2)) + second.max((1, 2))[::-1]).argmax())
    return [sequence.read_numbers(first, jaw), sequence.read_numbers(second, 1 - jaw)]


def _width_mm(reading: _Reading, cells: Cells, slots: np.ndarray, candidate: int) -> float:
    """Return a crown's extent along the line through the teeth on either side of it."""
    order = np.argsort(slots)[: (slots != NO_SLOT).sum()].tolist()
    rank = order.index(candidate)
    along = reading.centres[order[min(rank + 1, len(order) - 1)]] - reading.centres[order[max(rank - 1, 0)]]
    return float(np.ptp(cells.positions[reading.cell_teeth == candidate] @ unit(along)))
