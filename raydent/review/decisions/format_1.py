"""Bring the corrections of results in format 1 into the log."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import fingerprint, storage
from raydent.archive.tables import clean_path
from raydent.results import format_1
from raydent.results.folder import Results, reporting_damage
from raydent.review.decisions.log import WHOLE_SCAN, Action, Decision, DecisionLog, as_table
from raydent.stages.modality import Row

_FILE = "00000000-format-1.parquet"
# Format 1 kept neither who decided nor when. Any later decision outranks these.
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


def log_corrections(results: Results, log: DecisionLog) -> None:
    """Add `corrections.json` to the log, if there is one. The file is left for the caller to remove."""
    log.append(corrections_of(results), _FILE)


def corrections_of(results: Results) -> pa.Table:
    """Return the content of `corrections.json` as decisions."""
    url = results.path(format_1.CORRECTIONS)
    if not storage.is_file(url):
        return as_table([])
    decisions: list[Decision] = []
    with reporting_damage(url, "restore it from a backup"):
        for scan, correction in storage.read_json(url).items():
            for stage, item, aspect, action, seen, value in _decided(correction):
                at = _LONG_AGO + timedelta(microseconds=len(decisions))
                decisions.append(
                    Decision(
                        scan,
                        None,
                        correction["fingerprint"],
                        stage,
                        item,
                        aspect,
                        action,
                        seen,
                        value,
                        None,
                        None,
                        at,
                        at,
                    )
                )
    return as_table(decisions)


def _decided(correction: Row) -> Iterator[tuple[str, str, str, Action, Row | None, Row | None]]:
    for label, tooth in correction["teeth"].items():
        pose = {name: tooth.get(name) for name in ("fdi", "qw", "qx", "qy", "qz", "x", "y", "z")}
        value = {"label": label or None, **pose}
        yield "poses", f"tooth {tooth.get('fdi') or label}", "pose", Action.CHANGE, None, value
    # Before the sites, each of which then takes the place of a rejected one near it.
    for point in correction["replaced"] or ():
        yield "implants", "a site", "site", Action.REJECT, dict(zip("xyz", point, strict=True)), None
    for site in correction["sites"]:
        value = {name: site[name] for name in ("site", "x", "y", "z", "dx", "dy", "dz")}
        yield "implants", f"site {site['site']}", "site", Action.ADD, None, value
    if correction["replaced"] is None:
        yield "implants", "the whole scan", WHOLE_SCAN, Action.ACCEPT, None, {"is_empty": False}


class Fingerprints:
    """Finds today's fingerprint for one of format 1, which is too short to identify a scan by itself."""

    def __init__(self, scans: pa.Table) -> None:
        self._by_checksum: dict[str, dict[str, str]] = defaultdict(dict)
        for scan, full in zip(scans["scan"].to_pylist(), scans["fingerprint"].to_pylist(), strict=True):
            if full and not fingerprint.is_format_1(full):
                self._by_checksum[fingerprint.checksum_part(full)][clean_path(scan)] = full
        self._names = {scan for alike in self._by_checksum.values() for scan in alike}

    def widened(self, scan: str, short: str) -> str:
        """Return the full fingerprint of the scan of that name or, if it was renamed, of the only one that fits."""
        alike = self._by_checksum.get(short, {})  # empty for a fingerprint that is full already
        if clean_path(scan) in self._names:
            return alike.get(clean_path(scan), short)
        candidates = set(alike.values())
        return candidates.pop() if len(candidates) == 1 else short


def widen_fingerprints(log: DecisionLog, scans: pa.Table) -> None:
    """Give decisions from format 1 their full fingerprints, as soon as their scans have been read again."""
    fingerprints = None
    for name, decisions in list(log.files.items()):
        if not any(map(fingerprint.is_format_1, pc.unique(decisions["fingerprint"]).to_pylist())):
            continue
        fingerprints = fingerprints or Fingerprints(scans)
        if not (wider := widened(decisions, fingerprints)).equals(decisions):
            log.rewrite(name, wider)


def widened(decisions: pa.Table, fingerprints: Fingerprints) -> pa.Table:
    """Return the decisions with full fingerprints, where those are known."""
    full = map(fingerprints.widened, decisions["scan"].to_pylist(), decisions["fingerprint"].to_pylist())
    return decisions.set_column(
        decisions.column_names.index("fingerprint"), "fingerprint", pa.array(full, pa.string())
    )
