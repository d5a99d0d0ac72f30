"""Hugging Face accelerate."""

from vramlab.targets.adapters.pytorch import NATIVE_ALLOCATOR
from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec(
        "accelerate",
        "offloader",
        f"{__name__}.offloader:Accelerate",
        ("accelerate", "torch"),
        NATIVE_ALLOCATOR,
    )
]
