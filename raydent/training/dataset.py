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

FORMAT_VERSION = 1
DESCRIPTION = "dataset.json"
GROUP_BYTES = 128 << 20


class Shard(NamedTuple):
    path: str
    samples: str
    """`teeth` or `slices`."""
    case: str
    rows: int
    size: int
    digest: str
    split: str = "train"


@dataclass(frozen=True)
class Split:
    train: list[Shard]
    validation: list[Shard]

    @property
    def digest(self) -> str:
        """Of the content, so that a dataset may move or be prepared again without ending a training run."""
        parts = [sorted(shard.digest for shard in shards) for shards in (self.train, self.validation)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def assign_splits(shards: list[Shard], *, validation_share: float, test_share: float) -> list[Shard]:
    """Split by a hash of the patient. With so few that training or validation gets none, the nearest one moves."""
    cases = sorted({shard.case for shard in shards}, key=patients.draw)
    if len(cases) < 2 and validation_share:
        raise UsageError(
            f"All the labelled {shards[0].samples} belong to one patient, {cases[0]!r}, so none can be held out. "
            "Give the labels a case column, or set --case-pattern"
        )
    draws = np.array([patients.draw(case) for case in cases])
    first_test = max(int((draws < 1 - test_share).sum()), 2 if validation_share else 1)
    first_train = int(np.clip((draws < validation_share).sum(), validation_share > 0, first_test - 1))
    splits = {
        case: "validation" if index < first_train else "train" if index < first_test else "test"
        for index, case in enumerate(cases)
    }
    return [shard._replace(split=splits[shard.case]) for shard in shards]


def write_index(url: str, folder: str, shards: list[Shard]) -> None:
    """Writing the description last switches the dataset to the shards in `folder` at once."""
    index = f"{folder}/index.parquet"
    storage.write_parquet(
        storage.join(url, index), pa.Table.from_pylist([shard._asdict() for shard in shards])
    )
    storage.write_json(storage.join(url, DESCRIPTION), {"format_version": FORMAT_VERSION, "index": index})


def read_index(url: str) -> list[Shard]:
    """The shards, with their full paths."""
    if not storage.is_file(storage.join(url, DESCRIPTION)):
        raise UsageError(f"{url} is not a dataset: it has no {DESCRIPTION}. Make one with `raydent prepare`")
    description = storage.read_json(storage.join(url, DESCRIPTION))
    if description["format_version"] != FORMAT_VERSION:
        raise UsageError(
            f"{url} has dataset format {description['format_version']}; upgrade raydent to read it"
        )
    rows = storage.read_parquet(storage.join(url, description["index"])).to_pylist()
    return [Shard(**row | {"path": storage.join(url, row["path"])}) for row in rows]


def open_splits(urls: Sequence[str], samples: str, *, folds: int | None) -> list[Split]:
    """The one split to train on, or one a fold. Test patients are in none."""
    shards = [shard for url in urls for shard in read_index(url) if shard.samples == samples]
    # One dataset's held-out patient must not be trained on through another.
    held_out = {
        split: {shard.case for shard in shards if shard.split == split} for split in ("validation", "test")
    }
    shards = [shard for shard in shards if shard.case not in held_out["test"]]
    if not shards:
        raise UsageError(f"{', '.join(urls)} holds no labelled {samples}")
    groups = [held_out["validation"]]
    if folds:
        groups = [
            {shard.case for shard in shards if patients.fold(shard.case, folds) == fold}
            for fold in range(folds)
        ]
    splits = [
        Split(
            [shard for shard in shards if shard.case not in group],
            [shard for shard in shards if shard.case in group],
        )
        for group in groups
    ]
    if not all(split.train and split.validation for split in splits):
        count = len({shard.case for shard in shards})
        need = f"each of {folds} folds" if folds else "both training and validation"
        raise UsageError(f"The {count} patient(s) in {', '.join(urls)} leave too few for {need}")
    return splits


def group_count(shards: Sequence[Shard], *, workers: int) -> int:
    """Into how many groups an epoch is cut, so that each fits in memory and each worker has one."""
    return min(len(shards), max(workers, 1 + sum(shard.size for shard in shards) // GROUP_BYTES))


def shuffled_group(shards: Sequence[Shard], group: int, *, of: int, seed: Sequence[int]) -> pa.Table:
    """One group of an epoch: a new choice of shards for each seed, with their rows mixed together."""
    rng = np.random.default_rng(seed)
    paths = [shards[index].path for index in rng.permutation(len(shards))[group::of]]
    with ThreadPoolExecutor(8) as pool:
        rows = pa.concat_tables(pool.map(storage.read_parquet, paths))
    return rows.take(rng.permutation(len(rows)))
