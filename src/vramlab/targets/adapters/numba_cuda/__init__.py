"""Numba's CUDA target."""

from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec("numba-cuda", "allocator", ".manager:MemoryManager", ("numba-cuda", "cuda-core"))
]
