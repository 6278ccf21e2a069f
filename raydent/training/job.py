"""The settings that every training job has. Each network adds its own sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from raydent.training.optimisers import Optimiser
from raydent.training.section import Section

LOCAL_KEYS = {"dataset", "output", "start_from", "workers", "device", "cpus_per_worker"}


class Job(Section):
    network: str
    preset: str = "compact"
    dataset: Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = (
        Field(default_factory=list)
    )
    output: str = ""
    start_from: str | None = None
    """A model whose weights training starts from."""
    epochs: PositiveInt = 1
    batch_size: int = Field(32, ge=2)
    """Over all workers."""
    max_steps_per_epoch: PositiveInt | None = None
    validate_every: PositiveInt = 1
    folds: int | None = Field(None, ge=2)
    """Cross-validate by patient: one model per fold."""
    seed: NonNegativeInt = 0
    workers: PositiveInt = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cpus_per_worker: PositiveInt = 1
    notes: str = ""
    """For the model card: what the data were, and what the model is fit for."""
    optimiser: Optimiser = Optimiser()

    @model_validator(mode="after")
    def _batch_divides(self) -> Self:
        if self.batch_size % self.workers:
            raise ValueError(f"batch_size ({self.batch_size}) must be a multiple of workers ({self.workers})")
        return self

    def portable(self) -> dict[str, Any]:
        """The settings that decide what is learned: no paths, and nothing about the machines."""
        return self.model_dump(mode="json", exclude=LOCAL_KEYS)
