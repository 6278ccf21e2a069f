"""The list of stages: raydent's own, and then those of other installed packages."""

import pkgutil
from functools import cache
from importlib.metadata import entry_points

from raydent.errors import UsageError
from raydent.stages.modality import Modality
from raydent.stages.stage import Stage

# In the order in which they run.
_BUILT_IN = (
    "raydent.teeth.segmentation.stage:SegmentationStage",
    "raydent.teeth.stage:PoseStage",
    "raydent.implants.stage:ImplantStage",
)
ENTRY_POINT_GROUP = "raydent.stages"


@cache
def stages() -> tuple[Stage, ...]:
    """Return one of each stage.

    >>> "poses" in [stage.name for stage in stages()]
    True
    """
    names = [*_BUILT_IN, *sorted(entry.value for entry in entry_points(group=ENTRY_POINT_GROUP))]
    return tuple(pkgutil.resolve_name(name)() for name in names)


def stage_named(name: str) -> Stage:
    return {stage.name: stage for stage in stages()}[name]


def stage_of_network(network: object) -> Stage:
    """Return the stage that trains a job's `network`."""
    for stage in stages():
        if isinstance(network, str) and network in stage.learners:
            return stage
    known = [name for stage in stages() for name in stage.learners]
    raise UsageError(f"network must be one of {', '.join(known)}; got {network!r}")


@cache
def modalities() -> dict[str, Modality]:
    """Return the stages' modalities, by each `Source.format` that they make."""
    return {name: stage.modality for stage in stages() for name in stage.modality.formats}
