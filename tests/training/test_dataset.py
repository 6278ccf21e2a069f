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
