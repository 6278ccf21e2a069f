"""An implant model on real slices that it never learned from, each edited to lack one tooth.

python -m benchmarks.erased_gaps SLICES [--model M]

`held-out-teeth.csv` lists runs of teeth that stand side by side (LPS millimetres, model-labelled), and each inner
one is erased in turn. Training erases a cell between the neighbours and fills it with the tongue's grain. Here only
the tooth's own outline goes, and the tissue round it diffuses inwards.
"""

import argparse
import csv
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy import ndimage

from raydent.implants.reading import read_volume
from raydent.implants.sites.locator import Locator
from raydent.implants.slices.crown_slices import crown_slices
from raydent.implants.slices.survey import survey_volume
from raydent.implants.stage import ImplantStage
from raydent.implants.volume import Volume

_TEETH = Path(__file__).with_name("held-out-teeth.csv")
_WITHIN_MM = 1.5


def erased(volume: Volume, centres_mm: np.ndarray, tooth: int) -> Volume:
    """Return a copy of a lone slice without one tooth. `centres_mm` is (tooth, 2), as x and y."""
    survey = survey_volume(volume)
    pixel_mm = volume.index_to_patient[0, 0]
    image = volume.voxels[0].astype(np.float32)
    level = (ndimage.gaussian_filter(image, 1) - survey.soft_grey) / (survey.tooth_grey - survey.soft_grey)
    dense = level > 0.25
    centres = centres_mm[:, ::-1] / pixel_mm
    pulps = ndimage.binary_fill_holes(ndimage.binary_closing(dense)) | dense
    radii = np.minimum(
        ndimage.map_coordinates(ndimage.distance_transform_edt(pulps), centres.T, order=1), 5.5 / pixel_mm
    )
    distances = np.linalg.norm(np.moveaxis(np.indices(image.shape), 0, -1)[:, :, None] - centres, axis=3)
    own = ((distances**2 - radii**2).argmin(2) == tooth) & (
        distances[..., tooth] < 1.5 * radii[tooth] + 1 / pixel_mm
    )
    hole = own & ndimage.binary_dilation(pulps, iterations=3)
    tissue = (~hole & ~ndimage.binary_dilation(dense)).astype(np.float32)
    filled = np.where(hole, survey.soft_grey, image)
    known = np.maximum(tissue, hole)
    weights = np.maximum(ndimage.uniform_filter(known, 5), 1e-6)
    for _ in range(60):
        filled = np.where(hole, ndimage.uniform_filter(filled * known, 5) / weights, image)
    grain = (image - ndimage.median_filter(image, 3))[(tissue > 0) & (distances[..., tooth] < 10 / pixel_mm)]
    filled[hole] += np.random.default_rng(tooth).normal(0, grain.std(), hole.sum())
    return Volume(filled[None], volume.index_to_patient)


def gaps(folder: Path) -> Iterator[tuple[str, Volume, np.ndarray]]:
    """Yield each edited slice: its scan's name, its volume, and the erased tooth's x and y in millimetres."""
    rows = csv.DictReader(_TEETH.read_text().splitlines())
    for (scan, _), run in groupby(rows, lambda row: (row["scan"], row["run"])):
        volume = read_volume(folder / scan)
        centres = np.array([[row["x"], row["y"]] for row in run], float)
        for tooth in range(1, len(centres) - 1):
            yield scan, erased(volume, centres, tooth), centres[tooth]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("slices", type=Path)
    parser.add_argument("--model", default=ImplantStage.starter)
    options = parser.parse_args()
    locator = Locator(str(options.model))
    errors_mm = []
    for scan, volume, centre in gaps(options.slices):
        sites = locator.locate(crown_slices(volume))["implants"]
        errors_mm.append(
            min((np.hypot(*(centre - [site["x"], site["y"]])) for site in sites), default=np.inf)
        )
        if errors_mm[-1] > _WITHIN_MM:
            print(f"{scan} at {centre}: the nearest site is {errors_mm[-1]:.1f} mm away")
    found = np.count_nonzero(np.less_equal(errors_mm, _WITHIN_MM))
    print(
        f"{found} of {len(errors_mm)} edited gaps within {_WITHIN_MM} mm; median {np.median(errors_mm):.2f} mm"
    )


if __name__ == "__main__":
    main()
