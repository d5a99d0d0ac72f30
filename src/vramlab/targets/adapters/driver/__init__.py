"""The driver's own allocators."""

from functools import partial

from vramlab.targets.spec import TargetSpec

_driver = partial(TargetSpec, kind="allocator", is_driver=True)
TARGETS = [
    _driver("driver", factory=".allocators:PlainDriver", offers=("bare-calls",)),
    _driver("driver-pool", factory=".allocators:DriverPool", offers=("pooling",)),
]
