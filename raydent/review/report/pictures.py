"""Pictures of scans with their answers drawn in, for the report and for `raydent.draw`."""

import hashlib
import io
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from PIL import Image

from raydent.archive import storage
from raydent.errors import RaydentError
from raydent.results import schemas
from raydent.results.folder import Results
from raydent.results.journal import Journal
from raydent.review.answers import answers_of, named_scans, reviewed_stages
from raydent.review.revisit import Visit, revisit
from raydent.scans.isolation import Reader
from raydent.stages.modality import Row
from raydent.stages.registry import stage_named
from raydent.stages.review import Review, ScanAnswer

_FOLDER = "pictures"
_DRAWING_S = 60.0


@dataclass(frozen=True)
class Drawing:
    """A picture to make. Called on the scan's content, it returns a JPEG."""

    stage: str
    answer: ScanAnswer
    queued: list[Row]
    """The rows to pick out, the least certain first."""

    def __call__(self, content: Any) -> bytes | None:
        review = stage_named(self.stage).review
        return review.draw(content, self.answer, self.queued) if review else None

    @property
    def file_name(self) -> str:
        """It changes with all that the picture shows."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:24] + ".jpg"


def draw(results: Results, scan: str) -> Image.Image:
    """Draw one scan with the answer of the first stage that draws it. Flagged items are picked out."""
    [answer] = answers_of(results, named_scans(results, [scan]), schemas.details())
    [record] = Journal(results).latest(["scan", *schemas.details()], [answer.scan]).values()
    for stage, review in reviewed_stages():
        if _draws(review) and record[review.table] is not None:
            drawing = Drawing(stage.name, answer, [row for row in answer.rows[review.table] if row["flags"]])
            [picture] = revisit(results, [Visit(answer, drawing)], Reader())
            if isinstance(picture, RaydentError):
                raise RaydentError(f"{scan} cannot be drawn: {picture}")
            return Image.open(io.BytesIO(picture))
    raise RaydentError(f"{scan} has no answer that can be drawn")


def pictures_for(results: Results, drawings: list[Drawing], *, timeout_s: float) -> dict[str, bytes]:
    """Return the pictures by `Drawing.file_name`, less any that cannot be made in time.

    They are stored, so that a rerun opens no scan. All others are removed, so that a pruned scan leaves none.
    """
    folder = results.path(_FOLDER)
    wanted = {each.file_name: each for each in drawings if _draws(stage_named(each.stage).review)}
    stored = set(storage.names_in(folder))
    for name in stored - wanted.keys():
        storage.remove(storage.join(folder, name))
    pictures = {name: storage.read_bytes(storage.join(folder, name)) for name in stored & wanted.keys()}
    missing = {name: Visit(drawing.answer, drawing) for name, drawing in wanted.items() if name not in stored}
    if not missing:
        return pictures
    deadline = time.monotonic() + _DRAWING_S
    made = revisit(results, list(missing.values()), Reader(timeout_s=timeout_s))
    with suppress(OSError):  # the report is worth having without them
        for name, picture in zip(missing, made, strict=True):
            if isinstance(picture, bytes):
                pictures[name] = picture
                storage.write_bytes(storage.join(folder, name), picture)
            if time.monotonic() > deadline:
                break
    return pictures


def _draws(review: Review | None) -> bool:
    return review is not None and review.has_pictures
