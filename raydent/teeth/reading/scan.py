"""Read a mesh file as a surface: its vertices in millimetres, and its labels if it has any."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from raydent.archive import fingerprint
from raydent.archive.options import MILLIMETRES
from raydent.errors import Reason, ScanError, UsageError
from raydent.teeth import numbering as numberings
from raydent.teeth.crowns.crown import in_millimetres
from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats import check_mesh, read_mesh
from raydent.teeth.reading.segmentation import Segmentation, read_segmentation
from raydent.teeth.surface import Surface

MAX_LABELS = 64


def read_surface(
    path: Path,
    *,
    sidecar: Path | None = None,
    unit: str = "mm",
    numbering: str | None = None,
    numbering_of_names: str | None = None,
) -> Surface:
    """Read a mesh and its labels, from the Teeth3DS file `sidecar` or from the mesh itself.

    `numbering` is the user's word on the labels; `numbering_of_names` is for a number in the file's name.
    """
    mesh = read_mesh(path)
    segmentation = read_segmentation(mesh, sidecar)
    labels: list[int | None]
    if segmentation and (segmentation.face_labels > 0).any():
        face_labels = segmentation.face_labels
        numbering, labels = _numbering_and_teeth(segmentation, numbering)
    else:
        face_labels = None
        numbering, labels = numbering_of_names, [numberings.number_in_name(path.stem)]
    if numbering == "meshsegnet" and re.search("lower|mandib", path.stem, re.IGNORECASE):
        numbering = None  # its numbers are defined for the upper jaw alone
    return Surface(
        vertices=in_millimetres(mesh.vertices, MILLIMETRES[unit]),
        faces=mesh.faces,
        labels=face_labels,
        fdis={label: numberings.to_fdi(label, numbering) for label in labels},
        fingerprint=fingerprint.as_read(
            mesh.fingerprint, unit, segmentation.face_labels.tobytes() if segmentation else b""
        ),
        unit=unit,
        is_ras=mesh.is_ras,
        patient=segmentation.patient if segmentation else None,
        has_note=segmentation.has_note if segmentation else False,
    )


def surface_in_memory(mesh: Any, *, unit: str = "mm") -> Surface:
    """Take anything with `vertices` and `faces`, such as a Trimesh, or a pair of them, as a surface with no labels.

    >>> surface_in_memory((np.eye(3), [[0, 1, 2]]), unit="cm").vertices[0].tolist()
    [10.0, 0.0, 0.0]
    """
    rule = "A mesh is a path, a Trimesh, or (n, 3) vertices and (m, 3) faces of integers"
    try:
        vertices, faces = (mesh.vertices, mesh.faces) if hasattr(mesh, "faces") else mesh
        vertices = np.asarray(vertices, float)
        faces = np.asarray(faces)
    except (TypeError, ValueError):
        raise UsageError(f"{rule}; got a {type(mesh).__name__}") from None
    if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,) or faces.dtype.kind not in "iu":
        raise UsageError(f"{rule}; got {vertices.shape} vertices and {faces.shape} faces of {faces.dtype}")
    check_mesh(Mesh(vertices, faces))
    return Surface(
        in_millimetres(vertices, MILLIMETRES[unit]), faces.astype(np.int64), None, {None: None}, unit=unit
    )


def _numbering_and_teeth(
    segmentation: Segmentation, stated: str | None
) -> tuple[str | None, list[int | None]]:
    labels = (np.flatnonzero(np.bincount(segmentation.face_labels.clip(0))[1:]) + 1).tolist()
    if len(labels) > MAX_LABELS:
        raise ScanError(
            Reason.BAD_LABELS, f"it has {len(labels)} different labels; the limit is {MAX_LABELS}"
        )
    numbering = numberings.decide(labels, stated=stated, implied=segmentation.implied_numbering)
    return numbering, [label for label in labels if not numberings.is_gum(label, numbering)]
