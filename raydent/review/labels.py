"""The LABELS argument: a table, a folder of them, or the masks beside the volumes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from raydent.archive import storage
from raydent.archive.tables import Table, read_table
from raydent.errors import UsageError
from raydent.implants.labels import read_implant_labels
from raydent.implants.volume import Axis
from raydent.teeth.labels import Direction, ToothLabel, holds_poses, read_pose_labels

MASKS = "masks"
_IN_A_FOLDER = [f"{name}.{suffix}" for name in ("teeth", "implants") for suffix in ("csv", "parquet")]


@dataclass
class Labels:
    """By scan, as `clean_path` spells it."""

    teeth: dict[str, list[ToothLabel]] = field(default_factory=dict)
    implants: dict[str, list[Axis]] = field(default_factory=dict)
    cases: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    from_masks: bool = False

    @property
    def scans(self) -> set[str]:
        return self.teeth.keys() | self.implants.keys()

    def of(self, scans: Iterable[str]) -> "Labels":
        part = Labels(from_masks=self.from_masks)
        for scan in scans:
            for name in ("teeth", "implants", "cases"):
                if scan in getattr(self, name):
                    getattr(part, name)[scan] = getattr(self, name)[scan]
        return part


def read_labels(url: str, *, direction: Direction = "tooth-to-scan", axes: str = "x,y,z") -> Labels:
    if url == MASKS:
        return Labels(from_masks=True)
    labels = Labels()
    for table in map(read_table, _tables(storage.absolute(url))):
        if holds_poses(table):
            poses = read_pose_labels(table, direction=direction, axes=axes)
            labels.teeth, labels.left_out = dict(poses.by_scan), dict(poses.left_out)
        elif table.has("site"):
            labels.implants = read_implant_labels(table)
        else:
            raise UsageError(
                f"{table.name} holds neither tooth poses (columns qw qx qy qz x y z, or m00 to m23) "
                f"nor implant sites (site x y z); it has {', '.join(table.columns)}"
            )
        _add_cases(table, labels.cases)
    if not labels.scans:
        causes = "".join(f"; {len(rows)} {cause}" for cause, rows in labels.left_out.items())
        raise UsageError(f"{url} holds no label that can be used{causes}")
    return labels


def _tables(url: str) -> list[str]:
    if not storage.exists(url):
        raise UsageError(f"The labels {url} do not exist")
    if storage.is_file(url):
        return [url]
    names = [name for name in storage.names_in(url) if name in _IN_A_FOLDER]
    if not names or len({name.partition(".")[0] for name in names}) < len(names):
        raise UsageError(
            f"A folder of labels holds one table named teeth or implants, or one of each; {url} has {names}"
        )
    return [storage.join(url, name) for name in names]


def _add_cases(table: Table, cases: dict[str, str]) -> None:
    for row, (scan, case) in enumerate(zip(table.paths("scan"), table.texts("case"), strict=True)):
        if case and cases.setdefault(scan, case) != case:
            raise table.error(row, f"{scan} has the case {case!r} here, and {cases[scan]!r} before")
