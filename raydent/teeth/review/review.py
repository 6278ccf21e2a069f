"""How tooth poses are ranked, and shown in the report."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydent.stages.modality import Row
from raydent.stages.review import Histogram, Review, ScanAnswer

_WORST_DEG = 180


class PoseReview(Review):
    table = "teeth"
    plural = "teeth"
    certainty_column = "expected_error_deg"
    flags: ClassVar = {
        "uncertain": "The expected error is over 15°",
        "unusual_shape": "Unlike the crowns that the model learned from",
        "milk_tooth": "A milk tooth, by its number or its shape",
        "odd_for_number": "Does not look like the tooth that its number says",
        "off_arch": "Turned far from its neighbours",
        "split_label": "Its label lay in separate pieces",
        "uncertain_number": "The segmenter is unsure of its number, or of the jaw",
        "uncertain_margin": "The segmenter is unsure of its outline",
        "prepared_tooth": "Looks ground down for a crown",
        "unnumbered_teeth": "Something else in this arch looks like a tooth, and has no number",
        "inside_out": "Its faces were wound inwards, and were turned",
    }
    harmless_flags = ("inside_out",)
    histogram = Histogram(
        "Teeth, by expected error", (0, 1.5, 2, 2.5, 3, 4, 5, 7, 10, 15, 30, _WORST_DEG), "°"
    )
    legend = (
        "Blue is the long axis, green points to the cheek or lip, and red runs along the arch. "
        "Teeth in the queue are amber."
    )
    has_pictures = True

    def uncertainty(self, table: pa.Table) -> np.ndarray:
        return table["expected_error_deg"].to_numpy() / _WORST_DEG

    def cells(self, row: Row) -> dict[str, str]:
        unnumbered = f"label {row['label']}" if row["label"] else "no number"
        return {"Tooth": str(row["fdi"] or unnumbered), "Expected error": f"{row['expected_error_deg']:.1f}°"}

    def draw(self, content: Any, answer: ScanAnswer, queued: list[Row]) -> bytes | None:
        from raydent.review.report.canvas import encoded
        from raydent.teeth.review.picture import draw_teeth

        rows = answer.rows["teeth"]
        return encoded(draw_teeth(content, rows, list(map(rows.index, queued)))) if rows else None
