"""A results folder: what it remembers, and its published tables."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from raydent.archive import storage
from raydent.archive.manifest import Stated
from raydent.archive.options import ReadOptions
from raydent.archive.output_folders import marker
from raydent.errors import UsageError
from raydent.results import format_1, schemas
from raydent.results.settings import FORMAT_VERSION, Settings

REPORT = "report.html"
SETTINGS = marker("results")
ATTACHMENTS = "attachments"
_MANIFEST = "manifest.parquet"
_MANIFEST_SCHEMA = pa.schema(
    dict.fromkeys(["scan", "case", "labels", "numbering", "unit"], pa.string())
    | {"spacing_mm": pa.list_(pa.float64())}
)
_REBUILT = "`raydent annotate` writes it again"


@dataclass(frozen=True)
class Results:
    url: str

    def path(self, *parts: str) -> str:
        return storage.join(self.url, *parts)

    def exists(self) -> bool:
        return storage.is_file(self.path(SETTINGS))

    def settings(self) -> Settings | None:
        """Return what the folder remembers, or None for a new folder."""
        if not self.exists():
            return None
        with reporting_damage(self.path(SETTINGS), "restore it from a backup"):
            stored = storage.read_json(self.path(SETTINGS))
            if not stored:
                return None
            if stored["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{self.url} has results format {stored['format_version']}; upgrade raydent to read it"
                )
            return format_1.settings(stored) if stored["format_version"] == 1 else Settings(**stored)

    def required_settings(self) -> Settings:
        """Return what the folder remembers, or raise `UsageError` if it is not a results folder."""
        if (settings := self.settings()) is None:
            raise UsageError(f"{self.url} is not a results folder; `raydent annotate` writes one")
        return settings

    def remember(self, settings: Settings) -> None:
        storage.write_json(self.path(SETTINGS), settings.model_dump())

    def stated(self) -> dict[str, Stated]:
        """Return what manifests have said of each source."""
        url = self.path(_MANIFEST)
        if not storage.is_file(url):
            return {}
        with reporting_damage(url, "remove it, and annotate from the manifest again"):
            rows = storage.read_parquet(url).to_pylist()
        return {
            row["scan"]: Stated(
                row["case"],
                row["labels"],
                ReadOptions(row["numbering"], row["unit"], row["spacing_mm"] and tuple(row["spacing_mm"])),
            )
            for row in rows
        }

    def remember_stated(self, stated: Mapping[str, Stated]) -> None:
        rows = [
            {"scan": name, "case": each.case, "labels": each.labels, **asdict(each.options)}
            for name, each in stated.items()
        ]
        storage.write_parquet(self.path(_MANIFEST), pa.Table.from_pylist(rows, _MANIFEST_SCHEMA))

    def remember_trained_on(self, digest: str, trained_on: dict[str, list[str]]) -> None:
        """Keep what one model learned from, so that `evaluate` does not need the model."""
        storage.write_json(self.path("trained-on", f"{digest}.json"), trained_on)

    def trained_on(self, digest: str) -> dict[str, list[str]]:
        url = self.path("trained-on", f"{digest}.json")
        with reporting_damage(url, f"{_REBUILT}, if given that model"):
            stored = storage.read_json(url)
            return {"patients": stored["patients"], "fingerprints": stored["fingerprints"]}

    def table(
        self, name: str, columns: list[str] | None = None, *, scans: Collection[str] | None = None
    ) -> pa.Table:
        """Read a published table, or the rows of some `scans`. What an earlier release did not write is null."""
        schema, url = schemas.tables()[name], self.path(f"{name}.parquet")
        if not storage.is_file(url):
            if name != "scans" and name not in format_1.TABLES:
                return schema.empty_table().select(columns or schema.names)
            raise UsageError(f"{self.url} has no {name}.parquet; `raydent annotate` writes it")
        wanted = None if scans is None else pc.field("scan").isin(pa.array(list(scans), pa.string()))
        with storage.opened(url) as files, files.open(url) as file, reporting_damage(url, _REBUILT):
            stored = pyarrow.dataset.ParquetFileFormat().make_fragment(file)
            return stored.to_table(schema, columns, wanted, use_threads=False)


@contextmanager
def reporting_damage(url: str, remedy: str) -> Iterator[None]:
    """Turn a failure to parse one of raydent's own files into a message that names the file and the remedy."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # Parquet reports damage as an OSError with no number
            raise
        raise UsageError(f"{url} is damaged ({error}); {remedy}") from None
