import pyarrow as pa
import pytest

from raydent import RaydentError
from raydent.results import journal, schemas
from raydent.results.folder import Results
from raydent.results.journal import Journal
from raydent.results.publish import publish


def record(source, *xs, scan=None, reason=None):
    status = "failed" if reason else "done"
    return {
        "source": source,
        "key": "k",
        "scan": scan or source,
        "status": status,
        "reason": reason,
        "teeth": [{"x": x} for x in xs],
    }


def undecided(records):
    return [(records, schemas.DECISIONS.empty_table())]


def published(results, run_number, check_lock=lambda: None):
    current = Journal(results)
    publish(
        results, current, current.entries(), run_number=run_number, check_lock=check_lock, finish=undecided
    )
    return [(row["scan"], row["x"]) for row in results.table("teeth").to_pylist()]


@pytest.fixture
def results(tmp_path):
    return Results(str(tmp_path))


def test_one_current_answer_a_source_and_a_compact_journal(results):
    journal.append(
        results, 1, [record("a", 1, 2), record("ct", 3, scan="ct#1"), record("ct", 4, scan="ct#2")]
    )
    for _ in range(2):  # a batch that Ray ran twice
        journal.append(results, 2, [record("b", 5), record("ct", 6)])
    assert published(results, 2) == published(results, 3) == [("a", 1), ("a", 2), ("b", 5), ("ct", 6)]
    assert len(Journal(results).files) == 1


def test_a_bad_file_replaces_an_answer_but_bad_storage_does_not(results):
    journal.append(results, 1, [record("a", 1), record("b", 2)])
    journal.append(
        results,
        2,
        [
            record("a", reason="unavailable"),
            record("b", reason="unreadable"),
            record("c", reason="unavailable"),
        ],
    )
    assert published(results, 2) == [("a", 1)]
    assert results.table("scans")["reason"].to_pylist() == [None, "unreadable", "unavailable"]


def test_empty_tables_keep_their_schemas(results):
    assert published(results, 1) == []
    assert {name: results.table(name).schema.names for name in schemas.tables()} == {
        name: schema.names for name, schema in schemas.tables().items()
    }


def test_a_run_that_loses_its_lock_while_publishing_changes_no_table(results, tmp_path):
    journal.append(results, 1, [record("a", 1)])
    published(results, 1)
    journal.append(results, 2, [record("a", 2)])
    holds = iter([True, False])

    def check_lock():
        if not next(holds):
            raise RaydentError("lost")

    with pytest.raises(RaydentError, match="lost"):
        published(results, 2, check_lock)
    assert results.table("teeth")["x"].to_pylist() == [1]
    assert not list(tmp_path.glob(".*"))


def test_parts_of_any_size_give_the_same_rows(results, monkeypatch):
    monkeypatch.setattr("raydent.results.journal.PART_BYTES", 1)
    for index in range(7):
        journal.append(results, 1, [record(f"s{index}", index), record(f"s{index + 1}", index + 1)])
    assert (
        sorted(published(results, 1))
        == sorted(published(results, 2))
        == [(f"s{index}", index) for index in range(8)]
    )


def test_a_column_that_is_added_later_is_null_and_an_unknown_one_is_kept(results):
    older = pa.Table.from_pylist([record("a", 1) | {"form": "", "of_a_removed_stage": 7}])
    journal.append(results, 1, older)
    journal.append(results, 2, [record("b", 2)])
    assert published(results, 2) == [("a", 1), ("b", 2)]
    assert results.table("teeth")["expected_error_deg"].to_pylist() == [None, None]
    assert next(Journal(results).read())["of_a_removed_stage"].to_pylist() == [7, None]
