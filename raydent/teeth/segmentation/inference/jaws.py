"""Finding the jaws in a scan: where each one's teeth are, and which way they point."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from raydent.teeth.segmentation.geometry.cells import Cells, coarsen
from raydent.teeth.segmentation.geometry.frames import Frame, arch_frame, principal_frame, unit
from raydent.teeth.segmentation.geometry.neighbours import NOBODY, nearest_within
from raydent.teeth.segmentation.geometry.pyramid import FINDER_CELLS_MM, build_pyramid
from raydent.teeth.segmentation.inference.tensors import device_of, to_arrays, to_tensors
from raydent.teeth.segmentation.network import Finder
from raydent.teeth.segmentation.preprocess import RawArch

# The labeller sees everything this near to a cell that might hold a tooth, and decides for itself.
_MIGHT_BE_TOOTH = 0.2
_SURROUND_MM = 3.2
# Teeth that point the other way are a second jaw if they have this much surface, and this share of all.
_LEAST_OPPOSING_MM2 = 200.0
_LEAST_OPPOSING_SHARE = 0.15
# Parts whose teeth are this near and this parallel are fragments of one jaw.
_SAME_JAW_MM = 55.0
_SAME_JAW_COSINE = 0.7
_LEAST_TEETH_MM2 = 10.0


@dataclass(frozen=True)
class Jaw:
    """What the finder says of the n cells in and round one jaw's teeth."""

    rows: np.ndarray
    """(n,): which of the scan's cells they are."""
    tooth_areas: np.ndarray
    """(n,): each cell's area, times the probability that it is tooth."""
    places: np.ndarray
    ups: np.ndarray

    def take(self, chosen: np.ndarray) -> "Jaw":
        return Jaw(self.rows[chosen], self.tooth_areas[chosen], self.places[chosen], self.ups[chosen])

    def joined(self, other: "Jaw") -> "Jaw":
        return Jaw(*(np.concatenate([values, vars(other)[name]]) for name, values in vars(self).items()))

    def frame(self, scan_cells: Cells) -> Frame:
        cells = scan_cells.take(self.rows)
        # The crowns' mean normal is exact but leans on a piece of an arch. The finder's guess is the reverse.
        up = self.tooth_areas @ (self.ups + cells.normals)
        return arch_frame(cells.positions, self.tooth_areas, self.places, up)


def find_jaws(finder: Finder, scan: RawArch) -> list[Jaw]:
    """Return the scan's jaws, the one with the most tooth surface first."""
    jaws: list[Jaw] = []
    for part in np.unique(scan.part_of_cell):
        found = _near_teeth(finder, scan.cells, np.flatnonzero(scan.part_of_cell == part))
        for jaw in _split_opposing(found, scan.cells):
            if jaw.tooth_areas.sum() >= _LEAST_TEETH_MM2:
                _add_or_join(jaws, jaw, scan.cells)
    return sorted(jaws, key=lambda jaw: -jaw.tooth_areas.sum())


def _near_teeth(finder: Finder, scan_cells: Cells, rows: np.ndarray) -> Jaw:
    cells = scan_cells.take(rows)
    frame = principal_frame(cells.positions, cells.areas)
    coarse, parents = coarsen(cells.in_frame(*frame), FINDER_CELLS_MM[0])
    levels = [to_tensors(level, device_of(finder)) for level in build_pyramid(coarse, FINDER_CELLS_MM)]
    tooth_logits, places, ups = to_arrays(finder(levels))
    probabilities = expit(tooth_logits)
    seeds = coarse.positions[probabilities > _MIGHT_BE_TOOTH]
    is_near = nearest_within(seeds, coarse.positions, _SURROUND_MM) != NOBODY
    whole = Jaw(rows, cells.areas * probabilities[parents], places[parents], (ups @ frame.axes.T)[parents])
    return whole.take(is_near[parents])


def _split_opposing(jaw: Jaw, scan_cells: Cells) -> list[Jaw]:
    """Separate two jaws that were scanned or fused as one surface, by the way that their teeth point."""
    axis = np.linalg.eigh((jaw.ups.T * jaw.tooth_areas) @ jaw.ups)[1][:, -1]
    along = jaw.ups @ axis
    fewer = min(jaw.tooth_areas @ (along > 0.5), jaw.tooth_areas @ (along < -0.5))
    if fewer < max(_LEAST_OPPOSING_MM2, _LEAST_OPPOSING_SHARE * jaw.tooth_areas.sum()):
        return [jaw]
    # Where the teeth meet, one of the finder's cells holds both. There the finer cells' normals decide.
    points_along = along + 0.6 * scan_cells.normals[jaw.rows] @ axis > 0
    return [jaw.take(points_along), jaw.take(~points_along)]


def _add_or_join(jaws: list[Jaw], new: Jaw, scan_cells: Cells) -> None:
    for index, jaw in enumerate(jaws):
        apart_mm = np.linalg.norm(jaw.frame(scan_cells).origin - new.frame(scan_cells).origin)
        cosine = unit(jaw.tooth_areas @ jaw.ups) @ unit(new.tooth_areas @ new.ups)
        if apart_mm < _SAME_JAW_MM and cosine > _SAME_JAW_COSINE:
            jaws[index] = jaw.joined(new)
            return
    jaws.append(new)
