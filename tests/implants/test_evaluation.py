import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.transform import Rotation

from raydent.implants.review.metrics import evaluate_implants
from raydent.implants.volume import Axis
from raydent.results import schemas
from tests.implants.coco import coco_curves

# A slice's number is its height in millimetres.
BANDS = {"lower": (10, 11, 12, 13), "upper": (20, 21, 22, 23)}
UP = np.array([0.0, 0.0, 1.0])
LOWER = Axis("36", np.array([30.0, 40.0, 2.0]), UP)
LEVEL = Rotation.identity()


class Results:
    """Published tables, built in the frame of the slices and then turned."""

    def __init__(self, turn=LEVEL):
        self.turn = turn
        self.rows = {name: [] for name in ("scans", "implants", "slices", "crown_slices")}
        self.regions = {}

    def vector(self, names, values):
        return dict(zip(names.split(), self.turn.apply(np.array(values, float)), strict=True))

    def scan(self, scan, bands=BANDS, status="done", up=UP):
        self.rows["scans"].append({"scan": scan, "kind": "cbct", "status": status})
        bite = self.vector("x y z", (-5, 9, 16.5)) | self.vector("nx ny nz", up)
        bite |= {f"{jaw}_mm": {"upper": 1, "lower": -1}.get(jaw) for jaw in bands}
        for jaw, heights in bands.items():
            for z in heights:
                plane = self.vector("x y z", (-5, 9, z)) | self.vector("nx ny nz", -UP)
                regions = self.regions[scan, z] = []
                self.rows["crown_slices"].append(
                    {"scan": scan, "slice": z, "jaw": jaw, "bite": jaw and bite, "regions": regions} | plane
                )

    def point(self, scan, x, y, z, score=0.9, source="predicted"):
        row = {"scan": scan, "slice": z, "score": score, "source": source}
        self.rows["slices"].append(row | self.vector("x y z", (x, y, z)))

    def region(self, scan, x, y, z, width, height, score):
        box = {"width_mm": width, "height_mm": height, "score": score}
        self.regions[scan, z].append(box | self.vector("x y z", (x, y, z)))

    def site(self, scan, point, direction=-UP, jaw="lower", score=0.9):
        axis = {} if direction is None else self.vector("dx dy dz", direction)
        self.rows["implants"].append(
            {"scan": scan, "jaw": jaw, "score": score} | self.vector("x y z", point) | axis
        )

    def tables(self):
        schema_of = schemas.tables()
        return {name: pa.Table.from_pylist(rows, schema_of[name]) for name, rows in self.rows.items()}

    def against(self, labels):
        figures = evaluate_implants(self.tables(), labels)
        assert json.loads(json.dumps(figures, allow_nan=False)) == figures
        return figures


def assert_figures(figures, **expected):
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "turn", [LEVEL, Rotation.from_euler("x", 20, degrees=True)], ids=["level", "oblique"]
)
def test_a_case_worked_by_hand(turn, sign):
    results = Results(turn)
    results.scan("a")
    # The label crosses slice z at (30 + 0.75 (z - 2), 40). Slice 13 is missed.
    label = Axis("36", turn.apply(LOWER.point), turn.apply([0.6 * sign, 0, 0.8 * sign]))
    for z, miss_mm, score in [(10, 0.2, 0.9), (11, 0.9, 0.8), (12, 2.5, 0.7)]:
        results.point("a", 30 + 0.75 * (z - 2), 40 + miss_mm, z, score)
    results.point("a", 43.5, 40, 20, score=0.1)
    results.point("a", 32.25, 40, 5, source="projected")
    results.site("a", (37.5, 40.5, 12))
    results.site("a", (43.5, 40, 20), UP, "upper", score=1.0)
    results.scan("none")

    figures = results.against({"a": [label], "none": []})
    assert_figures(figures, scans=2, labelled_points=4, predicted_points=4, ap75=26 / 101, ap50=51 / 101)
    assert_figures(figures, precision=0.25, recall=0.25, f1=0.25, within_1mm=0.5, ird_ap50=None)
    assert_figures(figures, mean_error_mm=1.2, median_error_mm=0.9, mean_site_error_mm=0.5)
    assert_figures(figures, sites_found=1, sites_missed=0, false_sites=1, false_sites_per_scan=0.5)
    assert_figures(
        figures, mean_axis_angle_deg=np.degrees(np.arccos(0.8)), mean_root_error_mm=np.hypot(6, 0.5)
    )


def test_every_ap_equals_pycocotools():
    rng, results, labels = np.random.default_rng(0), Results(), {}
    targets, points, regions = [], [], []
    for number in range(15):
        scan = f"scan{number:02d}"
        results.scan(scan)
        labels[scan] = []
        for jaw, root_z in [("lower", 0), ("lower", 5), ("upper", 30)][: number % 4]:
            start, lean = rng.uniform(0, 12, 2), rng.normal(0, 0.2, 2)
            labels[scan].append(
                Axis("", np.array([*start, root_z]), np.array([*lean, 1]) / np.hypot(np.hypot(*lean), 1))
            )
            for z in BANDS[jaw]:
                image, target = 100 * number + z, start + lean * (z - root_z)
                targets.append((image, *target))
                for _ in range(rng.integers(3)):
                    point, box = rng.normal(target, 0.5), rng.normal((*target, 25, 25), 4)
                    score = rng.random()
                    results.point(scan, *point, z, score)
                    results.region(scan, *box[:2], z, *box[2:], score)
                    points.append((image, *point, 4.2, 4.2, score))
                    regions.append((image, *box, score))

    figures = results.against(labels)
    curves = coco_curves([(*target, 4.2, 4.2) for target in targets], points)
    ird = coco_curves([(*target, 25.6, 25.6) for target in targets], regions)
    assert 0 < figures["ap75"] < figures["ap50"] < 1
    assert_figures(figures, ap75=curves[0.75].mean(), ap50=curves[0.5].mean(), ird_ap50=ird[0.5].mean())
    np.testing.assert_allclose([level["precision75"] for level in figures["pr_curve"]], curves[0.75])


def test_one_label_is_found_once():
    results = Results()
    results.scan("a")
    results.site("a", (30, 41, 12), score=0.5)
    results.site("a", (30, 42, 12), score=0.8)
    far = Axis("46", np.array([80.0, 40.0, 2.0]), UP)
    figures = results.against({"a": [LOWER, far]})
    assert_figures(figures, sites_found=1, sites_missed=1, false_sites=1, mean_site_error_mm=2, within_1mm=0)


def test_a_label_in_a_jaw_that_was_not_found_is_missed():
    results = Results()
    results.scan("a", {"upper": BANDS["upper"]})
    results.site("a", (30, 40, 21), UP, "upper")
    figures = results.against({"a": [LOWER]})
    assert_figures(figures, labelled_points=0, sites_without_slices=1, sites_missed=1, false_sites=1)


def test_in_a_tilted_head_a_labels_slices_are_those_that_meet_its_own_crowns():
    results = Results()
    results.scan("a", up=Rotation.from_euler("x", 12, degrees=True).apply(UP))
    # 40 mm behind the middle the bite is 8.5 mm higher, so a lower molar's crown lies in the "upper" slices.
    for z in BANDS["upper"]:
        results.point("a", 0, 49, z)
    results.site("a", (0, 49, 20))
    figures = results.against({"a": [Axis("37", np.array([0, 49, 20.0]), UP)]})
    assert_figures(figures, sites_found=1, false_sites=0, labelled_points=6, within_1mm=0.5)


def test_a_lone_slice_has_no_jaw_and_no_axis():
    results = Results()
    results.scan("a", {None: (0,)})
    results.point("a", 30.3, 40, 0)
    results.site("a", (30.3, 40, 0), None, None)
    figures = results.against({"a": [Axis("1", np.array([30.0, 40.0, 0.0]), None)]})
    assert_figures(
        figures, ap75=1, sites_found=1, mean_error_mm=0.3, axes_compared=0, mean_axis_angle_deg=None
    )


def test_scans_without_a_result_or_a_label_are_counted():
    results = Results()
    results.scan("full")
    results.scan("broken", {}, "failed")
    results.scan("unlabelled")
    results.site("unlabelled", (0, 0, 12))
    figures = results.against({"full": [], "broken": [LOWER], "absent": [LOWER]})
    assert figures["unanswered_scans"] == ["absent", "broken"]
    assert_figures(figures, scans=1, scans_without_result=2, sites_without_result=2, scans_without_labels=1)
    assert figures["false_sites"] == 0


def test_nothing_to_measure():
    figures = Results().against({})
    assert_figures(figures, scans=0, ap75=None, f1=None, false_sites_per_scan=None, p95_error_mm=None)
    assert figures["pr_curve"] == []
