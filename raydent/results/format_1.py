"""How results in format 1 are read as today's. Only this module knows that format, and it names its two stages."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydent.results.settings import Settings

TABLES = ("teeth", "implants", "slices", "crown_slices")
CORRECTIONS = "corrections.json"
TRAINED_ON = "trained-on.json"
_STAGES = {"poses": "pose", "implants": "implant"}


def settings(stored: dict[str, Any]) -> Settings:
    """Convert the stored settings, which had keys of their own for each model."""
    # The starters are converted with raydent, so their hashes change while their answers do not.
    digests = {
        stage: stored[f"{prefix}_digest"]
        for stage, prefix in _STAGES.items()
        if stored[f"{prefix}_model"] != "starter"
    }
    if not stored["ird"]:  # a single network's hash was hashed again
        digests.pop("implants", None)
    options = {name: stored[name] for name in ("pose_model", "implant_model", "ird")}
    return Settings(**stored, options=options, digests=digests)


def records(stored: pa.Table) -> pa.Table:
    """Convert a file of the journal."""
    scans, cases = stored["scan"].to_pylist(), stored["case"].to_pylist()
    known = [
        None if is_guessed_case(scan or "", case) else case for scan, case in zip(scans, cases, strict=True)
    ]
    stored = stored.drop_columns("case").append_column("case", pa.array(known, pa.string()))
    return stored.append_column("is_ras", pc.struct_field(stored["opening"], "ras"))


def is_guessed_case(scan: str, case: str | None) -> bool:
    """Say whether a case may be only the scan's first folder, which format 1 took for the patient.

    >>> is_guessed_case("2019/north/p7/upper.stl", "2019")
    True
    """
    return scan.partition("/")[0] == case
