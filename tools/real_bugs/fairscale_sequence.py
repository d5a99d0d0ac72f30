"""fairscale's `OffloadModel`, which takes the whole model as one `Sequential`."""

from typing import Any

import torch
from fairscale.experimental.nn.offload import OffloadModel


def offload(model: Any, device: Any) -> Any:
    layers = torch.nn.Sequential(model.stem, *model.blocks, model.head)
    sliced = OffloadModel(layers, device, num_slices=len(layers), checkpoint_activation=True)
    model.forward = lambda x, **_: sliced(x)
    return model


offload.offloads = ["weights", "activations"]
# It calls those layers in order, with one tensor, on the current device, and checkpoints by itself.
offload.declines = [
    *("bare", "two-lists", "other-layers", "root-parameter", "buffers", "structured-calls"),
    *("reordered", "skipped-at-first", "skipped-later", "repeated", "other-current"),
    *("checkpointed-blocks", "reentrant", "checkpointed-whole"),
]
