"""A tooth's pose as a plane in 3D Slicer's markups, and back."""

import numpy as np

from raydent.archive.options import MILLIMETRES
from raydent.review.markups import RAS_TO_LPS
from raydent.stages.modality import Row
from raydent.teeth.poses.rows import row_to_matrix, to_rows

_REACH_MM = 4.0


def to_plane(tooth: Row) -> Row:
    """Return the markup of a row that also has its scan's `unit` and `is_ras`."""
    identity = {name: value for name, value in (("unit", tooth["unit"]), ("ras", tooth["is_ras"])) if value}
    signs, scale = _mesh_to_lps(identity)
    pose = row_to_matrix(tooth)
    pose[:3] *= signs[:, None]
    pose[:3, 3] *= scale
    name, reach = str(tooth["fdi"] or tooth["label"] or "tooth"), _REACH_MM * scale
    # No objectToBase: an identity there would turn the plane by 180°.
    return {
        "type": "Plane",
        "name": name,
        "points": {name: pose[:3, 3]},
        "identity": identity,
        "planeType": "pointNormal",
        "sizeMode": "absolute",
        "baseToNode": pose.ravel().tolist(),
        "planeBounds": [-reach, reach, -reach, reach],
        "display": {
            "handlesInteractive": True,
            "rotationHandleVisibility": True,
            "translationHandleVisibility": True,
        },
    }


def from_plane(markup: Row, identity: Row, point: np.ndarray, to_lps: np.ndarray) -> Row:
    """Return the pose's columns from a saved plane, whose control point is at `point` in LPS."""
    base = np.reshape(markup["baseToNode"], (4, 4))[:3, :3] * to_lps[:, None]
    offset = np.eye(4)[:3]
    if "objectToBase" in markup:
        # Slicer flips the rows of both matrices when it writes LPS, although this one does not map into space.
        offset = np.reshape(markup["objectToBase"], (4, 4))[:3] * (to_lps * RAS_TO_LPS)[:, None]
    signs, scale = _mesh_to_lps(identity)
    rotation = signs[:, None] * base @ offset[:, :3]
    origin = signs * (point + base @ offset[:, 3]) / scale
    return to_rows(rotation[None], origin[None])[0]


def _mesh_to_lps(identity: Row) -> tuple[np.ndarray, float]:
    """Return the signs and the scale with which Slicer shows a point of the mesh.

    It takes a mesh's raw numbers as millimetres, and as LPS unless the file says that they are RAS.
    """
    signs = RAS_TO_LPS if identity.get("ras") else np.ones(3)
    return signs, 1 / MILLIMETRES[identity.get("unit") or "mm"]
