"""Keep all that training needs to go on in one safetensors file, written atomically. Nothing is pickled.

The tensors are stored as they are. The rest is an outline in JSON, which refers to the tensors by name.
"""

import json
from typing import Any

import safetensors.torch
import torch

from raydent.archive import storage

_OUTLINE = "outline"


def save(url: str, state: dict[str, Any]) -> None:
    """Write nested dicts, lists and tuples of tensors and JSON values.

    >>> url = str(getfixture("tmp_path") / "checkpoint.safetensors")
    >>> save(url, {"state": {0: torch.ones(2)}, "betas": (0.9, 0.99)})
    >>> load(url)
    {'state': {0: tensor([1., 1.])}, 'betas': (0.9, 0.99)}
    """
    tensors: dict[str, torch.Tensor] = {}

    def outline(value: Any) -> Any:
        """Tag dicts and tuples, since JSON has only text keys and one kind of sequence."""
        if isinstance(value, torch.Tensor):
            name = str(len(tensors))
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[outline(key), outline(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [outline(item) for item in value]}
        if isinstance(value, list):
            return [outline(item) for item in value]
        return value

    text = json.dumps(outline(state))
    tensors[_OUTLINE] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    storage.write_bytes(url, safetensors.torch.save(tensors))


def load(url: str) -> dict[str, Any]:
    """Read what `save` wrote, with its tensors on the CPU."""
    tensors = safetensors.torch.load(storage.read_bytes(url))

    def restore(node: dict[str, Any]) -> Any:
        [(tag, content)] = node.items()
        if tag == "tensor":
            return tensors[content].clone()
        if tag == "dict":
            return dict(content)
        return tuple(content)

    return dict(json.loads(tensors[_OUTLINE].numpy().tobytes(), object_hook=restore))
