import pytest

from raydent.archive.manifest import Stated, read_manifest
from raydent.archive.options import ReadOptions
from raydent.archive.tables import read_table
from raydent.errors import UsageError


@pytest.fixture
def saved(tmp_path):
    def save(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        return str(tmp_path / "table.csv")

    return save


@pytest.mark.parametrize("cell", ["n/a", "N/A", "#N/A", "NA", "-", "?", "null"])
def test_a_cell_that_is_not_available_is_found_and_is_never_a_blank(saved, cell):
    table = read_table(saved("scan,x,y,note", f"a,1,{cell},", f"b,-1,2,{cell}", "c,,,"))
    assert table.not_available("x", "y", "absent").tolist() == [True, False, False]
    with pytest.raises(UsageError, match="line 2: y must be a number"):
        table.numbers("y")


@pytest.mark.parametrize(
    "header",
    [
        "scan,case,labels,unit,spacing",
        "Path,Patient,label_file,Units,voxel_size",
        "filename,Patient ID,Label file,unit,Spacing (mm)",
    ],
)
def test_the_other_names_of_a_manifests_columns(saved, header):
    _, rows = read_manifest(saved(header, "a.stl,P1,a.json,cm,0.3"))
    assert rows == [("a.stl", Stated("P1", "a.json", ReadOptions(unit="cm", spacing_mm=(0.3,))))]


def test_a_columns_usual_name_wins_and_unknown_columns_are_passed_over(saved):
    _, rows = read_manifest(saved("patient,scan,case,date,number,scanner,cases", "Ng,a.stl,P1,2020,1,x,2"))
    assert rows == [("a.stl", Stated("P1"))]


@pytest.mark.parametrize("column", ["unti", "lables", "spaceing", "pateint", "numberng", "cases"])
def test_a_misspelt_column_is_refused_by_name(saved, column):
    with pytest.raises(UsageError, match=f"column named '{column}'"):
        read_manifest(saved(f"scan,{column}", "a.stl,x"))


@pytest.mark.parametrize(
    "total", [",Total,", ",TOTAL: 2,2", "Grand total,,2", "Total,2,", ",Total (2 scans),"]
)
def test_a_total_row_is_not_a_scan(saved, total):
    table, rows = read_manifest(saved("case,scan,unit", "Total,total.stl,", total, "P2,./Total,"))
    assert [path for path, _ in rows] == ["total.stl", "Total"]
    assert table.places == ["line 2", "line 4"]


def test_a_table_pasted_from_markdown(saved):
    assert read_table(saved("```csv", "scan", "a.stl", "```", "")).texts("scan") == ["a.stl"]


def test_not_available_in_a_manifest_is_no_patient_and_no_file(saved):
    _, rows = read_manifest(saved("scan,case,labels,unit", "a.stl,n/a,-,N/A", "b.stl,Na,,"))
    assert rows == [("a.stl", Stated()), ("b.stl", Stated("Na"))]
