"""What ComfyUI's Train LoRA node does to a model with `offloading` on, through its own helpers.

The node's adapters start as no change and are never updated here. So the values to compare are
those of the model's own adapters and its input, whose gradients pass through the same layers.
"""

from collections.abc import Iterator
from typing import Any

from comfy import model_management
from comfy_extras import nodes_train

from vramlab.targets.adapters.comfyui.patcher import new_patcher, place_other_tensors

# The node's defaults.
_RANK = 8
_CHECKPOINT_DEPTH = 1


def merged(model: Any, device: Any, *, pinned: bool, async_copies: bool) -> Iterator[Any]:
    patcher = new_patcher(model, device, pinned, async_copies)
    nodes_train._setup_lora_adapters(patcher, {}, "LoRA", patcher_dtype(patcher), _RANK)
    yield from train(patcher, [])


def bypassed(model: Any, device: Any, *, pinned: bool, async_copies: bool) -> Iterator[Any]:
    patcher = new_patcher(model, device, pinned, async_copies)
    _, _, bypass = nodes_train._setup_lora_adapters_bypass(
        patcher, {}, "LoRA", patcher_dtype(patcher), _RANK
    )
    yield from train(patcher, bypass.create_injections(model))


def patcher_dtype(patcher: Any) -> Any:
    return next(patcher.model.parameters()).dtype


def train(patcher: Any, injections: list[Any]) -> Iterator[Any]:
    model = patcher.model
    for part in nodes_train.find_modules_at_depth(model, depth=_CHECKPOINT_DEPTH):
        nodes_train.patch(part, offloading=True)
    model_management.load_models_gpu([patcher], memory_required=1e20)
    place_other_tensors(model, patcher.load_device)
    for injection in injections:
        injection.inject(patcher)
    yield model
    for injection in injections:
        injection.eject(patcher)
    for module in model.modules():
        nodes_train.unpatch(module)
    model_management.unload_all_models()
    model_management.reset_cast_buffers()
