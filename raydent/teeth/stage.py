"""The stage that gives each tooth its pose."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from raydent.stages.corrections import Corrections
from raydent.stages.labelling import Labelling
from raydent.stages.review import Review
from raydent.stages.stage import REVIEW_COLUMNS, STARTERS, Answer, Stage, floats, schema
from raydent.teeth.modality import MESHES, SEGMENTED

if TYPE_CHECKING:
    from raydent.teeth.crowns.cutting import Crowns

TEETH = schema(
    label=pa.string(),
    fdi=pa.int32(),
    **floats("qw", "qx", "qy", "qz", "x", "y", "z", "expected_error_deg"),
    **REVIEW_COLUMNS,
)


class PoseStage(Stage):
    name = "poses"
    modality = MESHES
    takes = SEGMENTED
    tables: ClassVar = {"teeth": TEETH}
    journal_columns: ClassVar = {"is_ras": pa.bool_()}
    options: ClassVar = {"pose_model": "starter"}
    model_option = "pose_model"
    starter = STARTERS / "poses"
    learners: ClassVar = {"tpnet": "raydent.teeth.training.learner:TPNetLearner"}

    def preprocessor(self, networks: Mapping[str, str]) -> Callable[[Any], Any]:
        from raydent.teeth.crowns.cutting import cut_crowns
        from raydent.teeth.training.dataset_rows import pool_size
        from raydent.training import folder

        return partial(
            cut_crowns, points=pool_size(folder.describe(networks["tpnet"]).job["model"]["points"])
        )

    def load(self, networks: Mapping[str, str], device: str) -> Callable[[Any], Answer]:
        from raydent.teeth.poses.model import PoseModel

        model = PoseModel(networks["tpnet"], device=device)

        def answer(cut: "Crowns") -> Answer:
            return Answer({"teeth": model.estimate(cut.crowns)}, advice=cut.advice)

        return answer

    @cached_property
    def review(self) -> Review:
        from raydent.teeth.review.review import PoseReview

        return PoseReview()

    @cached_property
    def corrections(self) -> Corrections:
        from raydent.teeth.review.corrections import PoseCorrections

        return PoseCorrections()

    @cached_property
    def labelling(self) -> Labelling:
        from raydent.teeth.review.labelling import PoseLabelling

        return PoseLabelling()
