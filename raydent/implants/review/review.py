"""How implant sites are ranked, and shown in the report."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydent.stages.modality import Kind, Row
from raydent.stages.review import Histogram, Review, ScanAnswer


class SiteReview(Review):
    table = "implants"
    plural = "implant sites"
    certainty_column = "score"
    none_found = "no_site"
    flags: ClassVar = {
        "uncertain_axis": "The slices do not pin the axis down",
        "no_axis": "One slice gives a point, but no axis",
        "no_site": "No gap was found. Check that none was missed",
    }
    whole_scan_kinds = (Kind.CBCT,)
    other_csv_tables = ("slices",)
    histogram = Histogram("Implant sites, by score", (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1))
    legend = (
        "The blue box is the region found, red points were predicted, "
        "and the amber line is the axis projected through them."
    )
    scans_in_report = 6
    has_pictures = True

    def uncertainty(self, table: pa.Table) -> np.ndarray:
        return 1 - table["score"].to_numpy()

    def cells(self, row: Row) -> dict[str, str]:
        spread_deg = row["axis_uncertainty_deg"]
        return {
            "Site": f"{row['site']} {row['jaw'] or ''}",
            "Score": f"{row['score']:.2f}",
            "Axis": "" if spread_deg is None else f"±{spread_deg:.0f}°",
        }

    def draw(self, content: Any, answer: ScanAnswer, queued: list[Row]) -> bytes:
        from raydent.implants.review.picture import draw_sites
        from raydent.review.report.canvas import encoded

        rows = answer.rows
        return encoded(draw_sites(content.volume, rows["implants"], rows["slices"], rows["crown_slices"]))
