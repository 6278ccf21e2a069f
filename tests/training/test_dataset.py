import pyarrow as pa
import pytest

from raydent import UsageError
from raydent.archive import storage
from raydent.training import dataset
from raydent.training.dataset import Shard


def shards(patients, each=2):
    return [
        Shard(f"s/{case}-{index}", "teeth", f"p{case}", 5, 1, f"{case}-{index}")
        for case in range(patients)
        for index in range(each)
    ]


def splits(patients):
    return {
        (shard.case, shard.split)
        for shard in dataset.assign_splits(shards(patients), validation_share=0.15, test_share=0.1)
    }


def test_splits_are_by_patient_and_survive_added_data():
    assert len(splits(1000)) == 1000
    assert splits(200) < splits(1000)
    assert sum(split == "validation" for _, split in splits(1000)) == pytest.approx(150, abs=30)


@pytest.mark.parametrize("patients", range(2, 9))
def test_a_few_patients_still_fill_training_and_validation(patients):
    assert {"train", "validation"} <= {split for _, split in splits(patients)}


def test_one_patient_cannot_be_split():
    with pytest.raises(UsageError, match="one patient"):
        splits(1)


def test_folds_validate_each_patient_once_and_never_touch_the_test_set(tmp_path):
    assigned = dataset.assign_splits(shards(60), validation_share=0.15, test_share=0.2)
    dataset.write_index(str(tmp_path), "s", assigned)
    folds = dataset.open_splits([str(tmp_path)], "teeth", folds=5)
    usable = sorted(shard.digest for shard in assigned if shard.split != "test")
    assert sorted(shard.digest for fold in folds for shard in fold.validation) == usable
    for fold in folds:
        assert sorted(shard.digest for shard in fold.train + fold.validation) == usable
        assert {shard.case for shard in fold.train}.isdisjoint(shard.case for shard in fold.validation)


def test_each_epoch_holds_every_row_once_in_a_new_order(tmp_path):
    stored = [shard._replace(path=str(tmp_path / shard.path)) for shard in shards(4)]
    for index, shard in enumerate(stored):
        storage.write_parquet(shard.path, pa.table({"id": range(5 * index, 5 * index + 5)}))
    first, second = (
        [
            id
            for group in range(3)
            for id in dataset.shuffled_group(stored, group, of=3, seed=[0, epoch])["id"].to_pylist()
        ]
        for epoch in range(2)
    )
    assert first != second
    assert sorted(first) == sorted(second) == list(range(40))


def with_scans(case, *fingerprints, split="train"):
    return Shard(f"s/{case}", "teeth", case, 5, 1, case, split, fingerprints)


def chains_of_copies():
    """Forty times: `a` shares a scan with `b`, and `b` shares another with `c`."""
    return [
        with_scans(f"{name}{chain}", *(f"{scan}{chain}" for scan in scans))
        for chain in range(40)
        for name, scans in {"a": "x", "c": "y", "b": "xy"}.items()
    ]


def scans_in(shards):
    return {fingerprint for shard in shards for fingerprint in shard.fingerprints}


def test_cases_that_share_a_scan_go_into_one_split():
    assigned = dataset.assign_splits(chains_of_copies(), validation_share=0.3, test_share=0.3)
    assert len({shard.split for shard in assigned}) == 3
    assert len({(shard.case[1:], shard.split) for shard in assigned}) == 40


def test_one_scan_under_two_names_cannot_be_split():
    with pytest.raises(UsageError, match="identical scans"):
        dataset.assign_splits(
            [with_scans("a", "x"), with_scans("b", "x")], validation_share=0.2, test_share=0
        )


def test_no_fold_validates_on_a_scan_that_it_trains_on(tmp_path):
    dataset.write_index(str(tmp_path), "s", chains_of_copies())
    for fold in dataset.open_splits([str(tmp_path)], "teeth", folds=4):
        assert scans_in(fold.validation) and scans_in(fold.train).isdisjoint(scans_in(fold.validation))


def test_a_scan_that_one_dataset_holds_out_is_not_trained_on_through_another(tmp_path):
    urls = [str(tmp_path / name) for name in ("first", "second")]
    dataset.write_index(
        urls[0], "s", [with_scans("v", "x", split="validation"), with_scans("t", "y", split="test")]
    )
    dataset.write_index(urls[1], "s", [with_scans("a", "x"), with_scans("b", "y"), with_scans("c", "z")])
    [split] = dataset.open_splits(urls, "teeth", folds=None)
    assert [shard.case for shard in split.train] == ["c"]
    assert [shard.case for shard in split.validation] == ["v", "a"]


def test_another_programs_dataset_is_refused(tmp_path):
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "CT"}}')
    with pytest.raises(UsageError, match="not a raydent dataset"):
        dataset.read_index(str(tmp_path))
