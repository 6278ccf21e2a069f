"""The outside check of average precision."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_curves(labelled, predicted):
    """pycocotools' precision curves by IoU, from rows of (image, x, y, width, height[, score]), centred."""
    images = [{"id": int(image)} for image in {row[0] for row in [*labelled, *predicted]}]
    truth = COCO()
    annotations = [
        {**_box(*row), "id": number, "iscrowd": 0, "area": 1} for number, row in enumerate(labelled, start=1)
    ]
    truth.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1}]}
    truth.createIndex()
    found = truth.loadRes([{**_box(*row[:5]), "score": row[5]} for row in predicted])
    evaluator = COCOeval(truth, found, "bbox")
    evaluator.params.iouThrs = np.array([0.5, 0.75])
    evaluator.evaluate()
    evaluator.accumulate()
    return dict(zip((0.5, 0.75), evaluator.eval["precision"][:, :, 0, 0, -1], strict=True))


def _box(image, x, y, width, height):
    return {"image_id": int(image), "category_id": 1, "bbox": [x - width / 2, y - height / 2, width, height]}
