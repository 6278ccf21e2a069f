"""`report.html`: one small file that works offline, whatever the archive's size."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.results import schemas
from raydent.results.folder import REPORT, Results
from raydent.review.answers import Row, ScanAnswer, answers_of
from raydent.review.queue import SHARE, queue
from raydent.review.report import pages
from raydent.review.report.orders import Drawing
from raydent.review.report.overview import Overview

_MESHES_SHOWN, _VOLUMES_SHOWN = 24, 6
_BANDS_DEG = [0, 1.5, 2, 2.5, 3, 4, 5, 7, 10, 15, 30, 180]
_BANDS_OF_SCORE = [0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
_FLAGS = {
    "uncertain": "The expected error is over 15°",
    "unusual_shape": "Unlike the crowns that the model learned from",
    "milk_tooth": "A milk tooth",
    "odd_for_number": "Does not look like the tooth that its number says",
    "off_arch": "Turned far from its neighbours",
    "split_label": "Its label lay in separate pieces",
    "uncertain_axis": "The slices do not pin the axis down",
    "no_axis": "One slice gives a point, but no axis",
}


@dataclass(frozen=True)
class _Card:
    answer: ScanAnswer
    rows: list[Row]
    """Those of its teeth or sites that are in the queue, worst first."""


def write_report(
    results: Results, overview: Overview, *, run: str, draw: Callable[[list[Drawing]], dict[str, bytes]]
) -> None:
    teeth = results.table("teeth", ["scan", "label", "expected_error_deg", "flags", "reviewed"])
    sites = results.table("implants", ["scan", "site", "score", "flags", "reviewed"])
    queued_teeth, queued_sites = teeth.take(queue(teeth)), sites.take(queue(sites))
    shown = [
        pc.unique(rows["scan"])[:most].to_pylist()
        for rows, most in ((queued_teeth, _MESHES_SHOWN), (queued_sites, _VOLUMES_SHOWN))
    ]
    answers = answers_of(results, [*shown[0], *shown[1]], schemas.DETAILS)
    meshes = [_card(answer, "teeth", "label", queued_teeth) for answer in answers if answer.kind != "cbct"]
    volumes = [_card(answer, "implants", "site", queued_sites) for answer in answers if answer.kind == "cbct"]
    pictures = draw(
        [Drawing(card.answer, list(map(card.answer.rows["teeth"].index, card.rows))) for card in meshes]
        + [Drawing(card.answer, []) for card in volumes]
    )
    page = pages.render(
        "report.html.jinja",
        run=run,
        overview=overview,
        share=SHARE,
        queued_teeth=len(queued_teeth),
        queued_sites=len(queued_sites),
        error_bands=_bands(teeth, "expected_error_deg", _BANDS_DEG),
        score_bands=_bands(sites, "score", _BANDS_OF_SCORE),
        meshes=meshes,
        volumes=volumes,
        pictures={scan: pages.data_url(picture, "jpeg") for scan, picture in pictures.items()},
        meanings=_FLAGS,
    )
    storage.write_bytes(results.path(REPORT), page)


def _card(answer: ScanAnswer, table: str, key: str, queued: pa.Table) -> _Card:
    rows = {row[key]: row for row in answer.rows[table]}
    return _Card(
        answer, [rows[each] for each in queued.filter(pc.field("scan") == answer.scan)[key].to_pylist()]
    )


def _bands(table: pa.Table, name: str, edges: list[float]) -> list[tuple[float, float, int, float]]:
    """Each band's ends, its count of unreviewed rows, and that count as a share of the largest."""
    counts = np.histogram(table[name].filter(pc.invert(table["reviewed"])).to_numpy(), edges)[0]
    return [
        (*ends, count, count / max(1, counts.max()))
        for ends, count in zip(pairwise(edges), counts, strict=True)
    ]
