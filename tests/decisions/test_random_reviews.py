"""Random sequences of all that can happen to a review, against a plain model of the rules."""

import math
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from raydent import UsageError
from raydent.archive import storage
from tests.decisions.clinic import AXIS, POSE, RELEASED, clear

STEPS = 45
LABELS = ("11", "12", "17", "31")
NEW_SITE = (-20.0, 5.0, -38.0)
REJECTED, UNDECIDED = "rejected", "undecided"


class Rules:
    """For each content, item and aspect, the decision from the newest export stands."""

    def __init__(self):
        self.decided = defaultdict(dict)

    def log(self, export_number, edits):
        for key, outcome in edits.items():
            self.decided[key][export_number] = outcome

    def standing(self, key):
        outcomes = self.decided[key]
        return outcomes[max(outcomes)] if outcomes else UNDECIDED


class Killed(BaseException):
    pass


class Review:
    def __init__(self, clinic, seed, monkeypatch):
        self.clinic, self.random, self.monkeypatch = clinic, random.Random(seed), monkeypatch
        self.rules, self.exports, self.names = (
            Rules(),
            [],
            {"upper.ply": "p1", "lower.ply": "p2", "cbct.nii.gz": "p3"},
        )
        self.sites = [tuple(row[name] for name in "xyz") for row in clinic.rows("implants")] + [NEW_SITE]
        self.model = "starter"

    def site_at(self, point):
        return min(range(len(self.sites)), key=lambda index: math.dist(self.sites[index], point))

    def export_and_edit(self):
        export, edits, named = self.clinic.export(), {}, {}
        rows = [(row["label"], row) for row in export.tables["teeth"] if row["label"] in LABELS]
        for row in export.tables["implants"]:
            if "nan" not in (place := row["proposed"].split()[1:4]):
                rows.append((self.site_at(tuple(map(float, place))), row))
        head = export.tables["implants"][0]
        has_new_site = any(item == len(self.sites) - 1 for item, _ in rows)
        self.random.shuffle(rows)
        for item, row in rows[:4]:
            if named.setdefault((row["fingerprint"], item), row) is row:
                edits |= self.edit(row, item)
        if self.random.random() < 0.4:
            for row in (*export.tables["teeth"], *export.tables["implants"]):
                row |= {name: round(float(row[name]), 2) for name in (*POSE, *AXIS) if row.get(name)}
        if not has_new_site and self.random.random() < 0.3:
            export.add_site(NEW_SITE)
            edits[head["fingerprint"], len(self.sites) - 1, "place"] = NEW_SITE[0]
            named[head["fingerprint"], len(self.sites) - 1] = head
        if edits:
            self.exports.append((export, edits, named))

    def edit(self, row, item):
        """Do one thing to a row, and return what that decides."""
        place, number = (row["fingerprint"], item, "place"), (row["fingerprint"], item, "number")
        choices = ["take back"] if row["reviewed"] == "true" else ["accept"]
        if row["x"]:
            choices += ["move", "reject", *["renumber"] * (item == "17")]
        choice = self.random.choice(choices)
        if choice == "take back":
            row["reviewed"] = "no"
            return {place: UNDECIDED} | ({number: UNDECIDED} if item == "17" else {})
        if choice == "accept":
            row["reviewed"] = "yes"
            return {place: float(row["x"])}
        if choice == "reject":
            clear(row)
            return {place: REJECTED}
        if choice == "renumber":
            row["fdi"] = {"17": "18", "18": "17"}[row["fdi"]]
            return {number: int(row["fdi"])}
        around = self.sites[item][0] if isinstance(item, int) else float(row["x"])
        while abs((x := round(around + self.random.uniform(-1, 1), 2)) - float(row["x"])) < 0.1:
            pass
        row["x"] = x
        return {place: x}

    def import_one(self):
        if not self.exports:
            return
        number = self.random.randrange(len(self.exports))
        export, edits, named = self.exports[number]
        self.run(corrections=export.saved())
        scans = self.clinic.rows("scans")
        known = {row["fingerprint"] for row in scans} | {row["scan"] for row in scans}
        # Nobody can recognise a scan that was renamed, pruned and then changed. Its rows are named, and not logged.
        logged = {key: outcome for key, outcome in edits.items() if known & {key[0], named[key[:2]]["scan"]}}
        self.rules.log(number, logged)

    def rename(self):
        file, new = self.random.choice(list(self.names)), f"p{self.random.randrange(10, 10**6)}"
        (self.clinic.archive / self.names[file]).rename(self.clinic.archive / new)
        self.names[file] = new
        self.run()

    def change_or_restore(self):
        self.clinic.change(f"{self.names['upper.ply']}/upper.ply")
        self.run()

    def redo(self):
        self.model = RELEASED / "model" if self.model == "starter" else "starter"
        self.run(pose_model=self.model, redo=True)

    def prune(self):
        with suppress(UsageError):
            self.run(prune=True)

    def run(self, **options):
        """Annotate. Half of the time, the run is first killed at one of its writes, and then given again."""
        if self.random.random() < 0.5:
            with self.monkeypatch.context() as patch, suppress(Killed):
                self.kill_after(self.random.randrange(18), patch)
                self.clinic.annotate(**options)
        self.clinic.annotate(**options)

    @staticmethod
    def kill_after(count, patch):
        writes = iter(range(count))

        def mortal(function):
            def wrapped(url):
                # A dead process's lock clears by itself, which this one's cannot.
                if "/lock/" not in url and next(writes, None) is None:
                    raise Killed
                return function(url)

            return wrapped

        for name in ("replacing", "remove"):
            patch.setattr(storage, name, mortal(getattr(storage, name)))

    def check(self):
        for scan in self.clinic.rows("scans"):
            if scan["kind"] == "cbct":
                rows = self.clinic.rows("implants", scan["scan"])
                found = {self.site_at([row[name] for name in "xyz"]): row for row in rows}
                assert len(found) == len(rows)
                items = range(len(self.sites))
            else:
                found = {row["label"]: row for row in self.clinic.rows("teeth", scan["scan"])}
                quadrants = "12" if "upper" in scan["scan"] else "34"
                items = [quadrant + position for quadrant in quadrants for position in "1234567"]
            for item in items:
                self.check_item(scan["fingerprint"], item, found.get(item))

    def check_item(self, content, item, row):
        place, number = (self.rules.standing((content, item, aspect)) for aspect in ("place", "number"))
        if place == REJECTED or (place == UNDECIDED and item == len(self.sites) - 1):
            assert row is None, item
        elif place == UNDECIDED:
            assert not row["reviewed"], item
        else:
            assert (row["reviewed"], row["x"]) == (True, pytest.approx(place, abs=0.006)), item
        if row and number != UNDECIDED:
            assert row["fdi"] == number
        elif row and isinstance(item, str):
            assert row["fdi"] == int(item)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_no_decision_is_lost_or_invented(clinic, monkeypatch, seed):
    review = Review(clinic, seed, monkeypatch)
    steps = [review.export_and_edit, review.import_one] * 4
    steps += [review.rename, review.change_or_restore, review.redo, review.prune]
    for _ in range(STEPS):
        review.random.choice(steps)()
        review.check()
    assert sum(map(len, review.rules.decided.values())) > 10
