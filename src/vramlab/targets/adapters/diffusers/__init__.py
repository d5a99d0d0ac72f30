"""Hugging Face diffusers.

Training through `diffusers-block` was tried once, on 0.43.0 and virtual GPUs, with adapters inside
the blocks. With no or reentrant checkpointing, backward raises on a weight that is back on the
host; with the whole model as one checkpoint, the optimizer does. With each block checkpointed, a
step holds nearly all weights, and with a stream its values are wrong from the second step on.
"""

from vramlab.targets.spec import TargetSpec

# diffusers installs without accelerate, but its group offloading does not work without it.
_PACKAGES = ("diffusers", "accelerate", "torch")


def _mode(name: str, function: str, *level: str) -> TargetSpec:
    # Its manual has group offloading under "Inference optimization", and no hook sees backward.
    declares = {"declines": ["training"], "accepts": ["bfloat16", "autocast"]}
    factory = f".groups:{function}"
    return TargetSpec(
        f"diffusers-{name}", "model", factory, _PACKAGES, arguments=level, declares=declares
    )


TARGETS = [
    TargetSpec("diffusers", "offloader", ".offloader:Diffusers", _PACKAGES),
    _mode("block", "plain", "block_level"),
    _mode("leaf", "plain", "leaf_level"),
    _mode("block-recorded", "recorded", "block_level"),
    _mode("leaf-recorded", "recorded", "leaf_level"),
    _mode("pairs", "in_pairs"),
    _mode("low-memory", "pinning_late", "leaf_level"),
    _mode("disk", "on_disk", "block_level"),
]
