"""What a results folder remembers of the calls that wrote it."""

from typing import Any

from pydantic import BaseModel

from raydent.archive.options import ReadOptions
from raydent.stages.stage import Options, Stage

FORMAT_VERSION = 2


class Settings(BaseModel, frozen=True):
    """All that decides answers, apart from the scans themselves and what manifests say of them."""

    format_version: int = FORMAT_VERSION
    """As the folder is stored. It stays 1 until `annotate` has upgraded the folder."""
    archive: str
    options: dict[str, Any] = {}
    """Those of the stages' options that were given."""
    digests: dict[str, str] = {}
    """By stage, a hash of its model."""
    numbering: str | None = None
    unit: str = "mm"
    spacing_mm: tuple[float, ...] | None = None
    case_pattern: str | None = None
    exclude: list[str] = []
    decision_files: list[str] = []
    """The files of the log that have been published, so that the loss of one is noticed."""

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.numbering, self.unit, self.spacing_mm)

    def options_of(self, stage: Stage) -> Options:
        """Return a stage's options, with its defaults for those that were never given."""
        return {name: self.options.get(name, default) for name, default in stage.options.items()}
