"""How the faces of a welded mesh join: their neighbours, their winding and their connected pieces."""

import numpy as np

from raydent.compiled import kernel

OPEN = -1
"""In place of a neighbour, across an edge that belongs to one face only."""


@kernel()
def adjacent_faces(faces: np.ndarray) -> np.ndarray:
    """Return (m, 3) int32: the face across the edge from each corner to the next, or `OPEN`.

    Winding does not matter. Where more than two faces share an edge, they are joined in pairs.

    >>> adjacent_faces(np.array([[0, 1, 2], [2, 1, 3]], np.int32)).tolist()
    [[-1, 1, -1], [0, -1, -1]]
    """
    adjacent = np.full(faces.size, OPEN, np.int32)
    # Each vertex heads a linked list of the edges that lead from it to a higher vertex.
    heads = np.full(faces.max() + 1, -1, np.int32)
    links = np.empty(faces.size, np.int32)
    far_ends = np.empty(faces.size, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            start = faces[face, corner]
            end = faces[face, (corner + 1) % 3]
            low = min(start, end)
            high = max(start, end)
            edge = 3 * face + corner
            previous = -1
            other = heads[low]
            while other >= 0 and far_ends[other] != high:
                previous = other
                other = links[other]
            if other < 0:
                far_ends[edge] = high
                links[edge] = heads[low]
                heads[low] = edge
                continue
            adjacent[edge] = other // 3
            adjacent[other] = face
            if previous < 0:
                heads[low] = links[other]
            else:
                links[previous] = links[other]
    return adjacent.reshape(-1, 3)


@kernel()
def pieces_and_winding(faces: np.ndarray, adjacent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's connected piece, and whether it is wound against most of that piece."""
    pieces = np.full(len(faces), -1, np.int32)
    is_reversed = np.zeros(len(faces), np.bool_)
    queue = np.empty(len(faces), np.int32)
    count = 0
    for seed in range(len(faces)):
        if pieces[seed] >= 0:
            continue
        pieces[seed] = count
        queue[0] = seed
        done = 0
        queued = 1
        reversed_count = 0
        while done < queued:
            face = queue[done]
            done += 1
            reversed_count += is_reversed[face]
            for corner in range(3):
                other = adjacent[face, corner]
                if other == OPEN or pieces[other] >= 0:
                    continue
                # Two faces that agree run along their shared edge in opposite directions.
                disagrees = _runs_along(faces, other, faces[face, corner], faces[face, (corner + 1) % 3])
                is_reversed[other] = is_reversed[face] != disagrees
                pieces[other] = count
                queue[queued] = other
                queued += 1
        if 2 * reversed_count > queued:
            for face in queue[:queued]:
                is_reversed[face] = not is_reversed[face]
        count += 1
    return pieces, is_reversed


@kernel(inline="always")
def _runs_along(faces: np.ndarray, face: int, start: int, end: int) -> bool:
    first, second, third = faces[face, 0], faces[face, 1], faces[face, 2]
    return (
        ((first == start) & (second == end))
        | ((second == start) & (third == end))
        | ((third == start) & (first == end))
    )


@kernel()
def regions(labels: np.ndarray, adjacent: np.ndarray) -> np.ndarray:
    """Number the connected regions of faces that share a label, from 0 up."""
    region = np.full(len(labels), -1, np.int32)
    stack = np.empty(len(labels), np.int32)
    count = 0
    for seed in range(len(labels)):
        if region[seed] >= 0:
            continue
        region[seed] = count
        stack[0] = seed
        height = 1
        while height:
            height -= 1
            face = stack[height]
            for corner in range(3):
                other = adjacent[face, corner]
                if other != OPEN and region[other] < 0 and labels[other] == labels[seed]:
                    region[other] = count
                    stack[height] = other
                    height += 1
        count += 1
    return region


def on_border(labels: np.ndarray, adjacent: np.ndarray) -> np.ndarray:
    """Return whether each face has a neighbour with another label."""
    differs = (labels[adjacent] != labels[:, None]) & (adjacent != OPEN)
    return differs[:, 0] | differs[:, 1] | differs[:, 2]
