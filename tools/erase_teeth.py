"""Write a labelled archive of real CBCT slices with teeth erased, for training the implant starters.

    python tools/erase_teeth.py SLICES OUT [--copies N] [--seed S]

SLICES holds a folder for each scan named in `tooth-centres.csv`, which lists each arch's teeth in order
(LPS millimetres, model-labelled). Teeth at the ends of an arch, and patches of soft tissue, are erased
too and labelled as no site, so that a network cannot learn the eraser's marks instead of the gap.
"""

import argparse
import csv
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import ndimage

from raydent.implants.orientation import spacing_mm, transform
from raydent.implants.phantoms import label_rows
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.slices.survey import survey_volume
from raydent.implants.volume import Axis, Volume

CENTRES = Path(__file__).with_name("tooth-centres.csv")
# The side of the square kept round an arch, and the farthest that a tooth reaches from its centre.
FIELD_MM = 90
REACH_MM = 7.5


@dataclass(frozen=True)
class Arch:
    """A slice cut down to its arch. Places are (row, column) in pixels."""

    density: np.ndarray
    """0 for soft tissue and 1 for tooth."""
    pixel_mm: float
    centres: np.ndarray
    states: list[str]


def read_arch(folder: Path, teeth: list[dict[str, str]]) -> Arch:
    """Read one slice and crop it to its arch. `teeth` are its rows of `tooth-centres.csv`."""
    volume = read_volume(folder)
    survey = survey_volume(volume)
    pixel_mm = spacing_mm(volume)[0]
    points = np.array([[float(tooth["x"]), float(tooth["y"]), 0] for tooth in teeth])
    centres = transform(np.linalg.inv(volume.index_to_patient), points)[:, 1::-1]
    size = round(FIELD_MM / pixel_mm)
    corner = np.maximum((centres.min(axis=0) + centres.max(axis=0) - size) // 2, 0).astype(int)
    top, left = corner
    grey = volume.voxels[0, top : top + size, left : left + size].astype(np.float32)
    density = (grey - survey.soft_grey) / (survey.tooth_grey - survey.soft_grey)
    return Arch(density, pixel_mm, centres - corner, [tooth["state"] for tooth in teeth])


def outline(arch: Arch, tooth: int) -> np.ndarray:
    """Return a mask of the pixels near a tooth, up to the darkest place on the way to each neighbour."""
    centre = arch.centres[tooth]
    offsets = np.moveaxis(np.indices(arch.density.shape), 0, -1) - centre
    inside = np.linalg.norm(offsets, axis=-1) * arch.pixel_mm < REACH_MM
    shares = np.linspace(0.35, 0.65, 13)
    for onward in arch.centres[max(tooth - 1, 0) : tooth + 2] - centre:
        if onward.any():
            path = ndimage.map_coordinates(arch.density, (centre + np.outer(shares, onward)).T, order=1)
            inside &= offsets @ onward < shares[path.argmin()] * (onward @ onward)
    return inside


def erase(
    rng: np.random.Generator, arch: Arch, image: np.ndarray, region: np.ndarray, in_bone: bool
) -> np.ndarray:
    """Fill a region with marrow, with air, or with the tissue round it, under grain taken from the tongue."""
    soft = (~region & (image < 0.3)).astype(np.float32)
    level = ndimage.gaussian_filter(image * soft, 8) / np.maximum(ndimage.gaussian_filter(soft, 8), 1e-6)
    if in_bone:
        region = ndimage.binary_erosion(region, iterations=4) & (ndimage.gaussian_filter(image, 3) > 0.35)
        level = rng.uniform(0, 0.35) + ndimage.gaussian_filter(rng.normal(0, 0.5, image.shape), 1.5)
    elif rng.random() < 0.3:
        air = ndimage.gaussian_filter(region + rng.normal(0, 3, image.shape), 5) > rng.uniform(0.5, 0.8)
        level -= rng.uniform(0.3, 0.8) * ndimage.gaussian_filter(air.astype(float), 1.2)
    tongue = arch.centres[[0, -1]].mean(axis=0) + rng.normal(0, 6, 2)
    grain = arch.density - ndimage.gaussian_filter(arch.density, 3)
    grain = np.roll(grain, np.rint(np.argwhere(region).mean(axis=0) - tongue).astype(int), axis=(0, 1))
    blend = ndimage.gaussian_filter(region.astype(np.float32), 0.8)
    return image + blend * (level + grain.clip(-0.25, 0.25) - image)


def edit(rng: np.random.Generator, arch: Arch) -> tuple[np.ndarray, np.ndarray]:
    """Erase up to three teeth and perhaps an end of the arch. Returns the image and its gaps' (row, column)."""
    count = len(arch.centres)
    image = arch.density
    present = np.array(arch.states) != "missing"
    lost = set(rng.choice(count, rng.choice(4, p=[0.15, 0.4, 0.3, 0.15]), replace=False))
    if rng.random() < 0.25:
        lost |= set(range(count)[:: rng.choice([-1, 1])][: rng.integers(1, 4)])
    for tooth in sorted(lost):
        if present[tooth]:
            image = erase(rng, arch, image, outline(arch, tooth), arch.states[tooth] == "in_bone")
            present[tooth] = False
    decoy = np.roll(outline(arch, rng.integers(count)), rng.integers(-40, 40, 2), axis=(0, 1))
    if decoy.any() and ndimage.gaussian_filter(arch.density, 2)[decoy].max() < 0.3:
        image = erase(rng, arch, image, decoy, in_bone=False)
    bounded = np.maximum.accumulate(present) & np.maximum.accumulate(present[::-1])[::-1]
    return warp(rng, image, arch.centres[bounded & ~present], 1.3 / arch.pixel_mm)


def warp(
    rng: np.random.Generator, image: np.ndarray, points: np.ndarray, spread_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bend the slice smoothly, so that eight arches stand for many."""
    shifts = [
        ndimage.zoom(rng.normal(0, spread_px, (6, 6)), np.divide(image.shape, 6), order=2) for _ in range(2)
    ]
    moved = points
    for _ in range(5):
        moved = points - np.transpose([ndimage.map_coordinates(shift, moved.T, order=1) for shift in shifts])
    return ndimage.map_coordinates(image, np.indices(image.shape) + shifts, order=1, mode="nearest"), moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slices", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--copies", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    labels = []
    for scan, teeth in groupby(csv.DictReader(CENTRES.read_text().splitlines()), lambda tooth: tooth["scan"]):
        arch = read_arch(options.slices / scan, list(teeth))
        for copy in range(options.copies):
            name = f"{scan.partition('_')[0]}/{scan}-{copy:03d}"
            image, sites = edit(rng, arch)
            volume = Volume(1000 * image[None], np.diag([arch.pixel_mm] * 3 + [1]))
            write_dicom(volume, options.out / name, seed=int(rng.integers(2**62)))
            points = np.insert(sites[:, ::-1] * arch.pixel_mm, 2, 0, axis=1)
            axes = [
                Axis(str(number), point, np.array([0, 0, 1])) for number, point in enumerate(points, start=1)
            ]
            labels += label_rows(name, axes)
    with (options.out / "implants.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(labels[0]))
        writer.writeheader()
        writer.writerows(labels)


if __name__ == "__main__":
    main()
