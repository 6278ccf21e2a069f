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
"""The keys that name paths or machines. A model does not keep them."""


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Job(Section):
    """The keys of every job. `docs/training.md` explains each."""

    network: str
    preset: str = "compact"
    dataset: Annotated[list[str], BeforeValidator(_as_list)] = Field(default_factory=list)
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
    def _check_batch_size(self) -> Self:
        if self.batch_size % self.workers:
            raise ValueError(f"batch_size ({self.batch_size}) must be a multiple of workers ({self.workers})")
        return self

    def portable(self) -> dict[str, Any]:
        """Return the settings that decide what is learned: no paths, and nothing about the machines.

        >>> settings = Job(network="any", dataset="datasets/own", epochs=3).portable()
        >>> settings["epochs"], "dataset" in settings
        (3, False)
        """
        return self.model_dump(mode="json", exclude=LOCAL_KEYS)
