"""ComfyUI, from a checkout.

The adapters turn a model's layers into those of `comfy.ops`, and run neither the Train LoRA node's
sampler nor its optimizer. `ModelPatcherDynamic`, the default on NVIDIA cards outside WSL, is no
target; `comfy-aimdo-vbar` tests the paging below it.
"""

from vramlab.targets.checkouts import Checkout
from vramlab.targets.spec import TargetSpec

CHECKOUT = Checkout("comfyui", "Comfy-Org/ComfyUI", "comfyui_version.py", "comfy/model_patcher.py")

# It works on the current device, and has `cuda_device_context` for making another one current.
_DECLINES = ["other-current"]
_PATCHER_DECLINES = [*_DECLINES, "training"]  # nodes run under inference_mode
_LORA_DECLINES = [
    *_DECLINES,
    "trained-weights",  # the node freezes the model
    "two-models",  # and unloads all others
    # It does the checkpointing itself, of the whole model or of its parts, and not reentrantly.
    *("checkpointed-whole", "reentrant"),
    "statistics",  # which any checkpointing updates twice, and the resident twin has none
]


def _target(name: str, factory: str, allocator: str, declines: list[str]) -> TargetSpec:
    return TargetSpec(
        name,
        "model",
        factory,
        ("torch",),
        torch_allocator=f"backend:{allocator}",
        checkout=CHECKOUT,
        declares={"declines": declines, "accepts": ["bfloat16", "autocast"]},
    )


TARGETS = [
    _target("comfyui", ".patcher:load_partly", "native", _PATCHER_DECLINES),
    _target("comfyui-async", ".patcher:load_partly", "cudaMallocAsync", _PATCHER_DECLINES),
    _target("comfyui-lora", ".train_lora:merged", "native", _LORA_DECLINES),
    _target("comfyui-lora-async", ".train_lora:merged", "cudaMallocAsync", _LORA_DECLINES),
    _target("comfyui-lora-bypass", ".train_lora:bypassed", "native", _LORA_DECLINES),
]
