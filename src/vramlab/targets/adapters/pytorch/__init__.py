"""PyTorch's allocators, and its offloading of activations."""

from vramlab.targets.functions import EXTRA_SHAPES
from vramlab.targets.spec import TargetSpec


def _allocator(name: str, adapter: str, settings: str, *offers: str) -> TargetSpec:
    return TargetSpec(name, "allocator", f".allocator:{adapter}", ("torch",), offers, settings)


TARGETS = [
    _allocator("torch", "TorchAllocator", "backend:native", "kernels", "torch-segments"),
    _allocator(
        "torch-expandable", "TorchExpandableAllocator", "expandable_segments:True", "mapped-pages"
    ),
    _allocator(
        "torch-async", "TorchPoolAllocator", "backend:cudaMallocAsync", "torch-pools", "pooling"
    ),
    TargetSpec(
        "torch-activations",
        "model",
        ".activations:save_on_cpu",
        ("torch",),
        declares={"accepts": EXTRA_SHAPES},
    ),
]
