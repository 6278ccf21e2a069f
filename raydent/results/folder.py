"""A results folder: what it remembers, its runs, and its published tables."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
from pydantic import BaseModel

from raydent.archive import storage
from raydent.archive.listing import RESULTS_MARKER
from raydent.errors import UsageError
from raydent.results import schemas

REPORT = "report.html"
_LEARNED_FROM = "trained-on.json"
TABLES = {"scans": schemas.SCANS, **schemas.DETAILS}


class Settings(BaseModel, frozen=True):
    """All that decides answers, apart from the scans themselves."""

    format_version: int = schemas.FORMAT_VERSION
    archive: str
    pose_model: str = "starter"
    pose_digest: str = ""
    implant_model: str = "starter"
    implant_digest: str = ""
    ird: bool = True
    numbering: str | None = None
    unit: str = "mm"
    spacing_mm: tuple[float, ...] | None = None
    case_pattern: str | None = None


@dataclass(frozen=True)
class Results:
    url: str

    def path(self, *parts: str) -> str:
        return storage.join(self.url, *parts)

    def settings(self) -> Settings | None:
        """None for a new folder."""
        if not storage.is_file(self.path(RESULTS_MARKER)):
            return None
        try:
            stored = storage.read_json(self.path(RESULTS_MARKER))
            if stored["format_version"] != schemas.FORMAT_VERSION:
                raise UsageError(
                    f"{self.url} has results format {stored['format_version']}; upgrade raydent to read it"
                )
            return Settings(**stored)
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path(RESULTS_MARKER)} is damaged: {error}") from None

    def remember(self, settings: Settings, learned_from: dict[str, list[str]]) -> None:
        """The models' patients are kept here, so that `evaluate` does not need the models."""
        storage.write_json(self.path(_LEARNED_FROM), learned_from)
        storage.write_json(self.path(RESULTS_MARKER), settings.model_dump())

    def patients_learned_from(self) -> dict[str, set[str]]:
        """For `teeth` and `implants`, digests of the patients that the models were trained or validated on."""
        stored = (
            storage.read_json(self.path(_LEARNED_FROM)) if storage.is_file(self.path(_LEARNED_FROM)) else {}
        )
        return {kind: set(stored.get(kind, ())) for kind in ("teeth", "implants")}

    def refuse_foreign_files(self) -> None:
        """A folder that is not yet ours must not hold anything that we would replace."""
        if storage.is_file(self.url):
            raise UsageError(f"{self.url} is a file; results need a folder")
        ours = {
            REPORT,
            "journal",
            "runs",
            "pictures",
            "corrections.json",
            *(f"{name}.parquet" for name in TABLES),
        }
        if taken := sorted(ours.intersection(storage.names_in(self.url))):
            raise UsageError(
                f"{self.url} is not a results folder, and its {taken[0]} would be replaced; choose another"
            )

    def table(
        self, name: str, columns: list[str] | None = None, *, scans: list[str] | None = None
    ) -> pa.Table:
        """A published table, or the rows of some `scans`. Columns that the file lacks are null."""
        if not storage.is_file(url := self.path(f"{name}.parquet")):
            raise UsageError(f"{self.url} has no {name}.parquet; `raydent annotate` writes it")
        wanted = None if scans is None else pc.field("scan").isin(pa.array(scans, pa.string()))
        with storage.opened(url) as files, files.open(url) as file:
            stored = pyarrow.dataset.ParquetFileFormat().make_fragment(file)
            return stored.to_table(TABLES[name], columns, wanted, use_threads=False)
