"""A prepared dataset: Parquet shards of one patient each, and an index that says which split each is in."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydent.archive import patients, storage
from raydent.errors import UsageError
from raydent.training import formats

DESCRIPTION = "dataset.json"
GROUP_BYTES = 128 << 20
"""About how much of an epoch is in memory, and shuffled, at a time."""
_READING_THREADS = 8


class Shard(NamedTuple):
    """One Parquet file of samples, all from one patient."""

    path: str
    samples: str
    """The kind of sample, as a learner's `samples` names it."""
    case: str
    rows: int
    size: int
    """Bytes in memory."""
    digest: str
    """A hash of the file."""
    split: str = "train"
    fingerprints: tuple[str, ...] = ()
    """The content hashes of its scans. Datasets in format 1 have none."""


@dataclass(frozen=True)
class Split:
    """The shards that one model is trained on, and those that it is validated on."""

    train: list[Shard]
    validation: list[Shard]

    @property
    def digest(self) -> str:
        """A hash of the content, so that a dataset may move or be prepared again during a training run."""
        parts = [sorted(shard.digest for shard in shards) for shards in (self.train, self.validation)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def linked_cases(shards: Sequence[Shard]) -> dict[str, str]:
    """Map each case to the first case, by name, that it is linked to by identical scans. Most map to themselves.

    >>> shard = Shard("path", "samples", "b", 1, 1, "digest", fingerprints=("5e1f",))
    >>> linked_cases([shard, shard._replace(case="a"), shard._replace(case="c", fingerprints=())])
    {'a': 'a', 'b': 'a', 'c': 'c'}
    """
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(shard.case for shard in shards)
    first_case_with: dict[str, str] = {}
    for shard in shards:
        for fingerprint in shard.fingerprints:
            groups.merge(shard.case, first_case_with.setdefault(fingerprint, shard.case))
    linked: dict[str, str] = {}
    for cases in groups.subsets():
        linked |= dict.fromkeys(sorted(cases), min(cases))
    return linked


def assign_splits(shards: list[Shard], *, validation_share: float, test_share: float) -> list[Shard]:
    """Put each shard in `train`, `validation` or `test`, by a hash of its patient's name.

    Cases that share an identical scan count as one patient. If training or validation would be empty, the patient
    whose hash is nearest moves there.

    >>> shards = [Shard("path", "samples", case, 1, 1, "digest") for case in "ab"]
    >>> sorted(shard.split for shard in assign_splits(shards, validation_share=0.15, test_share=0.1))
    ['train', 'validation']
    """
    patient_of = linked_cases(shards)
    ordered = sorted(set(patient_of.values()), key=patients.draw)
    if len(ordered) < 2 and validation_share:
        copies = " (the other cases share identical scans with it)" if len(patient_of) > 1 else ""
        raise UsageError(
            f"All the labelled {shards[0].samples} belong to one patient, {ordered[0]!r}{copies}, "
            "so none can be held out. Give the labels a case column, or set --case-pattern"
        )
    # In the order of their hashes, the patients go to validation, then to training, then to testing.
    draws = np.array([patients.draw(patient) for patient in ordered])
    fewest_validated = 1 if validation_share else 0
    first_test = max(int((draws < 1 - test_share).sum()), fewest_validated + 1)
    first_train = int(np.clip((draws < validation_share).sum(), fewest_validated, first_test - 1))
    split_of = dict.fromkeys(ordered[:first_train], "validation")
    split_of |= dict.fromkeys(ordered[first_train:first_test], "train")
    split_of |= dict.fromkeys(ordered[first_test:], "test")
    return [shard._replace(split=split_of[patient_of[shard.case]]) for shard in shards]


def write_index(url: str, folder: str, shards: list[Shard]) -> None:
    """Write the index of the shards in `folder`, and then the description, which switches the dataset to them."""
    index = f"{folder}/index.parquet"
    table = pa.Table.from_pylist([shard._asdict() for shard in shards])
    storage.write_parquet(storage.join(url, index), table)
    storage.write_json(storage.join(url, DESCRIPTION), {"format_version": formats.VERSION, "index": index})


def read_index(url: str) -> list[Shard]:
    """Return a dataset's shards, with their full paths."""
    advice = "Make one with `raydent prepare`"
    if not storage.is_file(storage.join(url, DESCRIPTION)):
        raise UsageError(f"{url} is not a dataset: it has no {DESCRIPTION}. {advice}")
    description = formats.read_json(storage.join(url, DESCRIPTION), "dataset")
    if "index" not in description:
        raise UsageError(f"{url} is not a raydent dataset: its {DESCRIPTION} names no index. {advice}")
    shards = []
    for row in storage.read_parquet(storage.join(url, description["index"])).to_pylist():
        row["path"] = storage.join(url, row["path"])
        row["fingerprints"] = tuple(row.get("fingerprints", ()))
        shards.append(Shard(**row))
    return shards


def open_splits(urls: Sequence[str], samples: str, *, folds: int | None) -> list[Split]:
    """Return the one split to train on, or one split for each fold. Test patients are in none.

    A patient or a scan that one dataset holds out is not trained on through another dataset.
    """
    everything = [shard for url in urls for shard in read_index(url)]
    patient_of = linked_cases(everything)
    shards = [shard for shard in everything if shard.samples == samples]
    tested = {patient_of[shard.case] for shard in shards if shard.split == "test"}
    shards = [shard for shard in shards if patient_of[shard.case] not in tested]
    if not shards:
        raise UsageError(f"{', '.join(urls)} holds no labelled {samples}")

    def validating_on(held_out: set[str]) -> Split:
        return Split(
            train=[shard for shard in shards if patient_of[shard.case] not in held_out],
            validation=[shard for shard in shards if patient_of[shard.case] in held_out],
        )

    usable = {patient_of[shard.case] for shard in shards}
    if folds:
        splits = [
            validating_on({patient for patient in usable if patients.fold(patient, folds) == fold})
            for fold in range(folds)
        ]
    else:
        splits = [validating_on({patient_of[shard.case] for shard in shards if shard.split == "validation"})]
    if not all(split.train and split.validation for split in splits):
        need = f"each of {folds} folds" if folds else "both training and validation"
        raise UsageError(f"The {len(usable)} patient(s) in {', '.join(urls)} leave too few for {need}")
    return splits


def group_count(shards: Sequence[Shard], *, workers: int) -> int:
    """Return how many groups to cut an epoch into, so that each fits in memory and each worker has one.

    >>> group_count([Shard("path", "samples", "case", 1, GROUP_BYTES // 4, "digest")] * 10, workers=2)
    3
    """
    to_fit_memory = 1 + sum(shard.size for shard in shards) // GROUP_BYTES
    return min(len(shards), max(workers, to_fit_memory))


def shuffled_group(shards: Sequence[Shard], group: int, *, of: int, seed: Sequence[int]) -> pa.Table:
    """Read one of an epoch's groups, with its rows shuffled. Each seed deals the shards into other groups."""
    rng = np.random.default_rng(seed)
    paths = [shards[index].path for index in rng.permutation(len(shards))[group::of]]
    with ThreadPoolExecutor(_READING_THREADS) as pool:
        rows = pa.concat_tables(pool.map(storage.read_parquet, paths))
    return rows.take(rng.permutation(len(rows)))
