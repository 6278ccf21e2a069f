"""`export --format coco`: crown slices and their sites as a COCO dataset."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from raydent.archive import storage
from raydent.errors import RaydentError, UsageError
from raydent.implants.orientation import axial, spacing_mm
from raydent.implants.review.picture import window
from raydent.implants.review.scoring import POINT_BOX_MM
from raydent.implants.stage import ImplantStage
from raydent.implants.volume import CbctScan
from raydent.review.answers import answers_of
from raydent.review.report.canvas import encoded
from raydent.review.revisit import Visit, revisit
from raydent.review.selection import Exported, Selection, export_path
from raydent.scans.isolation import Reader
from raydent.stages.modality import Row
from raydent.stages.review import ScanAnswer

_CATEGORY = {"id": 1, "name": "implant", "supercategory": "implant", "keypoints": ["axis"], "skeleton": []}
_ABOUT = {"description": "Implant sites from raydent. Those not marked reviewed are a model's proposals."}
_VISIBLE = 2  # COCO's code for a keypoint that is labelled and can be seen


def export_coco(chosen: Selection, out: str) -> Exported:
    """Write `annotations.json`, and each crown slice as it is stored in its scan, in PNG."""
    scans = pc.unique(chosen.items[ImplantStage.name]["scan"]).to_pylist()
    if not scans:
        raise UsageError(
            f"COCO is for CBCT slices, and none of these scans in {chosen.results.url} is a CBCT scan"
        )
    answers = answers_of(chosen.results, scans, ImplantStage.tables)
    readers = min(os.cpu_count() or 1, len(answers))
    with ThreadPoolExecutor(readers) as pool:
        parts = pool.map(
            partial(_write_images, chosen, out), (answers[first::readers] for first in range(readers))
        )
        images_of = {scan: images for part in parts for scan, images in part.items()}

    images: list[Row] = []
    annotations: list[Row] = []
    unreadable = []
    for answer in answers:
        if isinstance(own := images_of[answer.scan], RaydentError):
            unreadable.append(f"{answer.scan} ({own})")
            continue
        for image in own:
            images.append({"id": len(images) + 1, "scan": answer.scan, **image})
            for annotation in _annotations(answer, images[-1]):
                annotations.append({"id": len(annotations) + 1, **annotation})
    document = {"info": _ABOUT, "images": images, "annotations": annotations, "categories": [_CATEGORY]}
    storage.write_bytes(storage.join(out, "annotations.json"), json.dumps(document).encode())
    return Exported(out, {"slices": len(images), "points": len(annotations)}, unreadable)


def _write_images(
    chosen: Selection, out: str, answers: list[ScanAnswer]
) -> dict[str, list[Row] | RaydentError]:
    """Write some scans' slices, and return each scan's entries for COCO's `images`, or its error."""
    visits = [
        Visit(answer, partial(_stored_slices, [row["slice"] for row in answer.rows["crown_slices"]]))
        for answer in answers
    ]
    images_of = {}
    for answer, images in zip(answers, revisit(chosen.results, visits, Reader()), strict=True):
        images_of[answer.scan] = images
        if isinstance(images, RaydentError):
            continue
        for image in images:
            image["file_name"] = f"images/{export_path(answer.scan)}/{image['slice']:04d}.png"
            storage.write_bytes(storage.join(out, image["file_name"]), image.pop("png"))
    return images_of


def _stored_slices(indices: list[int], scan: CbctScan) -> list[Row]:
    stored = axial(scan.volume)
    grey = stored.voxels[indices].astype(np.float32)
    size = {"height": grey.shape[1], "width": grey.shape[2], "pixel_mm": spacing_mm(stored)[:2].tolist()}
    return [
        {"slice": index, **size, "png": encoded(Image.fromarray(image), "PNG")}
        for index, image in zip(indices, window(grey, grey[:, ::4, ::4]), strict=True)
    ]


def _annotations(answer: ScanAnswer, image: Row) -> list[Row]:
    width, height = (POINT_BOX_MM / size_mm for size_mm in image["pixel_mm"])
    reviewed = {site["site"]: site["reviewed"] for site in answer.rows["implants"]}
    annotations = []
    for row in answer.rows["slices"]:
        if row["slice"] == image["slice"]:
            x, y = row["column"] + 0.5, row["row"] + 0.5  # COCO counts from the first pixel's corner
            annotations.append(
                {
                    "image_id": image["id"],
                    "category_id": _CATEGORY["id"],
                    "bbox": [x - width / 2, y - height / 2, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                    "keypoints": [x, y, _VISIBLE],
                    "num_keypoints": 1,
                    "reviewed": reviewed[row["site"]],
                    **{name: row[name] for name in ("site", "score", "source")},
                }
            )
    return annotations
