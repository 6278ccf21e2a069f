"""`raydent phantoms`: a generated, labelled archive."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from raydent.archive import scratch, storage
from raydent.archive.output_folders import require_writable
from raydent.errors import UsageError
from raydent.pipelines.progress import progress

_COLUMNS = {"teeth": "scan case fdi qw qx qy qz x y z", "implants": "scan case site x y z dx dy dz"}


@dataclass(frozen=True)
class Generated:
    archive: str
    arches: int
    volumes: int

    def __str__(self) -> str:
        return f"{self.arches} arches and {self.volumes} CBCT scans, with their labels, in {self.archive}"


def phantoms(
    url: str, *, arches: int, raw_arches: int, volumes: int, seed: int, for_training: bool
) -> Generated:
    if min(arches, raw_arches, volumes, seed) < 0 or not arches + raw_arches + volumes:
        raise UsageError(
            f"Counts and the seed cannot be negative, nor all counts 0; "
            f"got {arches}, {raw_arches}, {volumes} and {seed}"
        )
    require_writable(url)
    if arches + raw_arches:
        from raydent.teeth.phantoms import write_arch

        cases = [f"mouth-{seed}-{index // 2:04d}" for index in range(arches + raw_arches)]
        _write(url, "teeth", cases, partial(write_arch, seed=seed, first_raw=arches))
    if volumes:
        from raydent.implants.phantoms import write_phantoms

        cases = [f"head-{seed}-{index:04d}" for index in range(volumes)]
        _write(url, "implants", cases, partial(write_phantoms, seed=seed, for_training=for_training))
    return Generated(url, arches + raw_arches, volumes)


def _write(url: str, name: str, cases: list[str], generate: Callable[..., list[dict[str, Any]]]) -> None:
    text = io.StringIO()
    labels = csv.DictWriter(text, _COLUMNS[name].split(), lineterminator="\n")
    labels.writeheader()
    with progress(f"Generating {name}", len(cases)) as show:
        for index, case in enumerate(cases):
            with scratch.folder() as folder:
                for row in generate(folder / case, index=index):
                    labels.writerow({**row, "scan": Path(case, row["scan"]).as_posix(), "case": case})
                storage.copy_into(folder, url)
            show(index + 1, "")
    storage.write_bytes(storage.join(url, f"{name}.csv"), text.getvalue().encode())
