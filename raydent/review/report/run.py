"""`report.html`: one small file that works offline, whatever the archive's size."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.results.folder import REPORT, Results
from raydent.review.answers import answers_of, items_of, only, reviewed_stages
from raydent.review.queue import SHARE, queue
from raydent.review.report import pages
from raydent.review.report.overview import Overview
from raydent.review.report.pictures import Drawing, pictures_for
from raydent.stages.review import Review
from raydent.stages.stage import Stage


class _Bar(NamedTuple):
    low: float
    high: float
    rows: int
    height: float
    """As a share of the highest bar's."""


@dataclass(frozen=True)
class _Section:
    """One stage's part of the report."""

    review: Review
    queued: int
    bars: list[_Bar]
    drawings: list[Drawing]
    """Of the scans at the head of the queue."""


def write_report(results: Results, overview: Overview, *, run: str, timeout_s: float) -> None:
    """Write the report from the published tables. Reading one scan for its picture may take `timeout_s`."""
    sections = [_section(results, stage, review) for stage, review in reviewed_stages()]
    drawings = [drawing for section in sections for drawing in section.drawings]
    pictures = pictures_for(results, drawings, timeout_s=timeout_s)
    page = pages.render(
        "report.html.jinja",
        run=run,
        overview=overview,
        share=SHARE,
        sections=sections,
        pictures={key: pages.data_url(picture, "jpeg") for key, picture in pictures.items()},
    )
    storage.write_bytes(results.path(REPORT), page)


def _section(results: Results, stage: Stage, review: Review) -> _Section:
    items = items_of(results, stage, review, ["scan", review.certainty_column, "flags", "reviewed"])
    queued_rows = queue(items, review)
    queued_scans = items["scan"].take(queued_rows)
    shown = pc.unique(queued_scans)[: review.scans_in_report].to_pylist()
    # A scan's rows are in the same order in the whole table as in its own answer.
    numbered = only(items.select(["scan"]).append_column("row", pa.array(np.arange(len(items)))), shown)
    drawings = []
    for answer in answers_of(results, shown, stage.tables):
        own_rows = numbered.filter(pc.field("scan") == answer.scan)["row"].to_pylist()
        by_row = dict(zip(own_rows, answer.rows[review.table], strict=False))
        in_queue = queued_rows[np.isin(queued_rows, list(by_row))]
        drawings.append(Drawing(stage.name, answer, [by_row[row] for row in in_queue.tolist()]))
    return _Section(review, len(queued_rows), _bars(items, review), drawings)


def _bars(items: pa.Table, review: Review) -> list[_Bar]:
    """Count the unreviewed rows in each band of the stage's histogram."""
    values = items.filter(~pc.field("reviewed"))[review.certainty_column].drop_null().to_numpy()
    if review.histogram is None or not len(values):
        return []
    counts = np.histogram(values, review.histogram.edges)[0].tolist()
    bands = zip(pairwise(review.histogram.edges), counts, strict=True)
    return [_Bar(low, high, count, count / max(1, *counts)) for (low, high), count in bands]
