"""All that training needs to go on, in one atomically written safetensors file. Nothing is pickled."""

import json
from typing import Any

import safetensors.torch
import torch

from raydent.archive import storage

_OUTLINE = "outline"


def save(url: str, state: dict[str, Any]) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def outline(value: Any) -> Any:
        """JSON has only text keys and one kind of sequence, and optimisers use more."""
        if isinstance(value, torch.Tensor):
            tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[outline(key), outline(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [outline(item) for item in value]}
        return [outline(item) for item in value] if isinstance(value, list) else value

    text = json.dumps(outline(state))
    tensors[_OUTLINE] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    storage.write_bytes(url, safetensors.torch.save(tensors))


def load(url: str) -> dict[str, Any]:
    tensors = safetensors.torch.load(storage.read_bytes(url))

    def restore(node: dict[str, Any]) -> Any:
        [(kind, content)] = node.items()
        return tensors[content].clone() if kind == "tensor" else {"dict": dict, "tuple": tuple}[kind](content)

    return dict(json.loads(tensors[_OUTLINE].numpy().tobytes(), object_hook=restore))
