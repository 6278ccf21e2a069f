import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydent.archive.tables import read_table
from raydent.errors import UsageError
from raydent.implants.review.labels import read_implant_labels
from raydent.implants.stage import IMPLANTS, SLICES

HEADER = "scan,site,x,y,z,dx,dy,dz"


@pytest.fixture
def labels_of(tmp_path):
    def write_and_read(*lines):
        (tmp_path / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_implant_labels(read_table(str(tmp_path / "labels.csv")))

    return write_and_read


def published(tmp_path, rows, schema):
    pq.write_table(pa.Table.from_pylist(rows, schema), tmp_path / "table.parquet")
    return read_implant_labels(read_table(str(tmp_path / "table.parquet")))


def assert_line(axis, point, direction):
    np.testing.assert_allclose(np.linalg.norm(axis.direction), 1)
    np.testing.assert_allclose(np.cross(axis.direction, direction), 0, atol=1e-9)
    np.testing.assert_allclose(np.cross(axis.point - point, direction), 0, atol=1e-9)


def test_each_way_to_label_a_scan(labels_of):
    labels = labels_of(HEADER, "a,36,1,2,3,0,3,-4", "b,1,0,0,0", "a,46,5,5,5", "b,1,1,2,8", "b,1,2,4,16", "c")
    assert {scan: [axis.site for axis in axes] for scan, axes in labels.items()} == {
        "a": ["36", "46"],
        "b": ["1"],
        "c": [],
    }
    np.testing.assert_allclose(labels["a"][0].direction, (0, 0.6, -0.8))
    assert (labels["a"][1].point.tolist(), labels["a"][1].direction) == ([5, 5, 5], None)
    assert_line(labels["b"][0], (0, 0, 0), (1, 2, 8))


def test_points_almost_in_one_place_give_no_direction(labels_of):
    (axis,) = labels_of(HEADER, "a,1,0,0,0", "a,1,0.2,0,0.2")["a"]
    assert axis.direction is None


def test_a_table_saved_from_a_spreadsheet(labels_of):
    labels = labels_of("\ufeffScan;Site;X;Y;Z;Note", ";;;;;", "p1\\cbct;1;1,5;-2,25;3;seen twice")
    assert labels["p1/cbct"][0].point.tolist() == [1.5, -2.25, 3]


def test_the_published_implants_are_labels(tmp_path):
    site = {"scan": "a", "site": 1, "x": 1.0, "y": 2.0, "z": 3.0, "flags": ["missing_slices"]}
    rows = [{**site, "dx": 0.6, "dy": 0.0, "dz": 0.8, "jaw": "upper"}, {**site, "scan": "slice"}]
    labels = published(tmp_path, rows, IMPLANTS)
    assert_line(labels["a"][0], (1, 2, 3), (0.6, 0, 0.8))
    assert labels["slice"][0].direction is None


def test_the_published_slices_are_labels(tmp_path):
    rows = [{"scan": "a", "site": 1, "slice": z, "x": 7 + z / 4, "y": 2.0, "z": float(z)} for z in range(9)]
    assert_line(published(tmp_path, rows, SLICES)["a"][0], (7, 2, 0), (1, 0, 4))
    assert published(tmp_path, [], SLICES) == {}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a,1,1,2,3", "a,1,1,2,3"], "line 3: repeats line 2$"),
        (["a", "b", "a"], "line 4: repeats line 2$"),
        (["a,1,1,2,3,0,0,1", "a,1,1,2,9,0,0,1"], "line 3: site 1 is also on line 2"),
        (["a,1,1,2,3", "a"], "line 3: says that a has no site"),
        (["a,1,1,2", "a,2", "a,3,,,1"], r"line 2: a site needs x, y and z \(2 more lines"),
        (["a,,1,2,3"], "line 2: a point needs a site"),
        (["a,1,1,2,3,0,1"], "line 2: give all of dx, dy and dz"),
        (["a,1,1,2,3,0,0,0"], "line 2: dx, dy and dz are all zero"),
        ([",1,1,2,3"], "line 2: scan is empty"),
        (["a,1,1,2,left"], "line 2: z must be a number"),
    ],
)
def test_a_fault_is_named_with_its_line(labels_of, lines, message):
    with pytest.raises(UsageError, match=message):
        labels_of(HEADER, *lines)


def test_a_missing_column(labels_of):
    with pytest.raises(UsageError, match=r"lacks the column.* site"):
        labels_of("scan,x,y,z", "a,1,2,3")


@pytest.mark.skipif("RAYDENT_TEST_DATA" not in os.environ, reason="needs real scans")
def test_the_labels_of_the_real_scans():
    labels = read_implant_labels(read_table(f"{os.environ['RAYDENT_TEST_DATA']}/cbct-sites.csv"))
    assert (len(labels), sum(map(len, labels.values())), labels["slices/p1_lower"]) == (15, 6, [])
    (axis,) = labels["volume"]
    assert np.linalg.norm(np.cross(axis.point - (81.4, 40.0, -22.0), axis.direction)) < 0.3
    assert np.linalg.norm(np.cross(axis.point - (83.6, 42.6, -32.8), axis.direction)) < 0.5
