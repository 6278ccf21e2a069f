"""A mesh file to the network's input, against trimesh with its defaults and its own sampling.

python -m benchmarks.mesh_reading
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

from benchmarks.timing import median_seconds, require, row
from raydent.teeth.crowns.cutting import cut_crowns
from raydent.teeth.phantoms import make_arch, make_crown_mesh
from raydent.teeth.reading import read_surface

_POINTS = 384  # as many as the starter model reads of each crown
_CENTRES_WITHIN_MM = 0.7  # the mean of so few random points is off by about 0.15 mm on each axis


def usual(path: Path, sidecar: Path | None) -> np.ndarray:
    """Return each crown's centre, by trimesh. Labels are per face, since trimesh merges vertices."""
    mesh = trimesh.load(path)
    labels = np.array(json.loads(sidecar.read_text())["labels"]) if sidecar else np.ones(len(mesh.faces))
    centres = []
    for label in np.unique(labels[labels > 0]):
        points, faces = trimesh.sample.sample_surface(
            mesh, _POINTS, face_weight=mesh.area_faces * (labels == label)
        )
        centres.append(np.hstack([points, mesh.face_normals[faces]]).mean(0)[:3])
    return np.array(centres)


def ours(path: Path, sidecar: Path | None) -> np.ndarray:
    """Return each crown's centre, by raydent."""
    crowns = cut_crowns(read_surface(path, sidecar=sidecar), points=_POINTS).crowns
    return np.array([crown.centre for crown in crowns])


def main() -> None:
    rng = np.random.default_rng(0)
    arch = make_arch("upper", rng, rings=65, missing_share=0)
    with tempfile.TemporaryDirectory() as folder:
        labels = Path(folder, "labels.json")
        labels.write_text(json.dumps({"labels": arch.labels[arch.mesh.faces[:, 0]].tolist()}))
        for mesh, sidecar in ((make_crown_mesh(16, rng, rings=45), None), (arch.mesh, labels)):
            for suffix in ("stl", "ply", "obj"):
                path = Path(folder, f"mesh.{suffix}")
                trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(path)
                difference_mm = np.abs(usual(path, sidecar) - ours(path, sidecar)).max()
                require(difference_mm < _CENTRES_WITHIN_MM, f"the crowns of {suffix}")
                calls = [partial(read, path, sidecar) for read in (usual, ours)]
                theirs, mine = median_seconds(calls, rounds=3 if sidecar else 21)
                row(
                    f"{suffix.upper()} of {len(mesh.faces):,} faces to network input",
                    1000 * theirs,
                    1000 * mine,
                    "ms",
                )


if __name__ == "__main__":
    main()
