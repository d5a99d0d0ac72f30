"""torch_memory_saver, in each of its two hook modes."""

from functools import partial

from vramlab.targets.spec import TargetSpec

_saver = partial(
    TargetSpec, kind="allocator", packages=("torch-memory-saver",), offers=("pausing",)
)
TARGETS = [
    _saver("torch-memory-saver", factory=".allocators:TorchMode"),
    _saver("torch-memory-saver-preload", factory=".allocators:PreloadMode"),
]
