"""A raw STL from the file to numbered poses, on one core, beside the time that trimesh takes to open it.

python -m benchmarks.segmentation_speed [--arch MESH] [--sizes 3]

Ours is `raydent.estimate_poses`, with its guarded reader process.
"""

import argparse
import os
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
from vtkmodules.vtkFiltersCore import vtkQuadricDecimation

import raydent
from benchmarks.timing import median_seconds, require, row
from raydent.teeth.phantoms import make_arch
from raydent.teeth.reading import read_surface

_FACES = 200_000
_ROUND_FACES = 3_000_000  # a small mesh is timed more often


def with_faces(mesh: trimesh.Trimesh, count: int) -> trimesh.Trimesh:
    """Subdivide the mesh until it has too many faces, and then decimate it to about `count`."""
    while len(mesh.faces) < count:
        mesh = mesh.subdivide()
    triangles = vtkCellArray()
    triangles.SetData(3, numpy_to_vtk(np.ravel(mesh.faces), deep=True))
    points = vtkPoints(data=numpy_to_vtk(np.array(mesh.vertices), deep=True))
    decimation = vtkQuadricDecimation(target_reduction=1 - count / len(mesh.faces))
    decimation.SetInputData(vtkPolyData(points=points, polys=triangles))
    decimation.Update()
    result = decimation.GetOutput()
    faces = vtk_to_numpy(result.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    return trimesh.Trimesh(vtk_to_numpy(result.GetPoints().GetData()), faces.copy())


def numbers_of(path: Path) -> list[int]:
    return raydent.estimate_poses(path)["fdi"].to_pylist()


def peak_array_megabytes(path: Path) -> float:
    """Read and segment in this process, and return the most that Python, NumPy and Numba held at once.

    Torch's tensors are left out. They grow with the cells, and so not with the faces.
    """
    tracemalloc.start()
    raydent.segment_teeth(read_surface(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=Path, help="a real arch to remesh, in place of a generated one")
    parser.add_argument("--sizes", type=int, default=3, help="how many, each with four times the faces")
    options = parser.parse_args()
    # The reader process inherits this, so both halves of the work share one core.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    source = read_surface(options.arch) if options.arch else make_arch("upper", np.random.default_rng(9)).mesh
    mesh = trimesh.Trimesh(source.vertices, source.faces)
    raydent.segment_teeth(mesh)  # to load the model
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scan.stl")
        mesh.export(path)
        expected = numbers_of(path)
        for size in range(options.sizes):
            mesh = mesh.subdivide() if size else with_faces(mesh, _FACES)
            mesh.export(path)
            require(numbers_of(path) == expected, "the teeth's numbers")
            calls = [partial(trimesh.load, path), partial(numbers_of, path)]
            theirs, ours = median_seconds(calls, rounds=max(3, _ROUND_FACES // len(mesh.faces)))
            note = f"{len(expected)} teeth, peak {peak_array_megabytes(path):.0f} MB"
            row(f"{len(mesh.faces):,} faces, against trimesh.load", theirs, ours, "s", note)


if __name__ == "__main__":
    main()
