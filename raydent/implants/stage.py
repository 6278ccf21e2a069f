"""The stage that finds implant sites."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from raydent.archive import storage
from raydent.implants.modality import CBCT, VOLUME
from raydent.stages.corrections import Corrections
from raydent.stages.labelling import Labelling
from raydent.stages.review import Review
from raydent.stages.stage import REVIEW_COLUMNS, STARTERS, Answer, Options, Stage, floats, schema

if TYPE_CHECKING:
    from raydent.implants.slices.crown_slices import CrownSlices
    from raydent.implants.volume import CbctScan

_PLANE = floats("x", "y", "z", "nx", "ny", "nz")
IMPLANTS = schema(
    site=pa.int32(),
    **floats("x", "y", "z", "dx", "dy", "dz"),
    jaw=pa.string(),
    **floats("score", "axis_uncertainty_deg"),
    **REVIEW_COLUMNS,
)
SLICES = schema(
    site=pa.int32(), slice=pa.int32(), **floats("column", "row", "x", "y", "z", "score"), source=pa.string()
)
# Every slice that the networks saw, as a plane, with IRD's boxes: without it a missed site could not be scored.
CROWN_SLICES = schema(
    slice=pa.int32(),
    jaw=pa.string(),
    **_PLANE,
    bite=pa.struct(_PLANE | floats("upper_mm", "lower_mm")),
    regions=pa.list_(pa.struct(floats("x", "y", "z", "width_mm", "height_mm", "score"))),
)


class ImplantStage(Stage):
    name = "implants"
    modality = CBCT
    takes = VOLUME
    tables: ClassVar = {"implants": IMPLANTS, "slices": SLICES, "crown_slices": CROWN_SLICES}
    journal_columns: ClassVar = {
        "grid": pa.struct({"to_patient": pa.list_(pa.float64()), "shape": pa.list_(pa.int32())})
    }
    options: ClassVar = {"implant_model": "starter", "ird": True}
    model_option = "implant_model"
    starter = STARTERS / "implants"
    learners: ClassVar = {
        "mspenet": "raydent.implants.training.learners:MSPENetLearner",
        "ird": "raydent.implants.training.learners:IRDLearner",
    }
    exports: ClassVar = {"coco": "raydent.implants.review.coco:export_coco"}

    def networks(self, model: str, options: Options) -> dict[str, str]:
        """The model is a folder that holds each network's own."""
        names = ("mspenet", "ird") if options["ird"] else ("mspenet",)
        return {name: storage.join(model, name) for name in names}

    def preprocessor(self, networks: Mapping[str, str]) -> Callable[[Any], Any]:
        return _crown_slices

    def load(self, networks: Mapping[str, str], device: str) -> Callable[[Any], Answer]:
        from raydent.implants.sites.locator import Locator

        model = networks["mspenet"].removesuffix("/mspenet")
        locator = Locator(model, device=device, use_ird="ird" in networks)

        def answer(slices: "CrownSlices") -> Answer:
            grid = {"to_patient": slices.grid.to_patient.ravel(), "shape": slices.grid.shape}
            return Answer(locator.locate(slices), {"grid": grid}, flags=slices.flags)

        return answer

    @cached_property
    def review(self) -> Review:
        from raydent.implants.review.review import SiteReview

        return SiteReview()

    @cached_property
    def corrections(self) -> Corrections:
        from raydent.implants.review.corrections import SiteCorrections

        return SiteCorrections()

    @cached_property
    def labelling(self) -> Labelling:
        from raydent.implants.review.labelling import SiteLabelling

        return SiteLabelling()


def _crown_slices(scan: "CbctScan") -> "CrownSlices":
    from raydent.implants.slices.crown_slices import crown_slices

    return crown_slices(scan.volume)
