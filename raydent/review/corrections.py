"""People's corrections, kept beside the journal and laid over the models' answers whenever the tables are published."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel
from scipy.spatial.transform import Rotation

from raydent.archive import storage
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.implants.review.labels import SITE_WITHIN_MM
from raydent.implants.review.scoring import FOUND_WITHIN_MM
from raydent.implants.slices.bite import ROOTWARD
from raydent.implants.slices.grid import Grid, named
from raydent.implants.training.targets import CrownPlanes
from raydent.implants.volume import Axis
from raydent.results.folder import Results
from raydent.review.labels import PARTLY_REVIEWED, Labels, SomeSites
from raydent.teeth.review.labels import ORIGIN_WITHIN_MM, match

_FILE = "corrections.json"

Row = dict[str, Any]


class Correction(BaseModel):
    fingerprint: str
    """It holds for as long as the scan has this one."""
    teeth: dict[str, Row] = {}
    """By the tooth's label in its file."""
    sites: list[Row] = []
    replaced: list[list[float]] | None = []
    """The model's sites near these points give way. None once all of the scan's sites are reviewed."""


class Corrections:
    """Call `apply` on each part of the journal's current records, and then `save`."""

    def __init__(self, results: Results, given: Labels | None) -> None:
        self._url, self._given = results.path(_FILE), given or Labels()
        try:
            stored = storage.read_json(self._url) if storage.is_file(self._url) else {}
            self._by_scan = {scan: Correction(**each) for scan, each in stored.items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{self._url} is damaged: {error}") from None
        self._waiting = self._given.scans | self._given.some_sites.keys()
        self._seen: set[str] = set()
        self.notes: dict[str, list[str]] = defaultdict(list, self._given.left_out)
        self.notes.pop(PARTLY_REVIEWED, None)

    def apply(self, records: pa.Table) -> pa.Table:
        if not self._by_scan and not self._waiting:
            return records
        names = map(clean_path, records["scan"].to_pylist())
        touched = pa.array([name in self._by_scan or name in self._waiting for name in names], pa.bool_())
        corrected = [self._corrected(record) for record in records.filter(touched).to_pylist()]
        return pa.concat_tables(
            [records.filter(pc.invert(touched)), pa.Table.from_pylist(corrected, records.schema)]
        )

    def save(self, *, prune: bool) -> None:
        """A lapsed correction is kept, since its scan may be restored. `prune` erases those of scans that are gone."""
        if self._waiting:
            self.notes["corrected scan(s) are not in the results"] = sorted(self._waiting)
        kept = {
            scan: each.model_dump() for scan, each in self._by_scan.items() if scan in self._seen or not prune
        }
        if self._by_scan:
            storage.write_json(self._url, kept)

    def _corrected(self, record: Row) -> Row:
        name = clean_path(record["scan"])
        self._seen.add(name)
        if name in self._waiting:
            self._waiting.remove(name)
            self._take(name, record)
        correction = self._by_scan.get(name)
        if correction and correction.fingerprint != record["fingerprint"]:
            self.notes["correction(s) have lapsed, since the scan changed"].append(record["scan"])
        elif correction and record["kind"] == "cbct":
            record |= _with_sites(record, correction)
        elif correction:
            record["teeth"] = [
                tooth | correction.teeth.get(tooth["label"] or "", {}) for tooth in record["teeth"]
            ]
        return record

    def _take(self, name: str, record: Row) -> None:
        given, is_cbct = self._given, record["kind"] == "cbct"
        if record["status"] != "done" or (name in given.teeth) == is_cbct:
            self.notes["corrected scan(s) have no answer of that kind to correct"].append(record["scan"])
        elif given.is_stale(name, record["fingerprint"]):
            self.notes["scan(s) changed after their corrections were exported, which are not used"].append(
                name
            )
        else:
            before = self._by_scan.get(name)
            lapsed = before is None or before.fingerprint != record["fingerprint"]
            correction = Correction(fingerprint=record["fingerprint"]) if lapsed or not before else before
            (self._take_sites if is_cbct else self._take_teeth)(name, record, correction)
            self._by_scan[name] = correction

    def _take_teeth(self, name: str, record: Row, correction: Correction) -> None:
        labels, teeth = self._given.teeth[name], record["teeth"]
        numbers = [(tooth["fdi"], tooth["label"] and int(tooth["label"])) for tooth in teeth]
        for label, index in zip(labels, match(labels, numbers), strict=True):
            rotation, origin = Rotation.from_matrix(label.tooth_to_scan[:3, :3]), label.tooth_to_scan[:3, 3]
            if index is None:
                self.notes["corrected teeth are not in their scan"].append(f"{name}, {label}")
            elif np.linalg.norm(origin - _point(teeth[index])) > 2 * ORIGIN_WITHIN_MM:
                self.notes["corrected teeth lie far from their crown, and are not used"].append(
                    f"{name}, {label}"
                )
            else:
                pose = np.r_[rotation.as_quat(canonical=True, scalar_first=True), origin]
                correction.teeth[teeth[index]["label"] or ""] = (
                    named("qw qx qy qz x y z", pose)
                    | {"expected_error_deg": None, "flags": [], "reviewed": True}
                    | ({"fdi": label.fdi} if label.fdi else {})
                )

    def _take_sites(self, name: str, record: Row, correction: Correction) -> None:
        some = self._given.some_sites.get(name) or SomeSites(self._given.implants[name], [])
        crown = record["crown_slices"]
        normal = np.array([crown[0][name] for name in ("nx", "ny", "nz")])
        planes = CrownPlanes.from_table(np.array(list(map(_point, crown))), normal, crown[0]["bite"])
        if any(np.linalg.norm(axis.point - planes.points.mean(0)) > SITE_WITHIN_MM for axis in some.axes):
            self.notes["corrected scan(s) have a site far from the arch, and are not used"].append(name)
            return
        sites = [_site(axis, planes) for axis in some.axes]
        if name in self._given.implants:
            correction.sites, correction.replaced = sites, None
        else:
            places = [*some.replaced, *(axis.point.tolist() for axis in some.axes)]
            correction.sites = [site for site in correction.sites if not _is_near(site, places)] + sites
            correction.replaced = None if correction.replaced is None else correction.replaced + places


def _site(axis: Axis, planes: CrownPlanes) -> Row:
    jaw, direction = planes.jaw_at(axis.point), axis.direction
    if jaw and direction is not None and direction[2] * ROOTWARD[jaw] < 0:
        direction = -direction
    return {
        "site": int(axis.site) if axis.site.isdecimal() and len(axis.site) < 9 else None,
        **named("x y z", axis.point),
        **named("dx dy dz", direction),
        "jaw": jaw,
        "score": 1.0,
        "flags": [],
        "reviewed": True,
    }


def _with_sites(record: Row, correction: Correction) -> Row:
    replaced = correction.replaced
    sites = [site for site in record["implants"] if replaced is not None and not _is_near(site, replaced)]
    taken = {site["site"] for site in sites}
    slices = [row for row in record["slices"] if row["site"] in taken]
    grid = Grid(np.reshape(record["grid"]["to_patient"], (4, 4)), record["grid"]["shape"])
    spare = max([0, *taken, *(site["site"] or 0 for site in correction.sites)])
    for site in correction.sites:
        if site["site"] is None or site["site"] in taken:
            site = site | {"site": (spare := spare + 1)}
        taken.add(site["site"])
        sites.append(site)
        direction = None if site["dx"] is None else np.array([site[name] for name in ("dx", "dy", "dz")])
        slices += grid.slice_rows(site, _point(site), direction, ())
    return {"implants": sorted(sites, key=lambda site: site["site"]), "slices": slices}


def _is_near(site: Row, places: list[list[float]]) -> bool:
    return any(np.linalg.norm(_point(site) - place) < FOUND_WITHIN_MM for place in places)


def _point(row: Row) -> np.ndarray:
    return np.array([row[name] for name in "xyz"])
