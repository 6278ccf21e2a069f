"""Crown slices and their sites as a COCO dataset."""

from typing import Any

from raydent.implants.review.scoring import POINT_BOX_MM
from raydent.review.answers import ScanAnswer

_CATEGORY = {"id": 1, "name": "implant", "supercategory": "implant", "keypoints": ["axis"], "skeleton": []}


class Coco:
    def __init__(self) -> None:
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, answer: ScanAnswer, image: dict[str, Any], file_name: str) -> None:
        number = len(self.images) + 1
        self.images.append({"id": number, "file_name": file_name, "scan": answer.scan, **image})
        width, height = (POINT_BOX_MM / size_mm for size_mm in image["pixel_mm"])
        reviewed = {site["site"]: site["reviewed"] for site in answer.rows["implants"]}
        for row in answer.rows["slices"]:
            if row["slice"] == image["slice"]:
                x, y = row["column"] + 0.5, row["row"] + 0.5  # COCO counts from the first pixel's corner
                self.annotations.append(
                    {
                        "id": len(self.annotations) + 1,
                        "image_id": number,
                        "category_id": _CATEGORY["id"],
                        "bbox": [x - width / 2, y - height / 2, width, height],
                        "area": width * height,
                        "iscrowd": 0,
                        "keypoints": [x, y, 2],
                        "num_keypoints": 1,
                        "reviewed": reviewed[row["site"]],
                        **{name: row[name] for name in ("site", "score", "source")},
                    }
                )

    def document(self) -> dict[str, Any]:
        about = {
            "description": "Implant sites from raydent. Those not marked reviewed are a model's proposals."
        }
        return {
            "info": about,
            "images": self.images,
            "annotations": self.annotations,
            "categories": [_CATEGORY],
        }
