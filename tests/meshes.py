"""Mesh files as other programs write them, and ways to compare poses."""

import json

import numpy as np
import pyarrow as pa
import trimesh
from scipy.spatial.transform import Rotation

from raydent.teeth.phantoms import make_arch, make_crown_mesh
from raydent.teeth.poses.rows import row_to_matrix

UNIVERSAL = dict(
    zip([*range(18, 10, -1), *range(21, 29), *range(38, 30, -1), *range(41, 49)], range(1, 33), strict=True)
)


def arch(jaw="upper", seed=0, **options):
    return make_arch(jaw, np.random.default_rng(seed), missing_share=0, **options)


def crown(fdi=16, seed=0, **options):
    mesh = make_crown_mesh(fdi, np.random.default_rng(seed), **options)
    return mesh.vertices, mesh.faces


def write(path, vertices, faces, labels=None, **options):
    """By trimesh or VTK, according to the suffix. `labels` go into a Teeth3DS JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = options.pop("kind", path.suffix[1:].lower())
    if kind in ("vtp", "vtk"):
        _write_vtk(path, vertices, faces, **options)
    else:
        content = trimesh.Trimesh(vertices, faces, process=False, **options.pop("arrays", {})).export(
            file_type=kind, **options
        )
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    if labels is not None:
        path.with_suffix(".json").write_text(json.dumps({"labels": np.asarray(labels).tolist()}))
    return path


def _write_vtk(path, vertices, faces, point_arrays=(), cell_arrays=(), binary=True):
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkPolyData
    from vtkmodules.vtkIOLegacy import vtkPolyDataWriter
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    polys = vtkCellArray()
    polys.SetData(3, numpy_to_vtk(np.ravel(faces).astype(np.int64), deep=True))
    surface = vtkPolyData(polys=polys)
    surface.SetPoints(vtkPoints(data=numpy_to_vtk(vertices, deep=True)))
    for data, arrays in ((surface.GetPointData(), point_arrays), (surface.GetCellData(), cell_arrays)):
        for name, values in dict(arrays).items():
            array = numpy_to_vtk(np.asarray(values), deep=True)
            array.SetName(name)
            data.AddArray(array)
    writer = (
        vtkXMLPolyDataWriter()
        if path.suffix.lower() == ".vtp"
        else vtkPolyDataWriter(file_type=2 if binary else 1)
    )
    writer.SetFileName(str(path))
    writer.SetInputData(surface)
    assert writer.Write()


def joined(*parts):
    """Several (vertices, faces) as one."""
    firsts = np.cumsum([0, *(len(vertices) for vertices, _ in parts)])
    return np.vstack([v for v, _ in parts]), np.vstack(
        [f + first for (_, f), first in zip(parts, firsts, strict=False)]
    )


def closed(vertices, faces):
    """An open crown with a fan across its margin."""
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    margin = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    fan = np.column_stack([margin[:, ::-1], np.full(len(margin), len(vertices))])
    return np.vstack([vertices, vertices[margin[:, 0]].mean(0)]), np.vstack([faces, fan])


def poses(rows):
    """Rotations and origins of rows of the `teeth` table."""
    rows = rows.to_pylist() if isinstance(rows, pa.Table) else rows
    matrices = np.array([row_to_matrix(row) for row in rows])
    return Rotation.from_matrix(matrices[:, :3, :3]), matrices[:, :3, 3]


def apart(first, second):
    """Degrees and millimetres between two results of `poses`, tooth by tooth."""
    assert len(first[1]) == len(second[1])
    return np.degrees((first[0].inv() * second[0]).magnitude()), np.linalg.norm(first[1] - second[1], axis=1)


def true_poses(generated, fdis):
    matrices = np.array([generated.tooth_to_scan[fdi] for fdi in fdis])
    return Rotation.from_matrix(matrices[:, :3, :3]), matrices[:, :3, 3]
