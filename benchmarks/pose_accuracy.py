"""A pose model's error on labelled arches, each turned and moved at random: whole, as single crowns, and changed.

python -m benchmarks.pose_accuracy ARCHES POSES.csv [--model M]
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import trimesh
from scipy.spatial.transform import Rotation

import raydent
from benchmarks.arch_changes import CHANGES, Arch, pose_of
from raydent.review.text import columns
from raydent.teeth.reading import read_surface

FORMS = ("whole", "singly", *CHANGES)
_POSE = ("qx", "qy", "qz", "qw", "x", "y", "z")


def write_forms(arches: Path, poses: Path, archive: Path, forms: tuple[str, ...] = FORMS) -> None:
    """Copy Teeth3DS-style arches into `archive/FORM`, with the labels of each form in `archive/FORM.csv`."""
    rows = pyarrow.csv.read_csv(poses).to_pylist()
    for form in forms:
        rng, labels = np.random.default_rng(0), []
        for scan in sorted({row["scan"] for row in rows}):
            mesh = read_surface(arches / scan, sidecar=(arches / scan).with_suffix(".json"), unit="mm")
            arch = Arch(mesh.vertices, mesh.faces, mesh.labels, [row for row in rows if row["scan"] == scan])
            for name, part in _parts(
                f"{form}/{scan}", CHANGES[form](arch, rng) if form in CHANGES else arch, form
            ):
                turn, shift, path = Rotation.random(rng=rng), rng.uniform(-100, 100, 3), archive / name
                path.parent.mkdir(parents=True, exist_ok=True)
                trimesh.Trimesh(turn.apply(part.vertices) + shift, part.faces, process=False).export(path)
                if form != "singly":
                    path.with_suffix(".json").write_text(json.dumps({"labels": part.labels.tolist()}))
                for row in part.rows:
                    rotation, origin = pose_of(row)
                    moved = [*(turn * rotation).as_quat(), *(turn.apply(origin) + shift)]
                    labels.append(row | dict(zip(_POSE, moved, strict=True), scan=name))
        pyarrow.csv.write_csv(pa.Table.from_pylist(labels), archive / f"{form}.csv")


def _parts(name: str, arch: Arch, form: str) -> Iterator[tuple[str, Arch]]:
    if form != "singly":
        yield name, arch
    for index, row in enumerate(arch.rows if form == "singly" else ()):
        yield (
            f"{name}.{index}x.stl",
            Arch(arch.vertices, arch.faces[arch.labels == row["fdi"]], arch.labels, [row]),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arches", type=Path)
    parser.add_argument("poses", type=Path)
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive, results = Path(folder, "archive"), Path(folder, "results")
        write_forms(options.arches, options.poses, archive)
        raydent.annotate(archive, results, pose_model=options.model)
        teeth = pq.read_table(results / "teeth.parquet").to_pylist()
        figures = {form: raydent.evaluate(results, archive / f"{form}.csv")["teeth"] for form in FORMS}

    errors = [("", "teeth", "mean °", "median °", "under 15°", "flips", "origin mm", "flagged")]
    for form, own in figures.items():
        flagged = np.mean([bool(row["flags"]) for row in teeth if row["scan"].startswith(f"{form}/")])
        within = next(row["geodesic"] for row in own["teeth_within"] if row["deg"] == 15)
        means = own["geodesic_mean_deg"], own["geodesic_median_deg"]
        errors.append(
            (form, own["teeth"], *means, f"{within:.1%}", own["flips"], own["origin_l2_mm"], f"{flagged:.1%}")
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
