"""One source's files to scans that are ready for a network. This runs in the isolated reader process."""

import posixpath
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raydent.archive.sources import printable
from raydent.archive.staging import Staged, unavailable
from raydent.errors import Reason, ScanError
from raydent.scans.tasks import Task

if TYPE_CHECKING:
    from raydent.implants.volume import Volume


@dataclass(frozen=True)
class Scan:
    name: str
    kind: str = "unknown"
    content: Any = None
    """A list of crowns, or a volume's crown slices."""
    error: ScanError | None = None
    advice: str | None = None
    patient: str | None = None
    mask_axes: Any = None
    fingerprint: str | None = None
    """Of the content, so that corrections outlast a copy of the archive but not a change to the scan."""
    is_ras: bool = False


@dataclass(frozen=True)
class Reading:
    scans: list[Scan]
    not_scans: int = 0


@dataclass(frozen=True)
class Needs:
    crown_points: int
    masks: bool = False
    orders: dict[str, Any] | None = None
    """By scan, a picture to make in place of the network's input. Other scans are not read."""


def read(task: Task, staged: Staged, needs: Needs) -> Reading:
    name = task.source.name
    if task.source.format == "mesh":
        return Reading([guarded(Scan(name), lambda: _mesh(task, staged, needs))])

    from raydent.implants import reading as files

    cbct = partial(_cbct, spacing_mm=task.source.options.spacing_mm, mask=staged.labels, needs=needs)
    if task.source.format == "volume":
        return Reading([cbct(name, partial(files.read_volume_file, staged.files[0]))])
    if task.source.format == "pictures":
        return Reading([cbct(name, partial(files.read_pictures, staged.files))])

    found = files.find_volumes(staged.files)
    tagged = len(found.volumes) > 1
    scans = [
        cbct(f"{name}#{series.tag}" if tagged else name, partial(files.read_series, series))
        for series in found.volumes
    ]
    for path, error in found.rejected:
        scans.append(Scan(posixpath.join("" if name == "." else name, printable(path.name)), error=error))
    return Reading(scans, found.ignored)


def guarded(scan: Scan, work: Callable[[], Scan]) -> Scan:
    """Whatever goes wrong with one scan becomes its error, and the others go on."""
    try:
        return work()
    except Exception as error:
        return replace(scan, content=None, error=as_scan_error(error))


def as_scan_error(error: Exception) -> ScanError:
    if isinstance(error, ScanError):
        return error
    if isinstance(error, MemoryError):
        return ScanError(Reason.TOO_LARGE, "reading it needs more memory than a worker may use")
    if isinstance(error, OSError) and error.errno:
        return unavailable(error)
    # Not the exception's text, which may quote a header.
    place = traceback.extract_tb(error.__traceback__)[-1]
    return ScanError(
        Reason.INTERNAL_ERROR,
        f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}; please report this",
    )


def _mesh(task: Task, staged: Staged, needs: Needs) -> Scan:
    from raydent.teeth.reading import read_mesh_scan, read_surface

    source, unit = task.source, task.source.options.unit or "mm"
    if needs.orders:
        surface = read_surface(staged.files[0], sidecar=staged.labels, unit=unit)
        order = _unchanged(needs.orders[source.name], surface.fingerprint)
        return Scan(source.name, content=order.of_mesh(surface.vertices, surface.faces, surface.labels))
    try:
        mesh = read_mesh_scan(
            staged.files[0],
            sidecar=staged.labels,
            numbering=source.options.numbering,
            numbering_of_names=task.numbering_of_names,
            unit=unit,
            points=needs.crown_points,
        )
    except ScanError as error:
        kind = "arch" if error.reason in (Reason.UNSEGMENTED, Reason.LABEL_COUNT) else "unknown"
        return Scan(
            source.name, kind, error=ScanError(error.reason, printable(f"{staged.files[0].name}: {error}"))
        )
    return Scan(
        source.name,
        mesh.kind,
        mesh.crowns,
        advice=mesh.advice,
        patient=mesh.patient,
        fingerprint=mesh.fingerprint,
        is_ras=mesh.is_ras,
    )


def _cbct(
    name: str,
    read_volume: Callable[..., "Volume"],
    *,
    spacing_mm: tuple[float, ...] | None,
    mask: Path | None,
    needs: Needs,
) -> Scan:
    def work() -> Scan:
        from raydent.implants.reading import read_volume_file
        from raydent.implants.review.masks import axes_from_mask
        from raydent.implants.slices.crown_slices import crown_slices

        volume = read_volume(spacing_mm=spacing_mm)
        if needs.orders:
            return Scan(name, content=_unchanged(needs.orders[name], volume.fingerprint).of_volume(volume))
        axes = axes_from_mask(read_volume_file(mask, spacing_mm=spacing_mm)) if mask and needs.masks else None
        return Scan(name, "cbct", crown_slices(volume), mask_axes=axes, fingerprint=volume.fingerprint)

    return Scan(name) if needs.orders and name not in needs.orders else guarded(Scan(name, "cbct"), work)


def _unchanged(order: Any, fingerprint: str) -> Any:
    if order.answer.fingerprint != fingerprint:
        raise ScanError(
            Reason.UNREADABLE, "it has changed since it was answered; run `raydent annotate` again"
        )
    return order
