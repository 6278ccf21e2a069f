"""A pose model's error on labelled arches, each turned and moved at random: whole, as single crowns, and changed.

python -m benchmarks.pose_accuracy ARCHES POSES.csv [--model M]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import trimesh
from scipy.spatial.transform import Rotation

import raydent
from benchmarks.arch_changes import CHANGES, Arch
from raydent.review.text import columns
from raydent.teeth.poses.rows import matrix_to_row, row_to_matrix
from raydent.teeth.reading import read_surface

FORMS = ("whole", "singly", *CHANGES)


def write_forms(arches: Path, poses: Path, archive: Path, forms: tuple[str, ...] = FORMS) -> None:
    """Copy Teeth3DS-style arches into `archive/FORM`, with the labels of each form in `archive/FORM.csv`."""
    rows = pyarrow.csv.read_csv(poses).to_pylist()
    for form in forms:
        rng = np.random.default_rng(0)
        labels = []
        for scan in sorted({row["scan"] for row in rows}):
            mesh = read_surface(arches / scan, sidecar=(arches / scan).with_suffix(".json"), unit="mm")
            arch = Arch(mesh.vertices, mesh.faces, mesh.labels, [row for row in rows if row["scan"] == scan])
            if form in CHANGES:
                arch = CHANGES[form](arch, rng)
            name = f"{form}/{scan}"
            parts = _single_crowns(name, arch) if form == "singly" else {name: arch}
            for part_name, part in parts.items():
                path = archive / part_name
                labels += [row | {"scan": part_name} for row in _write_moved(path, part, rng)]
                if form != "singly":
                    path.with_suffix(".json").write_text(json.dumps({"labels": part.labels.tolist()}))
        pyarrow.csv.write_csv(pa.Table.from_pylist(labels), archive / f"{form}.csv")


def _single_crowns(name: str, arch: Arch) -> dict[str, Arch]:
    """Return each crown by itself, under a file name that gives no tooth number."""
    return {
        f"{name}.{index}x.stl": Arch(arch.vertices, arch.faces[arch.labels == row["fdi"]], arch.labels, [row])
        for index, row in enumerate(arch.rows)
    }


def _write_moved(path: Path, arch: Arch, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Write the mesh in a random position, and return its rows with their poses moved alike."""
    motion = np.eye(4)
    motion[:3, :3] = Rotation.random(rng=rng).as_matrix()
    motion[:3, 3] = rng.uniform(-100, 100, 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(trimesh.transform_points(arch.vertices, motion), arch.faces, process=False).export(path)
    return [row | matrix_to_row(motion @ row_to_matrix(row)) for row in arch.rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arches", type=Path)
    parser.add_argument("poses", type=Path)
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "archive")
        results = Path(folder, "results")
        write_forms(options.arches, options.poses, archive)
        raydent.annotate(archive, results, pose_model=options.model)
        teeth = pq.read_table(results / "teeth.parquet").to_pylist()
        figures = {form: raydent.evaluate(results, archive / f"{form}.csv")["teeth"] for form in FORMS}

    errors = [("", "teeth", "mean °", "median °", "under 15°", "flips", "origin mm", "flagged")]
    for form, of_form in figures.items():
        flagged = np.mean([bool(row["flags"]) for row in teeth if row["scan"].startswith(f"{form}/")])
        within = next(row["geodesic"] for row in of_form["teeth_within"] if row["deg"] == 15)
        means = of_form["geodesic_mean_deg"], of_form["geodesic_median_deg"]
        errors.append(
            (
                form,
                of_form["teeth"],
                *means,
                f"{within:.1%}",
                of_form["flips"],
                of_form["origin_l2_mm"],
                f"{flagged:.1%}",
            )
        )
    print("\n".join(columns(errors)))
    for form in FORMS[:2]:
        fifths = ", ".join(
            f"{row['expected_deg']:.2f} / {row['real_deg']:.2f}" for row in figures[form]["calibration"]
        )
        reviewed = next(row for row in figures[form]["reviewing"] if row["share"] == 0.15)
        print(f"{form}: expected / real ° by fifths: {fifths}\n  reviewing the least sure: {reviewed}")


if __name__ == "__main__":
    main()
