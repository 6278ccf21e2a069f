"""Two stages from outside raydent: one on its meshes, and one on a modality of its own."""

from functools import partial

import numpy as np
import pyarrow as pa

from raydent.archive.sources import Source, suffix_of
from raydent.stages.modality import Contents, Modality, Scan, UnreadScan
from raydent.stages.review import Review
from raydent.stages.stage import REVIEW_COLUMNS, Answer, Stage, schema
from raydent.teeth.modality import MESHES, SEGMENTED


class SizeReview(Review):
    table = "sizes"
    plural = "sizes"
    certainty_column = "longest_mm"

    def uncertainty(self, table):
        return table["longest_mm"].to_numpy() / 100


def longest_side(surface):
    return float(np.ptp(surface.vertices, axis=0).max())


class SizeStage(Stage):
    name = "sizes"
    modality = MESHES
    takes = SEGMENTED
    tables = {"sizes": schema(longest_mm=pa.float64(), **REVIEW_COLUMNS)}  # noqa: RUF012
    review = SizeReview()

    def preprocessor(self, networks):
        return longest_side

    def load(self, networks, device):
        return lambda size: Answer({"sizes": [{"longest_mm": size, "flags": [], "reviewed": False}]})


class Notes(Modality):
    plural = "notes"
    formats = {"note": "note(s)"}  # noqa: RUF012
    suffixes = frozenset({"note"})

    def group(self, folder, files):
        return [Source(file.path, "note", (file,)) for file in files if suffix_of(file) == "note"]

    def key(self, source, context):
        return source.files

    def open(self, source, staged, context):
        scan = partial(Scan, source.name, "note", "text", staged.files[0].read_text())
        return Contents([UnreadScan(source.name, "note", scan)])


class WordStage(Stage):
    name = "words"
    modality = Notes()
    takes = "text"
    scan_columns = {"words": pa.int64()}  # noqa: RUF012

    def preprocessor(self, networks):
        return str.split

    def load(self, networks, device):
        return lambda words: Answer(columns={"words": len(words)})
