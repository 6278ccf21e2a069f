"""Intraoral meshes as a modality: which files they are, and how each becomes a scan."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import ClassVar

from raydent.archive.listing import File
from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source, printable, stem_of, suffix_of
from raydent.archive.staging import Staged
from raydent.errors import Reason, ScanError
from raydent.stages.modality import Contents, Kind, Modality, Scan, UnreadScan
from raydent.teeth import numbering

SEGMENTED = "segmented surface"
"""The form of a `Surface` whose teeth are known: a labelled arch, or one tooth."""
RAW = "raw surface"
"""The form of a `Surface` of several teeth, which are still to be told apart."""

_MESH_SUFFIXES = frozenset({"stl", "ply", "obj", "off", "vtp", "vtk"})


class Meshes(Modality):
    plural = "meshes"
    formats: ClassVar = {"mesh": "mesh(es)"}
    suffixes = _MESH_SUFFIXES | {"json"}

    def group(self, folder: str, files: Sequence[File]) -> list[Source]:
        """Each mesh is a source, with its JSON file if there is one: `a.stl.json`, or else `a.json`."""
        sidecars = {stem_of(file).casefold(): file for file in files if suffix_of(file) == "json"}
        sources = []
        for file in files:
            if suffix_of(file) in _MESH_SUFFIXES:
                sidecar = sidecars.get(file.name.casefold()) or sidecars.get(stem_of(file).casefold())
                sources.append(Source(printable(file.path), "mesh", (file,), sidecar))
        return sources

    def folder_context(self, sources: Sequence[Source], options: ReadOptions) -> str | None:
        """Return the numbering of the numbers in the files' names, which a folder of single teeth may settle."""
        stems = [stem_of(source.files[0]) for source in sources if not source.labels]
        return numbering.decide_for_names(stems, stated=options.numbering)

    def key(self, source: Source, context: Hashable) -> Hashable:
        has_number = numbering.number_in_name(stem_of(source.files[0])) is not None
        numbering_of_name = context if has_number else None
        return source.all_files, source.options.numbering, numbering_of_name, source.options.unit or "mm"

    def open(self, source: Source, staged: Staged, context: str | None) -> Contents:
        return Contents([UnreadScan(source.name, Kind.UNKNOWN, partial(_read, source, staged, context))])


MESHES = Meshes()


def _read(source: Source, staged: Staged, numbering_of_names: str | None) -> Scan:
    from raydent.teeth.reading import read_surface
    from raydent.teeth.segmentation.routing import needs_segmenting

    path = staged.files[0]
    try:
        surface = read_surface(
            path,
            sidecar=staged.labels,
            unit=source.options.unit or "mm",
            numbering=source.options.numbering,
            numbering_of_names=numbering_of_names,
        )
        is_raw = needs_segmenting(surface)
    except ScanError as error:
        kind = Kind.ARCH if error.reason is Reason.LABEL_COUNT else Kind.UNKNOWN
        return Scan(source.name, kind, error=ScanError(error.reason, printable(f"{path.name}: {error}")))
    return Scan(
        source.name,
        Kind.TOOTH if surface.is_one_tooth and not is_raw else Kind.ARCH,
        RAW if is_raw else SEGMENTED,
        surface,
        fingerprint=surface.fingerprint,
        patient=surface.patient,
        columns={"is_ras": surface.is_ras, "segmented_by": None if is_raw else "file"},
    )
