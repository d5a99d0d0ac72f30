"""PyTorch's allocators. Variables choose among them, before the process starts."""

from vramlab.targets.spec import TargetSpec


def _variables(settings: str) -> dict[str, str]:
    # The name depends on torch's version and vendor, and a user's own setting must not win.
    names = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
    return dict.fromkeys(names, settings)


def _allocator(name: str, environment: dict[str, str], *offers: str) -> TargetSpec:
    factory = f"{__name__}.allocator:TorchAllocator"
    return TargetSpec(name, "allocator", factory, ("torch",), environment, offers)


NATIVE_ALLOCATOR = _variables("backend:native")
TARGETS = [
    _allocator("torch", NATIVE_ALLOCATOR, "kernels", "torch-segments"),
    _allocator("torch-expandable", _variables("expandable_segments:True"), "mapped-pages"),
    _allocator("torch-async", _variables("backend:cudaMallocAsync"), "torch-pools", "pooling"),
]
