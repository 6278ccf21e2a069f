"""Exports, changed as a spreadsheet or 3D Slicer would change them."""

import csv
import json

import numpy as np

FLIP = np.diag([-1.0, -1, 1, 1])


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def write_csv(path, rows, **dialect):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def markups(folder):
    return [
        (path, markup)
        for path in sorted(folder.rglob("*.mrk.json"))
        for markup in json.loads(path.read_text())["markups"]
    ]


def save_as_slicer(path, markup, *, system="LPS", object_to_base=None):
    """One markup a file, with no name. Slicer holds RAS, and flips the rows of both matrices to write LPS."""
    markup = json.loads(json.dumps(markup))
    del markup["name"]
    from_ras = FLIP if system == "LPS" else np.eye(4)
    for point in markup["controlPoints"]:
        point["position"] = point["position"] and ((from_ras @ FLIP)[:3, :3] @ point["position"]).tolist()
    if markup["type"] == "Plane":
        offset = np.eye(4) if object_to_base is None else object_to_base
        base = FLIP @ np.reshape(markup["baseToNode"], (4, 4)) @ np.linalg.inv(offset)
        markup["baseToNode"], markup["objectToBase"] = (
            (from_ras @ each).ravel().tolist() for each in (base, offset)
        )
        markup["controlPoints"][0]["position"] = (from_ras @ base)[:3, 3].tolist()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"markups": [markup | {"coordinateSystem": system}]}, indent=4))
