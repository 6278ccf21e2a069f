"""The starter pose model on real scans that it was not trained on. Skipped without RAYDENT_TEST_DATA."""

import numpy as np
import pytest

import raydent
from benchmarks.pose_accuracy import write_forms
from benchmarks.segmentation_forms import labelled_arches, moved
from raydent.teeth.segmentation.review.metrics import compare, summarise
from tests import meshes
from tests.processes import scans, tables

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_data", "shared_ray")]


@pytest.mark.parametrize(("form", "mean_deg"), [("whole", 3.4), ("singly", 5)])
def test_teeth_turned_and_moved_at_random_and_the_confidence_in_them(real_data, tmp_path, form, mean_deg):
    write_forms(real_data / "arches/test", real_data / "arches/test-poses.csv", tmp_path / "archive", (form,))
    raydent.annotate(tmp_path / "archive", tmp_path / "results")
    figures = raydent.evaluate(tmp_path / "results", tmp_path / f"archive/{form}.csv")["teeth"]
    assert (figures["teeth"], figures["teeth_with_no_result"]) == (413, 0)
    assert figures["geodesic_mean_deg"] <= mean_deg and figures["origin_l2_mm"] <= 0.3
    assert np.mean([bool(row["flags"]) for row in tables(tmp_path / "results")["teeth"]]) < 0.05
    reviewed = next(row for row in figures["reviewing"] if row["share"] == 0.15)
    assert reviewed["worst_found"] >= 0.5 and (not figures["flips"] or reviewed["flips_found"] >= 0.8)


def test_other_programs_files(real_data, tmp_path):
    formats = real_data / "formats"
    raydent.annotate(formats, tmp_path)
    skipped = {
        name.partition("/")[0]: row["reason"]
        for name, row in scans(tmp_path).items()
        if row["status"] != "done"
    }
    assert skipped == {"3shape": "3shape"}

    teeth = tables(tmp_path)["teeth"]
    by_folder = {
        name: [row for row in teeth if row["scan"].startswith(name)]
        for name in ("closed", "meshsegnet", "mesh-labeler", "universal")
    }
    counts = {
        name: (len(rows), sum(row["fdi"] is not None for row in rows)) for name, rows in by_folder.items()
    }
    assert counts == {
        "closed": (28, 28),
        "meshsegnet": (26, 0),
        "mesh-labeler": (14, 0),
        "universal": (16, 16),
    }
    labelled = raydent.estimate_poses(formats / "mesh-labeler/Example_01.vtp", numbering="universal")
    assert labelled["fdi"].to_pylist() == [*range(17, 10, -1), *range(21, 28)]

    # Within a jaw every z should agree, and every y point out of the arch.
    jaws, flipped = {}, []
    for row in teeth:
        jaws.setdefault(row["fdi"] < 30 if row["scan"].startswith("closed") else row["scan"], []).append(row)
    for rows in jaws.values():
        rotations, origins = meshes.poses(rows)
        _, y, z = rotations.as_matrix().transpose(2, 0, 1)
        by_number = np.argsort(
            [
                (row["fdi"] % 10) * (-1) ** (row["fdi"] // 10) if row["fdi"] else int(row["label"])
                for row in rows
            ]
        )
        outward = origins - origins[by_number[[0, -1]]].mean(0)  # from between the last molars
        outward /= np.linalg.norm(outward, axis=1, keepdims=True)
        is_right = (z @ z.mean(0) > 0.5) & ((y * outward).sum(1) > 0.4)
        flipped += [row for row, right in zip(rows, is_right, strict=True) if not right]
    assert not flipped


@pytest.mark.parametrize(("folder", "iou", "numbered"), [("test", 0.96, 0.955), ("teeth3ds", 0.95, 0.97)])
def test_raw_arches_in_random_positions_are_segmented_and_numbered(real_data, folder, iou, numbered):
    rng = np.random.default_rng(0)
    comparisons = []
    for _, arch in labelled_arches(real_data / "arches" / folder):
        mesh = moved(arch, rng).mesh
        comparisons.append(compare(arch.fdis, raydent.segment_teeth(mesh), mesh.area_faces))
    figures = summarise(comparisons)
    assert figures["iou"] >= iou
    assert figures["numbered"] >= numbered
    assert figures["false"] < 0.005
