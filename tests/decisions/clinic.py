"""A small archive with its results, and the steps of a review, for tests to take in any order."""

import shutil
from pathlib import Path

import raydent
from raydent.results.folder import Results
from tests.review.exports import read_csv, write_csv

UPPER, LOWER, HEAD = "p1/upper.ply", "p2/lower.ply", "p3/cbct.nii.gz"
POSE = ("qw", "qx", "qy", "qz", "x", "y", "z")
AXIS = ("x", "y", "z", "dx", "dy", "dz")
RELEASED = Path(__file__).parent.parent / "released/format-1"


class Export:
    """A CSV export. Its rows are saved when it is imported."""

    def __init__(self, folder):
        self.folder = folder
        self.tables = {name: read_csv(folder / f"{name}.csv") for name in ("teeth", "implants")}

    def tooth(self, label, scan=UPPER):
        return next(row for row in self.tables["teeth"] if (row["scan"], row["label"]) == (scan, str(label)))

    def site(self, number):
        return next(row for row in self.tables["implants"] if row["site"] == str(number))

    def add_site(self, point):
        blank = dict.fromkeys(self.tables["implants"][0], "")
        self.tables["implants"].append(blank | {"scan": self.tables["implants"][0]["scan"], "site": "new"})
        self.tables["implants"][-1] |= dict(zip("xyz", point, strict=True))

    def saved(self):
        for name, rows in self.tables.items():
            if rows:
                write_csv(self.folder / f"{name}.csv", rows)
        return self.folder


def move(row, mm=1.0):
    row["x"] = float(row["x"]) + mm
    return row["x"]


def clear(row):
    row |= {name: "" for name in (*POSE, *AXIS) if name in row}


class Clinic:
    def __init__(self, folder):
        self.folder, self.archive, self.results = folder, folder / "archive", folder / "results"
        self._exports = 0

    @classmethod
    def annotated(cls, folder):
        shutil.copytree(RELEASED / "archive", folder / "archive")
        clinic = cls(folder)
        clinic.annotate()
        return clinic

    def annotate(self, **options):
        return raydent.annotate(self.archive, self.results, **options)

    def export(self, **options):
        self._exports += 1
        raydent.export(self.results, folder := self.folder / f"export{self._exports}", **options)
        return folder if "format" in options else Export(folder)

    def take(self, export, **options):
        return self.annotate(corrections=export.saved(), **options)

    def rows(self, table, scan=None):
        return Results(str(self.results)).table(table, scans=scan and [scan]).to_pylist()

    def tooth(self, label, scan=UPPER):
        return next((row for row in self.rows("teeth", scan) if row["label"] == str(label)), None)

    def reviewed(self, table="teeth"):
        return [row for row in self.rows(table) if row["reviewed"]]

    def change(self, scan):
        """Change a mesh's content but not its shape, or change it back."""
        content = (self.archive / scan).read_bytes()
        note = b"\ncomment changed"
        changed = (
            content.replace(note, b"")
            if note in content
            else content.replace(b"\nelement", note + b"\nelement", 1)
        )
        (self.archive / scan).write_bytes(changed)


def noted(summary, words):
    return [name for cause, names in summary.notes.items() if words in cause for name in names]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
