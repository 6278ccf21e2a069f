"""A model is a folder: weights, a JSON description and a card. Reading the description needs no torch."""

import hashlib
from typing import TYPE_CHECKING, Any

from pydantic import Field, ValidationError

from raydent.archive import storage
from raydent.errors import UsageError
from raydent.stages.registry import stage_of_network
from raydent.training import formats
from raydent.training.section import Section

if TYPE_CHECKING:
    from torch import nn

WEIGHTS = "model.safetensors"
DESCRIPTION = "model.json"
CARD = "README.md"
STARTER = "starter"


class Description(Section):
    """The content of `model.json`."""

    format_version: int = formats.VERSION
    job: dict[str, Any]
    """`Job.portable()`: all that is needed to rebuild the network and its preprocessing."""
    calibration: dict[str, Any]
    metrics: dict[str, float | None]
    patients: list[str]
    """Digests of the patients that it was trained or validated on; never their names."""
    fingerprints: list[str] = Field(default_factory=list)
    """The content hashes of the scans that it was trained or validated on. Format 1 has none."""


def locate(model: str, *, network: str) -> str:
    """Return a model's URL, where `starter` means the one for `network` that comes with its stage."""
    if model != STARTER:
        return storage.absolute(model)
    stage = stage_of_network(network)
    return stage.networks(str(stage.starter), stage.options)[network]


def describe(url: str, *, network: str | None = None) -> Description:
    """Read a model's description, refusing a folder that holds no model or another network's."""
    for name in (DESCRIPTION, WEIGHTS):
        if not storage.is_file(storage.join(url, name)):
            raise UsageError(f"{url} is not a finished model: it has no {name}")
    stored = formats.read_json(storage.join(url, DESCRIPTION), "model")
    try:
        job = formats.upgraded(stored["job"])
        description = Description(**stored | {"format_version": formats.VERSION, "job": job})
    except (ValidationError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{storage.join(url, DESCRIPTION)} is damaged: {error}") from None
    if network not in (None, description.job["network"]):
        raise UsageError(f"{url} holds a {description.job['network']} model, where {network} is needed")
    return description


def digest(url: str) -> str:
    """Return a hash that identifies a model by its content, wherever it is kept."""
    content = b"".join(storage.read_bytes(storage.join(url, name)) for name in (DESCRIPTION, WEIGHTS))
    return hashlib.sha256(content).hexdigest()[:16]


def load_weights(url: str, network: "nn.Module") -> None:
    """Load a model's weights into `network`, which must have the same sizes."""
    import safetensors.torch

    weights = storage.join(url, WEIGHTS)
    try:
        network.load_state_dict(safetensors.torch.load(storage.read_bytes(weights)))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise UsageError(f"{weights} is damaged, or belongs to a network of other sizes: {error}") from None


def save(url: str, network: "nn.Module", description: Description) -> None:
    """Write the weights, and then the description, which marks the model as finished."""
    import safetensors.torch

    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    storage.write_bytes(storage.join(url, WEIGHTS), safetensors.torch.save(weights))
    storage.write_json(storage.join(url, DESCRIPTION), description.model_dump())
