"""Open answered scans again, for their pictures. As always, files are parsed in a child process."""

import hashlib
import io
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from PIL import Image

from raydent.archive import storage
from raydent.archive.discovery import find_again
from raydent.archive.listing import File
from raydent.archive.options import ReadOptions
from raydent.errors import RaydentError, UsageError
from raydent.results import schemas
from raydent.results.folder import Results
from raydent.review.answers import answers_of, named_scans
from raydent.review.report.orders import Drawing, Order
from raydent.scans.isolation import Reader
from raydent.scans.reading import Needs
from raydent.scans.tasks import Task

_PICTURES = "pictures"
_DRAWING_S = 60.0


def revisit(results: Results, orders: Sequence[Order], reader: Reader) -> Iterator[Any | RaydentError]:
    """What each order makes of its scan, or why it could not."""
    settings = results.settings()
    root = settings.archive if settings else ""
    sources = find_again(root, {order.answer.source for order in orders})
    for name, run in groupby(orders, lambda order: order.answer.source):
        own = {order.answer.scan: order for order in run}
        made = {}
        if source := sources.get(name):
            opening = next(iter(own.values())).answer.opening
            spacing_mm = opening["spacing_mm"] and tuple(opening["spacing_mm"])
            labels = opening["labels"] and File(opening["labels"], 0, "")
            source = replace(source, labels=labels, options=ReadOptions(None, opening["unit"], spacing_mm))
            [reading] = reader.read(root, [Task(source)], Needs(0, orders=own))
            made = {scan.name: scan.error or scan.content for scan in reading.scans}
        yield from (
            made.get(scan) or made.get(name) or UsageError("it is no longer in the archive") for scan in own
        )


def draw(results: Results, scan: str) -> Image.Image:
    [answer] = answers_of(results, named_scans(results, [scan]), schemas.DETAILS)
    flagged = [row for row, tooth in enumerate(answer.rows["teeth"]) if tooth["flags"]]
    [picture] = revisit(results, [Drawing(answer, flagged)], Reader())
    if isinstance(picture, RaydentError):
        raise RaydentError(f"{scan} cannot be drawn: {picture}")
    return Image.open(io.BytesIO(picture))


def pictures_for(results: Results, drawings: list[Drawing], *, timeout_s: float) -> dict[str, bytes]:
    """By scan. They are kept, so that a rerun opens no scan; and only they are, so that a pruned one leaves none."""
    folder = results.path(_PICTURES)
    names = {
        each.answer.scan: hashlib.sha256(repr(each).encode()).hexdigest()[:24] + ".jpg" for each in drawings
    }
    kept = set(storage.names_in(folder))
    for name in kept - set(names.values()):
        storage.remove(storage.join(folder, name))
    pictures = {
        scan: storage.read_bytes(storage.join(folder, name)) for scan, name in names.items() if name in kept
    }
    if missing := [each for each in drawings if each.answer.scan not in pictures]:
        made, deadline = revisit(results, missing, Reader(timeout_s=timeout_s)), time.monotonic() + _DRAWING_S
        with suppress(OSError):  # the report is worth having without them
            for drawing, picture in zip(missing, made, strict=True):
                if isinstance(picture, bytes):
                    pictures[drawing.answer.scan] = picture
                    storage.write_bytes(storage.join(folder, names[drawing.answer.scan]), picture)
                if time.monotonic() > deadline:
                    break
    return pictures
