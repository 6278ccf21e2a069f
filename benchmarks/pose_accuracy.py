"""A pose model's error on labelled arches, each turned and moved at random, whole and as single crowns.

python -m benchmarks.pose_accuracy ARCHES POSES.csv [--model M]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import trimesh
from scipy.spatial.transform import Rotation

import raydent
from raydent.teeth.reading.formats import read_mesh
from raydent.teeth.reading.segmentation import read_segmentation

_POSE = ("qx", "qy", "qz", "qw", "x", "y", "z")


def moved_copy(arches: Path, poses: Path, copy: Path, *, singly: bool = False, seed: int = 0) -> Path:
    """Copy Teeth3DS-style arches, or `singly` their crowns with no numbers. Returns the moved labels."""
    rng, rows = np.random.default_rng(seed), pyarrow.csv.read_csv(poses).to_pylist()
    for scan in sorted({row["scan"] for row in rows}):
        mesh, sidecar = read_mesh(arches / scan), (arches / scan).with_suffix(".json")
        own = [row for row in rows if row["scan"] == scan]
        (copy / scan).parent.mkdir(parents=True, exist_ok=True)
        if singly:
            labels = read_segmentation(mesh, sidecar).face_labels
            parts = [
                (f"{scan}.{index}x.stl", mesh.faces[labels == row["fdi"]], [row])
                for index, row in enumerate(own)
            ]
        else:
            shutil.copyfile(sidecar, (copy / scan).with_suffix(".json"))
            parts = [(scan, mesh.faces, own)]
        for name, faces, teeth in parts:
            turn, shift = Rotation.random(rng=rng), rng.uniform(-100, 100, 3)
            trimesh.Trimesh(turn.apply(np.array(mesh.vertices)) + shift, faces, process=False).export(
                copy / name
            )
            for row in teeth:
                pose = [row[column] for column in _POSE]
                moved = [*(turn * Rotation.from_quat(pose[:4])).as_quat(), *(turn.apply(pose[4:]) + shift)]
                row.update(zip(_POSE, moved, strict=True), scan=name)
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), copy / "teeth.csv")
    return copy / "teeth.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arches", type=Path)
    parser.add_argument("poses", type=Path)
    parser.add_argument("--model", default="starter")
    options = parser.parse_args()
    for singly in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            archive, results = Path(folder, "archive"), Path(folder, "results")
            labels = moved_copy(options.arches, options.poses, archive, singly=singly)
            overview = raydent.annotate(archive, results, pose_model=options.model).overview
            figures = raydent.evaluate(results, labels)["teeth"]
        print(
            "Single crowns" if singly else "Whole arches",
            f"({overview.flagged_teeth} of {overview.teeth} flagged)",
        )
        figures["within_15_deg"] = next(
            row["geodesic"] for row in figures["teeth_within"] if row["deg"] == 15
        )
        for name, value in figures.items():
            if not isinstance(value, list):
                print(f"  {name:24}{value:.4g}")


if __name__ == "__main__":
    main()
