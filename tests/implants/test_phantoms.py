from itertools import pairwise

import numpy as np
import pytest

from raydent.implants.phantoms import write_phantoms
from raydent.implants.phantoms.patient import random_patient
from raydent.implants.reading import read_volume
from tests.implants.phantom_scans import clean_slices, jaw_of, scanned


def test_the_first_patient_is_a_dicom_volume_with_a_site_inside_it(tmp_path):
    rows = write_phantoms(tmp_path / "patient", index=0, seed=0)
    volume = read_volume(tmp_path / "patient" / rows[0]["scan"])
    index = np.linalg.inv(volume.index_to_patient)[:3] @ [*(rows[0][name] for name in "xyz"), 1]
    assert ((index > 0) & (index < volume.voxels.shape[::-1])).all()
    assert np.linalg.norm([rows[0][name] for name in ("dx", "dy", "dz")]) == pytest.approx(1)


def test_the_seed_and_index_decide_every_byte(tmp_path):
    def written(name, index):
        rows = write_phantoms(tmp_path / name, index=index, seed=4, for_training=True)
        assert {row["scan"] for row in rows} == {"upper", "lower"}
        return rows, [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.dcm"))]

    assert written("first", 1) == written("again", 1) != written("other", 2)


def test_sites_are_wide_gaps_between_teeth_and_other_spaces_are_narrow():
    rng, counts, spaces_mm = np.random.default_rng(0), set(), []
    for jaw in (jaw for _ in range(100) for jaw in random_patient(rng).jaws):
        between = 0
        for before, after in pairwise(place for place in jaw.places if place.present):
            start, end = before.edge_mm(1), after.edge_mm(-1)
            count = sum(start < site.along_mm < end for site in jaw.sites)
            between += count
            if count:
                assert end - start > 3.5 * count
            else:
                spaces_mm.append(end - start)
        assert between == len(jaw.sites)
        counts.add(between)
    assert counts >= {0, 1, 2, 3}
    # A tooth that drifts into a gap widens the space behind it, now and then to a site's width.
    assert 2.5 < np.quantile(spaces_mm, 0.99) < 3.8


def test_a_label_lies_in_an_empty_space_with_teeth_beside_it():
    slices = clean_slices()
    for axis in scanned()[1]:
        image = np.abs(slices.origins[:, 2] - axis.point[2]).argmin()
        column, row = np.rint(slices.to_pixels(image, axis.point)).astype(int)
        assert slices.jaws[image] == jaw_of(axis)
        assert slices.images[image, row - 2 : row + 3, column - 2 : column + 3].mean() < 100
        assert (slices.images[image, row - 30 : row + 30, column - 30 : column + 30] > 120).mean() > 0.08
