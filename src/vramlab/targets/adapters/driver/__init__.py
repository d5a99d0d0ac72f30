"""The driver's own allocators."""

from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec(
        "driver",
        "allocator",
        f"{__name__}.allocators:PlainDriver",
        offers=("bare-calls",),
        is_driver=True,
    ),
    TargetSpec(
        "driver-pool",
        "allocator",
        f"{__name__}.allocators:DriverPool",
        offers=("pooling",),
        is_driver=True,
    ),
]
