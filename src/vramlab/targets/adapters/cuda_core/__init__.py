"""NVIDIA's cuda.core."""

from functools import partial

from vramlab.targets.spec import TargetSpec

_resource = partial(TargetSpec, kind="allocator", packages=("cuda-core", "cuda-bindings"))
TARGETS = [
    _resource("cuda-core", factory=".resources:PoolResource"),
    _resource("cuda-core-mapped", factory=".resources:MappedResource"),
]
