"""A shaded view of a mesh, with no graphics card or display."""

import numpy as np

from raydent.compiled import kernel

_LIGHT = (-0.3, -0.4, 0.866)  # a unit vector towards a lamp above and to the left of the eye
_AMBIENT = 0.25  # the brightness of a surface that the lamp does not reach


@kernel(fastmath=True)
def shade(vertices: np.ndarray, faces: np.ndarray, colours: np.ndarray, image: np.ndarray) -> None:
    """Draw a mesh into a (rows, columns, 3) image, with a depth buffer and smooth shading.

    `vertices` is (n, 3): column, row and nearness to the eye, in pixels. `colours` is (faces, 3) RGB.
    """
    normals = _vertex_normals(vertices, faces)
    nearest = np.full(image.shape[:2], -np.inf)
    for face in range(len(faces)):
        i, j, k = faces[face]
        a, b, c = vertices[i], vertices[j], vertices[k]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (c[0] - a[0]) * (b[1] - a[1])
        left, right = max(min(a[0], b[0], c[0]), 0), min(max(a[0], b[0], c[0]), image.shape[1] - 1)
        top, bottom = max(min(a[1], b[1], c[1]), 0), min(max(a[1], b[1], c[1]), image.shape[0] - 1)
        if area == 0 or left > right or top > bottom:
            continue
        for row in range(int(np.ceil(top)), int(bottom) + 1):
            for column in range(int(np.ceil(left)), int(right) + 1):
                # The pixel's barycentric coordinates.
                u = ((b[0] - column) * (c[1] - row) - (c[0] - column) * (b[1] - row)) / area
                v = ((c[0] - column) * (a[1] - row) - (a[0] - column) * (c[1] - row)) / area
                w = 1 - u - v
                nearness = u * a[2] + v * b[2] + w * c[2]
                if min(u, v, w) >= -1e-9 and nearness > nearest[row, column]:
                    nearest[row, column] = nearness
                    cosine = 0.0
                    for axis in range(3):
                        normal = u * normals[i, axis] + v * normals[j, axis] + w * normals[k, axis]
                        cosine += normal * _LIGHT[axis]
                    brightness = _AMBIENT + (1 - _AMBIENT) * min(abs(cosine), 1)
                    for channel in range(3):
                        image[row, column, channel] = colours[face, channel] * brightness


@kernel(fastmath=True)
def _vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (n, 3) unit normals: for each vertex, the mean of its faces' normals, weighted by area."""
    normals = np.zeros_like(vertices)
    for face in faces:
        a, b, c = vertices[face[0]], vertices[face[1]], vertices[face[2]]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            for corner in face:
                normals[corner, axis] += (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])
    for normal in normals:
        normal /= np.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2) + 1e-30
    return normals
