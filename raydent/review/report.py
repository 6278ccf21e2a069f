"""`report.html`: one small file that works offline, whatever the archive's size."""

from importlib.metadata import version

import jinja2
import numpy as np
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.results.folder import REPORT, Results
from raydent.review.overview import Overview

_LISTED = 50
_BANDS_DEG = [0, 2, 3, 4, 5, 6, 8, 10, 15, 30, 180]


def write_report(results: Results, overview: Overview, *, run: str) -> None:
    teeth = results.table("teeth", ["scan", "label", "fdi", "expected_error_deg", "flags"])
    sites = results.table("implants", ["scan", "site", "jaw", "score", "flags"])
    expected_deg = teeth["expected_error_deg"].to_numpy()
    flagged = pc.list_value_length(teeth["flags"]).to_numpy() > 0
    # Flagged teeth come first: an expected error means little for a shape unlike the training data.
    doubt = expected_deg + _BANDS_DEG[-1] * flagged
    counts = np.histogram(expected_deg, _BANDS_DEG)[0]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raydent.review"), autoescape=True, trim_blocks=True
    )
    environment.filters["grouped"] = "{:,}".format
    page = environment.get_template("report.html.jinja").render(
        run=run,
        version=version("raydent"),
        overview=overview,
        bands=list(zip(_BANDS_DEG, _BANDS_DEG[1:], counts, counts / max(1, counts.max()), strict=False)),
        teeth=teeth.take(_highest(doubt)).to_pylist(),
        sites=sites.take(_highest(-sites["score"].to_numpy())).to_pylist(),
    )
    storage.write_bytes(results.path(REPORT), page.encode())


def _highest(values: np.ndarray) -> np.ndarray:
    some = np.argpartition(-values, _LISTED)[:_LISTED] if len(values) > _LISTED else np.arange(len(values))
    return some[np.argsort(-values[some], kind="stable")]
