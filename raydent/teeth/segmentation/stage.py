"""The stage that finds and numbers the teeth of an arch that has no labels."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from raydent.stages.labelling import Labelling
from raydent.stages.stage import STARTERS, Answer, Stage
from raydent.teeth.modality import MESHES, RAW, SEGMENTED
from raydent.teeth.surface import Surface

if TYPE_CHECKING:
    from raydent.teeth.segmentation.model import SegmentationModel, SegmentedArch
    from raydent.teeth.segmentation.preprocess import RawArch


class SegmentationStage(Stage):
    name = "segmentation"
    modality = MESHES
    takes = RAW
    gives = SEGMENTED
    scan_columns: ClassVar = {"segmented_by": pa.string()}
    options: ClassVar = {"segmenter": "starter"}
    model_option = "segmenter"
    starter = STARTERS / "segmentation"
    learners: ClassVar = {"segmenter": "raydent.teeth.segmentation.training.learner:SegmenterLearner"}
    exports: ClassVar = {"teeth3ds": "raydent.teeth.segmentation.review.teeth3ds:export_teeth3ds"}

    def preprocessor(self, networks: Mapping[str, str]) -> Callable[[Any], Any]:
        return _preprocess

    def load(self, networks: Mapping[str, str], device: str) -> Callable[[Any], Answer]:
        from raydent.teeth.segmentation.model import SegmentationModel

        return partial(_answer, SegmentationModel(networks["segmenter"], device=device))

    def recall(self, content: Surface, attachment: bytes) -> Surface:
        labels = face_fdis_in(attachment)
        return replace(content, labels=labels, fdis={fdi: fdi for fdi in np.unique(labels).tolist() if fdi})

    @cached_property
    def labelling(self) -> Labelling:
        from raydent.teeth.segmentation.review.labelling import SegmentationLabelling

        return SegmentationLabelling()


def face_fdis_in(attachment: bytes) -> np.ndarray:
    """Return (m,) uint8: the FDI number of each face of the file, from the stage's attachment.

    >>> face_fdis_in(zlib.compress(bytes([0, 11, 11]))).tolist()
    [0, 11, 11]
    """
    return np.frombuffer(bytearray(zlib.decompress(attachment)), np.uint8)


def _preprocess(surface: Surface) -> "RawArch":
    from raydent.teeth.segmentation.preprocess import preprocess

    return preprocess(surface.vertices, surface.faces)


def _answer(model: "SegmentationModel", scan: "RawArch") -> Answer:
    arch = model.segment(scan)
    # The crowns are cut from the welded mesh, whose faces are all wound outwards.
    labels = np.empty(len(scan.faces), np.uint8)
    labels[scan.face_of_original] = arch.face_fdis
    fdis: dict[int | None, int | None] = {tooth.fdi: tooth.fdi for tooth in arch.teeth}
    return Answer(
        columns={"segmented_by": "raydent"},
        flags=arch.flags,
        attachment=zlib.compress(arch.face_fdis.tobytes(), level=1),
        gives=Surface(
            scan.vertices, scan.faces, labels, fdis, flags=_tooth_flags(arch), is_from_segmenter=True
        ),
    )


def _tooth_flags(arch: "SegmentedArch") -> dict[int | None, tuple[str, ...]]:
    """The queue lists teeth, so a doubt about the whole scan that no tooth shows is put on the least sure one."""
    flags: dict[int | None, tuple[str, ...]] = {tooth.fdi: tooth.flags for tooth in arch.teeth}
    if "unnumbered_teeth" in arch.flags:
        flags[min(arch.teeth, key=lambda tooth: tooth.number_lead).fdi] += ("unnumbered_teeth",)
    if "inside_out" in arch.flags:
        flags = {fdi: (*own, "inside_out") for fdi, own in flags.items()}
    return flags
