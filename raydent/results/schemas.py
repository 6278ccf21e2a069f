"""The published tables. `docs/results.md` explains each column."""

import pyarrow as pa
import pyarrow.compute as pc

FORMAT_VERSION = 1


def _floats(names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names.split()]


def _texts(names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.string()) for name in names.split()]


_FLAGS = ("flags", pa.list_(pa.string()))
_REVIEWED = ("reviewed", pa.bool_())

SCANS = pa.schema(_texts("scan case kind status reason message run fingerprint"))
IS_DONE_CBCT = (pc.field("kind") == "cbct") & (pc.field("status") == "done")
TEETH = pa.schema(
    [
        *_texts("scan label"),
        ("fdi", pa.int32()),
        *_floats("qw qx qy qz x y z expected_error_deg"),
        _FLAGS,
        _REVIEWED,
    ]
)
IMPLANTS = pa.schema(
    [
        *_texts("scan"),
        ("site", pa.int32()),
        *_floats("x y z dx dy dz"),
        *_texts("jaw"),
        *_floats("score axis_uncertainty_deg"),
        _FLAGS,
        _REVIEWED,
    ]
)
SLICES = pa.schema(
    [
        *_texts("scan"),
        ("site", pa.int32()),
        ("slice", pa.int32()),
        *_floats("column row x y z score"),
        *_texts("source"),
    ]
)
# Every slice that the networks saw, as a plane, with IRD's boxes: without it a missed site could not be scored.
CROWN_SLICES = pa.schema(
    [
        *_texts("scan"),
        ("slice", pa.int32()),
        *_texts("jaw"),
        *_floats("x y z nx ny nz"),
        ("bite", pa.struct(_floats("x y z nx ny nz upper_mm lower_mm"))),
        ("regions", pa.list_(pa.struct(_floats("x y z width_mm height_mm score")))),
    ]
)

# The tables whose rows belong to a scan.
DETAILS = {"teeth": TEETH, "implants": IMPLANTS, "slices": SLICES, "crown_slices": CROWN_SLICES}
