"""PyTorch's allocators."""

from vramlab.targets.spec import TargetSpec


def _allocator(name: str, settings: str, *offers: str) -> TargetSpec:
    return TargetSpec(name, "allocator", ".allocator:TorchAllocator", ("torch",), offers, settings)


TARGETS = [
    _allocator("torch", "backend:native", "kernels", "torch-segments"),
    _allocator("torch-expandable", "expandable_segments:True", "mapped-pages"),
    _allocator("torch-async", "backend:cudaMallocAsync", "torch-pools", "pooling"),
]
