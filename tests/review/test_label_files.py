from raydent.review.decisions.importing import read_import
from raydent.review.label_files import NOT_AVAILABLE, SCAN_NOT_AVAILABLE
from raydent.review.labels import read_labels


def test_a_row_with_a_value_not_available_is_left_out_and_named(tmp_path):
    (tmp_path / "teeth.csv").write_text(
        "scan,fdi,qw,qx,qy,qz,x,y,z,note\na,11,1,0,0,0,1,2,3,n/a\na,12" + ",n/a" * 7
    )
    (tmp_path / "implants.csv").write_text("scan,site,x,y,z\nb,1,1,2,3\nb,2,4,N/A,6\nc,1,1,2,3")
    left_out = {NOT_AVAILABLE: ["b, line 3", "a, line 3"], SCAN_NOT_AVAILABLE: ["b, line 2"]}

    labels = read_labels(str(tmp_path))
    assert [tooth.fdi for tooth in labels.by_stage["poses"]["a"]] == [11]
    assert list(labels.by_stage["implants"]) == ["c"]
    assert labels.left_out == left_out

    corrections = read_import(str(tmp_path))
    assert [edits.table.places for _, edits in corrections.edits] == [["line 4"], ["line 2"]]
    assert corrections.notes == left_out
